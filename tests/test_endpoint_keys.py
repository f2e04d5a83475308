"""Each endpoint gets its own key and no other, and a schema that it can follow."""

import json

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel
from referencing import Registry
from stand_ins import completion, serving

import selfplay
from selfplay import SelfplayError
from selfplay.players.server_requests import adapted
from selfplay.players.strict_schemas import strict, wrapped


@pytest.mark.parametrize(
    ("good", "evil", "common", "expected"),
    [
        ("+GOOD_KEY", "+EVIL_KEY", None, ["key-of-good", "key-of-evil"]),
        ("", "+EVIL_KEY", None, ["none", "key-of-evil"]),
        ("", "+EVIL_KEY", "GOOD_KEY", ["key-of-good", "key-of-evil"]),
        ("", "", "GOOD_KEY", None),
    ],
)
def test_a_key_goes_only_to_the_endpoint_that_names_it(tmp_path, monkeypatch, good, evil, common, expected):
    for variable, key in {"GOOD_KEY": "key-of-good", "EVIL_KEY": "key-of-evil", "OPENAI_API_KEY": "openai"}.items():
        monkeypatch.setenv(variable, key)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer of-a-gateway")
    heard = [[], []]

    def first_option(path, body):
        schema = json.loads(body)["response_format"]["json_schema"]["schema"]
        return completion(schema["properties"]["answer"]["enum"][0])

    with serving(first_option, heard=heard[0]) as one, serving(first_option, heard=heard[1]) as two:
        players = {"good": f"openai:m@{one}/v1{good}", "evil": f"openai:m@{two}{evil}"}
        settings = {"players": players, "remote": {"key_variable": common}, "games": 1, "both_ways": False}
        if expected is None:
            with pytest.raises(SelfplayError, match=r"would send one key to .*URL\+GOOD_KEY"):
                selfplay.evaluate(run_dir=tmp_path, **settings)
            assert heard == [[], []]
            return
        selfplay.evaluate(run_dir=tmp_path, **settings)
    assert [{headers["Authorization"] for headers in own} for own in heard] == [{f"Bearer {key}"} for key in expected]


def test_a_run_goes_on_when_its_endpoint_is_given_a_key(tmp_path):
    with serving(lambda path, body: completion("check")) as url:
        for key in ("", "+MY_KEY"):
            selfplay.evaluate(env="kuhn", players={"first": f"openai:m@{url}/v1{key}"}, games=1, run_dir=tmp_path)


class Step(BaseModel):
    enum: int
    then: "Step | None" = None


class Plan(BaseModel):
    steps: list[Step]


LEAF = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TREE = {"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": "#"}}, "required": ["n"]}
SIBLING = {"type": "object", "properties": {"a": LEAF, "b": {"$ref": "#/properties/a", "description": "As a"}}}
OLDER = {"$id": "https://made.up/s", "type": "array", "items": {"$ref": "#/definitions/a"}, "definitions": {"a": LEAF}}


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        (Plan.model_json_schema(), {"steps": [{"enum": 1, "then": {"enum": 2, "then": None}}]}, {"steps": [{}]}),
        (TREE, {"n": 1, "next": {"n": 2, "next": None}}, {"n": 1, "next": {"answer": {"n": 2, "next": None}}}),
        (SIBLING, {"a": None, "b": {"n": 1}}, {"a": None, "b": None, "c": 1}),
        (OLDER, [{"n": 1}], [{"n": 1, "more": 2}]),
    ],
)
def test_references_lead_somewhere_in_each_form_that_a_server_gets(schema, right, wrong):
    whole = wrapped(schema, "answer")
    enforced = Draft202012Validator(strict(whole), registry=Registry())
    assert enforced.is_valid({"answer": right}) and not enforced.is_valid({"answer": wrong})
    assert all(part["additionalProperties"] is False for part in strict(whole)["$defs"].values())
    request = {"messages": [{"role": "user", "content": ""}], "response_format": {"json_schema": {"schema": whole}}}
    told = adapted(request, {"strict", "response_format"})["messages"][0]["content"].partition("schema: ")[2]
    list(Draft202012Validator(json.loads(told), registry=Registry()).iter_errors(right))  # raises if one dangles
