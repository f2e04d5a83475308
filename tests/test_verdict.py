"""What a run says of itself, in the terminal, the report and W&B."""

import json
import shutil

import pytest
from helpers import smoke

import selfplay
from selfplay import SelfplayError
from selfplay.runs.folder import RunFolder

KUHN = ("env=kuhn", "model=lookup")


def with_wins(smoke_run, folder, **wins):
    """Each side has its wins among 1,000 deals at the start, after the warm start and after two rounds."""
    run = RunFolder(shutil.copytree(smoke_run.path, folder / "run"))
    rows, files = [], ["start", "warm_start", "round-0001", "round-0002"]
    records = {name: [] for name in files}
    for policy, counts in wins.items():
        measured = [row for row in run.metrics if (row["policy"], row.get("metric")) == (policy, "win_rate")]
        for row, name, count in zip(measured, files, counts, strict=True):
            rows.append(row | {"mean": count / 1000, "games": 1000, "cases": 1000})
            records[name] += [row | {"case": deal, "metrics": {"win_rate": deal < count}} for deal in range(1000)]
    for file, own in {"metrics": rows, **{f"held_out/{name}": own for name, own in records.items()}}.items():
        (run.path / f"{file}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in own))
    return run


def test_the_verdict_says_who_gained_against_whom_by_how_much_and_when(smoke_run, tmp_path):
    run = with_wins(smoke_run, tmp_path, good=[0, 429, 429, 429], evil=[650, 602, 808, 808])
    (paired,) = selfplay.compare(f"{run}@warm_start", f"{run}@last", policy="evil")
    assert str(selfplay.verdict(run)).splitlines() == [
        f"tiny with grpo in {run.info()['setting']}: finished 2 rounds.",
        "Against the naive bots, 1,000 held-out matches, greedy:",
        "  Good had no change since the warm start: win_rate 42.9%. Untrained it had 0.0%.",
        "  Evil gained since the warm start: win_rate 60.2% to 80.8% (+20.6 points, 95% interval "
        f"{100 * paired.low:+.1f} to {100 * paired.high:+.1f}; all in round 1). Untrained it had 65.0%. "
        "That is round 2; the run hands over the warm start, the best on validation: 60.2%.",
    ]


def test_a_loss_is_called_one_and_noise_is_no_gain(smoke_run, tmp_path):
    said = str(selfplay.verdict(with_wins(smoke_run, tmp_path, good=[0, 400, 400, 402], evil=[0, 600, 550, 500])))
    assert "Good had no change shown" in said and "Evil got worse" in said and "all in" not in said


def test_a_log_has_a_line_a_round_and_ends_with_the_verdict(tmp_path, capsys):
    run = smoke(tmp_path / "run", *KUHN, "rounds=5", "logger=offline")
    lines, verdict = capsys.readouterr().out.splitlines(), str(selfplay.verdict(run))
    assert len(lines) < 20 and sum("] Round " in line for line in lines) == 5
    assert verdict in "\n".join(lines[-10:]) and "exploitability (lower is better)" in verdict
    assert verdict.splitlines()[0].encode() in next(run.path.glob("wandb/*/run-*.wandb")).read_bytes()
    smoke(tmp_path / "verbose", *KUHN, "verbose=true")
    assert "nash_conv" in capsys.readouterr().out
    smoke(tmp_path / "quiet", *KUHN, "quiet=true")
    assert not capsys.readouterr().out
    selfplay.train(run_dir=tmp_path / "quiet", rounds=2)
    assert "Round 2" in capsys.readouterr().out


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, "interrupted"), (ValueError, "failed")])
def test_a_run_that_ends_early_says_so_in_its_report(tmp_path, error, status):
    def callback(row):
        if row["round"] == 3:
            raise error

    with pytest.raises(error):
        selfplay.train(*KUHN, experiment="smoke", logger="none", rounds=200, run_dir=tmp_path, callbacks=[callback])
    assert f"{status} after 2 of 200 rounds" in (tmp_path / "report.html").read_text()


def test_of_equal_rounds_the_first_is_best_and_patience_ends_the_run(tmp_path):
    run = smoke(tmp_path, *KUHN, "algorithm.learning_rate=1e-300", "rounds=9", "evaluation.patience=2")
    first = min(row["round"] for row in run.metrics if row["kind"] == "eval" and row["stage"] != "start")
    assert (run.info()["best"]["player"]["round"], run.info()["rounds_done"]) == (first, first + 2)
    assert f"stopped early after {first + 2} of 9 rounds" in str(selfplay.verdict(run))
    assert selfplay.train(run_dir=run, evaluation={"patience": None}).info()["rounds_done"] == 9
    with pytest.raises(SelfplayError, match="validation_games must not be 0"):
        smoke(tmp_path / "blind", "evaluation.patience=1", "evaluation.validation_games=0")
