"""What hosted servers refuse, filter and fail at, and who is given which key and which settings."""

import json
import socket
import time
from contextlib import contextmanager
from email.utils import formatdate

import pytest
import yaml
from conversations import task
from helpers import smoke
from stand_ins import completion, serving

from selfplay import Choice, Schema, SelfplayError, Text, make_game
from selfplay.commands.compose.composition import compose_config
from selfplay.config.sections import ModelConfig, RemoteConfig, SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Reply
from selfplay.core.schemas import record
from selfplay.core.state import CONTEXT_LIMIT
from selfplay.players.endpoint import Endpoint
from selfplay.players.remote import RemotePlayer
from selfplay.players.roster import Roster
from selfplay.players.server_errors import retry_after
from selfplay.players.sources import ModelSource, RemoteSource
from selfplay.support.errors import Outage

KEY = "sk-made-up-0123456789"
YES_OR_NO, FREE = Choice(("yes", "no")), Text()
QUESTION = [{"role": "user", "content": "Well?"}]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("selfplay.players.endpoint.FIRST_WAIT", 0.01)


@contextmanager
def player(answer, heard=None, **settings):
    with serving(lambda path, body: answer(json.loads(body)), heard=heard) as url:
        endpoint = Endpoint(RemoteSource("made-up", f"{url}/v1"), RemoteConfig(**settings))
        yield RemotePlayer(endpoint, SamplingConfig(top_k=5, top_p=0.9))


def ask(asked, form=YES_OR_NO, messages=QUESTION, times=1):
    return asked.answer([Decision(0, "judge", form, messages, list)] * times, range(times))


def error(message, status=400, **more):
    return status, {"error": {"message": message, **more}}, {}


REFUSALS = {
    "param": lambda name, request: error("That is not supported.", param=name),
    "message": lambda name, request: error(f'Invalid JSON payload received. Unknown name "{name}"'),
    "422": lambda name, request: (422, {"detail": [{"loc": ["body", name], "input": json.dumps(request)}]}, {}),
}


@pytest.mark.parametrize("style", REFUSALS)
def test_each_parameter_that_a_server_refuses_is_dropped_and_no_other(style):
    refused, taken = [], []

    def answer(request):
        for name in request.keys() & set(refused):
            return REFUSALS[style](name, request)
        taken.append(request)
        return completion("yes")

    names = ["temperature", "max_tokens", "response_format", "seed", "max_completion_tokens", "top_k", "top_p"]
    with player(answer) as asked:
        for name in names:
            refused.append(name)
            assert ask(asked, times=2) == [Reply("yes")] * 2
            not_yet = {"max_completion_tokens"} if "max_tokens" not in refused else set()
            assert taken[-1].keys() == {"model", "messages", *names} - set(refused) - not_yet


def test_a_schema_is_sent_strictly_then_loosely_then_in_words():
    seen, form = [], Schema.of(record({"fine": {"type": "boolean"}}))

    def answer(request):
        seen.append(request)
        return error("json_schema is unavailable") if "response_format" in request else completion('{"fine":true}')

    with player(answer) as asked:
        assert ask(asked, form) == [Reply('{"fine":true}')]
    assert [request["response_format"]["json_schema"].get("strict") for request in seen[:2]] == [True, None]
    assert form.text in seen[2]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("response", "form", "reply"),
    [
        (completion(" \n"), FREE, Reply("")),
        (completion(None, refusal="I cannot help with that."), YES_OR_NO, Reply("")),
        (completion("Well, first", "content_filter"), FREE, Reply("")),
        (error("The prompt's temperature triggered our policy.", code="content_filter"), YES_OR_NO, Reply("")),
        (error("Your input was flagged by moderation.", 403), FREE, Reply("")),
        (completion('{"answer": "y', "length"), YES_OR_NO, Reply("", cut=True)),
        (completion(None, "length", reasoning="Hm"), FREE, Reply("", reasoning="Hm", cut=True)),
        (error("Could not finish because max_tokens or model output limit was reached."), FREE, Reply("", cut=True)),
    ],
)
def test_what_a_prompt_or_reply_caused_is_unreadable_and_many_stop_the_run(response, form, reply):
    with player(lambda request: response, max_failures=2) as asked:
        assert ask(asked, form) == [reply]
        with pytest.raises(SelfplayError, match="failed 2 of its last 2") as stop:
            ask(asked, form)
    assert not isinstance(stop.value, Outage)


def test_the_run_stops_with_the_first_error():
    with (
        player(lambda request: completion(None, refusal=f"number {request['seed']}")) as asked,
        pytest.raises(SelfplayError, match="The first: the model refused: number 0"),
    ):
        ask(asked, times=12)


def test_free_text_comes_back_as_it_was_written():
    text = "<think>So.</think>\n```python\n  x = 1\n``` "
    with player(lambda request: completion(text, "length", reasoning_content="Hm")) as asked:
        assert ask(asked, FREE) == [Reply(text, reasoning="Hm", cut=True)]


@pytest.mark.parametrize(
    "response",
    [
        error("Too much.", code="context_length_exceeded"),
        error("'max_tokens' is too large: 64. This model's maximum context length is 2048 tokens."),
        error("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.", 422),
        (413, b"Payload Too Large", {}),
    ],
)
def test_a_prompt_that_is_too_long_ends_its_match_at_the_context_limit(response, caplog):
    with player(lambda request: response, max_failures=1) as asked:
        assert [reply.ending for reply in ask(asked)] == [CONTEXT_LIMIT]
    assert not caplog.text


