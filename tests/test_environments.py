"""Tools that the game runs: `env.tools`, and `tools` of a role."""

import gc
import random
import threading
import time

import environments
import pytest
from conversations import Speaker, converse, mean_return, shown_to, task, write_code
from environments import MADE, RELEASED, TARGETS, calls, counts_up, in_turn, named, results_in
from helpers import wait_until
from transformers.utils import get_json_schema

from selfplay import SelfplayError, make_game
from selfplay.arena.arena import play, turns_played
from selfplay.arena.seating import deal_group
from selfplay.checks.conformance import check_game
from selfplay.core.episode import Reply

DOC = '"""Do it.\n\n    Args:\n        x: A value.\n    """'
LOOK, ADD_ONE = calls(look={}), calls(add={"amount": 1})


@pytest.fixture(autouse=True)
def fresh():
    MADE.clear()
    RELEASED.clear()
    yield
    RELEASED.set()


def counting(folder, tools="Counter", reward=None, rows=TARGETS, **options):
    return task(folder, reward, rows, tools=named(*tools.split()), **options)


def duo(folder, first, second, **options):
    roles = {"setter": {"tools": first and named(first), "opposed": True}, "solver": {"tools": named(second)}}
    turns = [{"role": "setter", "prompt": "{{ row.prompt }}"}, {"role": "solver", "prompt": "{{ replies.setter[0] }}"}]
    data = counting(folder).options.data
    return make_game("conversation", data=data, roles=roles, turns=turns, **options)


@pytest.mark.parametrize("threads", [True, False])
def test_a_turn_loops_over_calls_and_the_environment_pays(tmp_path, threads):
    game = counting(tmp_path, "double Counter", tool_threads=threads)
    assert not MADE and game.uses_tools and not game.can_fork
    (episode,) = converse(game, assistant=in_turn(counts_up, calls(look={}, double={"number": 4}), "Done."))
    (counter,) = MADE
    assert episode.turns[0].decision.form.schemas == list(
        map(get_json_schema, (environments.double, counter.add, counter.look))
    )
    assert shown_to(episode, "assistant")[0][0]["content"].endswith(f". Count to {counter.target}.")
    assert results_in(episode) == [str(counter.target), str({"count": counter.target}), "8"]
    assert episode.returns == [1.0]
    assert episode.metrics == [{"reward_Counter": 1, "tool_calls": 3, "failed_call_rate": 0, "call_limit_rate": 0}]


def test_no_two_matches_attempts_or_suites_share_an_instance(tmp_path):
    game = counting(tmp_path, attempts=2, suites={"far": {"target": 9}})
    lineup = {"assistant": Speaker("assistant", in_turn(counts_up, "Done."))}
    matches = [*deal_group(game, lineup, "train", 0, 0, size=3), *deal_group(game, lineup, "test", 0, 0)]
    assert not MADE
    episodes = play(matches)
    assert len(MADE) == 8 and all(counter.count == counter.target for counter in MADE)
    assert [episode.returns for episode in episodes] == [[1.0, 1.0]] * 4
    assert episodes[-1].metrics[1]["tool_calls_far"] == 1
    with pytest.raises(SelfplayError, match="cannot be copied"):
        game.start().fork(0)


def test_a_factory_may_not_give_one_object_twice(tmp_path):
    tools = write_code(tmp_path, "from environments import Counter\nONE = Counter()\nmake = lambda: ONE", "make")
    with pytest.raises(SelfplayError, match="same object twice"):
        converse(task(tmp_path, rows=TARGETS, tools=tools))


def test_doing_nothing_earns_less_and_closing_words_are_optional(tmp_path):
    game = counting(tmp_path)
    earned = [
        mean_return(converse(game, 3, assistant=says), "assistant") for says in (in_turn(counts_up, ""), "Done.", "")
    ]
    assert earned == [1.0, 0.0, -0.5]
    graded = task(tmp_path, tools=named("double"))
    assert converse(graded, assistant=in_turn(calls(double={"number": 1}), ""))[0].unreadable == [1]


