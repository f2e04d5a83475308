"""A service that stays away costs a run nothing: it saves, stops, and later goes on as if nothing had happened."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from zlib import crc32

import pytest
from conversations import write_rows
from helpers import SMOKE, assert_same_run, smoke
from stand_ins import completion, serving
from vllm_stand_in import Vllm

from selfplay.games.conversation.game import Conversation
from selfplay.runs.folder import RunFolder
from selfplay.support.errors import Interrupted, Outage
from selfplay.training.evaluator import RoundEvaluator
from selfplay.training.overlap import OverlappingTrainer
from selfplay.training.trainer import Trainer

KUHN = ("env=kuhn", "rounds=2", "schedule.steps=3", "warm_start.max_steps=2", "remote.outage_seconds=0")


class Opponent:
    """Its moves depend on the request alone. It fails once `down` is set, or after `calls_left` calls."""

    def __init__(self):
        self.down, self.calls, self.calls_left = None, 0, float("inf")

    def answer(self, path, body):
        self.calls += 1
        if self.down:
            return self.down()
        if self.calls > self.calls_left:
            return busy()
        return completion("pb"[crc32(body) % 2])


def busy():
    return 503, {"error": {"message": "overloaded"}}, {}


@pytest.fixture(scope="module")
def served():
    opponent = Opponent()
    with serving(opponent.answer) as url:
        yield opponent, (*KUHN, "evaluation.against=players", f"players.second=openai:made-up@{url}/v1")


@pytest.fixture(scope="module")
def unbroken(served, tmp_path_factory):
    return smoke(tmp_path_factory.mktemp("unbroken"), *served[1])


@pytest.fixture
def opponent(served):
    yield served[0]
    served[0].__init__()


def before_call(patch, owner, method, number, act):
    original, calls = getattr(owner, method), []

    def counted(*arguments, **options):
        calls.append(None)
        if len(calls) == number:
            act()
        return original(*arguments, **options)

    patch.setattr(owner, method, counted)


def saved_position(path):
    return int(max((path / "checkpoints").iterdir()).name)


# The tasks are the start, two steps of imitation and their end, and then three steps and an evaluation a round.
@pytest.mark.parametrize(
    ("owner", "method", "number", "position"),
    [(Trainer, "step", 6, 10), (RoundEvaluator, "evaluate", 2, 3), (RoundEvaluator, "evaluate", 3, 7)],
    ids=["step", "evaluation of the warm start", "evaluation of a round"],
)
def test_a_run_continued_after_an_outage_equals_one_that_had_none(
    served, opponent, unbroken, tmp_path, owner, method, number, position
):
    with pytest.MonkeyPatch.context() as patch:
        before_call(patch, owner, method, number, lambda: setattr(opponent, "calls_left", opponent.calls + 2))
        with pytest.raises(Outage, match=f"(?s)503, overloaded.*repeat the command with run_dir={tmp_path}"):
            smoke(tmp_path, *served[1])
    assert saved_position(tmp_path) == position
    opponent.calls_left = float("inf")
    run = smoke(tmp_path, *served[1])
    assert_same_run(run, unbroken)
    for name in ("state.json", "memo.json"):
        ours, theirs = (json.loads((max(own.path.glob("checkpoints/*")) / name).read_text()) for own in (run, unbroken))
        assert ours == theirs or ours | {"logs": None} == theirs | {"logs": None}  # logs hold timings


COUNTING = """
class Counting:
    calls = 0

    def __call__(self, row, replies):
        self.calls += 1
        return self.calls % 3 / 2

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


