"""The OpenAI-compatible server, through the real client."""

import asyncio
import json
from concurrent.futures import Future
from threading import Event, Timer

import openai
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from selfplay import Schema, Text, ToolCall, Tools, Utterance
from selfplay.core.episode import Reply, Trace
from selfplay.serving import server as serving
from selfplay.serving.requests import ChatRequest, Refusal, read_request
from selfplay.serving.server import ChatServer, bypass_proxies
from selfplay.support.errors import SelfplayError

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
CALLS = Utterance("", (ToolCall("look", {"at": "é"}), ToolCall("look", {}))).reply


class Scripted:
    models = ("first", "second")

    def __init__(self):
        self.reply, self.delay, self.asked = Reply("Hi"), 0, []

    def submit(self, request):
        self.asked.append(request)
        self.future = future = Future()
        if self.delay is not None:
            Timer(self.delay, future.set_result, [[self.reply] * request.n]).start()
        return future


@pytest.fixture(scope="module")
def server():
    bypass_proxies()
    with ChatServer() as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        yield client


@pytest.fixture
def service(server):
    server.mount(service := Scripted())
    return service


def ask(client, **options):
    return client.chat.completions.create(**{"model": "first", "messages": HELLO, **options})


def read(**body):
    return read_request(json.dumps({"messages": HELLO, **body}).encode())


def test_replies_come_with_their_usage_and_finish_reason(client, service):
    service.reply = Reply("Hi", Trace((1, 2, 3), (4, 5), (), 1.0), cut=True)
    answer = ask(client, n=2, max_completion_tokens=1, temperature=0, seed=7)
    assert [(choice.message.content, choice.finish_reason) for choice in answer.choices] == [("Hi", "length")] * 2
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens, answer.usage.total_tokens) == (3, 2, 5)
    assert service.asked[0] == ChatRequest("first", HELLO, Text(1), n=2, temperature=0, seed=7)
    assert [model.id for model in client.models.list()] == ["first", client.models.retrieve("second").id]


def test_calls_come_back_as_they_were_made_whole_or_streamed(client, service):
    service.reply = Reply(CALLS)
    whole = ask(client, tools=TOOLS).choices[0]
    options = {"model": "first", "messages": HELLO, "tools": TOOLS, "stream_options": {"include_usage": True}}
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in client.chat.completions.create(**options, stream=True):
        state.handle_chunk(chunk)
    streamed = state.get_final_completion()
    ids = [call.id for call in whole.message.tool_calls]
    assert [call.id for call in streamed.choices[0].message.tool_calls] == ids and len(set(ids)) == 2
    assert whole.finish_reason == streamed.choices[0].finish_reason == "tool_calls" and streamed.usage
    ask(client, messages=[*HELLO, whole.message, {"role": "tool", "tool_call_id": ids[1], "content": "A wall"}])
    _, said, result = service.asked[-1].messages
    assert [call["function"] for call in said["tool_calls"]] == json.loads(CALLS)["tool_calls"]
    assert (said["content"], result["name"]) == ("", "look")
    assert ask(client).choices[0].message.content == CALLS  # without tools it is text


def test_a_request_becomes_messages_and_a_form():
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "\ud800"}]
    broken = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": '{"at": '}}]}
    system, said = read(messages=[{"role": "developer", "content": parts}, broken]).messages
    assert system == {"role": "system", "content": "a\n?"}
    assert said["tool_calls"][0]["function"]["arguments"] == {"arguments": '{"at": '}
    assert read(stop="END", max_tokens=3).form == Text(3, ("END",))
    assert read(response_format={"type": "json_object"}).form == Schema.of({"type": "object"})
    forced = read(tools=TOOLS, tool_choice={"type": "function", "function": {"name": "look"}})
    assert forced.form == Tools.of(TOOLS, Text(), calls="required", only="look", parallel=False)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "only text"),
        ({"messages": [{"role": "tool", "tool_call_id": "x", "content": ""}]}, "earlier message"),
        ({"messages": []}, "messages"),
        ({"logprobs": True}, "log-probabilities"),
        ({"n": 65}, "1 to 64"),
        ({"tools": TOOLS * 2}, "same name"),
        ({"tools": TOOLS * 129}, "at most 128"),
        ({"tool_choice": "required"}, "no `tools`"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 3}}}}, "no JSON Schema"),
        ({"metadata": json.loads("[" * 40 + "]" * 40)}, "nested"),
    ],
)
def test_what_cannot_be_served_is_a_400(client, service, options, named):
    with pytest.raises(openai.BadRequestError, match=named):
        ask(client, **options)
    assert not service.asked


def test_other_refusals_say_what_to_do(client, service, monkeypatch):
    with pytest.raises(openai.BadRequestError, match="OpenAIChatCompletionsModel"):
        client.post("/responses", cast_to=object, body={})
    service.reply = Reply("", failure="too long", overlong=True)
    with pytest.raises(openai.BadRequestError) as refused:
        ask(client)
    assert refused.value.code == "context_length_exceeded"
    monkeypatch.setattr(serving, "MAX_BODY_BYTES", 10)
    with pytest.raises(openai.APIStatusError, match="413"):
        ask(client)
    monkeypatch.setattr(serving, "MAX_OPEN_REQUESTS", 0)
    with pytest.raises(openai.RateLimitError):
        ask(client.with_options(max_retries=0))


KEYS = "role content type text tool_calls function name arguments id parameters json_schema schema tool_call_id"
WORDS = st.sampled_from([*KEYS.split(), "assistant", "tool"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from(["messages", "tools", "tool_choice", "response_format", "stop", "n", "stream_options"]), VALUES)
def test_any_body_is_read_or_refused(key, value):
    try:
        request = read(**{key: value})
    except Refusal as refusal:
        assert refusal.status == 400
    else:
        assert all(isinstance(message["content"], str) for message in request.messages)


def test_a_slow_answer_outlasts_the_clients_timeout(client, service):
    service.delay = 1.0
    assert ask(client.with_options(timeout=0.7)).choices[0].message.content == "Hi"
    assert len(service.asked) == 1


def test_a_client_that_hangs_up_cancels_its_request(server, service):
    service.delay, cancelled = None, Event()
    with pytest.raises(requests.Timeout):
        requests.post(f"{server.url}/v1/chat/completions", json={"messages": HELLO}, timeout=0.3)
    service.future.add_done_callback(lambda _: cancelled.set())
    assert cancelled.wait(10) and service.future.cancelled()


def test_without_a_key_no_web_page_and_no_other_machine_is_served(server, service):
    for headers in ({"Origin": "http://page.invalid"}, {"Host": "page.invalid"}):
        assert requests.get(f"{server.url}/v1/models", headers=headers).status_code == 403
    with pytest.raises(SelfplayError, match="needs a key"):
        ChatServer("")
    with pytest.raises(SelfplayError, match="cannot listen"):
        ChatServer(port=server.port)


def test_a_key_is_required_also_inside_a_running_loop_and_behind_a_proxy(server, monkeypatch):
    for name, value in {"http_proxy": server.url, "no_proxy": "", "NO_PROXY": ""}.items():
        monkeypatch.setenv(name, value)
    bypass_proxies()

    async def notebook():
        with ChatServer(key="right") as locked:
            url = f"{locked.mount(Scripted())}/models"
            return [requests.get(url, headers={"Authorization": key}).status_code for key in ("", "Bearer right")]

    assert asyncio.run(notebook()) == [401, 200]
