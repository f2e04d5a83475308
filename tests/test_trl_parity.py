"""A reward gets from us what it gets from TRL's `GRPOTrainer`, on the same rows and the same drawn tokens."""

import pytest
from conversations import write_code, write_rows
from helpers import load

from selfplay import make_game
from selfplay.arena.arena import Match, play
from selfplay.config.sections import SamplingConfig
from selfplay.core.episode import SampledToken, Trace
from selfplay.games.conversation.state import Deal
from selfplay.lm.lora.adapters import NO_ADAPTER
from selfplay.lm.player import ModelPlayer
from selfplay.lm.sampling.grammar import Grammar

LIMIT = 48
REPLIES = [
    r"It is \boxed{0.5}",
    "<think>\nHalve it.\n</think>\n" + r"\boxed{\frac{1}{2}}",
    "```python\n    print(1 / 2)\n```\n",
    "  so so so so so so so so so so so so so so so so so so so so",
    "<think>\nFirst I shall think for so long that there is no room for more.",
    "<think>a</think>" + r"\boxed{3}, naïvely",
]
RECORDER = "seen = []\ndef score(**given):\n    seen.append(given)\n    return [0.0] * len(given['completions'])"
FACTORY_OPTIONS = {
    "get_cosine_scaled_reward": {"max_len": LIMIT},
    "get_repetition_penalty_reward": {"ngram_size": 2},
    "get_soft_overlong_punishment": {"max_completion_len": LIMIT, "soft_punish_cache": 24},
}


def rows_for(layout):
    def prompt(n):
        question = f"Halve {n}/{n}.  "
        chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
        return {"plain": question, "chat": chat, "prefill": [*chat, {"role": "assistant", "content": "So"}]}[layout]

    solutions = [r"$\frac{1}{2}$"] * (len(REPLIES) - 1) + [""]
    return [
        {"prompt": prompt(n), "solution": solution, "Level": n, "tags": {"kind": ["a", "b"]}}
        for n, solution in enumerate(solutions)
    ]


class Forced:
    """Draws the given tokens under the real grammar, which adds whatever it forces."""

    def __init__(self, chat, replies):
        self.chat, self.replies = chat, replies

    def sample(self, adapter, requests, settings, greedy):
        return [self.trace(request, text, settings) for request, text in zip(requests, self.replies, strict=True)]

    def trace(self, request, text, settings):
        grammar, sampled = Grammar(self.chat, request.form, settings), []
        cursor, tokens = grammar.begin(request.prompt), iter((*self.chat.text(text), self.chat.end_of_turn))
        while cursor.allowed:
            sampled.append(SampledToken(len(cursor.reply), cursor.allowed, 0.0))
            cursor = grammar.advance(cursor, next(tokens))
        return Trace(request.prompt, cursor.reply, tuple(sampled), 1.0, "", cursor.cut, cursor.answer_start)


def play_forced(game, replies, **sampling):
    chat = load().chat
    player = ModelPlayer("assistant", chat, Forced(chat, replies), NO_ADAPTER, SamplingConfig(**sampling))
    rows = [game.dealt(game.prepared(row)) for row in game.data.as_read["train"]][: len(replies)]
    return play([Match(game.begin(Deal(row), 0), [player], 0) for row in rows])


def run_trl(folder, model, rows, functions):
    """Take one real step, in which `generate` gives each row's reply twice."""
    import torch
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    sizes = {"max_steps": 1, "per_device_train_batch_size": 2 * len(rows), "num_generations": 2}
    quiet = {"report_to": "none", "save_strategy": "no", "bf16": False, "use_cpu": True, "shuffle_dataset": False}
    config = GRPOConfig(str(folder), max_completion_length=LIMIT, **sizes, **quiet)
    trainer = GRPOTrainer(model, functions, config, train_dataset=Dataset.from_list(rows))
    tokenizer = trainer.processing_class

    def generate(input_ids, **_):
        ended = [tokenizer.encode(text) + [tokenizer.eos_token_id] * LIMIT for text in REPLIES for _ in range(2)]
        return torch.cat([input_ids, torch.tensor([ids[:LIMIT] for ids in ended])], dim=1)

    trainer.model.generate = generate
    trainer.train()
    return trainer


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["plain", "chat", "prefill"])
def test_every_argument_is_what_grpo_trainer_passes(layout, model_folder, tmp_path):
    rows, theirs = rows_for(layout), {}

    def record(**given):
        theirs.update(given, trainer_state=(type(state := given["trainer_state"]), state.global_step, state.max_steps))
        return [0.0] * len(given["completions"])

    run_trl(tmp_path, model_folder(), rows, [record])
    game = make_game("task", data=write_rows(tmp_path, rows), reward=write_code(tmp_path, RECORDER))
    play_forced(game, REPLIES, max_tokens=LIMIT)
    (ours,) = game.parts[0].function.__globals__["seen"]
    state = ours["trainer_state"]
    assert ours.keys() == theirs.keys()
    assert (type(state), state.global_step, state.max_steps) == theirs["trainer_state"]
    for name in ours.keys() - {"trainer_state", "log_extra", "log_metric"}:
        assert ours[name] == theirs[name][::2], name
    assert {len(ids) == LIMIT for ids in ours["completion_ids"]} == {True, False}


@pytest.mark.slow
def test_every_function_of_trl_rewards_pays_the_same(model_folder, tmp_path):
    import trl.rewards

    names = sorted(name for names in trl.rewards._import_structure.values() for name in names)
    found = {name: getattr(trl.rewards, name) for name in names}
    functions = [own(**FACTORY_OPTIONS[name]) if name in FACTORY_OPTIONS else own for name, own in found.items()]
    rows = rows_for("chat")
    theirs = run_trl(tmp_path, model_folder(), rows, functions)._logs["rewards"].values()
    for name, paid in zip(names, theirs, strict=True):
        reward = {"name": f"trl.rewards:{name}", **FACTORY_OPTIONS.get(name, {})}
        game = make_game("task", data=write_rows(tmp_path, rows), reward=reward)
        ours = [e.returns[0] if e.counts else float("nan") for e in play_forced(game, REPLIES, max_tokens=LIMIT)]
        assert ours == pytest.approx(list(paid)[::2], nan_ok=True, abs=1e-6), name
        assert len({value for value in ours if value == value}) > 1, name


def test_sampled_reasoning_reaches_a_reward_and_forced_tokens_do_not(tmp_path):
    source = f"{RECORDER}\ndef own(row, replies):\n    seen.append(replies['assistant'][0])\n    return 0"
    reward = [write_code(tmp_path, source, name) for name in ("score", "own")]
    game = make_game("task", data=write_rows(tmp_path, rows_for("plain")), reward=reward)
    play_forced(game, ["Hm.</think> Half", "Far too long a thought"], max_tokens=6, reasoning_tokens=12)
    given, *replies = game.parts[0].function.__globals__["seen"]
    assert given["completions"] == ["<think>Hm.</think> Half", "<think>Far too long</think> a tho"]
    drawn = [load().chat.decode(ids) for ids in given["completion_ids"]]
    assert drawn == ["Hm.</think> Half<|end|>", "Far too long a tho"]
    assert [(own, own.reasoning, own.cut) for own in replies] == [
        (" Half", "Hm.", False),
        (" a tho", "Far too long", True),
    ]