score = Counting()
"""


def test_what_a_reward_changed_before_its_outage_is_not_saved(tmp_path):
    def train(name):
        (tmp_path / "pay.py").write_text(COUNTING)
        own = ("env=task", f"env.data={write_rows(tmp_path)}", f"env.reward={tmp_path}/pay.py:Counting")
        sizes = ("env.reward_concurrency=1", "schedule.steps=2", "sampling.max_tokens=4", "warm_start.max_steps=0")
        return smoke(tmp_path / name, *own, *sizes)

    score_wave = Conversation.score_wave

    def score_and_fail(game, states):
        score_wave(game, states)
        if game.training_steps == 1:
            raise Outage("the grader is away")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Conversation, "score_wave", score_and_fail)
        with pytest.raises(Outage, match="the grader is away\nThe run is saved"):
            train("broken")
    assert saved_position(tmp_path / "broken") == 3
    assert_same_run(train("broken"), train("unbroken"))


@pytest.mark.parametrize(("number", "stalls"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_a_signal_ends_the_wait_and_saves(served, opponent, unbroken, tmp_path, monkeypatch, number, stalls):
    monkeypatch.setattr("selfplay.players.remote.STALLED_SECONDS", 0.2)
    first, released = threading.Lock(), threading.Event()

    def down():
        if first.acquire(blocking=False):
            os.kill(os.getpid(), number)
        released.wait(60 if stalls else 0)
        return busy()

    with pytest.MonkeyPatch.context() as patch:
        before_call(patch, Trainer, "step", 2, lambda: setattr(opponent, "down", down))
        began = time.monotonic()
        with pytest.raises(Interrupted):
            smoke(tmp_path, *served[1], "remote.outage_seconds=300")
    assert time.monotonic() - began < 30
    assert (RunFolder(tmp_path).info()["status"], saved_position(tmp_path)) == ("interrupted", 5)
    opponent.down = None
    released.set()
    assert_same_run(smoke(tmp_path, *served[1]), unbroken)


def test_a_continued_run_waits_for_a_server_that_it_has_not_heard_yet(served, opponent, tmp_path):
    smoke(tmp_path, *served[1], "rounds=0")
    opponent.down = lambda: (200, b"<html>Starting up</html>", {})
    with pytest.raises(Outage, match=r"longer than remote.outage_seconds=0.2"):
        smoke(tmp_path, *served[1], "remote.retries=0", "remote.outage_seconds=0.2")


def test_an_outage_in_matches_played_ahead_keeps_the_step_whose_update_ran_beside_them(
    served, opponent, model_folder, tmp_path, monkeypatch
):
    folder = model_folder()
    before_call(monkeypatch, OverlappingTrainer, "step", 2, lambda: setattr(opponent, "down", busy))
    with serving(Vllm(folder).answer) as url, pytest.raises(Outage, match="The run is saved"):
        overlap = (f"model.name={folder}", "sampler=vllm", f"sampler.urls=['{url}']", "sampler.overlap=true")
        smoke(tmp_path, *served[1], *overlap, "warm_start.max_steps=0")
    assert [row["step"] for row in RunFolder(tmp_path).metrics if "phase" in row] == [1, 2]
    assert saved_position(tmp_path) == 4


TEACHER = """
import os
from selfplay.support.errors import Outage

def bot(decision, seed):
    if os.path.exists("armed") and os.environ["RANK"] == "1" and os.path.getsize("run/metrics.jsonl") > 0:
        if open("run/metrics.jsonl").read().count('"phase"') == 1:
            raise Outage("the teacher is away")
    return "pb"[seed % 2]
"""


@pytest.mark.slow
def test_an_outage_on_one_rank_saves_and_stops_both(tmp_path):
    """It comes in the credit stage, from which the other rank would go on to its update."""
    (tmp_path / "teacher.py").write_text(TEACHER)

    def train(name):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
        launcher += [
            "--local-addr=127.0.0.1",
            "--no-python",
            sys.executable,
            "-c",
            "from selfplay.cli import *; main()",
        ]
        own = ["env=kuhn", "algo=dagger", "algorithm.teacher=teacher.py:bot", "schedule.steps=3", f"run_dir={name}"]
        command = [*launcher, "train", *SMOKE, *own, "warm_start.max_steps=0"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)

    (tmp_path / "armed").touch()
    assert "the teacher is away\nThe run is saved in run" in train("run").stderr
    assert saved_position(tmp_path / "run") == 3
    (tmp_path / "armed").unlink()
    assert [train(name).returncode for name in ("run", "unbroken")] == [0, 0]
    runs = [RunFolder(tmp_path / name) for name in ("run", "unbroken")]
    assert_same_run(*runs)
    learners = [
        [file.read_text() for file in sorted(max(run.path.glob("checkpoints/*")).rglob("learner.json"))] for run in runs
    ]
    assert learners[0] == learners[1]
