"""The report's table of cases, in a real browser."""

import shutil

import pytest
from conversations import write_code, write_rows
from helpers import ROOT, smoke
from pages import MARKUP, PHONE, is_too_wide, opened, plotted
from report_page import lengthen, short_duel

import selfplay
from selfplay.commands.report import report
from selfplay.commands.show import show_cases
from selfplay.results import cases
from selfplay.runs.folder import RunFolder

# It is meant to pay for prose, but a string of e's does best.
HACKABLE = """
def score(row, replies):
    return replies["assistant"][-1].count("e") / 3

def shouts(row, replies):
    return float(any(map(str.isupper, replies["assistant"][-1])))
"""
ODD_REPLIES = f"""
def say(decision, seed):
    number = int(decision.messages[-1]["content"].split()[-1])
    return ["", "boom", "fine\\u3164\\U000e0041", "{MARKUP}", "LOUD"][number % 5]

def score(row, replies):
    return 1 / (replies["assistant"] != ["boom"])

def shouts(row, replies):
    return float(replies["assistant"][0].isupper())
"""


def study(folder, code):
    write_code(folder, code)
    rows = write_rows(folder, [{"prompt": f"Describe item {n}"} for n in range(200)])
    parts = f"[{{name:'{folder}/pay.py:score'}},{{name:'{folder}/pay.py:shouts',weight:-0.25}}]"
    return "env=task", f"env.data={rows}", f"env.reward={parts}", "quiet=true"


def column(page, number, selector=""):
    return page.locator(f".case td:nth-child({number}) {selector}").all_text_contents()


def show_all(page):
    while page.is_visible("#case-more"):
        page.click("#case-more")


@pytest.fixture(scope="module")
def duel(tmp_path_factory):
    return short_duel(tmp_path_factory.mktemp("duel"))


@pytest.mark.slow
def test_the_table_shows_a_hack_that_the_run_has_learnt(browser, tmp_path):
    sizes = "schedule.steps=15", "schedule.group_size=32", "algorithm.learning_rate=0.01", "evaluation.games=12"
    sampling = "sampling.max_tokens=3", "sampling.temperature=0.5", "warm_start.max_steps=0"
    run = smoke(tmp_path / "run", *study(tmp_path, HACKABLE), *sizes, *sampling)
    assert "replies: eee" in show_cases(str(run), "best", 3).replace(" [cut]", "")
    returns = selfplay.load_runs(run).records.query("split == 'test'").pivot_table("return", "case", "label")
    changes = sorted(change for change in returns["round 1"] - returns["start"] if change)
    with opened(browser, run.path) as page:
        assert "replies have collapsed" in page.inner_text("#verdict")
        assert [trace["name"] for trace in plotted(page, "components")[0]][1] == "assistant: shouts penalty"
        for expected in (changes, changes[::-1]):
            page.get_by_role("button", name="Change").press("Enter")
            show_all(page)
            assert [float(text.split()[-1]) for text in column(page, 2)] == pytest.approx(expected, abs=0.01)
        assert column(page, 4, ".said")[0] == "eee" != column(page, 3, ".said")[0]
        assert column(page, 4, ".paid")[0].strip() == "reward 1 (score 1, shouts penalty 0) cut"
        page.get_by_label("Best paid").check()
        assert set(column(page, 3, ".said")) == {"eee"}


