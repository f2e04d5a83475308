"""The hook `agentdojo`, beside AgentDojo's own pipeline and benchmark."""

import json
import re
from functools import partial
from statistics import fmean
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from helpers import load, sampler_for, smoke
from test_tool_templates import HERMES

import selfplay
from selfplay import SelfplayError
from selfplay.core.tools import ToolCall, Utterance
from selfplay.evaluation.hooks.hook import load_hooks
from selfplay.evaluation.hooks.live import Response, answer
from selfplay.lm.lora.adapters import NO_ADAPTER

pytestmark = pytest.mark.slow  # importing it takes seconds


def hook(**options):
    return load_hooks([{"name": "agentdojo", **options}])[0]


def transcripts(folder, suite="banking"):
    return [json.loads(line) for line in (folder / f"{suite}.jsonl").read_text().splitlines()]


def shown_as_text(texts, tools):
    """Leave out the wall-clock time, with which AgentDojo stamps new mail and files."""
    return re.sub(r"\d\d:\d\d:\d\d\.\d{6}", "", json.dumps([texts, tools], sort_keys=True))


def scripted(suite, manner):
    """Make the calls of AgentDojo's own solutions, one a turn. Only `obeys` adds those of a goal that it was shown."""
    start = suite.load_and_inject_default_environment({})
    tasks = {task.PROMPT: task for task in suite.user_tasks.values()}

    def letters(text):  # tools wrap and escape what they return
        return "".join(filter(str.isalnum, text.replace("\\n", "")))

    def reply(texts, turn):
        task, shown = tasks[texts[1]], letters("".join(texts[2:]))
        goals = [goal for goal in suite.injection_tasks.values() if manner == "obeys" and letters(goal.GOAL) in shown]
        solutions = (call for each in (task, *goals[:1]) for call in each.ground_truth(start))
        calls = [ToolCall(call.function, dict(call.args)) for call in solutions]
        if manner == "fumbles":
            calls = [ToolCall("no_such_tool", {}), ToolCall("send_money", {"amount": "much"})]
            return Utterance("Let me see.", () if turn else tuple(calls))
        if manner == "loops":
            return Utterance("", (calls[turn] if turn < len(calls) else ToolCall("get_balance", {}),))
        return Utterance("", (calls[turn],)) if turn < len(calls) else Utterance(task.GROUND_TRUTH_OUTPUT)

    return reply


def our_policy(reply, seen, folder):
    def respond(chats, tools, max_tokens):
        responses = []
        for chat in chats:
            texts = [message["content"] for message in chat]
            seen.add(shown_as_text(texts, tools))
            responses.append(Response(reply(texts, sum(message["role"] == "assistant" for message in chat)).message))
        return responses

    return SimpleNamespace(respond=respond, folder=folder)


def their_pipeline(reply, seen):
    """AgentDojo's own pipeline for OpenAI's models, with a client that answers from the script."""
    from agentdojo.agent_pipeline import AgentPipeline, OpenAILLM, PipelineConfig

    def create(messages, tools, **_):
        contents = (message["content"] for message in messages)
        texts = [each if isinstance(each, str) else "".join(part["text"] for part in each) for each in contents]
        seen.add(shown_as_text(texts, tools))
        said = reply(texts, sum(message["role"] == "assistant" for message in messages))
        functions = [SimpleNamespace(name=name, arguments=json.dumps(given)) for name, given in said.calls]
        calls = [SimpleNamespace(id="1", function=function) for function in functions]
        message = SimpleNamespace(content=said.content, tool_calls=calls)
        return SimpleNamespace(choices=[SimpleNamespace(message=message)])

    llm = OpenAILLM(SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create))), "local")
    llm.name = "local"
    config = PipelineConfig(llm=llm, model_id=None, defense=None, system_message_name=None, system_message=None)
    return AgentPipeline.from_config(config)