def test_a_grader_and_a_judge_read_the_final_answer(tmp_path):
    game = task(tmp_path, ["answer", {"name": "judge", "rubric": "Is it right?"}], tools=named("double"))
    says = in_turn(calls(double={"number": 400}), lambda decision: decision.knowledge.row["answer"])
    (episode,) = converse(game, assistant=says, judge="yes")
    assert episode.returns[0] == 2 and "800" not in str(shown_to(episode, "judge"))


def test_failed_calls_become_errors_without_secrets_or_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "hunter2hunter2")
    source = f"import os, sys\ndef leak(x: int):\n    {DOC}\n    x or sys.exit(3)\n"
    source += "    open(__file__ + os.environ['BANK_TOKEN'])"
    game = task(tmp_path, rows=TARGETS, tools=[write_code(tmp_path, source, "leak"), named("Counter")])
    made = [("add", {"amount": -1}), ("reset", {}), ("add", {}), ("add", {"amount": "2"}), ("leak", {"x": 0})]
    (episode,) = converse(game, assistant=in_turn(calls(*made, leak={"x": 1}), "Sorry."))
    raised, unknown, missing, mistyped, exited, leaked = results_in(episode)
    assert (raised, unknown) == ("{'error': 'the count only rises'}", "{'error': 'Tool reset not found.'}")
    assert "missing 1 required" in missing and "type integer" in mistyped and "exited with status 3" in exited
    assert "pay.py" in leaked and "hunter2" not in leaked and str(tmp_path) not in leaked
    assert episode.metrics[0]["failed_call_rate"] == 1 and episode.returns == [0]


@pytest.mark.parametrize("threads", [True, False])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_error_without_a_message_is_named(tmp_path, kind, threads):
    source = f"import asyncio\n{kind} t(x: int):\n    {DOC}\n"
    source += "    raise [AssertionError, asyncio.CancelledError, SystemExit(3), SystemExit('no'), StopIteration][x]"
    game = task(tmp_path, tools=write_code(tmp_path, source, "t"), tool_threads=threads)
    (episode,) = converse(game, assistant=in_turn(calls(*(("t", {"x": x}) for x in range(5))), "."))
    *named_errors, stopped = results_in(episode)
    words = ("AssertionError", "CancelledError", "exited with status 3", "no")
    assert named_errors == [str({"error": each}) for each in words] and "StopIteration" in stopped


def test_a_long_result_is_cut(tmp_path):
    game = counting(tmp_path, max_result_characters=5)
    assert results_in(converse(game, assistant=in_turn(LOOK, "."))[0]) == ["{'cou\n[cut: the first 5 of 12 characters]"]


def test_the_limit_ends_a_match_which_is_scored(tmp_path):
    game = counting(tmp_path, rows=[row | {"target": 3} for row in TARGETS], max_calls=3)
    (episode,) = converse(game, assistant=calls(("add", {"amount": 1}), add={"amount": 1}))
    assert (episode.ending.reason, episode.returns, MADE[0].count) == ("call_limit", [1.0], 3)
    assert episode.details["unseen_results"] == {"0": [{"role": "tool", "name": "add", "content": "3"}]}
    (within,) = converse(game, assistant=in_turn(ADD_ONE, ADD_ONE, ADD_ONE, "Done."))
    assert (within.ending.reason, within.metrics[0]["call_limit_rate"]) == ("finished", 0)


def test_reaching_the_limit_is_no_way_to_silence_an_opponent(tmp_path):
    (episode,) = converse(duo(tmp_path, "double", "Counter", max_calls=1), setter=calls(double={"number": 1}))
    assert episode.metrics[0]["reward_Counter"] == 1 and episode.returns[0] == 0 and not shown_to(episode, "solver")


def test_filling_the_context_is_no_way_to_escape_a_score(tmp_path):
    class ShortContext(Speaker):
        def answer(self, decisions, seeds):
            return [
                Reply("", failure="too long", overlong=True) if d.messages[3:] else Reply(ADD_ONE) for d in decisions
            ]

    (episode,) = play(deal_group(counting(tmp_path, "Closeness"), {"assistant": ShortContext("a", "")}, "train", 0, 0))
    assert episode.counts and episode.returns == [2 / 7] and episode.metrics[0]["call_limit_rate"] == 1


