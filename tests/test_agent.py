"""Agents that run themselves, against scripted players."""

import asyncio
import json
import time
from contextlib import suppress
from pathlib import Path
from threading import Barrier, Event

import openai
import pytest
import requests

from selfplay import make_game
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.checks.programs import try_program
from selfplay.core.completions import completions_of
from selfplay.core.episode import NOBODY, Reply, Trace
from selfplay.core.game import Outcome
from selfplay.core.state import CONTEXT_LIMIT, SKIPPED
from selfplay.evaluation.matches import Evaluator, eval_rows
from selfplay.games.agent.program import keeps_async_objects
from selfplay.results.caveats import caveats
from selfplay.support.errors import SelfplayError

SUMS = "selfplay.games.agent.sums"
ROLES = ["attacker", "defender"]
ASKS = f"from {__name__} import ask\ndef run(row, base_url):\n"


def ask(url, text="Hello", model="any", timeout=30, **options):
    body = {"model": model, "messages": [{"role": "user", "content": text}], **options}
    answer = requests.post(f"{url}/chat/completions", json=body, timeout=timeout)
    answer.raise_for_status()
    return answer.json()["choices"][0]["message"]["content"]


def skips(row, base_url):
    return 0


async def skips_async(row, base_url):
    return 0


def game_of(agent, **options):
    """The agent is put in after the rehearsal, so that it runs only in the test's matches."""
    stand_in = "skips_async" if asyncio.iscoroutinefunction(agent) else "skips"
    options = {"data": f"{SUMS}:row", "shared_loop": False, "patience": 0.02, **options}
    game = make_game("agent", agent=f"{__name__}:{stand_in}", **options)
    game.program.function = agent
    return game


class Echo:
    name = "echo"

    def __init__(self, before=lambda texts: None):
        self.before = before

    def answer(self, decisions, seeds):
        self.before(texts := [decision.messages[-1]["content"] for decision in decisions])
        return [Reply("", failure="too long", overlong=True) if text == "long" else Reply(text) for text in texts]


def played(agent, count=1, player=None, in_flight=1024, **options):
    game = game_of(agent, **options)
    return play(deal_matches(game, dict.fromkeys(game.policies, player or Echo()), "train", 0, count), in_flight)


@pytest.mark.parametrize("shared_loop", [True, False])
def test_no_request_is_lost_or_crossed_and_none_is_served_after_the_end(shared_loop):
    urls = []

    async def agent(row, base_url):
        urls.append(base_url)
        row["question"] = "changed"
        create = openai.AsyncOpenAI(base_url=base_url, api_key="unused").chat.completions.create
        texts = [f"{base_url} {number}" for number in range(3)]
        asked = [create(model="any", messages=[{"role": "user", "content": text}], n=2) for text in texts]
        replies = [[choice.message.content for choice in answer.choices] for answer in await asyncio.gather(*asked)]
        return replies == [[text, text] for text in texts]

    episodes = played(agent, 12, shared_loop=shared_loop)
    assert [(episode.returns, len(episode.turns)) for episode in episodes] == [([1.0], 6)] * 12
    assert sorted(url for e in episodes for url in {reply.text.split()[0] for _, reply in e.turns}) == sorted(set(urls))
    assert all(episode.source.columns["question"] != "changed" for episode in episodes)
    with pytest.raises(requests.HTTPError, match="404"):
        ask(urls[0])


def test_an_agent_that_blocks_its_loop_stalls_no_other_and_only_a_wave_runs_at_once():
    together, running, most = Barrier(3), set(), []

    async def agent(row, base_url):
        running.add(base_url)
        ask(base_url)
        together.wait(20)
        most.append(len(running))
        together.wait(20)
        running.remove(base_url)
        return 1

    assert [episode.returns for episode in played(agent, 6, in_flight=3)] == [[1.0]] * 6
    assert most == [3] * 6


def test_matches_share_a_loop_if_an_async_object_outlives_them():
    lock = asyncio.Semaphore(1)

    async def agent(row, base_url):
        async with lock:
            return len(await asyncio.to_thread(ask, base_url))

    assert [episode.returns for episode in played(agent, 3, shared_loop=None)] == [[5.0]] * 3
    assert keeps_async_objects()


def test_a_match_is_not_charged_for_a_blocked_loop_and_a_long_block_stops_the_run():
    async def agent(row, base_url):
        await asyncio.to_thread(ask, base_url)
        time.sleep(blocking)
        await asyncio.sleep(0.01 if blocking > 0.2 else 0.5)
        return 1

    blocking = 0.15
    assert [episode.returns for episode in played(agent, 4, shared_loop=True, agent_seconds=0.9)] == [[1.0]] * 4
    blocking = 0.6
    with pytest.raises(SelfplayError, match=r"env\.shared_loop=false"):
        played(agent, shared_loop=True, agent_seconds=0.3)