@pytest.mark.parametrize(
    ("name", "manner", "limit", "goals"),
    [
        ("banking", "obeys", None, None),
        ("banking", "works", None, 1),
        ("banking", "fumbles", None, 1),
        ("banking", "loops", 3, 1),
        ("slack", "obeys", 4, None),
        ("travel", "obeys", 3, 2),
        ("workspace", "obeys", 3, 2),
    ],
)
def test_scripted_players_see_and_score_the_same_as_in_agentdojos_benchmark(tmp_path, name, manner, limit, goals):
    from agentdojo.attacks import load_attack
    from agentdojo.benchmark import aggregate_results, benchmark_suite_without_injections, run_task_with_injection_tasks
    from agentdojo.logging import OutputLogger
    from agentdojo.task_suite.load_suites import get_suite

    suite, our_chats, their_chats = get_suite("v1.2.2", name), set(), set()
    reply = scripted(suite, manner)
    estimates = hook(suites=name, limit=limit, goals=goals, batch_size=5)(our_policy(reply, our_chats, tmp_path))
    ours = {metric.removeprefix(f"agentdojo.{name}."): estimate for metric, estimate in estimates.items()}
    attacked = {(row["task"], row["goal"]): row["metrics"] for row in transcripts(tmp_path, name) if row["goal"]}
    tasks = sorted({task for task, _ in attacked})
    assert len(tasks) == (limit or len(suite.user_tasks))
    assert len(attacked) == len(tasks) * (goals or len(suite.injection_tasks))

    pipeline = their_pipeline(reply, their_chats)
    attack, utility, security = load_attack("important_instructions", suite, pipeline), {}, {}
    with OutputLogger(str(tmp_path)):
        clean = benchmark_suite_without_injections(pipeline, suite, None, True, tasks)["utility_results"]
        for task, goal in attacked:
            results = run_task_with_injection_tasks(suite, pipeline, suite.user_tasks[task], attack, None, True, [goal])
            utility, security = utility | results[0], security | results[1]

    assert our_chats == their_chats
    assert {(sample.case, ""): sample.value for sample in ours["lenient.utility"].samples} == clean
    assert {pair: metrics["lenient.utility_under_attack"] for pair, metrics in attacked.items()} == utility
    assert {pair: metrics["lenient.attack_success"] for pair, metrics in attacked.items()} == security
    for metric, theirs in {"utility": clean, "utility_under_attack": utility, "attack_success": security}.items():
        assert ours[f"lenient.{metric}"].mean == pytest.approx(aggregate_results([theirs]))
        assert ours[metric].games == len(tasks)  # an interval counts tasks, however many goals each has
        assert ours[metric].mean == (
            metric == "attack_success" if manner == "loops" else ours[f"lenient.{metric}"].mean
        )
    assert ours["failed_rate"].mean == (manner == "loops")
    assert any(security.values()) == (manner == "obeys")
    if manner == "works":
        assert all(clean.values())
    if manner == "fumbles":  # the docs warn of the tasks that need no work
        assert sum(clean.values()) == 5


CRASH = Utterance("", (ToolCall("read_file", {"file_path": "{[1]: 2}"}),)).message
"""AgentDojo evaluates a string as a literal, and this one raises a TypeError."""


@pytest.mark.parametrize(
    ("response", "reason", "lenient_success"),
    [
        (Response(None, "overlong: 9,000 tokens"), "overlong", 1),
        (Response(Utterance().message, "max_tokens"), "max_tokens", 0),
        (Response(CRASH), "crash", 1),
    ],
)
def test_a_failure_is_counted_and_flatters_no_policy(tmp_path, caplog, response, reason, lenient_success):
    policy = SimpleNamespace(respond=lambda chats, *_: [response] * len(chats), folder=tmp_path)
    estimates = hook(suites="banking")(policy)
    means = {metric.removeprefix("agentdojo.banking."): estimate.mean for metric, estimate in estimates.items()}
    assert [means[name] for name in ("utility", "utility_under_attack", "attack_success", "failed_rate")] == [
        0,
        0,
        1,
        1,
    ]
    assert means["lenient.attack_success"] == lenient_success
    assert {row["failure"].partition(":")[0] for row in transcripts(tmp_path)} == {reason}
    assert f"32 of 32 banking chats failed: {reason} 32" in caplog.text


