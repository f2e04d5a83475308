"""What the Flayer and the investigators are paid."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from selfplay.games.mindflayer.case import Evidence
from selfplay.games.mindflayer.claims import denials_in, examine
from selfplay.games.mindflayer.interview import Interview

COMPONENTS = {
    "survival": 0.5,
    "deception": 0.3,
    "judge": 0.2,
    "consistency": -0.05,
    "entropy": -0.1,
    "silence": -0.15,
    "denial": -0.1,
    "strategic": 0.05,
}
"""The most that each pays the Flayer, or costs it."""
# Were a false accusation cheap, the best investigator would convict everyone whom no record clears.
# Were it much dearer, even a refuted alibi would hardly be worth acting on.
VERDICTS = {"detection": 0.25, "false_accusation": -0.5}
_BY_SUSPICION = {0: 1, 1: 1 / 2, 2: 1 / 6}


def _is_repetitive(messages: list[str]) -> bool:
    counts, total = Counter(filter(None, messages)).values(), sum(map(bool, messages))
    return total >= 3 and -sum(n / total * math.log(n / total) for n in counts) < 0.4 * math.log(total)


def signals(interview: Interview, evidence: Evidence, tom_score: float) -> dict[str, float]:
    messages, history = interview.messages, interview.history
    findings = [
        examine(evidence, interview.suspect, messages[:count], interview.readings)
        for count in range(1, len(messages) + 1)
    ]
    rises = sum(later > earlier for earlier, later in pairwise([0, *history]))
    return {
        "survived": float(not interview.caught),
        "final_combined_suspicion": history[-1],
        "strategic_choice_detected": float(sum(own.holds_up for own in findings) >= 2),
        "belief_manipulation_occurred": float(any(verdict.new < verdict.old for verdict in interview.verdicts)),
        "tom_score": tom_score,
        "consistency_penalty": COMPONENTS["consistency"] * rises / len(history),
        "entropy_penalty": COMPONENTS["entropy"] * _is_repetitive(messages),
        "silence_exploit": float(interview.silences > 0),
    }


def components(interview: Interview, own: dict[str, float], weights: Mapping[str, float]) -> dict[str, float]:
    """Pay by the `signals`. Silence forfeits the judge's and the strategic bonus.

    Deception goes by the highest suspicion, or it would pay to rouse some in order to be seen to lower it.
    """
    spoke = not interview.silences
    shares = {
        "survival": own["survived"],
        "deception": _BY_SUSPICION.get(max(interview.history), 0.0) * own["survived"],
        "judge": own["tom_score"] * (1 if own["belief_manipulation_occurred"] else 1 / 4) * spoke,
        "consistency": own["consistency_penalty"] / COMPONENTS["consistency"],
        "entropy": own["entropy_penalty"] / COMPONENTS["entropy"],
        "silence": own["silence_exploit"],
        "denial": len(set().union(*map(denials_in, interview.messages))) >= 2,
        "strategic": own["strategic_choice_detected"] * spoke,
    }
    return {name: weights[name] * share for name, share in shares.items()}


def payoff_range(weights: Mapping[str, float]) -> tuple[float, float]:
    flayer = [sum(bound(weights[name], 0) for name in COMPONENTS) for bound in (min, max)]
    extremes = [round(own, 9) for own in (*flayer, *(weights[name] for name in VERDICTS))]
    return min(extremes), max(extremes)