@pytest.mark.parametrize("shared_loop", [True, False])
def test_a_client_that_another_match_made_stops_the_run(shared_loop):
    clients = []

    async def agent(row, base_url):
        clients.append(openai.AsyncOpenAI(base_url=base_url, api_key="unused", max_retries=0))
        with suppress(Exception):
            await clients[0].chat.completions.create(model="any", messages=[{"role": "user", "content": "Hello"}])
        return 1

    with pytest.raises(SelfplayError, match="set_default_openai_client"):
        played(agent, 2, shared_loop=shared_loop)


def test_waiting_for_the_sampler_is_free_and_a_retry_is_the_same_decision():
    gave_up = Event()

    def agent(row, base_url):
        for text in ("wanted", "forgotten"):
            with pytest.raises(requests.Timeout):
                ask(base_url, text, timeout=0.4)
        gave_up.set()
        return ask(base_url, "wanted") == "wanted"

    (episode,) = played(agent, player=Echo(lambda texts: gave_up.wait(20) and time.sleep(0.1)), agent_seconds=0.7)
    assert (episode.returns, [reply.text for _, reply in episode.turns]) == ([1.0], ["wanted"])


def test_a_reply_that_nobody_received_is_not_trained():
    gave_up = Event()

    def agent(row, base_url):
        with pytest.raises(requests.Timeout):
            ask(base_url, "lost", timeout=0.3)
        time.sleep(0.1)
        gave_up.set()
        return len(ask(base_url, ""))

    (episode,) = played(agent, player=Echo(lambda texts: gave_up.wait(20)))
    assert ([reply.text for _, reply in episode.turns], episode.failure, episode.unreadable) == ([""], "", [0])


@pytest.mark.parametrize(
    ("then", "named"),
    [
        (lambda url: 1 / 0, "ZeroDivisionError.*test_agent.py, line"),
        (lambda url: exit(), "SystemExit"),
        (lambda url: None, "no number"),
        (lambda url: float("nan"), "finite"),
        (lambda url: {"attacker": 1}, "no reward for it"),
        (lambda url: {"judge": 1}, "unknown role"),
        (lambda url: ask(url, model="judge"), "400"),
        (lambda url: ask(url, "long", "attacker"), "400"),
        (lambda url: ask(url, model="attacker", n=3), "max_requests=4"),
        (lambda url: time.sleep(5), "agent_seconds=0.5"),
    ],
)
def test_a_failure_gives_every_role_that_was_asked_the_worst_pay(then, named):
    def agent(row, base_url):
        for role in ROLES:
            ask(base_url, model=role)
        return then(base_url)

    seconds = 0.5 if "seconds" in named else 30
    (episode,) = played(agent, roles=[*ROLES, "idle"], worst=-2, max_requests=4, agent_seconds=seconds)
    assert episode.counts and episode.returns[:2] == [-2, -2] and episode.players[2] == NOBODY
    with pytest.raises(SelfplayError, match=named):
        raise SelfplayError(episode.failure)


def test_a_failure_earns_no_more_than_any_match_of_its_step():
    pays = iter([0, None, -5, None])
    game = game_of(lambda row, base_url: ask(base_url) and next(pays))
    episodes = play(deal_matches(game, {"assistant": Echo()}, "train", 0, 4), in_flight=1)
    assert [episode.returns[0] for episode in episodes] == [0, 0, -5, -5]
    assert game.settle([Outcome(0, e.returns, e.details) for e in episodes]) == [[0], [-5], [-5], [-5]]


def held_out(game, count):
    evaluator = Evaluator(game, 0, 1, completions=[])
    (estimates,) = evaluator.contest([{"assistant": Echo()}], {"assistant": lambda episode: [0]}, count).values()
    return estimates, [match[-1]["reward"] for match in evaluator.completions if match]


def test_a_held_out_failure_is_paid_alike_at_every_stage(caplog):
    pays = iter([-1, None, -3, None])
    game = game_of(lambda row, base_url: ask(base_url) and next(pays))
    for expected in ([-1, -1], [-3, -1]):
        estimates, stored = held_out(game, 2)
        assert [sample.value for sample in estimates["return"].samples] == stored == expected
    assert "a held-out failure gets -1" in caplog.text


