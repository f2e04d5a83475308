"""`selfplay serve RUN`, through the real `openai` client."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

import openai
import pytest
from helpers import load, random_adapter, sampler_for

import selfplay
from selfplay import Decision, Text, ToolCall, Tools, Utterance
from selfplay.config.sections import RemoteConfig, SamplingConfig
from selfplay.core.schemas import one_of, record
from selfplay.core.tools import result_message
from selfplay.lm.player import ModelPlayer
from selfplay.players.endpoint import Endpoint
from selfplay.players.remote import RemotePlayer
from selfplay.players.service import PolicyService
from selfplay.players.sources import RemoteSource
from selfplay.serving.requests import read_request
from selfplay.serving.server import ChatServer

KEY = "sk-made-up-0123456789"
ASKED = [{"role": "user", "content": "Go."}]
TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": record({"to": one_of(["a", "b"])})}}]


@pytest.fixture(scope="module")
def players():
    model, settings = load(), SamplingConfig(max_tokens=6)
    sampler = sampler_for(model)
    adapters = {name: random_adapter(model, seed) for seed, name in enumerate(("good", "evil"))}
    return {name: ModelPlayer(name, model.chat, sampler, adapter, settings) for name, adapter in adapters.items()}


@contextmanager
def client_of(players):
    service, stopped = PolicyService(list(players)), Event()

    def work():
        while not stopped.is_set():
            service.answer_next(players)

    with ChatServer() as server, ThreadPoolExecutor() as pool:
        pool.submit(work)
        try:
            yield openai.OpenAI(base_url=server.mount(service), api_key="unused", max_retries=0, timeout=60)
        finally:
            stopped.set()


@pytest.fixture(scope="module")
def client(players):
    with client_of(players) as made:
        yield made


def said(client, model="good", messages=ASKED, **options):
    return client.chat.completions.create(model=model, messages=messages, **options).choices[0].message.content


def greedy(player, messages=ASKED, **settings):
    player = replace(player, greedy=True, settings=player.settings.model_copy(update=settings))
    return player.answer([Decision(0, "any", Text(), messages, list)], [0])[0].text


def queued(service, **body):
    return service.submit(read_request(json.dumps({"model": "good", "messages": ASKED, **body}).encode()))


def test_each_policy_answers_under_its_name(client, players):
    assert [model.id for model in client.models.list()] == ["good", "evil"]
    assert [said(client, name, temperature=0) for name in players] == [greedy(each) for each in players.values()]
    assert greedy(players["good"]) != greedy(players["evil"])
    with pytest.raises(openai.NotFoundError, match=r"good.*evil|evil.*good"):
        said(client, "gpt-4o")
    with client_of({"evil": players["evil"]}) as alone:
        assert said(alone, "gpt-4o", temperature=0) == greedy(players["evil"])


def test_the_requests_settings_hold_and_the_runs_are_the_defaults(client, players):
    assert said(client, seed=1) == said(client, seed=1, temperature=1) != said(client, seed=2)
    assert said(client) != said(client)
    assert said(client, top_p=1e-6) == said(client, top_p=0) == greedy(players["good"])
    assert said(client, seed=1, temperature=0.01) != said(client, seed=1)
    assert (
        said(client, temperature=0, max_tokens=20) == greedy(players["good"], max_tokens=20) != greedy(players["good"])
    )
    choices = client.chat.completions.create(model="good", messages=ASKED, n=3, seed=1).choices
    assert len({choice.message.content for choice in choices}) == 3


def test_a_stream_gives_the_same_calls_and_text(client):
    options = {"model": "good", "messages": ASKED, "seed": 1, "max_tokens": 80}
    for more in ({}, {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}):
        whole = client.chat.completions.create(**options, **more).choices[0].message
        chunks = [chunk.choices[0].delta for chunk in client.chat.completions.create(**options, **more, stream=True)]
        assert "".join(chunk.content or "" for chunk in chunks) == (whole.content or "")
    ((streamed,),), (call,) = [chunk.tool_calls for chunk in chunks if chunk.tool_calls], whole.tool_calls
    assert streamed.function.model_dump() == call.function.model_dump()
    assert json.loads(call.function.arguments) in ({"to": "a"}, {"to": "b"})


def test_an_unknown_format_is_ignored_and_usage_stays_within_the_limit(client):
    schema = record({"format": {"type": "array", "items": {"type": "string", "format": "path"}}})
    wanted = {"type": "json_schema", "json_schema": {"name": "any", "schema": schema}}
    for more in ({}, {"tools": TOOLS, "tool_choice": "none"}):
        answer = client.chat.completions.create(model="good", messages=ASKED, response_format=wanted, **more)
        assert answer.choices[0].message.content.startswith('{"form') and answer.usage.completion_tokens == 6


def test_a_wrong_path_is_named(client):
    with pytest.raises(openai.APIStatusError, match="/v1/v1/chat/completions"):
        said(client.with_options(base_url=f"{client.base_url}v1"))


def test_concurrent_requests_each_get_their_own_reply(client, players):
    asked = [(("good", "evil")[n % 2], [{"role": "user", "content": f"{n}!" * n}], 2 + n % 5) for n in range(1, 13)]
    expected = [greedy(players[name], messages, max_tokens=limit) for name, messages, limit in asked]
    with ThreadPoolExecutor(len(asked)) as pool:
        assert list(pool.map(lambda a: said(client, *a[:2], max_tokens=a[2], temperature=0), asked)) == expected


def test_waiting_requests_are_one_batch_in_which_a_bad_one_fails_alone(players, monkeypatch):
    sampler, service, sizes = players["good"].sampler, PolicyService(list(players)), []
    sample = sampler.sample
    monkeypatch.setattr(sampler, "sample", lambda *given: sizes.append(len(given[1])) or sample(*given))
    fine = [queued(service, max_tokens=limit, seed=0) for limit in (None, 2, 9)]
    unenforceable = {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/$defs/missing"}}}
    overlong, odd = queued(service, max_tokens=10**9), queued(service, response_format=unenforceable)
    queued(service).cancel()
    service.answer_next(players)
    assert sizes == [3] and [len(each.result()[0].trace.reply) - 1 for each in fine] == [6, 2, 9]
    assert overlong.result()[0].overlong and "cannot be enforced" in odd.result()[0].failure


def test_the_server_outlives_a_failed_batch(client, players, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(openai.InternalServerError):
        patch.setattr(players["good"].sampler, "sample", lambda *given: 1 / 0)
        said(client)
    assert said(client, temperature=0) == greedy(players["good"])


def test_the_prompts_that_are_kept_are_limited_by_size(players, monkeypatch):
    monkeypatch.setattr("selfplay.players.service.CHARACTERS_CACHED", 3000)
    service = PolicyService(["good"])
    for number in range(20):
        queued(service, messages=[{"role": "user", "content": f"{number} " * 500}], max_tokens=10**9)
    service.answer_next(players)
    assert players["good"].chat._prompt.cache_info().currsize < 3


def test_an_endpoint_player_gets_what_the_local_player_gives(client, players):
    local = replace(players["evil"], greedy=True, settings=SamplingConfig(max_tokens=80))
    pay = ToolCall("pay", {"to": "a"})
    history = [*ASKED, Utterance("Now.", (pay, pay)).message, result_message(pay, "Paid."), result_message(pay, "No.")]
    forms = [Text(5), Text(stop=(greedy(local)[3],)), Tools.of(TOOLS, Text(5)), Tools.of(TOOLS, Text(5), calls="none")]
    forms.append(Tools.of(TOOLS, Text(), calls="required", only="pay", parallel=False))
    decisions = [Decision(0, "any", form, messages, list) for form in forms for messages in (ASKED, history)]
    decisions.append(Decision(0, "any", Text(5), [*ASKED, {"role": "assistant", "content": "It is"}], list))
    remote = RemotePlayer(Endpoint(RemoteSource("evil", str(client.base_url)), RemoteConfig()), local.settings, True)
    ours, theirs = ([r.text for r in each.answer(decisions, [0] * len(decisions))] for each in (local, remote))
    assert [text.strip() for text in theirs] == [text.strip() for text in ours] and Utterance.of(ours[-2]).calls


def test_what_cannot_be_served_is_refused_before_anything_listens(cli, smoke_run, monkeypatch):
    monkeypatch.delenv("SELFPLAY_API_KEY", raising=False)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listens"))
    assert "put a key for them in SELFPLAY_API_KEY" in cli("serve", smoke_run.path, "host=0.0.0.0", fails=True)
    assert "unknown key 'prot'" in cli("serve", smoke_run.path, "prot=1", fails=True)
    assert "it has: evil, good" in cli("serve", smoke_run.path, "--policy", "nobody", fails=True)
    assert "neither a run folder nor an export" in cli("serve", "nowhere", fails=True)


@pytest.mark.slow
def test_the_command_serves_a_stage_to_clients_with_the_key_and_ends_at_a_signal(smoke_run):
    command = [sys.executable, "-m", "selfplay.cli", "serve", f"{smoke_run.path}@1", "port=0"]
    environment = os.environ | {"SELFPLAY_API_KEY": KEY}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            line = next(line for line in server.stdout if line.startswith("Serving evil, good at http://127.0.0.1:"))
            url = line.split()[4].rstrip(",")
            with pytest.raises(openai.AuthenticationError):
                said(openai.OpenAI(base_url=url, api_key="wrong"))
            expected = selfplay.load_policy(f"{smoke_run.path}@1", "evil")(ASKED)
            assert said(openai.OpenAI(base_url=url, api_key=KEY), "evil", temperature=0) == expected
            server.send_signal(signal.SIGTERM)
            assert (server.wait(20), server.stdout.read()) == (0, "") and KEY not in line
        finally:
            server.kill()