def test_slow_resets_run_side_by_side(tmp_path):
    source = "import threading, time\nfrom environments import Counter\nALL = threading.Barrier(3)\nclass t(Counter):\n"
    source += "    seen = []\n    def reset(self, target):\n        super().reset(target), self.seen.append(1)\n"
    source += "        ALL.wait(20) if self.seen[1:] else time.sleep(0.05)"
    assert len(converse(task(tmp_path, rows=TARGETS, tools=write_code(tmp_path, source, "t")), 4, assistant=".")) == 4


def test_later_turns_see_earlier_calls(tmp_path):
    game = counting(tmp_path, repeats=1)
    (episode,) = converse(game, assistant=in_turn(counts_up, "Done.", LOOK, "Yes."), simulated_user="Sure?")
    last = shown_to(episode, "assistant")[-1]
    assert " ".join(message["role"] for message in last) == "user assistant tool assistant user assistant tool"
    assert last[4]["content"] == "Sure?" and episode.returns[0] == 1


def test_roles_that_name_one_class_share_its_instance_within_a_match(tmp_path):
    game = duo(tmp_path, "Counter", "Counter")
    (episode,) = converse(game, setter=in_turn(ADD_ONE, "Go."), solver=in_turn(LOOK, "Seen."))
    assert len(MADE) == 1 and results_in(episode) == ["{'count': 1}"]
    with pytest.raises(SelfplayError, match=r"env.attempts=2: .*Counter is used both before and after"):
        duo(tmp_path, "Counter", "Counter", attempts=2)
    MADE.clear()
    converse(duo(tmp_path, "Closeness", "Counter", attempts=3), setter="Go.", solver="No.")
    assert sorted(type(each).__name__ for each in MADE) == ["Closeness", "Counter", "Counter", "Counter"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("stall", {"busy": True}), ("stall", {"busy": False}), ("sleep", {"seconds": 30}), ("stall_in_a_thread", {})],
)
def test_a_call_that_overruns_is_an_error_and_the_match_goes_on(tmp_path, tool, arguments):
    game = counting(tmp_path, "stall stall_in_a_thread double Remote", tool_seconds=0.3)
    before = set(threading.enumerate())
    (episode,) = converse(game, assistant=in_turn(calls((tool, arguments), double={"number": 1}), "Done."))
    assert results_in(episode) == ["{'error': 'no result within 0.3 seconds'}", "2"] and episode.returns == [1]
    assert all(thread.daemon for thread in set(threading.enumerate()) - before)


def test_a_slow_tool_holds_up_only_its_match(tmp_path):
    game = counting(tmp_path, "stall Counter", tool_patience=0.01)
    slow = Speaker("slow", in_turn(calls(stall={"busy": False}), "Done."))
    quick = Speaker("quick", in_turn(LOOK, LOOK, LOOK, lambda _: RELEASED.set() or "Done."))
    began = time.monotonic()
    episodes = play(next(deal_group(game, {"assistant": player}, "train", 0, 0)) for player in (slow, quick))
    assert results_in(episodes[0]) == ["released"] and time.monotonic() - began < 20


def test_no_thread_outlives_its_match(tmp_path):
    game, before = counting(tmp_path), set(threading.enumerate())
    converse(game, 3, assistant=in_turn(LOOK, "Done."))
    turns_played(deal_group(game, {"assistant": Speaker("a", in_turn(calls(add={"amount": -1}), "."))}, "train", 0, 0))
    wait_until(lambda: gc.collect() is None or not set(threading.enumerate()) - before, 20)


@pytest.mark.parametrize(
    "source",
    [
        "def score(row, replies, environment):\n    return len(environment.query('select * from paid'))",
        "async def score(environment, messages):\n    return messages[-2]['role'] == 'tool'",
        "def score(environments, **_):\n    return [len(each.query('select * from paid')) for each in environments]",
    ],
)
def test_rewards_may_use_a_connection_that_is_bound_to_its_thread(tmp_path, source):
    game = counting(tmp_path, "Ledger", write_code(tmp_path, source))
    episodes = converse(game, 2, assistant=in_turn(calls(query={"sql": "insert into paid values (1)"}), ""))
    assert [episode.returns for episode in episodes] == [[2.0]] * 2


