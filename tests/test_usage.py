"""What an endpoint has used, by the server's own books, and how a model or endpoint fares in each role."""

import json
from collections import Counter, defaultdict
from itertools import count
from statistics import fmean
from threading import Lock

import pytest
from helpers import smoke, wait_until
from hypothesis import given
from hypothesis import strategies as st
from stand_ins import completion, serving

import selfplay
from selfplay.commands.show import show
from selfplay.evaluation.intervals import rate
from selfplay.players.server_usage import reported_tokens
from selfplay.runs.folder import RunFolder
from selfplay.runs.usage import UsageMeter
from selfplay.support.errors import Outage


class Server:
    """Gives each request's first option, and keeps books. `trouble` replaces the responses of some calls."""

    def __init__(self, trouble=None, reports=True):
        self.books, self.trouble, self.reports = Counter(), trouble or {}, reports
        self._numbers, self._lock = count(), Lock()

    def __call__(self, path, body):
        schema = json.loads(body)["response_format"]["json_schema"]["schema"]
        with self._lock:
            number = next(self._numbers)
            status, content, headers = self.trouble.get(number) or completion(schema["properties"]["answer"]["enum"][0])
            usage = {"prompt_tokens": len(body), "completion_tokens": number % 5}
            self.books["calls"] += 1
            if status == 200 and self.reports:
                self.books.update(usage)
                content = content | {"usage": usage}
        return status, content, headers


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("selfplay.players.endpoint.FIRST_WAIT", 0.001)


def evaluate(folder, *overrides):
    return selfplay.evaluate(
        "env=kuhn", "games=6", "both_ways=false", "remote.concurrency=1", *overrides, run_dir=folder
    )


def test_every_request_counts_and_what_is_not_reported_is_unknown(tmp_path, capsys):
    refused_seed = 400, {"error": {"message": "seed is not supported", "param": "seed"}}, {}
    counting, silent = Server({0: refused_seed, 2: (500, {}, {}), 4: completion("", "error")}), Server(reports=False)
    with serving(counting) as first, serving(silent) as second:
        names = f"openai:a@{first}/v1", f"openai:b@{second}/v1"
        run = evaluate(tmp_path, f"players.first={names[0]}", f"players.second={names[1]}")
    assert run.usage == {
        names[0]: {**counting.books, "retries": 3, "calls_without_usage": 2},
        names[1]: {
            "calls": 6,
            "retries": 0,
            "calls_without_usage": 6,
            "prompt_tokens": None,
            "completion_tokens": None,
        },
    }
    printed = capsys.readouterr().out
    assert f"{names[1]}: 6 calls" in show(str(run))
    assert f"{names[0]}: 9 calls (3 of them retries); {counting.books['prompt_tokens']:,} prompt and" in printed
    assert "unknown number in the 2 that" in printed and f"{names[1]}: 6 calls; tokens unknown" in printed


@pytest.mark.slow
def test_training_sums_over_resumes_with_the_calls_of_an_outage(tmp_path, capsys):
    server = Server()
    with serving(server) as url:
        name = f"openai:a@{url}/v1"
        words = (
            "env=kuhn",
            "model=lookup",
            f"players.second={name}",
            "remote.outage_seconds=0",
            "remote.concurrency=1",
        )
        before = smoke(tmp_path, *words, "rounds=1").usage[name]["calls"]
        server.trouble = {before + 3: (503, {}, {})}
        with pytest.raises(Outage):
            smoke(tmp_path, *words, "rounds=2")
        run = smoke(tmp_path, *words, "rounds=2")
    # The call after the one that failed was abandoned, and is answered in its own time.
    wait_until(lambda: run.usage == {name: {**server.books, "retries": 0, "calls_without_usage": 1}}, seconds=10)
    assert f"{name}: {before} calls" in capsys.readouterr().out and server.books["calls"] > before + 4


def test_ranks_add_up_a_kill_loses_little_and_a_damaged_file_is_named(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("selfplay.runs.usage.SECONDS_BETWEEN_SAVES", 0)
    for tokens in (5, 7):
        UsageMeter(tmp_path).add("a", calls=2, calls_with_usage=1, prompt_tokens=tokens, completion_tokens=1)
    (tmp_path / "usage" / "torn.json").write_text('{"a": {"calls"')
    expected = {"calls": 4, "retries": 0, "calls_without_usage": 2, "prompt_tokens": 12, "completion_tokens": 2}
    assert RunFolder(tmp_path).usage == {"a": expected} and "torn.json is damaged" in caplog.text


VALUES = st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | st.text(max_size=2) | st.just([])


@given(VALUES | st.dictionaries(st.sampled_from(["prompt_tokens", "completion_tokens", "total_tokens"]), VALUES))
def test_any_usage_is_read_as_counts_or_as_unknown(usage):
    tokens = reported_tokens(json.dumps({"usage": usage}))
    assert tokens is None or (tokens["prompt_tokens"] == usage["prompt_tokens"] > 0 <= tokens["completion_tokens"])


def test_reasoning_that_is_only_in_the_total_counts_as_completion():
    body = json.dumps({"usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 50}})
    assert reported_tokens(body) == {"prompt_tokens": 10, "completion_tokens": 40}


def test_a_seat_that_an_endpoint_takes_gets_a_win_rate_for_each_role(tmp_path, capsys):
    with serving(Server()) as url:
        words = ("env=avalon", f"players.seat0=openai:a@{url}/v1", "games=12", "logged_episodes=12", "both_ways=false")
        run = selfplay.evaluate(*words, run_dir=tmp_path)
    wins = defaultdict(list)
    for episode in run.episodes():
        wins[f"{episode['roles'][0]}_win_rate"].append(float(episode["rewards"][0] > 0))
    rows = {(row["policy"], row["metric"]): row for row in run.metrics if row["metric"].endswith("_win_rate")}
    assert rows.keys() == {("seat0", metric) for metric in wins} and len(wins) == 4
    printed = capsys.readouterr().out
    for metric, won in wins.items():
        row = rows["seat0", metric]
        assert (row["mean"], row["low"], row["high"], row["games"]) == pytest.approx(rate(won)) and metric in printed


@pytest.mark.slow
def test_a_role_that_a_bot_takes_is_not_put_down_to_the_model(smoke_run, tmp_path):
    run = selfplay.evaluate(
        f"players.good={smoke_run}", "players.merlin=naive", "model=tiny", games=3, run_dir=tmp_path
    )
    by_role = {(row["policy"], row["metric"]): row["mean"] for row in run.metrics if "win_rate" in row["metric"]}
    assert {key for key in by_role if key[1].removeprefix("sampled_") != "win_rate"} == {
        ("good", "servant_win_rate"),
        ("good", "sampled_servant_win_rate"),
    }
    records = [record["metrics"] for record in run.records() if record["policy"] == "good"]
    assert by_role["good", "servant_win_rate"] == fmean(metrics["win_rate"] for metrics in records)