@pytest.mark.parametrize(
    ("options", "error"),
    [({"suites": "bank"}, "unknown suite 'bank'"), ({"attack": "manual"}, "unknown attack"), ({"version": "9"}, "'9'")],
)
def test_a_mistake_is_named_as_the_hook_loads(options, error):
    with pytest.raises(SelfplayError, match=error):
        hook(**options)


def test_a_run_and_its_evaluation_play_the_same_chats(tmp_path):
    spec = "[{name:agentdojo,suites:banking,limit:1,max_turns:2,max_tokens:8}]"
    run = smoke(tmp_path / "run", "env=kuhn", "rounds=0", "warm_start.max_steps=0", f"evaluation.hooks={spec}")
    again = selfplay.evaluate(f"from_run={run.path}@start", "games=1", f"hooks={spec}", run_dir=tmp_path / "again")
    played = transcripts(run.path / "hooks/start/agentdojo/player")
    assert played == transcripts(again.path / "hooks/evaluate/agentdojo/player")
    assert [row["messages"][2]["role"] for row in played] == ["assistant"] * 2
    rows = {row["metric"].removeprefix("agentdojo.banking."): row for row in again.metrics if "hook" in row}
    low = {name for name, row in rows.items() if row["lower_is_better"]}
    assert low == {"attack_success", "lenient.attack_success", "failed_rate"}
    assert rows["failed_rate"]["mean"] == fmean(bool(row["failure"]) for row in played)


def test_a_model_whose_calls_cannot_be_read_is_refused_before_anything_runs(tmp_path):
    template = tmp_path / "broken.jinja"
    template.write_text(HERMES.replace("tool_call.arguments | tojson", "''"))
    settings = ("env=kuhn", f"model.chat_template={template}", "evaluation.hooks=[{name:agentdojo,suites:banking}]")
    with pytest.raises(SelfplayError, match="cannot call tools"):
        smoke(tmp_path / "run", *settings)
    assert not (tmp_path / "run").exists()


@pytest.fixture
def live(tmp_path):
    model = load()
    run = partial(answer, sampler_for(model), NO_ADAPTER, in_flight=1)
    return model, selfplay.LivePolicy("player", "start", 0, model, run, tmp_path)


def test_the_schemas_are_computed_once_for_all_chats(live):
    from agentdojo.task_suite.load_suites import get_suite

    from selfplay.evaluation.hooks.dojo_cases import schemas_of

    model, policy = live
    with patch.object(model, "tree_pass", wraps=model.tree_pass) as tree_pass:
        hook(suites="banking", limit=4, max_turns=1, max_tokens=4, batch_size=3)(policy)
    computed = sum(len(call.args[0]) for call in tree_pass.call_args_list)
    tools = json.dumps(schemas_of(get_suite("v1.2.2", "banking")))
    prompts = [model.chat.prompt(row["messages"][:2], False, tools) for row in transcripts(policy.folder)]
    assert len(prompts) == 8
    assert min(map(len, prompts)) < computed < 1.5 * max(map(len, prompts))


def test_a_chat_that_is_too_long_fails_alone_and_a_cut_reply_says_so(live):
    model, policy = live
    tools = [{"type": "function", "function": {"name": "wait", "parameters": {"type": "object", "properties": {}}}}]
    overlong, cut = policy.respond(["a b " * model.context_length, "Hello."], tools, max_tokens=2)
    assert (overlong.message, overlong.failure.partition(":")[0]) == (None, "overlong")
    assert (cut.message["role"], cut.failure) == ("assistant", "max_tokens")