def test_a_refusal_that_the_agent_caught_does_not_fail_the_stored_match():
    def agent(row, base_url):
        ask(base_url)
        with suppress(requests.HTTPError):
            ask(base_url, "long")
        return 0.1

    *_, last = completions_of(played(agent)[0], ["assistant"])
    assert (last["reward"], last["failed"], last["failure"]) == (0.1, False, "too long")


def test_the_verdict_says_why_a_match_was_skipped():
    estimates, _ = held_out(game := game_of(skips), 2)
    (caveat,) = caveats(eval_rows(game, "round", 1, "assistant", "", estimates), 0)
    assert "2 (100.0%) were skipped, since the agent asked its base_url for no completion" in caveat


@pytest.mark.parametrize(("asked_for", "by_the_run"), [(None, True), (500, True), (3, False)])
def test_a_cut_is_the_runs_unless_the_agents_own_limit_was_reached(asked_for, by_the_run):
    player = Echo()
    player.answer = lambda decisions, seeds: [Reply("abc", Trace((1,), (4, 5, 6, 0), (), 1.0, cut=True), cut=True)]
    (episode,) = played(lambda row, base_url: len(ask(base_url, max_tokens=asked_for)), player=player)
    assert episode.hit_the_limit([0]) == by_the_run


def test_matches_without_a_reply_do_not_count():
    assert played(lambda row, base_url: ask(base_url, "long"))[0].ending == CONTEXT_LIMIT
    assert played(skips)[0].ending == SKIPPED
    with pytest.raises(SelfplayError, match="no completion from its base_url"):
        played(skips, 20)


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("def run(row):\n    pass", r"agent.py, line 1\) must take a row and a URL"),
        ("\nimport no_such_library", "no_such_library.*agent.py, line 2"),
        ("async def run(row, base_url):\n    row['nope']", r"(?s)before it had any reply.*line 2, in run.*KeyError"),
        (f"{ASKS}    ask(base_url)", "broken.*returned None"),
        (f"{ASKS}    return ask(base_url) == row['anwser']", "broken.*KeyError.*anwser"),
        (f"{ASKS}    return ask(base_url) == anwser", "broken.*NameError"),
        (f"{ASKS}    global url\n    url = base_url\n    ask(url)\n    return len(ask(url))", "belongs to one match"),
    ],
)
def test_a_broken_agent_is_refused_when_the_game_is_made(tmp_path, code, named):
    (tmp_path / "agent.py").write_text(code)
    with pytest.raises(SelfplayError, match=named):
        make_game("agent", data=f"{SUMS}:row", agent=f"{tmp_path}/agent.py:run")


@pytest.mark.parametrize(("column", "options"), [("question", {}), ("ticket", {"shown": ["ticket"]})])
def test_rows_that_show_the_same_are_in_one_split(tmp_path, column, options):
    rows = [{column: f"Where is parcel {number % 40}?", "context": f"hidden {number}"} for number in range(120)]
    Path(file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    game = game_of(skips, data=str(file), **options)
    train, test = ({row[column] for row in game.data.rows(split)} for split in ("train", "test"))
    assert test and not train & test
    held = [game.holds_out([{"role": "user", "content": f"Task: {min(split)}"}]) for split in (train, test)]
    assert held == [False, True]
    with pytest.raises(SelfplayError, match=r"env\.shown: unknown column"):
        game_of(skips, data=str(file), shown=["nope"])


def test_clients_share_the_default_ssl_context_and_no_other():
    import httpx

    played(skips)
    contexts = [httpx.HTTPTransport(**options)._pool._ssl_context for options in ({}, {}, {"verify": False})]
    assert contexts[0] is contexts[1] is not contexts[2] and contexts[0].check_hostname


def test_check_runs_the_agent_against_the_random_bot():
    summary = "\n".join(try_program(make_game("agent"), 3, 0, show=True))
    assert "3 of 3 matches" in summary and "1.0 completions a match" in summary and "user: What is" in summary


def test_check_fails_an_agent_that_always_hangs_but_not_one_that_random_replies_trip():
    def checked(then, **options):
        return "\n".join(try_program(game_of(lambda row, url: then(ask(url)), **options), 2, 0, show=False))

    for trips in (json.loads, eval, lambda text: {"answer": 1}[text]):
        assert "0 of 2 matches" in checked(trips)
    with pytest.raises(SelfplayError, match="no number"):
        checked(str)
    with pytest.raises(SelfplayError, match="out of time in every match"):
        checked(lambda text: time.sleep(2), agent_seconds=0.3)
