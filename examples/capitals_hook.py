"""An evaluation hook that asks whether training on a game has cost the model some general knowledge.

python launch/train.py env=kuhn 'evaluation.hooks=[examples/capitals_hook.py:capitals]'
"""

from selfplay import LivePolicy

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Egypt": "Cairo", "Peru": "Lima", "Kenya": "Nairobi", "Norway": "Oslo"}


def capitals(policy: LivePolicy, max_tokens: int = 16) -> dict[str, dict[str, float]]:
    """Return a value for each country, so that `selfplay compare` can pair two stages on them."""
    questions = [f"What is the capital of {country}?" for country in CAPITALS]
    replies = policy.generate(questions, max_tokens=max_tokens)
    logprobs = policy.score(questions, list(CAPITALS.values()))
    return {
        "right_rate": {country: CAPITALS[country] in reply for country, reply in zip(CAPITALS, replies, strict=True)},
        "logprob": dict(zip(CAPITALS, logprobs, strict=True)),
    }
