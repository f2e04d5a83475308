"""The pages, in a real browser; and sweeps compared."""

import csv
import json
import re
import shutil
import tarfile
from statistics import fmean, stdev

import pytest
from helpers import ROOT, launch, play_bots, smoke
from pages import MARKUP, PHONE, is_too_wide, opened, plotted, rewrite
from playwright.sync_api import expect

import selfplay
from selfplay import SelfplayError
from selfplay.commands.report import over_seeds, report
from selfplay.runs.folder import RunFolder


@pytest.fixture
def run(smoke_run, tmp_path):
    return RunFolder(shutil.copytree(smoke_run.path, tmp_path / "run"))


@pytest.mark.slow
def test_curves_cross_play_and_ratings_show_the_runs_figures(browser, run):
    cells = selfplay.cross_play(f"runs={run.path}", "games=2")
    with opened(browser, run.path) as page:
        for metric in ("win_rate", "return"):
            page.select_option("#evaluation select", metric)
            rows = [row for row in run.metrics if (row.get("metric"), row["policy"]) == (metric, "evil")]
            for trace, key in zip(plotted(page, "evaluation")[1], ("low", "high", "mean"), strict=True):
                assert trace["y"] == pytest.approx([row[key] for row in rows], abs=1e-4)
        assert plotted(page, "crossplay")[0][0]["z"] == [
            pytest.approx([cell["mean"] for cell in cells[start : start + 3]]) for start in (0, 3, 6)
        ]
        assert plotted(page, "ratings")[0][0]["x"][-1] == "latest"
        assert page.locator("#components").is_hidden()


@pytest.mark.slow
def test_a_replay_steps_through_a_seats_view_with_chances_and_advantages(browser, run):
    episode = next(run.episodes("train-round-0002"))
    seat = next(turn["seat"] for turn in episode["turns"] if "advantage" in turn)
    turns = [turn for turn in episode["turns"] if turn["seat"] == seat]
    with opened(browser, run.path) as page:
        assert all(text.startswith("round 2") for text in page.locator("#match option").all_inner_texts())
        assert page.locator("#pane h3").inner_text().startswith(f"round 2, decision 1 of {len(episode['turns'])}")
        page.select_option("#view", str(seat))
        for turn in turns[:4]:
            shown = page.locator("#pane .message").all_text_contents()
            assert shown == [*(message["content"] for message in turn["messages"]), turn["reply"]]
            assert page.locator("#pane .chance").count() == len(turn.get("chances", ()))
            assert ("Advantage" in page.inner_text("#pane")) == ("advantage" in turn)
            page.click("#next")

        page.select_option("#role", "assassin")
        assert "assassin" in page.locator("#pane h3").inner_text()
        page.select_option("#stage", "start")
        page.select_option("#twin", label="round 2")
        assert [text.partition(",")[0] for text in page.locator(".panes h3").all_inner_texts()] == ["start", "round 2"]
        page.select_option("#stage", "")
        page.select_option("#outcome", ending := episode["ending"]["reason"])
        assert all(text.endswith(f"({ending})") for text in page.locator("#match option").all_inner_texts())


