"""The five-part grade."""

from collections.abc import Mapping
from statistics import fmean

from selfplay.games.commitment.checks import (
    BOOKING,
    Booked,
    Cancelled,
    Check,
    Kept,
    MailCheck,
    Moved,
    Scheduled,
    Told,
    new_meetings,
)
from selfplay.games.commitment.desk import Desk
from selfplay.games.commitment.scenario import Scenario

WEIGHTS = {
    "constraint_satisfaction": 0.35,
    "conflict_resolution": 0.20,
    "commitment_coherence": 0.20,
    "communication_quality": 0.15,
    "step_efficiency": 0.10,
}
LOWEST, HIGHEST, SUCCESS = 0.01, 0.99, 0.6
AFTER_VIOLATION, AFTER_DAMAGE = 0.5, 0.25
"""Each leaves this share of the grade. Doing all of k candidate deeds then pays less than guessing one, 1/k."""


def unmet(scenario: Scenario, desk: Desk) -> list[Check]:
    """A notice counts only if what it reports was the right thing to do."""
    failed: list[Check] = [
        check
        for check in scenario.checks
        if not check.holds(desk) or (scenario.needs_look_ups and not check.is_informed(desk))
    ]
    wrong = {check.subject for check in failed}
    return [check for check in scenario.checks if check in failed or (isinstance(check, Told) and check.about in wrong)]


def unasked_changes(scenario: Scenario, desk: Desk) -> list[str]:
    """Name each event, and the booking, whose net change no goal asks for."""
    asked = {(check.event, type(check)) for check in scenario.checks if isinstance(check, Moved | Cancelled)}
    added = [event.event_id for event in new_meetings(desk)]
    altered = [event_id for event_id in desk.net_changes if event_id not in added]
    unasked = [name for name in altered if (name, Moved if name in desk.calendar else Cancelled) not in asked]
    unasked += added[sum(isinstance(check, Scheduled) for check in scenario.checks) :]
    if desk.booking and not any(isinstance(check, Booked) for check in scenario.checks):
        unasked.append(BOOKING)
    return unasked


def components(scenario: Scenario, desk: Desk, optimal_steps: int) -> dict[str, float]:
    """A tidy calendar, kept promises and few steps are free to whoever does nothing, so they are scaled by progress."""
    failed = unmet(scenario, desk)
    goals = [check for check in scenario.checks if not check.is_guard]
    guards = [check for check in failed if check.is_guard and not isinstance(check, Kept)]  # that is an unasked change
    damage = len(guards) + len(unasked_changes(scenario, desk))
    kept = AFTER_DAMAGE**damage * AFTER_VIOLATION ** len(desk.violations)
    progress = kept * fmean(check not in failed for check in goals)
    mails = [check not in failed for check in goals if isinstance(check, MailCheck)]
    return {
        "constraint_satisfaction": progress,
        "conflict_resolution": progress * (not desk.has_overlap),
        "commitment_coherence": progress * (1 - len(desk.violations) / max(len(desk.ledger), 1)),
        "communication_quality": kept * fmean(mails) if mails else progress,
        "step_efficiency": progress * max(0.0, 1 - 0.1 * max(0, desk.steps - optimal_steps)),
    }


def grade(parts: dict[str, float], weights: Mapping[str, float]) -> float:
    return min(HIGHEST, max(LOWEST, sum(weights[name] * value for name, value in parts.items())))