def test_an_endless_query_is_interrupted(tmp_path):
    endless = "with recursive n(x) as (select 1 union all select x from n) select count(*) from n"
    reply = calls(("query", {"sql": endless}), query={"sql": "insert into paid values (1)"})
    assert converse(counting(tmp_path, "Ledger", tool_seconds=0.3), assistant=in_turn(reply, ""))[0].returns == [1]


def test_code_that_needs_the_main_thread_stops_the_run_and_says_how_to_get_it(tmp_path):
    source = f"import sqlite3\nDB = sqlite3.connect(':memory:')\ndef ask(x: int):\n    {DOC}\n"
    source += "    return DB.execute('select 7').fetchall()"
    tools, says = write_code(tmp_path, source, "ask"), in_turn(calls(ask={"x": 1}), "7")
    with pytest.raises(SelfplayError, match=r"pay.py, line 9.*env.tool_threads=false"):
        converse(task(tmp_path, tools=tools), assistant=says)
    assert results_in(converse(task(tmp_path, tools=tools, tool_threads=False), assistant=says)[0]) == ["[(7,)]"]


def test_a_trl_reward_gets_the_calls_in_its_completions(tmp_path):
    source = "SEEN = []\ndef score(prompts, completions, environments, **others):\n"
    source += "    SEEN.append((prompts, completions, environments))\n    return [0.5]"
    game = counting(tmp_path, reward=write_code(tmp_path, source))
    (episode,) = converse(game, assistant=in_turn(counts_up, "Done."))
    (((prompt,), (completion,), instances),) = game.parts[0].function.__globals__["SEEN"]
    assert [*prompt, *completion] == [*shown_to(episode, "assistant")[-1], {"role": "assistant", "content": "Done."}]
    assert len(prompt) == 1 and instances == MADE and episode.returns == [1.5]


def test_a_trl_reward_gets_lists_and_uncut_text_while_the_model_reads_cut_text(tmp_path):
    source = "SEEN = []\ndef score(completions, **others):\n    SEEN.extend(completions)\n    return [0.5]"
    game = counting(tmp_path, "double Ledger", write_code(tmp_path, source), max_result_characters=5, repeats=1)
    first = calls(("query", {"sql": "select 1, 2"}), double={"number": 10**6})
    says = in_turn(first, "Done.", calls(query={"sql": "select * from paid"}), "Yes.")
    (episode,) = converse(game, assistant=says, simulated_user="Sure?")
    (completion,) = game.parts[0].function.__globals__["SEEN"]
    assert [message["content"] for message in completion if message["role"] == "tool"] == [[(1, 2)], "2000000", []]
    assert [text.split("\n")[0] for text in results_in(episode)] == ["[(1, ", "20000", "[]"]


@pytest.mark.parametrize(
    "tools", [named("FACTORIES"), {"counter": named("documented_factory"), "ledger": named("Ledger")}]
)
def test_the_column_environment_chooses_among_classes(tmp_path, tools):
    rows = [row | {"environment": ["counter", "ledger"][n % 2]} for n, row in enumerate(TARGETS)]
    episodes = converse(task(tmp_path, rows=rows, tools=tools), 8, assistant="Done.")
    offered = {(*e.turns[0].decision.form.parameters, next(iter(e.metrics[0]))) for e in episodes}
    assert offered == {("add", "look", "reward_Counter"), ("query", "reward_Ledger")}


@pytest.mark.parametrize(
    "source",
    [
        "def t():\n    made = environments.Counter()\n    return made",
        "def t() -> 'environments.Counter':\n    'Make it.'\n    return environments.FACTORIES['counter']()",
        "import functools\nt = functools.partial(environments.FACTORIES['counter'])",
    ],
)
def test_a_factory_is_known_by_its_source_or_its_hint(tmp_path, source):
    game = task(tmp_path, rows=TARGETS, tools=write_code(tmp_path, f"import environments\n{source}", "t"))
    assert converse(game, assistant=in_turn(counts_up, ""))[0].returns == [1]


def test_a_tool_that_mentions_an_environment_is_no_factory(tmp_path):
    source = "from environments import Counter\ndef t():\n    'Name it.'\n    return Counter.__name__"
    game = task(tmp_path, tools=write_code(tmp_path, source, "t"))
    assert results_in(converse(game, assistant=in_turn(calls(t={}), "."))[0]) == ["Counter"]


