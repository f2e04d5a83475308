import environments
import pytest
from conversations import write_code
from helpers import SMOKE, TRAIN, smoke
from pandas.testing import assert_frame_equal
from test_engines import TWO_RANKS, finish

from selfplay.runs.completions import Completions
from selfplay.runs.folder import RunFolder

# Replies of one letter repeat each other, so that variety changes the pay.
REWARD = "def score(row, replies):\n    return ord(replies['user'][0][:1] or 'a') % 7 / 7"


def test_two_ranks_pay_a_duel_as_one_process_does(tmp_path):
    sizes = "sampling.max_tokens=1", "sampling.temperature=0.05", "schedule.groups=4", "warm_start.max_steps=0"
    chosen = "env=duel", f"env.reward={write_code(tmp_path, REWARD)}", *sizes
    finish(*TWO_RANKS, TRAIN, *SMOKE, *chosen, f"run_dir={tmp_path / 'two'}")
    one, two = smoke(tmp_path / "one", *chosen).metrics, RunFolder(tmp_path / "two").metrics
    for ours, theirs in zip(one, two, strict=True):
        for key in ("reward", "reward_min", "reward_max", "reply_tokens", "same_form_share", "grad_norm", "mean"):
            if key in ours and ours.get("metric") != "diversity":  # which each rank measures among its own matches
                assert theirs[key] == pytest.approx(ours[key], rel=1e-2, abs=1e-4), (key, ours)
    tables = [Completions(RunFolder(tmp_path / name)).frame() for name in ("one", "two")]
    assert_frame_equal(*(table.drop(columns="diversity") for table in tables))
    first = next(row for row in one if row["kind"] == "train")
    assert 0 < first["reward"] < first["game/reward_score"]


def test_two_ranks_call_tools_as_one_process_does(tmp_path):
    chosen = "env=task", f"env.tools={environments.__file__}:Lottery", *environments.CALLING
    finish(*TWO_RANKS, TRAIN, *SMOKE, *chosen, f"run_dir={tmp_path / 'two'}")
    one, two = smoke(tmp_path / "one", *chosen), RunFolder(tmp_path / "two")
    ours, theirs = (next(row for row in run.metrics if row["kind"] == "train") for run in (one, two))
    for key in ("reward", "game/tool_calls", "reply_tokens", "grad_norm"):
        assert 0 < theirs[key] == pytest.approx(ours[key], rel=1e-3), key
