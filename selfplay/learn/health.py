"""Warnings for training metrics that show a problem, such as collapsed entropy or groups without signal."""

from collections.abc import Iterator, Mapping

NO_SIGNAL_SHARE = 0.9
COLLAPSED_ENTROPY = 0.1  # of the policy's first step
UNREADABLE_SHARE = 0.5
CUT_SHARE = 0.5
LOGPROB_GAP = 0.1


def diagnose(step: Mapping[str, float], first_entropy: float) -> Iterator[tuple[str, str]]:
    """Yield each problem's name and message."""
    if step.get("cut_share", 0) > CUT_SHARE:
        message = (
            f"{step['cut_share']:.0%} of its replies were cut at the token limit, so what they were about to say "
            "is lost. If they need the room, raise sampling.max_tokens (or sampling.reasoning_tokens)."
        )
        yield "cut", message
    elif step["no_signal_share"] >= NO_SIGNAL_SHARE:
        message = (
            f"in {step['no_signal_share']:.0%} of groups every match paid the same, "
            "so there is little to learn from. Try a warm start, weaker opponents or larger groups."
        )
        yield "signal", message
    if step.get("valued_decisions") == 0:
        yield "choices", "none of its decisions was a choice among options, so lookahead had nothing to train on."
    if step.get("entropy", first_entropy) < COLLAPSED_ENTROPY * first_entropy:
        message = (
            f"entropy has collapsed from {first_entropy:.3f} to {step['entropy']:.3f}, "
            "so it hardly explores any more. Unless it has found what you wanted, "
            "raise algorithm.entropy or algorithm.kl, or lower the learning rate."
        )
        yield "entropy", message
    if step.get("unreadable_share", 0) > UNREADABLE_SHARE:
        message = (
            f"{step['unreadable_share']:.0%} of its replies were unreadable. "
            "Try sampling.constrained=true, a warm start or a higher sampling.max_tokens."
        )
        yield "unreadable", message
    if step.get("logprob_gap", 0) > LOGPROB_GAP and not step.get("staleness"):
        message = (
            f"sampler and trainer disagree on its log-probabilities, by {step['logprob_gap']:.2f} on average, "
            "so the update is not for the policy that played. Try model.dtype=float32 or model.attention=plain."
        )
        yield "gap", message
    if step.get("discarded"):
        yield "discarded", f"{step['discarded']:.0f} matches of a step were discarded because a player failed."
    if step.get("failed"):
        yield "failed", f"the reward failed on {step['failed']:.0f} matches of a step, which got the worst pay."
    if step.get("truncated"):
        yield "truncated", f"{step['truncated']:.0f} matches of a step outgrew the model's context, and were left out."
    if step.get("skipped_updates"):
        yield "gradient", f"{step['skipped_updates']:.0f} updates were skipped because their gradient was not finite."
