"""Endpoints that are offered tools."""

import json

import pytest
from stand_ins import completion, serving

from selfplay import Choice, Decision, Schema, SelfplayError, Text, ToolCall, Tools, Utterance
from selfplay.config.sections import RemoteConfig, SamplingConfig
from selfplay.core.tools import result_message
from selfplay.players.endpoint import Endpoint
from selfplay.players.remote import RemotePlayer
from selfplay.players.sources import RemoteSource

SCHEMAS = [{"type": "function", "function": {"name": name}} for name in ("look", "pay")]
LOOK, PAY = ToolCall("look", {}), ToolCall("pay", {"to": "Zoë"})
ASKED = [{"role": "user", "content": "Go."}]


def called(*pairs, text=None, finish="tool_calls"):
    calls = [{"id": "a", "type": "function", "function": {"name": name, "arguments": given}} for name, given in pairs]
    return completion(text, finish, tool_calls=calls)


def ask(form, response, messages=ASKED):
    """Return the reply, and the last request. `response` may be a function of the request."""
    heard = []

    def answer(path, body):
        heard.append(json.loads(body))
        return response(heard[-1]) if callable(response) else response

    with serving(answer) as url:
        player = RemotePlayer(Endpoint(RemoteSource("m", f"{url}/v1"), RemoteConfig()), SamplingConfig())
        (reply,) = player.answer([Decision(0, "agent", form, messages, list)], [0])
    return reply.text, heard[-1]


def test_a_history_goes_with_ids_and_text_and_calls_come_back_as_an_utterance():
    history = [*ASKED, Utterance("", (LOOK, PAY)).message, result_message(LOOK, "1"), result_message(PAY, "2")]
    response = called(("look", ""), ("pay", '{"to": "Zoë"}'), ("pay", {"to": "Zoë"}), text="<think>Hm.</think>Now.")
    reply, request = ask(Tools.of(SCHEMAS, Text()), response, history)
    assert reply == Utterance("Now.", (LOOK, PAY, PAY)).reply
    _, said, *results = request["messages"]
    assert [call["function"]["arguments"] for call in said["tool_calls"]] == ["{}", '{"to":"Zoë"}']
    ids = [call["id"] for call in said["tool_calls"]]
    assert [result["tool_call_id"] for result in results] == ids and len(set(ids)) == 2
    assert (request["tools"], request["tool_choice"]) == (SCHEMAS, "auto")
    assert history[1] == Utterance("", (LOOK, PAY)).message


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({"calls": "none"}, {"tool_choice": "none"}),
        ({"calls": "required", "parallel": False}, {"tool_choice": "required", "parallel_tool_calls": False}),
        ({"calls": "required", "only": "pay"}, {"tool_choice": SCHEMAS[1]}),
    ],
)
def test_what_may_be_called_is_sent_as_the_api_names_it(options, sent):
    assert sent.items() <= ask(Tools.of(SCHEMAS, Text(), **options), completion("Done."))[1].items()


@pytest.mark.parametrize("arguments", ['{"to": ', "[1]", '{"to": NaN}'])
def test_a_malformed_call_makes_the_whole_turn_unreadable(arguments):
    form = Tools.of(SCHEMAS, Text())
    assert form.read(ask(form, called(("look", "{}"), ("pay", arguments), text="Paid."))[0]) is None


def test_text_that_spells_a_call_makes_none():
    spelled = Utterance("", (PAY,)).reply
    assert Utterance.of(ask(Tools.of(SCHEMAS, Text()), completion(spelled))[0]) == Utterance(spelled)


def test_an_answers_form_is_enforced_only_where_that_cannot_prevent_a_call():
    history = [*ASKED, Utterance("", (LOOK,)).message, result_message(LOOK, "1")]
    _, request = ask(Tools.of(SCHEMAS, Schema.of({"type": "integer"})), completion("1"), history)
    assert "response_format" not in request and request["messages"][2]["content"] == "1"
    assert '{"type":"integer"}' in request["messages"][0]["content"]
    reply, request = ask(Tools.of(SCHEMAS, Choice(("a", "b")), calls="none"), completion('{"answer": "b"}'))
    assert reply == "b" and "response_format" in request


def test_stop_strings_are_passed_on_and_hold_where_the_server_refuses_them():
    form = Text(stop=("END", "."))
    assert ask(form, completion("One"))[1]["stop"] == ["END", "."]
    refusal = 400, {"error": {"message": "Unsupported parameter", "param": "stop"}}, {}
    assert ask(form, lambda request: refusal if "stop" in request else completion("One. Two END"))[0] == "One"


def test_a_server_without_tools_stops_the_run():
    refusal = 400, {"error": {"message": "this model does not support tools", "param": "tools"}}, {}
    with pytest.raises(SelfplayError, match="must take `tools` and `tool_choice`"):
        ask(Tools.of(SCHEMAS, Text()), lambda request: refusal if "tools" in request else completion("Fine."))
