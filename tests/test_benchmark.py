"""The benchmark gives both sides the same work. Nothing here looks at a time."""

import json
from dataclasses import replace

import pytest
from helpdesk import schemas
from measure import Setup
from ours import run_ours
from ours_tools import SIDES, run_ours_tools
from peer import ROLLOUTS, play, run_trl
from peer_tools import run_trl_tools
from script import tokens_of
from steering import check_alike, template_file
from step import best_of
from transformers import AutoModelForCausalLM, GenerationConfig
from workloads import WORDS, Workload

from selfplay.lm.tiny import tiny_tokenizer

SMALL = ["model.cache_mb=128", "model.chunk_tokens=1024"]


@pytest.fixture(scope="module")
def setup(model_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Setup, "matrix_rate", lambda *_: 1e9)
        yield Setup(model_folder(max_position_embeddings=32768), "cpu", threads=1, precision="float32")


@pytest.fixture(scope="module")
def script(setup):
    return run_ours(Workload(1, 2, view="transcript", steps=1), setup, SMALL)[1]


def test_a_conversation_has_the_stated_turns_and_reply_lengths(setup):
    _, script = run_ours(Workload(2, 2, shared=60, observed=30, sampled=5, turns=3, steps=1), setup, SMALL)
    assert [[(exchange.turn, len(exchange.sampled)) for exchange in row] for row in script] == [
        [(0, 5), (1, 5), (2, 5)]
    ] * 4


def test_a_transcript_is_one_row_a_seat_and_no_seat_is_due_twice_in_a_turn(script):
    assert len(script) == 10
    assert all(len({exchange.turn for exchange in row}) == len(row) >= 3 for row in script)
    assert sum(exchange.turn == 1 for row in script for exchange in row) == 10  # the first vote is one batch


def test_all_rollouts_write_the_same_tokens_when_greedy(setup, script, monkeypatch):
    monkeypatch.setattr("peer._sampling", lambda n: GenerationConfig(max_new_tokens=n, eos_token_id=-1, pad_token_id=0))
    model, short = AutoModelForCausalLM.from_pretrained(setup.model), [row[:3] for row in script[3:7]]
    first, *others = (play(model, short, rollout) for rollout in ROLLOUTS)
    assert others == [first, first]
    lengths = [len(prompt + rest) for prompt, rest in zip(first["prompt_ids"], first["completion_ids"], strict=True)]
    assert lengths == [len(tokens_of(row)) for row in short]


def test_trl_takes_a_real_step_and_is_given_its_best_settings(setup, script):
    run = run_trl([row[:2] for row in script[:4]], setup, "generate", micro_batch=2)
    runs = [
        run | {"sampling_s": 5, "update_s": 3},
        run | {"rollout": "continuous", "sampling_s": 4, "update_s": 9},
        run | {"rollout": "cached", "sampling_s": 1, "update_s": 2},
    ]
    assert (best_of(runs)["trl_s"], best_of(runs)["trl_cached_s"]) == (6, 3)


@pytest.mark.slow
def test_a_ten_player_transcript_of_4000_tokens_a_seat_trains(setup):
    figures, script = run_ours(Workload(1, 2, view="transcript", players=10, bots=7, talk=50, steps=1), setup, SMALL)
    assert len(script) == 6
    assert min(len(tokens_of(row)) for row in script) >= 4000
    assert figures["tokens_computed"] <= 2.2 * figures["distinct_tokens"]


@pytest.fixture(scope="module")
def chatml_setup(setup, model_folder):
    """Has merges for the task's text, since in bytes the schemas alone would take 4,000 tokens."""
    text = [json.dumps(schemas()), template_file().read_text(), WORDS, *WORDS.split()]
    tokenizer = tiny_tokenizer().train_new_from_iterator(text, 1024, new_special_tokens=["<|im_start|>", "<|im_end|>"])
    tokenizer.eos_token = tokenizer.pad_token = "<|im_end|>"
    folder = model_folder(tokenizer=tokenizer, vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id)
    return replace(setup, model=folder)


@pytest.mark.slow
def test_every_side_of_the_tools_workload_does_the_same_work(chatml_setup):
    workload = Workload(1, 2, tools=True, sampled=96, steps=1)
    ours = {side: run_ours_tools(workload, chatml_setup, SMALL, side) for side in SIDES}
    settings = [("generate", 0), ("continuous", 1), ("cached", 0)]
    trl = {rollout: run_trl_tools(workload, chatml_setup, rollout, size) for rollout, size in settings}
    works = {side: figures["work"] for side, figures in (ours | trl).items()}
    check_alike(works)
    assert works["generate"] == works["continuous"] == works["cached"]
    assert works["ours"]["calls_a_match"] == 4
    assert works["ours"]["sampled_tokens"] < works["generate"]["sampled_tokens"]  # the grammar forces some
    assert all(figures["tokens_computed"] <= 2.2 * figures["work"]["distinct_tokens"] for figures in ours.values())
    with pytest.raises(RuntimeError, match="unlike work: their row_tokens"):
        check_alike(works | {"idle": works["ours"] | {"row_tokens": 100}})
