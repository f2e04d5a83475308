"""The benchmark gives both sides the same work. Nothing here looks at a time."""

import pytest
from measure import Setup
from ours import run_ours
from peer import ROLLOUTS, play, run_trl
from script import tokens_of
from step import best_of
from transformers import AutoModelForCausalLM, GenerationConfig
from workloads import Workload

SMALL = ["model.cache_mb=128", "model.chunk_tokens=1024"]


@pytest.fixture(scope="module")
def setup(model_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Setup, "matrix_rate", lambda *_: 1e9)
        yield Setup(model_folder(max_position_embeddings=32768), "cpu", threads=1)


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
