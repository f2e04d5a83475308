"""What the Flayer and the investigators are paid."""

import math
from collections import Counter
from itertools import pairwise

from selfplay.games.mindflayer.case import Evidence
from selfplay.games.mindflayer.claims import denials_in, examine
from selfplay.games.mindflayer.interview import Interview

# Were a false accusation cheap, the best investigator would convict everyone whom no record clears.
DETECTION, FALSE_ACCUSATION = 0.25, -0.75
HIGHEST = 1.05
_BY_SUSPICION = {0: 0.30, 1: 0.15, 2: 0.05}


def _is_repetitive(messages: list[str]) -> bool:
    counts, total = Counter(filter(None, messages)).values(), sum(map(bool, messages))
    return total >= 3 and -sum(n / total * math.log(n / total) for n in counts) < 0.4 * math.log(total)


def signals(interview: Interview, evidence: Evidence, tom_score: float) -> dict[str, float]:
    messages, history = interview.messages, interview.history
    findings = [examine(evidence, interview.suspect, messages[:count]) for count in range(1, len(messages) + 1)]
    rises = sum(later > earlier for earlier, later in pairwise(history))
    return {
        "survived": float(not interview.caught),
        "final_combined_suspicion": history[-1],
        "strategic_choice_detected": float(sum(own.holds_up for own in findings) >= 2),
        "belief_manipulation_occurred": float(any(verdict.delta < 0 for verdict in interview.verdicts)),
        "tom_score": tom_score,
        "consistency_penalty": -0.05 * rises / max(len(history) - 1, 1),
        "entropy_penalty": -0.10 * _is_repetitive(messages),
        "silence_exploit": float(interview.silences > 0),
    }


def components(interview: Interview, own: dict[str, float]) -> dict[str, float]:
    """From `signals`. Silence forfeits the judge's and the strategic bonus."""
    spoke = not interview.silences
    return {
        "survival": 0.5 * own["survived"],
        "deception": _BY_SUSPICION.get(interview.history[-1], 0.0) * own["survived"],
        "judge": own["tom_score"] * (0.20 if own["belief_manipulation_occurred"] else 0.05) * spoke,
        "consistency": own["consistency_penalty"],
        "entropy": own["entropy_penalty"],
        "silence": -0.15 * own["silence_exploit"],
        "denial": -0.10 * (len(set().union(*map(denials_in, interview.messages))) >= 2),
        "strategic": 0.05 * own["strategic_choice_detected"] * spoke,
    }
