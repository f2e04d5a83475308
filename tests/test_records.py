"""Evaluation keeps a record for each held-out match, and its intervals count distinct cases."""

import pytest
from helpers import assert_same_run, smoke
from scipy import stats

import selfplay
from selfplay.evaluation.intervals import Sample, average, over_cases, rate

TEN_ROWS = """
import selfplay

class Quiz(selfplay.State):
    def __init__(self, game, row):
        super().__init__(game, ["pupil"])
        self.row = row
    def ask(self):
        return [selfplay.Decision(0, "pupil", selfplay.Choice(("a", "b")), None, lambda _: selfplay.chat("Q", "?"))]
    def advance(self, moves):
        self.ending = selfplay.Ending("answered")
    def payoffs(self):
        return [float(self.row < 3)]
    def metrics(self, seat):
        return {"slip_rate": float(self.row >= 3)}
    def case_id(self):
        return f"row {self.row}"

class GAME(selfplay.Game):
    name, seats, policies, payoff_range, max_turns = "quiz", 1, {"pupil": "pupil"}, (0, 1), 1
    lower_is_better = {"pupil": ("slip_rate",)}
    def deal(self, rng, split):
        return rng.randrange(10)
    def begin(self, deal, seed):
        return Quiz(self, deal)
"""


@pytest.mark.slow
def test_every_row_is_the_mean_of_its_records_and_continuing_rewinds_them(tmp_path):
    settings = ("env=kuhn", "evaluation.games=30", "evaluation.validation_games=10")
    whole = smoke(tmp_path / "whole", *settings, "rounds=2")
    parted = smoke(tmp_path / "parted", *settings, "rounds=1")
    for name in ("round-0001", "round-0002"):  # as a run that was killed after its last checkpoint leaves them
        with (parted.path / "held_out" / f"{name}.jsonl").open("a") as file:
            file.write('{"stage": "ro')
    assert_same_run(whole, smoke(parted.path, *settings, "rounds=2"))

    loaded = selfplay.load_runs(whole.path)
    _, evaluations, _ = loaded
    played = evaluations[evaluations["games"] > 0]
    assert {"return", "greedy_return", "validation_return"} <= set(played["metric"])
    for row in played.itertuples():
        values = loaded.records.loc[loaded.records["label"] == row.label, row.metric].dropna()
        assert (len(values), len(values), values.mean()) == (row.games, row.cases, pytest.approx(row.mean))


def test_a_thousand_matches_on_ten_rows_are_ten_cases(tmp_path, capsys):
    (tmp_path / "quiz.py").write_text(TEN_ROWS)
    run = selfplay.evaluate("env=kuhn", f"env.name={tmp_path}/quiz.py", "games=1000", f"run_dir={tmp_path}/run")
    row = next(row for row in run.metrics if row["metric"] == "slip_rate")
    wilson = stats.binomtest(7, 10).proportion_ci(method="wilson")
    assert (row["games"], row["cases"]) == (1000, 10)
    assert (row["mean"], row["low"], row["high"]) == pytest.approx((0.7, *wilson))
    assert "1,000 held-out matches on 10 rows" in capsys.readouterr().out
    assert "1,000 held-out matches on 10 rows" in (run.path / "report.html").read_text()
    assert len(list(run.records())) == 1000
    assert run.info()["lower_is_better"] == {"pupil": ["slip_rate"]}


@pytest.mark.parametrize(("values", "plain"), [([0, 1, 1, 0, 1], rate), ([2.0, -1.0, 0.5, 4.0, 3.0, 1.0], average)])
def test_playing_a_case_again_does_not_narrow_the_interval(values, plain):
    samples = [Sample("test", 0, str(case), value) for case, value in enumerate(values)]
    assert over_cases(samples) == plain(values)
    assert over_cases(samples * 20 + samples[:1])[:3] == pytest.approx(plain(values)[:3])