def test_a_tool_that_returns_an_environment_stops_the_run(tmp_path):
    source = "def t():\n    'Make it.'\n    import environments\n    return environments.Counter()"
    with pytest.raises(SelfplayError, match=r"line 1\) is offered as a tool, but returned a Counter.*return hint"):
        converse(task(tmp_path, tools=write_code(tmp_path, source, "t")), assistant=calls(t={}))


def test_a_function_may_be_a_factory(tmp_path):
    assert converse(counting(tmp_path, "documented_factory"), assistant=in_turn(counts_up, ""))[0].returns == [1]


@pytest.mark.parametrize(
    "prompt", [{}, {"prompt": ""}, {"prompt": "Go."}, {"prompt": [{"role": "user", "content": ""}]}]
)
def test_rows_with_one_prompt_are_split_by_what_reset_is_given(tmp_path, prompt):
    game = counting(tmp_path, rows=[{**prompt, "target": str(n % 20), "note": n} for n in range(60)])
    trained, tested = ({row["target"] for row in game.data.rows(split)} for split in ("train", "test"))
    assert tested and trained.isdisjoint(tested)
    assert converse(game, assistant=in_turn(counts_up, ""))[0].returns == [1]


@pytest.mark.parametrize("split_by", ["prompt", "row"])
@pytest.mark.parametrize("rows", [[{"prompt": "Go."}] * 9, [{"prompt": "Go.", "split": s} for s in ("train", "test")]])
def test_rows_that_are_all_alike_are_held_out_by_seed(tmp_path, rows, split_by):
    game = counting(tmp_path, "Lottery", rows=rows, split_by=split_by)
    lineup = {"assistant": Speaker("assistant", "Done.")}
    trained = [play(deal_group(game, lineup, "train", 0, group))[0] for group in range(5)]
    tested = [play(deal_group(game, lineup, "test", 0, 0, deal=deal))[0] for deal in game.held_out("test", 5)]
    prompts = {shown_to(episode, "assistant")[0][0]["content"] for episode in trained + tested}
    assert len(prompts) == len({episode.case for episode in trained + tested}) == 10
    assert all(prompt.startswith("Go. Ticket") for prompt in prompts) and "held out by seed" in game.setting


@pytest.mark.parametrize("routes", ["ab", "abc"])
def test_rows_that_only_choose_an_environment_train_and_test_on_each(tmp_path, routes):
    rows = [{"environment": route} for route in routes * 5]
    game = task(tmp_path, None, rows, tools=dict.fromkeys(routes, named("Lottery")))
    for split in ("train", "test"):
        assert {game.draw(random.Random(seed), split)["environment"] for seed in range(20)} == set(routes)


def test_too_few_rows_get_advice_only_if_it_would_help(tmp_path):
    with pytest.raises(SelfplayError, match=r"1 distinct prompt to.*set env.split_by=row"):
        task(tmp_path, rows=[{"prompt": "Go.", "answer": n} for n in range(9)])
    for split_by in ("prompt", "row"):
        with pytest.raises(SelfplayError, match=r"test on others$"):
            task(tmp_path, rows=[{"prompt": "Go.", "answer": 1}] * 9, split_by=split_by)
    with pytest.raises(SelfplayError, match="no rows to train on: 30 rows of train are left out"):
        counting(tmp_path, rows=[row | {"split": split} for row in TARGETS for split in ("train", "test")])


def test_a_tool_that_draws_does_not_change_the_task_of_a_reset_under_way(tmp_path):
    source = "import random, time\nfrom environments import Lottery\nclass t(Lottery):\n    def reset(self):\n"
    source += "        time.sleep(0.05)\n        return super().reset()\n"
    source += "    def roll(self):\n        'Roll.'\n        return random.random()"
    game = make_game("task", tools=write_code(tmp_path, source, "t"), tool_patience=0.001)
    lineup = {"assistant": Speaker("assistant", in_turn(calls(roll={}), "Done."))}
    assert len({str(shown_to(e, "assistant")[0]) for e in play(deal_group(game, lineup, "train", 0, 0, size=3))}) == 1


