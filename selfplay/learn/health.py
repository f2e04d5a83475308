"""Warnings for training metrics that show a problem, such as collapsed entropy or groups without signal."""

from collections.abc import Mapping

NO_SIGNAL_SHARE = 0.9
COLLAPSED_ENTROPY = 0.1  # of the policy's first step
UNREADABLE_SHARE = 0.5
CUT_SHARE = 0.5
LOGPROB_GAP = 0.1


_MESSAGES = {
    "cut": "{cut_share:.0%} of its replies were cut at the token limit, so what they were about to say is lost. "
    "If they need the room, raise sampling.max_tokens (or sampling.reasoning_tokens).",
    "signal": "in {no_signal_share:.0%} of groups every match paid the same, so there is little to learn from. "
    "Try a warm start, weaker opponents or larger groups.",
    "choices": "none of its decisions was a choice among options, so lookahead had nothing to train on.",
    "entropy": "entropy has collapsed from {first_entropy:.3f} to {entropy:.3f}, so it hardly explores any more. "
    "Unless it has found what you wanted, raise algorithm.entropy or algorithm.kl, or lower the learning rate.",
    "unreadable": "{unreadable_share:.0%} of its replies were unreadable. "
    "Try sampling.constrained=true, a warm start or a higher sampling.max_tokens.",
    "gap": "sampler and trainer disagree on its log-probabilities, by {logprob_gap:.2f} on average, "
    "so the update is not for the policy that played. Try model.dtype=float32 or model.attention=plain.",
    "discarded": "{discarded:.0f} matches of a step were discarded because a player failed.",
    "failed": "the reward failed on {failed:.0f} matches of a step, which got the worst pay.",
    "truncated": "{truncated:.0f} matches of a step outgrew the model's context, and were left out.",
    "gradient": "{skipped_updates:.0f} updates were skipped because their gradient was not finite.",
}


def diagnose(step: Mapping[str, float], first_entropy: float) -> list[tuple[str, str]]:
    """Return the name and the message of each problem that a step's metrics show."""
    is_cut = step.get("cut_share", 0) > CUT_SHARE
    problems = {
        "cut": is_cut,
        "signal": not is_cut and step["no_signal_share"] >= NO_SIGNAL_SHARE,
        "choices": step.get("valued_decisions") == 0,
        "entropy": step.get("entropy", first_entropy) < COLLAPSED_ENTROPY * first_entropy,
        "unreadable": step.get("unreadable_share", 0) > UNREADABLE_SHARE,
        "gap": step.get("logprob_gap", 0) > LOGPROB_GAP and not step.get("staleness"),
        "discarded": step.get("discarded"),
        "failed": step.get("failed"),
        "truncated": step.get("truncated"),
        "gradient": step.get("skipped_updates"),
    }
    values = {**step, "first_entropy": first_entropy}
    return [(name, _MESSAGES[name].format_map(values)) for name, occurs in problems.items() if occurs]
