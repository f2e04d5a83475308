"""Warnings for the faults that a single step shows, such as cut replies or a gradient that is not finite."""

from collections.abc import Mapping

from selfplay.core.cut_replies import remedy

UNREADABLE_SHARE = 0.5
CUT_SHARE = 0.5
LOGPROB_GAP = 0.1


_MESSAGES = {
    "cut": "{cut_share:.0%} of its replies were cut at the token limit. {remedy}",
    "choices": "none of its decisions was a choice among options, so lookahead had nothing to train on.",
    "unreadable": "{unreadable_share:.0%} of its replies were unreadable. "
    "Try sampling.constrained=true, a warm start or a higher sampling.max_tokens.",
    "gap": "sampler and trainer disagree on its log-probabilities, by {logprob_gap:.2f} on average, "
    "so the update is not for the policy that played. Try model.dtype=float32 or model.attention=plain.",
    "discarded": "{discarded:.0f} matches of a step were discarded because a player failed.",
    "failed": "the reward failed on {failed:.0f} matches of a step, which got the worst pay.",
    "truncated": "{truncated:.0f} matches of a step outgrew the model's context, and were left out.",
    "gradient": "{skipped_updates:.0f} updates were skipped because their gradient was not finite.",
}


def diagnose(step: Mapping[str, float]) -> list[tuple[str, str]]:
    """Return the name and the message of each problem that a step's metrics show."""
    problems = {
        "cut": step.get("cut_share", 0) > CUT_SHARE,
        "choices": step.get("valued_decisions") == 0,
        "unreadable": step.get("unreadable_share", 0) > UNREADABLE_SHARE,
        "gap": step.get("logprob_gap", 0) > LOGPROB_GAP and not step.get("staleness"),
        "discarded": step.get("discarded"),
        "failed": step.get("failed"),
        "truncated": step.get("truncated"),
        "gradient": step.get("skipped_updates"),
    }
    words = {**step, "remedy": remedy(step)}
    return [(name, _MESSAGES[name].format_map(words)) for name, occurs in problems.items() if occurs]