def test_check_names_a_get_reward_that_never_scores(tmp_path):
    source = "from environments import Lottery\nclass t(Lottery):\n    def get_reward(self): pass"
    with pytest.raises(SelfplayError, match=r"could be scored: t.get_reward \(.*pay.py, line 3\) gave None"):
        check_game(make_game("task", tools=write_code(tmp_path, source, "t"), max_calls=1), 1)


def test_the_hints_of_reset_say_what_a_tables_cells_stand_for(tmp_path):
    source = "from environments import Lottery\nclass t(Lottery):\n"
    source += "    def reset(self, count: int, code: str, price: str, vip: bool, items: list[int]): pass"
    lines = ["prompt,count,code,price,vip,items", *(f"Task {n}.,12.0,42,1.50,No,[1]" for n in range(3))]
    (data := tmp_path / "rows.csv").write_text("\n".join(lines))
    game = make_game("task", data=str(data), tools=write_code(tmp_path, source, "t"))
    given = game.tools.factories[0].keywords(game.data.rows("train")[0])
    assert repr(list(given.values())) == "[12, '42', '1.50', False, [1]]"


def test_a_reset_that_draws_gives_a_group_one_task_and_repeats_on_its_seed():
    game, state = make_game("task", tools=named("Lottery")), random.getstate()
    lineup = {"assistant": Speaker("assistant", "Done.")}
    groups = [play(deal_group(game, lineup, "train", 0, group, size=4)) for group in (0, 1, 0)]
    first, second, again = ({str(shown_to(episode, "assistant")) for episode in group} for group in groups)
    assert len(first) == 1 and first == again != second and random.getstate() == state


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (f"def t(x):\n    {DOC}", r"tool t \(.*pay.py, line 1\).*missing a type hint"),
        ("def t(x: int): pass", r"line 1\).*no docstring"),
        ("def t() -> str: raise SystemError", r"line 1\).*no docstring"),
        ("class t:\n    def reset(self): pass", r"line 1\) has no public method"),
        (f"def a(x: int):\n    {DOC}\nt = [a, a]", r"two tools are called 'a' \(.*line 1\)"),
        ("class t:\n    def __init__(self, size): pass", r"line 1\): missing a required argument: 'size'"),
        ("from environments import *\nt = [Counter, Ledger]", "several environments"),
        ("from environments import Counter as t", r"line 1: reset \(.*\) takes an unknown column 'target'"),
        ("from environments import FACTORIES as t", "unknown environment 'None'"),
        ("def t(): raise SystemError", r"line 1\).*no docstring.*return hint"),
        ("class A:\n    description = 'A.'\n    def __call__(self, x): pass\nt = A()", "framework's tool.*env=agent"),
        ("class A:\n    description = 'A.'\nt = [A()]", "framework's tool"),
        ("class t:\n    description = 'A.'\n    def forward(self): pass", "framework's tool"),
        (f"import functools\ndef a(x: int):\n    {DOC}\nt = functools.partial(a)", "argument: 'x'. A tool must be"),
        ("t = 3", "must be a function, a class"),
    ],
)
def test_faulty_tools_are_refused_when_the_game_is_built(tmp_path, source, problem):
    with pytest.raises(SelfplayError, match=problem):
        task(tmp_path, tools=write_code(tmp_path, source, "t"))


def test_a_failing_reset_stops_the_run_with_its_line(tmp_path):
    source = "from environments import Counter\nclass t(Counter):\n    def reset(self):\n        1 / 0"
    with pytest.raises(SelfplayError, match=r"rows.jsonl, line \d+: ZeroDivisionError.*pay.py, line 4"):
        converse(task(tmp_path, tools=write_code(tmp_path, source, "t")))


def test_the_script_teaches_a_role_with_tools_only_from_examples_with_calls(tmp_path):
    assert task(tmp_path, tools=named("double")).untaught == {"assistant"}
    example = '{"tool_calls": [{"name": "add", "arguments": {"amount": {{ row.target }} }}]}'
    game = counting(tmp_path, turns=[{"role": "assistant", "prompt": "{{ row.prompt }}", "examples": [example]}])
    (episode,) = converse(game)
    assert not game.untaught and episode.returns == [1] and episode.turns[-1].reply.text == "Done."
