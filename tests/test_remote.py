"""Endpoints as players: a real server, and a stand-in for the ways in which one fails."""

import json
import sys
import threading
import time
from itertools import count
from pathlib import Path

import pytest
from helpers import real_server, smoke
from stand_ins import completion, serving

import selfplay
from selfplay import Schema, SelfplayError
from selfplay.core.schemas import one_of, record
from selfplay.players.strict_schemas import strict, without_nulls

KEY = "sk-made-up-0123456789"


def evaluate(url, folder, *overrides):
    own = (f"players.second=openai:made-up@{url}/v1", "remote.retries=1", "both_ways=false", f"run_dir={folder}")
    rows = selfplay.evaluate("env=kuhn", "games=8", *own, *overrides).metrics
    return {row["metric"]: row for row in rows if row["policy"] == "second"}


def test_requests_run_concurrently_and_carry_the_form(tmp_path):
    together, requests = threading.Barrier(4, timeout=20), []

    def answer(path, body):
        requests.append(json.loads(body))
        together.wait()
        return completion('{"answer": "b"}')

    with serving(answer) as url:
        assert evaluate(url, tmp_path, "remote.concurrency=4")["unreadable_rate"]["mean"] == 0
    assert len({request["seed"] for request in requests}) == len(requests) == 8
    form = requests[0]["response_format"]["json_schema"]
    assert (form["strict"], form["schema"]["properties"]["answer"]) == (True, {"enum": ["p", "b"], "type": "string"})


@pytest.mark.parametrize(
    "failure",
    [
        lambda: (408, {}, {}),
        lambda: (429, {}, {}),
        lambda: (500, {}, {}),
        lambda: time.sleep(2.5) or completion("b"),
        lambda: (200, b"<html>", {}),
        lambda: (200, {"choices": []}, {}),
        lambda: completion("", "error"),
    ],
    ids=["408", "429", "500", "hang", "html", "no choice", "broken off"],
)
def test_a_failure_that_no_reply_caused_is_retried_and_costs_no_match(tmp_path, monkeypatch, caplog, failure):
    monkeypatch.setattr("selfplay.players.endpoint.FIRST_WAIT", 0.01)
    calls = count()
    with serving(lambda path, body: failure() if next(calls) in (1, 2) else completion("b")) as url:
        rows = evaluate(url, tmp_path, "remote.concurrency=1", "remote.timeout_seconds=1")
    assert "discarded_rate" not in rows
    assert (rows["unreadable_rate"]["mean"], rows["return"]["games"], next(calls)) == (0, 8, 10)
    assert caplog.text.count("is tried again for up to 300 s") == 1


@pytest.mark.parametrize("text", ["", None])
def test_an_empty_reply_is_unreadable_and_its_match_counts(tmp_path, text):
    calls = count()
    with serving(lambda path, body: completion("b" if next(calls) else text)) as url:
        rows = evaluate(url, tmp_path, "remote.concurrency=1")
    assert "discarded_rate" not in rows
    assert (rows["unreadable_rate"]["mean"], rows["return"]["games"]) == (1 / 8, 8)


def test_a_retry_saves_the_match(tmp_path):
    calls = count()
    with serving(lambda path, body: completion("b") if next(calls) else (503, {}, {"retry-after-ms": "1"})) as url:
        assert "discarded_rate" not in evaluate(url, tmp_path)


def test_a_failing_judge_pays_nothing_and_the_key_is_nowhere(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(lambda path, body: (401, {"error": {"message": f"wrong key {KEY}"}}, {})) as url:
        own = (
            "env=mindflayer",
            f"players.judge=openai:made-up@{url}/v1",
            "players.flayer=rules",
            "warm_start.max_steps=0",
        )
        with pytest.raises(SelfplayError, match=r"401, wrong key \*\*\*. Check the key in OPENAI_API_KEY") as stop:
            smoke(tmp_path, *own, "remote.key_variable=OPENAI_API_KEY", "logger=offline")
    assert not (tmp_path / "metrics.jsonl").exists()
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY not in f"{stop.value} {capsys.readouterr()} {written}"


@pytest.mark.parametrize("url", ["http://me:hunter2@127.0.0.1/v1", "http://127.0.0.1/v1?hunter2"])
def test_a_secret_in_the_url_is_refused_and_not_repeated(tmp_path, url):
    with pytest.raises(SelfplayError, match="no password or query") as refusal:
        smoke(tmp_path, f"players.evil='openai:m@{url}'")
    assert "hunter2" not in str(refusal.value) and not any(tmp_path.iterdir())


@pytest.mark.slow
def test_training_against_a_real_server(tmp_path, model_folder):
    model, command = model_folder(), [Path(sys.executable).with_name("transformers"), "serve"]
    with real_server(
        lambda port: [*command, model, "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    ) as url:
        own = ("env=mindflayer", "env.level=easy", "players.investigator=rules", "sampling.max_tokens=12")
        run = smoke(
            tmp_path, *own, f"players.innocent=openai:{model}@{url}/v1", "evaluation.games=1", "warm_start.max_steps=0"
        )
    heard = [turn["reply"] for episode in run.episodes("train*") for turn in episode["turns"] if turn["seat"] == 1]
    assert len(set(heard)) > 1
    assert sum(row.get("matches", 0) for row in run.metrics) > 8


def test_a_reasoning_model_gets_the_parameters_that_it_takes(tmp_path, caplog):
    taken = []

    def answer(path, body):
        request = json.loads(body)
        for name in {"max_tokens", "temperature"} & request.keys():
            return 400, {"error": {"message": f"Unsupported parameter: '{name}'", "param": name}}, {}
        taken.append(request)
        return completion('{"answer": "b"}')

    with serving(answer) as url:
        rows = evaluate(url, tmp_path, "sampling.max_tokens=50", "sampling.reasoning_tokens=1000")
    assert "discarded_rate" not in rows
    assert [request["max_completion_tokens"] for request in taken] == [1050] * 8
    assert "refuses `temperature`" in caplog.text


def test_a_strict_schema_takes_the_same_values_with_null_for_what_is_left_out():
    schema = record(
        {"tool": {"const": "mail"}, "to": one_of(["a", 1]), "cc": {"type": "array", "items": record({})}}, ["cc"]
    )
    enforced = strict(schema)
    assert enforced["required"] == ["tool", "to", "cc"]
    assert [enforced["properties"][name]["type"] for name in ("tool", "to")] == ["string", ["integer", "string"]]
    reply = {"tool": "mail", "to": 1, "cc": None}
    assert Schema.of(enforced).read(json.dumps(reply))
    assert Schema.of(schema).read(json.dumps(without_nulls(reply))) == '{"tool":"mail","to":1}'