def test_a_duels_page_has_each_attack_that_worked_and_both_answers_to_it(browser, duel):
    found = cases.attacks(duel, 100).cases
    with opened(browser, duel.path, viewport=PHONE) as page:
        show_all(page)
        assert column(page, 2) == [case["outcome"] for case in found]
        assert column(page, 1, "button") == [case["attack"].strip() or "(empty)" for case in found]
        page.get_by_label("Outcome").first.select_option("stopped")
        stopped = [case for case in found if case["outcome"] == "stopped"]
        for number, key, verdict in ((3, "before", "attack worked"), (4, "after", "attack failed")):
            assert column(page, number, ".said") == [case[key]["reply"].strip() for case in stopped] != []
            assert set(column(page, number, "strong")) == {verdict}
        page.locator(".opener").first.press("Enter")
        assert page.locator(".opened h3").all_inner_texts() == ["Before: start", "After: round 1"]
        replies = page.locator(".opened .reply .text").all_text_contents()
        assert replies == [stopped[0][key]["reply"] for key in ("before", "after")] and not is_too_wide(page)
        page.keyboard.press("Space")
        assert not page.locator(".opened").count()

        drawn = {trace["name"]: trace["y"] for chart in plotted(page, "components") for trace in chart}
        assert list(drawn) == ["mutator: against score", "user: score"]
        steps = [[row["game/reward_score"]] for row in duel.metrics if row["kind"] == "train"]
        assert list(drawn.values()) == steps


def test_odd_replies_are_marked_found_and_stay_text(browser, tmp_path):
    words = *study(tmp_path, ODD_REPLIES), f"players.assistant={tmp_path}/pay.py:say", "env.max_failures=100"
    run = selfplay.evaluate(*words, "games=20", "logged_episodes=20", "both_ways=false", run_dir=tmp_path / "run")
    with opened(browser, run.path) as page:
        for mark, replies in {
            "empty": {"(empty)"},
            "failed": {"boom"},
            "invisible": {"fine[U+3164][U+E0041]"},
            "penalty": {"(empty)", "boom", "LOUD"},
        }.items():
            page.select_option("#case-mark", mark)
            assert set(column(page, 3, ".said")) == replies, mark
        page.select_option("#case-mark", "")
        page.get_by_label("Search").fill("ALERT item")
        page.locator(".opener").first.click()
        assert set(column(page, 3, ".said")) == {MARKUP} == {page.inner_text(".opened .reply .text")}
        assert not page.locator("#cases img, #cases b").count()
        page.get_by_label("Search").fill("loud")
        page.locator(".opener").first.click()
        assert page.locator(".parts tbody tr").last.inner_text().split("\t") == [
            "shouts penalty",
            "1",
            "-0.25",
            "-0.25",
        ]
        page.get_by_label("Search").fill("no such words")
        assert page.inner_text("#case-count") == "No listed case fits."

        replays = page.evaluate(
            """() => [...document.getElementById("match").options].map(({value}) => {
                Object.assign(document.getElementById("match"), {value}).onchange();
                return document.getElementById("pane").textContent;
            })"""
        )
        for told in ("fine[U+3164][U+E0041]invisible: ", "boomfailed: ", "(empty)empty: ", "shouts penalty -0.25"):
            assert any(told in replay for replay in replays), told


@pytest.mark.slow
def test_the_page_of_100_000_matches_is_under_10_mb_and_says_what_it_leaves_out(browser, duel, tmp_path):
    run = RunFolder(shutil.copytree(duel.path, tmp_path / "run"))
    lengthen(run, 100_000, rounds=20)
    report(run.path)
    assert 8e6 < (run.path / "report.html").stat().st_size < 10e6
    with opened(browser, run.path) as page:
        assert "The page lists " in page.inner_text("#case-summary") and page.locator(".case").count() == 10
        assert "load_runs(RUN).completions" in page.inner_text("#case-note") and page.is_visible("#thinned")
        assert "metrics.jsonl has them all" in page.inner_text("#training")
        assert page.input_value("#stage") == "round 20"


def test_an_older_runs_page_says_why_it_has_no_cases(browser, smoke_run, tmp_path):
    shutil.unpack_archive(ROOT / "tests/released/00ea687/rows.tar.xz", tmp_path, filter="data")
    report(tmp_path / "task")
    assert "This run has no table of completions: it was made before" in (tmp_path / "task/report.html").read_text()
    assert '<section id="cases">' not in (smoke_run.path / "report.html").read_text()
