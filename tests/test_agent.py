"""Agents that run themselves, against scripted players."""

import asyncio
import json
import time
from pathlib import Path
from threading import Barrier, Event

import openai
import pytest
import requests

from selfplay import make_game
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.checks.programs import try_program
from selfplay.core.episode import NOBODY, Reply
from selfplay.core.game import Outcome
from selfplay.core.state import CONTEXT_LIMIT, SKIPPED
from selfplay.games.agent.program import keeps_async_objects
from selfplay.support.errors import SelfplayError

SUMS = "selfplay.games.agent.sums"
ROLES = ["attacker", "defender"]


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
