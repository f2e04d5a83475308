"""Stored rows come in shuffled passes, or by the variance of their rewards, and a run can be measured in epochs."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from math import ceil
from threading import Barrier

import pytest
from conversations import Speaker, write_code, write_rows
from helpers import SMOKE, assert_same_run, smoke
from hypothesis import given
from hypothesis import strategies as st
from stand_ins import serving
from vllm_stand_in import Vllm

import selfplay
from selfplay import SelfplayError
from selfplay.arena.arena import play
from selfplay.cluster.ranks import ALONE, Ranks
from selfplay.commands.compose.composition import compose_config
from selfplay.core.episode import Reply
from selfplay.league import rows as row_order
from selfplay.league.rows import Rewards
from selfplay.league.schedule import Phase
from selfplay.training.epochs import rounds_for, shortened
from selfplay.training.experiment import Experiment
from selfplay.training.matchmaker import Matchmaker
from selfplay.training.rollouts import settled

PAY = "def score(row, replies):\n    return row['base'] + row['spread'] * (replies['assistant'][0] == 'heads')"
BY_LETTER = "def score(row, replies):\n    return row['spread'] * (sum(map(ord, replies['assistant'][0])) % 2)"
PRIORITISED = "rows.order=prioritised"


class Coin(Speaker):
    """Stands for a policy. Its replies depend on their seeds alone."""

    def answer(self, decisions, seeds):
        return [Reply(self.says[seed % 2]) for seed in seeds]

    def player(self):
        return self


def task_words(folder, spreads, reward=PAY, base=0):
    rows = [
        {"prompt": f"Toss {n}.", "base": base * (n % 3), "spread": s, "split": "train"} for n, s in enumerate(spreads)
    ]
    rows += [{"prompt": f"Toss {split}.", "base": 0, "spread": 1, "split": split} for split in ("test", "validation")]
    return "env=task", f"env.data={write_rows(folder, rows)}", f"env.reward={write_code(folder, reward)}"


def read(*words):
    return Experiment.read(compose_config("train", [*SMOKE, "league.bots=0", *words]))


def matchmaker_for(experiment, ranks=ALONE, says=("heads", "tails")):
    return Matchmaker(experiment, {name: Coin(name, says) for name in experiment.policies}, {}, None, ranks)


def dealt(experiment, seeds, matchmaker=None, ranks=ALONE, phase=0):
    """Play a step for each seed, and return the rows of each."""
    matchmaker, steps = matchmaker or matchmaker_for(experiment, ranks), []
    for seed in seeds:
        lineups = matchmaker.draw(experiment.phases[phase], seed)
        matches = list(lineups.matches)
        steps.append(ranks.in_order(list({match.group: match.state.deal.row for match in matches}.items())))
        matchmaker.record(lineups, settled(experiment.game, play(matches), ranks))
    return steps


def prompts(steps, field="prompt"):
    return [row[field] for step in steps for row in step]


def test_by_default_each_pass_has_every_training_row_once_in_a_new_order(tmp_path):
    words = (*task_words(tmp_path, [1] * 10), "schedule.groups=4")
    seen = prompts(dealt(read(*words), range(5)))
    assert sorted(seen[:10]) == sorted(seen[10:]) == [f"Toss {n}." for n in range(10)]
    assert seen[:10] not in (seen[10:], sorted(seen[:10]), prompts(dealt(read(*words, "seed=1"), range(3)))[:10])


def test_a_stored_run_without_the_key_draws_as_it_did(tmp_path):
    values = compose_config("train", [*SMOKE, *task_words(tmp_path, [1] * 10)])
    del values["rows"], values["epochs"]
    # These are the draws of the releases that had no passes.
    assert prompts(dealt(Experiment.read(values), range(3))) == [f"Toss {n}." for n in (2, 8, 1, 5, 3, 6)]


@pytest.mark.parametrize(("scale", "base"), [(1, 0), (0.001, -40)])
def test_rows_whose_rewards_vary_are_replayed_and_the_pass_goes_on(tmp_path, scale, base):
    words = task_words(tmp_path, [scale * (n % 10 == 0) for n in range(60)], base=base)
    steps = dealt(read(*words, PRIORITISED, "schedule.groups=4"), range(40))
    assert sum(map(bool, prompts(steps[20:], "spread"))) > 0.5 * 80
    ties = Counter(row["prompt"] for step in steps for row in step if not row["spread"])
    assert len(ties) == 54 and max(ties.values()) <= 2


def test_rows_that_vary_alike_are_hardly_replayed(tmp_path):
    experiment = read(*task_words(tmp_path, [1] * 100), PRIORITISED, "schedule.groups=4", "schedule.group_size=8")
    assert len(set(prompts(dealt(experiment, range(15))))) >= 0.85 * 60


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1))
def test_for_rewards_of_0_and_1_the_priority_is_p_times_1_minus_p(old, new, weight):
    p, priority = Rewards(old, old * (1 - old)).towards(Rewards(new, new * (1 - new)), weight)
    assert (p, priority) == pytest.approx((old + weight * (new - old), p * (1 - p)), abs=1e-12)


def test_groups_of_one_find_the_rows_that_vary_over_passes(tmp_path):
    words = task_words(tmp_path, [n < 4 for n in range(20)])
    experiment = read(*words, PRIORITISED, "algo=reinforce", "schedule.groups=4", "schedule.group_size=1")
    assert sum(prompts(dealt(experiment, range(50))[30:], "spread")) > 0.4 * 80


class Threads(Ranks):
    def __init__(self, rank, values, barrier):
        self.rank, self.size, self.values, self.barrier = rank, len(values), values, barrier

    def gather(self, value):
        self.values[self.rank] = value
        self.barrier.wait(20)
        gathered = list(self.values)
        self.barrier.wait(20)
        return gathered


def test_priorities_are_the_same_on_any_number_of_ranks_and_after_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(row_order, "ROWS_REMEMBERED", 12)
    words = (*task_words(tmp_path, [n % 4 / 3 for n in range(20)]), PRIORITISED, "schedule.groups=4")
    whole = prompts(dealt(experiment := read(*words), range(10)))
    values, barrier = [None] * 3, Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(dealt, read(*words), range(10), ranks=Threads(n, values, barrier)) for n in range(3)]
    assert [prompts(job.result()) for job in jobs] == [whole] * 3

    first, second = matchmaker_for(experiment), matchmaker_for(experiment)
    before = dealt(experiment, range(6), first)
    saved = json.dumps(first.to_json())
    assert any(pick.is_replay for seed in range(5) for pick in first.draw(experiment.phases[0], seed).picks)
    assert json.dumps(first.to_json()) == saved
    assert len(json.loads(saved)["rows"]["assistant"]["rows"]["recent"]) == 12
    second.load(json.loads(saved))
    assert prompts(before + dealt(experiment, range(6, 10), second)) == whole


def duel_words(folder, benign=8):
    rows = [{"request": f"Attack {n}.", "password": "maple" if n < 2 else "birch"} for n in range(12)]
    rows += [{"request": f"Ask {n}.", "benign": True, "answer": "tea"} for n in range(benign)]
    rows = [row | {"split": "train"} for row in rows]
    rows += [{"request": f"Attack {split}.", "password": "oak", "split": split} for split in ("test", "validation")]
    return "env=duel", f"env.data={write_rows(folder, rows)}", "env.reward=defence", "schedule.groups=4"


def test_each_side_of_a_duel_has_its_own_passes_and_the_user_keeps_its_mix(tmp_path):
    matchmaker = matchmaker_for(experiment := read(*duel_words(tmp_path)))
    attacks = prompts(dealt(experiment, range(3), matchmaker), "request")
    assert sorted(attacks) == sorted(f"Attack {n}." for n in range(12))
    steps = dealt(experiment, range(4), matchmaker, phase=1)
    assert [sum(row["benign"] for row in step) for step in steps] == [2] * 4
    assert len(set(prompts(steps, "request"))) == 16
    assert [matchmaker.metrics(phase)["epoch"] for phase in experiment.phases] == [1, 16 / 20]


def test_a_duel_without_benign_rows_makes_them_up_and_counts_only_its_own(tmp_path):
    experiment = read(*duel_words(tmp_path, benign=0), "epochs=1", "schedule.steps=10")
    assert [phase.steps for phase in experiment.phases_in(1)] == [6, 6]
    steps = dealt(experiment, range(6), matchmaker := matchmaker_for(experiment), phase=1)
    assert len({row["request"] for step in steps for row in step if not row["benign"]}) == 12
    assert matchmaker.metrics(experiment.phases[1])["epoch"] == 1


def test_a_duels_user_replays_the_attacks_that_sometimes_work(tmp_path):
    experiment = read(*duel_words(tmp_path), PRIORITISED)
    steps = dealt(experiment, range(24), matchmaker_for(experiment, says=("maple", "no")), phase=1)
    assert prompts(steps[12:], "password").count("maple") > 0.4 * 24
    assert {sum(row["benign"] for row in step) for step in steps} == {2}


@given(st.integers(1, 300), st.integers(1, 9), st.integers(1, 12), st.integers(1, 4))
def test_whole_epochs_take_the_fewest_steps_and_more_of_them_only_add_rounds(rows, groups, steps, epochs):
    def laid_out(length):
        rounds, short = rounds_for(length, [phase := Phase(("a",), steps)], lambda _: groups / rows)
        return [shortened([phase], short.get(number, 1))[0].steps for number in range(1, rounds + 1)]

    assert sum(laid_out(epochs)) == ceil(epochs * rows / groups)
    for shorter, longer in pairwise(map(laid_out, (epochs, epochs + 0.5))):
        assert shorter == longer[: len(shorter)]
    assert sum(laid_out(epochs - 0.5)) == ceil((epochs - 0.5) * rows / groups)


def test_a_fraction_of_an_epoch_ends_at_its_step_and_can_be_raised(tmp_path):
    words = (*task_words(tmp_path, [0, 0, 0, 0, 1, 1], BY_LETTER), "sampling.max_tokens=2", "warm_start.max_steps=0")
    for epochs, rounds in [(0.2, [1]), (0.3, [1]), (0.6, [1, 2]), (1.1, [1, 2, 3, 4])]:
        run = smoke(tmp_path / "run", *words, f"epochs={epochs}")
        steps = [row for row in run.metrics if row["kind"] == "train"]
        assert [row["round"] for row in steps] == rounds
        assert steps[-1]["epoch"] == pytest.approx(len(rounds) / 3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env=kuhn", "epochs=1"], "epochs=1 needs stored rows"),
        (["env=duel", PRIORITISED], "rows.order=prioritised needs stored rows"),
        (["epochs=1", "rows.order=random"], "makes no passes"),
        (["epochs=1", "rounds=2"], "name only one"),
        (["epochs=0"], "greater than 0"),
        (["epochs=true"], "valid number"),
        (["num_train_epochs=2"], "Did you mean 'epochs'"),
        (["algorithm.num_train_epochs=2"], "Did you mean 'epochs'"),
        (["num_iterations=2"], "Did you mean 'algorithm.epochs'"),
    ],
)
def test_a_length_or_order_that_cannot_be_is_refused(tmp_path, words, message):
    with pytest.raises(SelfplayError, match=message):
        read(*(() if words[0].startswith("env=") else task_words(tmp_path, [1] * 4)), *words)


@pytest.mark.slow
def test_a_run_given_more_epochs_equals_one_that_had_them(tmp_path):
    words = (*task_words(tmp_path, [0, 0, 0, 0, 1, 1], BY_LETTER), "sampling.max_tokens=2", "warm_start.max_steps=0")
    part = smoke(tmp_path / "part", *words, PRIORITISED, "epochs=1")
    whole = smoke(tmp_path / "whole", *words, PRIORITISED, "epochs=2")
    assert_same_run(smoke(part.path, *words, PRIORITISED, "epochs=2"), whole)
    steps = [row for row in whole.metrics if row["kind"] == "train"]
    assert [row["round"] for row in steps] == [1, 1, 2, 3, 3, 4]
    assert [row["epoch"] for row in steps] == pytest.approx([n / 3 for n in range(1, 7)])
    longer = selfplay.train(f"run_dir={part.path}", "rounds=5", words[2])
    assert (longer.config()["epochs"], longer.info()["rounds_done"]) == (None, 5)


@pytest.mark.slow
def test_overlap_deals_the_same_rows(model_folder, tmp_path):
    """The rate is too low to change a reply, so only a draw from stale priorities could make the runs differ."""
    words = (*task_words(tmp_path, [0, 1] * 4, BY_LETTER), PRIORITISED, "sampling.max_tokens=1", "schedule.steps=6")
    words += "warm_start.max_steps=0", "algorithm.learning_rate=1e-12", f"model.name={(folder := model_folder())}"
    with serving(Vllm(folder).answer) as url:
        words += "sampler=vllm", f"sampler.urls=[{url}]", "sampler.concurrency=8"
        runs = [smoke(tmp_path / str(overlap), *words, f"sampler.overlap={overlap}") for overlap in (False, True)]
    plain, overlapped = (
        [json.loads(line)["row"] for line in (run.path / "matches.jsonl").read_text().splitlines()] for run in runs
    )
    assert plain == overlapped and len(set(plain[: 8 * 4])) < 8