def test_a_rejection_for_no_known_reason_is_unreadable_only_if_other_words_pass():
    with player(lambda request: error("No.") if "Well?" in str(request) else completion("yes")) as asked:
        assert ask(asked) == [Reply("")]
    with player(lambda request: error("Your balance is too low.")) as asked, pytest.raises(Outage, match="balance"):
        ask(asked)


def test_a_prefill_is_left_as_it_is_and_continued():
    seen, prefill = [], {"role": "assistant", "content": "My answer: "}
    with player(lambda request: seen.append(request) or completion("yes")) as asked:
        ask(asked, messages=[*QUESTION, prefill])
    assert seen[0]["messages"] == [{"role": "user", "content": "Well?\nReply with exactly one of: yes | no"}, prefill]
    assert (seen[0]["continue_final_message"], seen[0]["add_generation_prompt"]) == (True, False)


def test_retry_after_is_honoured_unless_it_outlasts_the_wait():
    times = []

    def answer(request):
        times.append(time.monotonic())
        return completion("yes") if len(times) == 2 else (429, {}, {"Retry-After": 0.3 if len(times) == 1 else 3600})

    with player(answer) as asked:
        assert ask(asked) == [Reply("yes")]
        with pytest.raises(Outage, match="a pause of 3600 s"):
            ask(asked)
    assert len(times) == 3 and times[1] - times[0] >= 0.3
    assert retry_after({"retry-after": formatdate(time.time() + 60, usegmt=True)}) == pytest.approx(60, abs=5)


@pytest.mark.parametrize(
    ("response", "calls", "words"),
    [
        (error("Who?", 401), 1, "No key was sent.*remote.key_variable"),
        (error("Not you.", 403), 1, "403, Not you"),
        (error("No such model.", 404), 1, "Check the model's name"),
        ((200, b"<html>Welcome</html>", {}), 4, "has never answered.*Welcome"),
    ],
)
def test_a_wrong_key_model_or_url_fails_without_the_long_wait(response, calls, words):
    heard = []
    with player(lambda request: response, heard) as asked, pytest.raises(Outage, match=words):
        ask(asked)
    assert len(heard) == calls


def test_a_port_on_which_nothing_listens_fails_without_the_long_wait():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        source = RemoteSource("made-up", f"http://127.0.0.1:{reserved.getsockname()[1]}/v1")
        with pytest.raises(Outage, match="has never answered: the connection failed"):
            ask(RemotePlayer(Endpoint(source, RemoteConfig()), SamplingConfig()))


@pytest.mark.parametrize("named_as", [None, "key_variable", "OPENAI_BASE_URL"])
def test_the_openai_key_goes_to_another_server_only_if_the_user_says_so(monkeypatch, named_as):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", "org-made-up")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    heard, settings = [], RemoteConfig(key_variable="OPENAI_API_KEY" if named_as == "key_variable" else None)
    with serving(lambda path, body: completion("yes"), heard=heard) as url:
        if named_as == "OPENAI_BASE_URL":
            monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        ask(RemotePlayer(Endpoint(RemoteSource("made-up", f"{url}/v1"), settings), SamplingConfig()))
    assert (KEY in str(heard[0]), "org-made-up" in str(heard[0])) == (bool(named_as), named_as == "OPENAI_BASE_URL")


def test_a_stored_run_cannot_name_the_openai_key_for_its_user(tmp_path):
    config = smoke(tmp_path, "env=kuhn", "model=lookup", "rounds=0", "remote.key_variable=OPENAI_API_KEY").config()
    with pytest.raises(SelfplayError, match="never trusted"):
        compose_config("train", [f"run_dir={tmp_path}"])
    del config["remote"]["outage_seconds"]  # as written when that variable was the default
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    remote = compose_config("train", [f"run_dir={tmp_path}"])["remote"]
    assert RemoteConfig.read(remote) == RemoteConfig()


ODD = SamplingConfig(temperature=2, max_tokens=3, reasoning_tokens=9, constrained=False, top_k=2, top_p=0.5)


@pytest.mark.parametrize("greedy", [False, True])
def test_a_loaded_judge_has_sampling_of_its_own_and_other_officials_have_not(greedy):
    source = ModelSource(ModelConfig(name="tiny", device="cpu", cache_mb=16), {})
    game = make_game("mindflayer", view="transcript", referee="model")
    lineup = Roster(game).lineup(dict.fromkeys(game.officials, source), ODD, greedy)
    own = (SamplingConfig(max_tokens=1024, constrained=True, reasoning_tokens=0), True)
    seated = {key: (official.settings, official.greedy) for key, official in lineup.items()}
    assert seated == {"judge": own, "referee": own, "innocent": (ODD, False)}


def test_a_remote_judge_has_its_own_budget_and_a_game_that_counts_its_failures_is_left_to(tmp_path):
    seen, game = [], task(tmp_path, {"name": "judge", "rubric": "Polite"})
    game.judges = {"judge": 77}
    with serving(lambda path, body: seen.append(json.loads(body)) or completion("")) as url:
        sources = {"judge": RemoteSource("made-up", f"{url}/v1")}
        assert ask(Roster(game).lineup(sources, ODD)["judge"], times=12) == [Reply("")] * 12
        assert seen[0].keys() == {"model", "messages", "seed", "temperature", "max_tokens", "response_format"}
        assert (seen[0]["temperature"], seen[0]["max_tokens"]) == (0, 77)
        with pytest.raises(SelfplayError, match=r"remote.max_failures"):
            ask(Roster(make_game("mindflayer")).lineup(sources, ODD)["judge"], times=12)