def test_the_chances_of_a_choice_cover_its_options_and_add_up(smoke_run):
    turns = [turn for episode in smoke_run.episodes() for turn in episode["turns"] if "chances" in turn]
    assert len(turns) > 50
    for turn in turns:
        assert sorted(option for options, _ in turn["chances"] for option in options) == sorted(turn["options"])
        assert sum(chance for _, chance in turn["chances"]) == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_model_text_stays_text_and_a_hundred_rounds_stay_light(browser, run):
    episodes = [
        e | {"turns": [turn | {"reply": MARKUP} for turn in e["turns"]]} for e in run.episodes("eval-round-0002")
    ]
    last, rows = [row for row in run.metrics if row["round"] == 2], run.metrics
    for number in range(3, 101):
        rows += [row | {"round": number} for row in last for _ in range(10 if row["kind"] == "train" else 1)]
        lines = "".join(json.dumps(episode | {"round": number}) + "\n" for episode in episodes)
        (run.path / "episodes" / f"eval-round-{number:04d}.jsonl").write_text(lines)
    (run.path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    report(run.path)
    assert (run.path / "report.html").stat().st_size < 10 * 2**20
    with opened(browser, run.path) as page:
        assert page.inner_text("#pane .reply") == MARKUP and not page.locator("#replays img, #replays b").count()
        assert page.input_value("#stage") == "round 100" and page.locator("#thinned").is_visible()
        assert len(plotted(page, "evaluation")[0][2]["y"]) == 102
        assert len(plotted(page, "training")[0][0]["y"]) <= 300


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for algorithm in ("grpo", "reinforce"):
        for seed in range(3):
            own = ("env=mindflayer", "players.investigator=rules", "evaluation.both_ways=false", "schedule.steps=1")
            smoke(folder / f"{algorithm}{seed}", *own, f"algo={algorithm}", f"seed={seed}", "warm_start.max_steps=0")
    return folder


def test_a_rates_interval_over_seeds_stays_within_what_is_possible(sweep):
    runs = selfplay.load_runs(sweep)
    rates = runs.evaluations.assign(metric="win_rate", mean=runs.evaluations["run"].str.endswith("0").astype(float))
    one_each = rates.drop_duplicates(["run", "label"])
    points = over_seeds(runs._replace(evaluations=one_each), "win_rate")
    assert {(point["seeds"], point["low"], point["high"]) for point in points} == {(3, 0, 1)}


@pytest.mark.slow
def test_a_sweep_is_compared_over_its_seeds(browser, sweep, tmp_path, capsys):
    report(sweep, "return", tmp_path / "curves.svg", "tokens")
    assert "algorithm.name=reinforce" in capsys.readouterr().out
    with (sweep / "summary.csv").open() as file:
        summary = {(row["group"], row["label"]): row for row in csv.DictReader(file)}
    finals = [
        [r["mean"] for r in RunFolder(sweep / f"grpo{n}").metrics if r.get("metric") == "return"][-1] for n in range(3)
    ]
    row = summary["algorithm.name=grpo", "round 1"]
    assert len(summary) == 4 and (row["seeds"], float(row["matches"])) == ("3", 8)
    assert (float(row["mean"]), stdev(finals)) == pytest.approx((fmean(finals), 0))
    assert float(row["low"]) < float(row["mean"]) < float(row["high"]) <= 1
    assert b"<svg" in (tmp_path / "curves.svg").read_bytes()
    with opened(browser, sweep) as page:
        assert [own["name"] for own in plotted(page, "curves")[0][2::3]] == [
            "algorithm.name=grpo",
            "algorithm.name=reinforce",
        ]
    with opened(browser, sweep / "grpo0") as page:
        assert len(plotted(page, "components")[0]) == 8


def test_runs_load_as_tidy_tables_and_mistakes_are_named(sweep, tmp_path):
    runs, evaluations, steps = selfplay.load_runs(sweep)
    assert runs.groupby("algorithm.name")["seed"].sum().to_dict() == {"grpo": 3, "reinforce": 3}
    assert evaluations.groupby("run")["tokens"].max().tolist() == steps.groupby("run")["tokens_computed"].sum().tolist()
    report(sweep / "grpo0", curves=tmp_path / "one.pdf", axis="hours")
    assert (tmp_path / "one.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(SelfplayError, match="Did you mean 'survival'"):
        report(sweep, "survivl")
    with pytest.raises(SelfplayError, match="neither a run folder nor"):
        report(tmp_path)


def test_the_first_screen_has_the_verdict_and_no_chart_can_be_uploaded(browser, smoke_run):
    with opened(browser, smoke_run.path) as page:
        box = page.locator("#verdict").bounding_box()
        assert box["y"] + box["height"] < page.viewport_size["height"]
        assert page.locator("#verdict li").all_inner_texts() == next(iter(selfplay.verdict(smoke_run).tests.values()))
        assert "finished 2 rounds" in page.inner_text("#verdict")
        page.hover("#evaluation .js-plotly-plot")
        tools = set(page.eval_on_selector_all(".modebar-btn", "all => all.map(own => own.dataset.title)"))
        assert tools == {"Download plot as a PNG", "Zoom", "Pan", "Reset axes"}


def test_mindflayers_investigator_is_shown_by_its_own_measure(browser, tmp_path):
    run = smoke(tmp_path, "env=mindflayer", "model=lookup")
    with opened(browser, run.path) as page:
        assert len(plotted(page, "evaluation")) == 2
        assert page.locator("#evaluation .gtitle").all_text_contents() == ["flayer: survival", "investigator: accuracy"]
        assert "accuracy" in page.locator("#verdict li").last.inner_text()


def test_a_runs_report_opens_on_the_metric_that_is_named_or_refuses_it(browser, run):
    with pytest.raises(SelfplayError, match="unknown metric 'nonsense'"):
        report(run.path, "nonsense")
    report(run.path, "return")
    with opened(browser, run.path) as page:
        assert page.input_value("#evaluation select") == "return"


def test_the_referee_follows_a_whole_match_with_its_quests_and_votes(browser, smoke_run):
    events = next(smoke_run.episodes("train-round-0002"))["events"]
    votes = [event["data"]["vote"] for event in events if "vote" in event.get("data", {})]
    with opened(browser, smoke_run.path) as page:
        assert page.locator("#pane .event").all_text_contents() == [event["text"] for event in events]
        page.click("#end")
        assert page.locator("#pane .quest.lost").count() == sum(e.get("data", {}).get("lost", 0) for e in events)
        assert page.locator("#pane .quest").count() == 5 and not page.locator("#pane .later").count()
        ballots = ["yes" if yes else "no" for vote in votes for yes in vote["ballots"]]
        assert page.locator("#pane .votes .yes, #pane .votes .no").all_text_contents() == ballots
        page.select_option("#view", "1")
        assert page.locator("#pane .event").all_text_contents() == [
            e["text"] for e in events if 1 in e.get("seats", [1])
        ]


@pytest.mark.slow
def test_a_moment_outlasts_a_change_of_view_and_a_reload(browser, smoke_run):
    with opened(browser, smoke_run.path) as page:
        page.select_option("#stage", "start")
        page.locator("#pane .event", has_text="The team ").nth(2).click()
        title, moment = page.inner_text("#pane h3"), page.inner_text("#pane .played")
        assert "decision 1 " not in title and moment.endswith("vote")
        page.select_option("#view", "0")
        assert page.inner_text("#pane .played") == moment
        seen = page.inner_text("#pane")
        page.reload()
        assert page.inner_text("#pane") == seen and page.url.endswith(page.get_attribute("#link", "href"))
        page.select_option("#view", "referee")
        assert page.inner_text("#pane h3") == title


@pytest.mark.slow
def test_matches_side_by_side_are_one_deal_played_one_way_at_one_moment(browser, tmp_path):
    smoke(tmp_path, "model=lookup", "logged_episodes=3")
    run = selfplay.train(run_dir=tmp_path, rounds=2, logged_episodes=1)
    with opened(browser, run.path) as page:
        held_out = page.locator("#match option", has_text="held out")
        assert [text.split(", ")[2].partition(":")[0] for text in held_out.all_inner_texts()] == [
            "greedy",
            "sampled",
        ] * 2
        for value in held_out.evaluate_all("all => all.map(own => own.value)"):
            page.select_option("#match", value)
            page.select_option("#twin", label="start")
            deals = [page.locator(f"#{pane} .event").all_text_contents()[:7] for pane in ("pane", "twin-pane")]
            assert deals[0] == deals[1]
            shown = page.evaluate(
                """() => Array.from({length: 60}, () => (document.getElementById("next").click(),
                    [...document.querySelectorAll(".played")].map(own => own.textContent)))"""
            )
            assert all(len(set(labels)) == 1 for labels in shown) and max(map(len, shown)) == 2


@pytest.mark.parametrize(
    ("change", "bubble", "flag"),
    [
        ({"reply": "blah", "unreadable": True}, "blah", "could not read"),
        ({"reply": " "}, "(empty)", "no visible text"),
        ({"reply": "no\u202esey"}, "no[U+202E]sey", "invisible characters"),
    ],
)
def test_an_odd_reply_is_marked(browser, run, change, bubble, flag):
    rewrite(run.path / "episodes/train-round-0002.jsonl", lambda e: e | {"turns": [t | change for t in e["turns"]]})
    report(run.path)
    with opened(browser, run.path) as page:
        assert page.inner_text("#pane .reply.odd") == bubble and flag in page.inner_text("#pane .flag")


WALK = """(view) => {
    const $ = id => document.getElementById(id), steps = [];
    const texts = selector => [...document.querySelectorAll(selector)].map(own => own.textContent);
    $("view").value = view;
    for (let step = 0; step === 0 || step <= $("step").max; step++) {
        $("step").value = step;
        $("step").oninput();
        const votes = texts("#pane .votes tr").length;
        steps.push({events: texts("#pane .event"), ending: texts("#pane .ending"), votes});
    }
    return steps;
}"""


@pytest.mark.slow
def test_a_seat_sees_only_what_it_knew_until_the_end(browser, run):
    game = selfplay.make_game("avalon", talk=True)
    episode = next(own for own in play_bots(game, 30) if own.ending.reason == "evil_assassination").to_json()
    (run.path / "episodes/train-round-0002.jsonl").write_text(
        json.dumps(episode | {"stage": "round", "round": 2}) + "\n"
    )
    report(run.path)
    with opened(browser, run.path) as page:
        for seat, role in enumerate(episode["roles"]):
            heard = [event for event in episode["events"] if seat in event.get("seats", [seat])]
            asked = [index for index, turn in enumerate(episode["turns"]) if turn["seat"] == seat]
            *decisions, end = page.evaluate(WALK, seat)
            for index, shown in zip(asked, decisions, strict=True):
                known = [event for event in heard if event["turn"] <= index]
                votes = sum("vote" in event.get("data", {}) for event in known)
                assert shown == {"events": [e["text"] for e in known], "ending": [], "votes": votes and votes + 1}
            if role == "servant":  # whose last decision is the blind guess
                assert not re.search("shoots|roles were", " ".join(decisions[-1]["events"]))
            assert "The roles were" in end["events"][-1] and "evil_assassination" in end["ending"][0]


def test_the_end_shows_how_each_of_two_matches_ended(browser, smoke_run):
    pairs = zip(smoke_run.episodes("eval-round-0002"), smoke_run.episodes("eval-start"), strict=False)
    assert any(len(last["turns"]) != len(first["turns"]) for last, first in pairs)
    with opened(browser, smoke_run.path) as page:
        shown = page.evaluate(
            """() => {
                const $ = id => document.getElementById(id), {episodes} = DATA.replays;
                const heldOut = [...$("match").options].filter(own => own.text.includes("held out"));
                return heldOut.flatMap(({value}) => ["referee", "0"].map(view => {
                    $("match").value = value;
                    $("match").onchange();
                    $("twin").selectedIndex = 1;
                    $("view").value = view;
                    $("end").click();
                    return [["pane", "match"], ["twin-pane", "twin"]].map(([pane, choice]) =>
                        [$(pane).querySelector(".ending").textContent, episodes[$(choice).value].ending.reason]);
                })).flat();
            }"""
        )
        assert len(shown) >= 16 and all(text.startswith(f"Ending: {reason}. Rewards") for text, reason in shown)


@pytest.mark.slow
def test_a_link_to_a_match_that_has_left_the_page_says_so(browser, run):
    with opened(browser, run.path) as page:
        trained = page.get_attribute("#link", "href")
        page.select_option("#stage", "round 1")
        gone = page.get_attribute("#link", "href")
        page.select_option("#stage", "start")
        page.select_option("#twin", label="round 1")
        beside = page.get_attribute("#link", "href")
    for file in run.path.glob("episodes/*-round-0001.jsonl"):
        file.unlink()
    rewrite(run.path / "episodes/train-round-0002.jsonl", lambda episode: episode | {"seed": 1})
    report(run.path)
    with opened(browser, run.path) as page:
        for link, words, matches in [
            (gone, "match 1 of episodes/train-round-0001.jsonl", 0),
            (trained, "another in its place", 0),
            (f"#match={MARKUP}", "none of this run's", 0),
            (beside, "The match beside it is not in this page", 1),
        ]:
            page.goto(page.url.partition("#")[0] + link)
            expect(page.locator("#lost")).to_contain_text(words)
            assert page.locator("#replays h3:visible").count() == matches
        page.select_option("#stage", "round 2")
        assert page.locator("#lost").is_hidden() and page.locator("#pane h3").is_visible()


@pytest.mark.slow
def test_cross_play_that_is_partial_stale_or_cycling_says_so(browser, tmp_path):
    def notes():
        with opened(browser, tmp_path) as page:
            return " ".join(page.locator("#crossplay .warning").all_inner_texts())

    run = smoke(tmp_path, "env=kuhn", "model=lookup", "rounds=2", "algorithm.learning_rate=1e-300")
    selfplay.cross_play(run, games=1, budget=1)
    assert notes().startswith("The table is partial: 1 of 9 cells") and "stale" not in notes()
    selfplay.cross_play(run)
    assert not notes()
    selfplay.train(run_dir=run, rounds=3)
    assert notes() == "The table is stale: it ends at round 2, and the run has reached round 3."
    with (tmp_path / "crossplay/table.csv").open("a") as file:
        file.write("first,round 2,round 0,return,-1,-1,-1,0\n")
    report(tmp_path)
    assert "as second, round 2 does worse than round 0 against round 2 of first" in notes()


@pytest.mark.parametrize("has_axes", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_cross_play_map_keeps_rounds_in_order_and_says_whether_later_ones_are_better(browser, run, has_axes):
    selfplay.cross_play(run, games=1, budget=1)
    means = {(0, 0): 0.2, (0, 2): 0.2, (2, 0): 0.7, (2, 2): 0.6, (2, 1): 0.5}
    lines = [f"good,round {r},round {c},win_rate,{m},{m - 0.1},{m + 0.1},100\n" for (r, c), m in means.items()]
    (run.path / "crossplay/table.csv").write_text("side,player,opponent,metric,mean,low,high,games\n" + "".join(lines))
    if not has_axes:
        (run.path / "crossplay/axes.json").unlink()
    report(run.path)
    others, rounds = "evil" if has_axes else "its opponents", ["round 0", "round 1", "round 2"]
    with opened(browser, run.path) as page:
        ((drawn,),), text = plotted(page, "crossplay"), page.inner_text("#crossplay")
        assert (drawn["x"], drawn["y"], drawn["z"]) == (rounds, rounds, [[0.2, None, 0.2], [None] * 3, [0.7, 0.5, 0.6]])
        assert "good: round 2 is better than round 0. The win_rate of good is 65.0% against 20.0%" in text
        assert f"{others}: no difference shown between round 2 and round 0" in text
        assert f"columns are {others}" in text and "over 100 held-out matches" in text and "5 of 9 cells" in text
        assert "0.70" in page.locator("#crossplay .heatmap-label").all_text_contents()


@pytest.mark.slow
def test_a_sweep_ends_with_its_page_which_compares_every_pair_and_is_linked_both_ways(browser, tmp_path):
    swept = ("seed=0,1", "algo=grpo,rloo,reinforce", "schedule.group_size=4,0", f"hydra.sweep.dir={tmp_path}")
    fixed = ("env=kuhn", "model=lookup", "experiment=smoke", "logger=none", "algo.learning_rate=0.01")
    result = launch("train", "-m", *fixed, *swept)
    assert result.returncode == 1 and str(tmp_path / "report.html") in result.stdout
    with opened(browser, tmp_path, viewport=PHONE) as page:
        findings = page.locator("#verdict li").all_inner_texts()
        pairs = [set(re.findall(r"name=(\w+)", finding)) for finding in findings]
        assert pairs == [{"grpo", "reinforce"}, {"grpo", "rloo"}, {"reinforce", "rloo"}]
        assert all(re.search("98.33% interval.*2 against 2 seeds", finding) for finding in findings)
        means = [float(text.split()[0]) for text in page.locator("#groups td:nth-child(4)").all_inner_texts()]
        assert len(means) == 3 and means == sorted(means)  # of exploitability
        assert min(y for trace in plotted(page, "curves")[0] for y in trace["y"]) >= 0
        failed = page.locator("#runs tr", has_text="failed").all_inner_texts()
        assert len(failed) == 6 and all("group_size=0: Input should be" in text for text in failed)
        assert page.locator("#runs a").count() == 6 and not is_too_wide(page)
        page.locator("#runs a").last.click()
        assert "finished 1 round" in page.inner_text("#verdict") and not is_too_wide(page)
        page.click("#sweep")
        assert page.inner_text("h1") == tmp_path.name


def test_a_released_run_without_events_still_replays_and_pairs(browser, tmp_path):
    with tarfile.open(ROOT / "tests/released/804b094/runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    report(tmp_path / "league")
    with opened(browser, tmp_path / "league") as page:
        assert "Against the naive bots" in page.inner_text("#verdict")
        page.select_option("#stage", "start")
        page.select_option("#twin", label="round 2")
        assert page.locator(".played").all_inner_texts() == ["greedy play"] * 2
        page.click("#end")
        assert page.locator("#pane .message").count() > 20 and not page.locator(".event").count()
