"""One environment class, unchanged, under TRL's `GRPOTrainer` and under us, with the same replies."""

from pathlib import Path

import pytest
from conversations import write_code, write_rows
from environments import Counter, digits, double, named
from helpers import load

from selfplay import make_game
from selfplay.arena.arena import Match, play
from selfplay.config.sections import SamplingConfig
from selfplay.core.episode import SampledToken, Trace
from selfplay.games.conversation.state import Deal
from selfplay.lm.lora.adapters import NO_ADAPTER
from selfplay.lm.player import ModelPlayer
from selfplay.lm.sampling.grammar import Grammar
from selfplay.lm.tiny import tiny_tokenizer

RECORDER = """
seen = []
def score(prompts, completions, environments, **others):
    seen.append((prompts, completions, [each.count for each in environments]))
    return [len(completion) / 8 for completion in completions]
"""
ROWS = [{"prompt": [{"role": "user", "content": f"Task {n}."}], "target": n} for n in (3, 4, 5, 6, 7)]


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


SCRIPTS = {
    "Task 3.": [call("add", '{"amount": 3}'), "Done."],
    "Task 4.": ["\n".join(["Both.", call("double", '{"number": 2}'), call("add", '{"amount": 4}')]), "It is 4."],
    "Task 5.": [call("add", '{"amount": -1}'), call("add", '{"amount": 2}'), "Nearly."],
    "Task 6.": ["No."],
    "Task 7.": [call("digits", '{"number": 42}'), "Two."],
}


def next_reply(tokenizer, ids):
    prompt = tokenizer.decode(ids)
    script = next(replies for task, replies in SCRIPTS.items() if task in prompt)
    return [*tokenizer.encode(script[prompt.count("<|im_start|>assistant") - 1]), tokenizer.eos_token_id]


@pytest.fixture(scope="module")
def folder(model_folder):
    import trl

    tokenizer = tiny_tokenizer()
    special = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>", "extra_special_tokens": ["<|im_start|>"]}
    tokenizer.add_special_tokens(special)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates" / "qwen2_5.jinja").read_text()
    return model_folder(tokenizer=tokenizer, vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id)


@pytest.fixture(scope="module")
def theirs(folder, tmp_path_factory):
    """For each row: the ids, the loss mask and the reward of a real step. And what the reward function was given."""
    import torch
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    exec(RECORDER, reward := {})
    sizes = {"max_steps": 1, "per_device_train_batch_size": 2 * len(ROWS), "num_generations": 2}
    quiet = {"report_to": "none", "save_strategy": "no", "bf16": False, "use_cpu": True, "shuffle_dataset": False}
    config = GRPOConfig(str(tmp_path_factory.mktemp("trl")), max_completion_length=600, **sizes, **quiet)
    trainer = GRPOTrainer(
        folder, [reward["score"]], config, Dataset.from_list(ROWS), tools=[double, digits], environment_factory=Counter
    )
    tokenizer, batches, score = trainer.processing_class, [], trainer._generate_and_score_completions

    def generate(input_ids, **_):
        replies = [torch.tensor(next_reply(tokenizer, ids)) for ids in input_ids]
        return torch.cat([input_ids, torch.nn.utils.rnn.pad_sequence(replies, True, tokenizer.pad_token_id)], dim=1)

    trainer.model.generate = generate
    trainer._generate_and_score_completions = lambda rows: batches.append(score(rows)) or batches[-1]
    trainer.train()
    (batch,), rollouts = batches, []
    for index, *rewards in list(zip(range(2 * len(ROWS)), *trainer._logs["rewards"].values(), strict=True))[::2]:
        prompt = batch["prompt_ids"][index][batch["prompt_mask"][index].bool()].tolist()
        kept = batch["completion_mask"][index].bool()
        completion, mask = (batch[name][index][kept].tolist() for name in ("completion_ids", "tool_mask"))
        rollouts.append((prompt + completion, [0] * len(prompt) + mask, sum(rewards)))
    return rollouts, [given[::2] for given in reward["seen"][0]]


class Forced:
    """Draws the scripts' tokens under the real grammar."""

    def __init__(self, chat):
        self.chat = chat

    def sample(self, adapter, requests, settings, greedy):
        return [self.trace(request, settings) for request in requests]

    def trace(self, request, settings):
        grammar, sampled = Grammar(self.chat, request.form, settings), []
        cursor, tokens = grammar.begin(request.prompt), next_reply(self.chat.tokenizer, request.prompt)
        while cursor.allowed:
            sampled.append(SampledToken(len(cursor.reply), cursor.allowed, 0.0))
            cursor = grammar.advance(cursor, tokens[len(cursor.reply)])
        return Trace(request.prompt, cursor.reply, tuple(sampled), 1.0)


def ours(folder, tmp_path, constrained):
    reward = write_code(tmp_path, RECORDER)
    game = make_game("task", data=write_rows(tmp_path, ROWS), tools=named("double", "digits", "Counter"), reward=reward)
    chat, settings = load(folder).chat, SamplingConfig(max_tokens=300, constrained=constrained)
    player = ModelPlayer("assistant", chat, Forced(chat), NO_ADAPTER, settings)
    deals = [Deal(game.dealt(game.prepared(row))) for row in game.data.as_read["train"]]
    rollouts = []
    for episode in play(Match(game.begin(deal, 0), [player], 0) for deal in deals):
        traces = [reply.trace for _, reply in episode.turns]
        ids = traces[-1].prompt + traces[-1].reply
        assert all(ids[: len(trace.prompt + trace.reply)] == trace.prompt + trace.reply for trace in traces)
        trained = {len(trace.prompt) + token.offset for trace in traces for token in trace.sampled}
        rollouts.append((list(ids), [int(place in trained) for place in range(len(ids))], episode.returns[0]))
    return rollouts, list(game.parts[0].function.__globals__["seen"][-1])


@pytest.mark.slow
def test_ids_loss_masks_rewards_and_the_rewards_arguments_are_equal(folder, theirs, tmp_path):
    rollouts, given = ours(folder, tmp_path, constrained=False)
    assert rollouts == theirs[0]
    assert [reward for *_, reward in rollouts] == [1 + 3 / 8, 1 + 4 / 8, 5 / 8, 1 / 8, 3 / 8]
    assert given == theirs[1] and given[1][-1][1]["content"] == [4, 2]


@pytest.mark.slow
def test_constrained_sampling_differs_only_in_that_a_calls_forced_tokens_carry_no_loss(folder, theirs, tmp_path):
    tokenizer, rollouts = load(folder).chat.tokenizer, ours(folder, tmp_path, constrained=True)[0]
    opener, closer = tokenizer.convert_tokens_to_ids(["<tool_call>", "</tool_call>"])
    forced = 0
    for (ids, mask, reward), (their_ids, their_mask, their_reward) in zip(rollouts, theirs[0], strict=True):
        assert (ids, reward) == (their_ids, their_reward)
        for place in (place for place, trained in enumerate(mask) if trained != their_mask[place]):
            forced += 1
            assert their_mask[place] and ids[: place + 1].count(opener) > ids[: place - 2].count(closer)
    assert forced
