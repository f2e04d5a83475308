"""Calls and their results in logged matches, the table of completions, and whatever shows or counts them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pages import MARKUP

from selfplay import Decision, Ending, Text, ToolCall, Tools, Utterance, make_game
from selfplay.cluster.ranks import ALONE
from selfplay.core.completions import completions_of
from selfplay.core.episode import Episode, Reply, Turn
from selfplay.core.state import Source
from selfplay.core.tools import result_message
from selfplay.results.case_listing import listing
from selfplay.results.cases import Selection
from selfplay.results.exchanges import about_row, side_of
from selfplay.results.story import story
from selfplay.results.wandb_logging.entries import _transcript
from selfplay.runs.completion_writer import CompletionWriter
from selfplay.runs.completions import Completions, shards_on_disk
from selfplay.runs.folder import RunFolder
from selfplay.support import secrets
from selfplay.training.reply_forms import form_metrics

FORM = Tools.of([{"type": "function", "function": {"name": name}} for name in ("look", "pay")], Text())
ANN, BEN, PAY = ToolCall("look", {"who": "Ann"}), ToolCall("look", {"who": "Ben"}), ToolCall("pay", {"note": MARKUP})
ODD_TEXT = st.lists(st.sampled_from('a "(\\\n\r\x1c\x85\u2028')).map("".join)
ASKED = [{"role": "system", "content": "Be exact."}, {"role": "user", "content": "Pay the debt."}]


def calls(*made, content=""):
    return Utterance(content, made)


def match(*exchanges, form=FORM, case="a", **details):
    """Each exchange is a prompt and what the assistant says to it."""
    turns = [
        Turn(Decision(0, "assistant", form, prompt, list), Reply(said.reply if form is FORM else said.content))
        for prompt, said in exchanges
    ]
    cast, source = ("assistant",), Source("rows.csv, line 2", {}, [(0, "")])
    ending = Ending("finished")
    return Episode(
        0, 0, cast, cast, turns, [1.0], [{"paid": 1}], [0], ending, details=details, case=case, source=source
    )


def paying():
    looked = [*ASKED, calls(ANN, BEN).message, result_message(ANN, "owed 5"), result_message(BEN, "owed\n0\x1b[2J")]
    exchanges = (ASKED, calls(ANN, BEN)), (looked, calls(PAY, content="Paying."))
    return match(*exchanges, unseen_results={"0": [result_message(PAY, "sent")]})


def logged(episode):
    return json.loads(json.dumps(episode.to_json()))


def table_in(folder, *episodes):
    info = {"format_version": 1, "command": "train", "status": "running", "reward_components": []}
    (folder / "run.json").write_text(json.dumps(info))
    place = {"stage": "round", "round": 1, "split": "train", "step": 1}
    CompletionWriter(folder, 1, ()).add("train", place, [completions_of(e, ["assistant"]) for e in episodes])
    return Completions(RunFolder(folder))


def listed(folder, episode):
    table = table_in(folder, episode)
    rows = table.read(table.shards[0]).to_pylist()
    case = about_row(rows[-1]) | {"outcome": "best", "before": None, "after": side_of(rows, rows[-1], {})}
    lines = [line.strip() for line in listing(Selection("best", [case], {}))]
    assert lines[3] == "Round 1, training step 1: reward 1"
    return lines[4:]


def test_a_logged_match_holds_its_tools_once_and_each_turns_calls():
    record = logged(paying())
    assert record["tools"] == [FORM.schemas] and [turn["tools"] for turn in record["turns"]] == [0, 0]
    assert [turn["reply"] for turn in record["turns"]] == ["", "Paying."]
    assert record["turns"][1]["tool_calls"] == [{"name": "pay", "arguments": {"note": MARKUP}}]


@pytest.mark.parametrize("form", [FORM, Text()])
def test_text_that_spells_a_call_is_shown_as_text(form):
    (turn,) = logged(match((ASKED, Utterance(calls(PAY).reply)), form=form))["turns"]
    assert turn["reply"] == calls(PAY).reply and "tool_calls" not in turn


@settings(max_examples=30)
@given(ODD_TEXT, st.dictionaries(ODD_TEXT, ODD_TEXT | st.lists(ODD_TEXT, max_size=2), max_size=2))
def test_no_call_can_add_a_line_to_the_story(name, arguments):
    call = ToolCall(name, arguments)
    episode = match((ASKED, calls(call)), unseen_results={"0": [result_message(call, name)]})
    assert len("\n".join(story(logged(episode), 0)).splitlines()) == 4


def test_the_story_gives_each_call_and_its_result():
    assert list(story(logged(paying()), 0))[:-1] == [
        "Seat 0 (assistant) is asked: Pay the debt.",
        '  It calls: look(who="Ann")',
        '  It calls: look(who="Ben")',
        'Seat 0 (assistant) gets from look(who="Ann"): owed 5',
        'Seat 0 (assistant) gets from look(who="Ben"): owed 0[U+001B][2J',
        "  It replies: Paying.",
        f'  It calls: pay(note="{MARKUP}")',
        "Seat 0 (assistant) gets from pay: sent",
    ]
    assert _transcript(logged(paying())).endswith(f"calls: {PAY}\nTo assistant (seat 0) from pay: sent")


def test_a_listed_case_gives_each_call_and_its_result_and_marks_none_as_empty(tmp_path):
    assert listed(tmp_path, paying()) == [
        "System: Be exact.",
        "Prompt: Pay the debt.",
        'assistant calls: look(who="Ann")\n    | look(who="Ben")',
        'look(who="Ann") returns: owed 5',
        'look(who="Ben") returns: owed\n    | 0[U+001B][2J',
        "assistant replies: Paying.",
        f"assistant calls: {PAY}",
        "pay returns: sent",
    ]


def test_results_that_come_in_another_order_are_told_apart_by_their_ids(tmp_path):
    said = calls(ANN, BEN).message
    said["tool_calls"] = [call | {"id": str(number)} for number, call in enumerate(said["tool_calls"])]
    results = [{"role": "tool", "tool_call_id": number, "content": text} for number, text in ("1b", "0a")]
    lines = listed(tmp_path, match((ASKED, calls(ANN, BEN)), ([*ASKED, said, *results], Utterance("Done."))))
    assert lines[3:5] == [f"{BEN} returns: b", f"{ANN} returns: a"]


def test_a_rewritten_history_is_shown_as_it_was_sent(tmp_path):
    retold = [{"role": "assistant", "content": "Calling look"}, {"role": "user", "content": "Observation: 5"}]
    summary = [ASKED[0], {"role": "user", "content": "So far: Ann is owed 5."}]
    episode = match((ASKED, calls(ANN)), ([*ASKED, *retold], calls(BEN)), (summary, Utterance("Done.")))
    assert listed(tmp_path, episode)[3:] == [
        "Earlier: Calling look",
        "Prompt: Observation: 5",
        f"assistant calls: {BEN}",
        "System: Be exact.",
        "Prompt: So far: Ann is owed 5.",
        "assistant replies: Done.",
    ]


def test_a_result_is_not_laid_to_the_call_of_another_chat_of_the_same_seat(tmp_path):
    other = [ASKED[0], {"role": "user", "content": "And Ben?"}]
    went_on = [*ASKED, calls(ANN).message, result_message(ANN, "owed 5")]
    episode = match((ASKED, calls(ANN)), (other, calls(BEN)), (went_on, Utterance("5")))
    note = "This goes on from its reply number 1, not from its last."
    assert listed(tmp_path, episode)[-3:-1] == [f"Note: {note}", f"{ANN} returns: owed 5"]
    assert f"Seat 0 (assistant) gets from {ANN}: owed 5" in story(logged(episode))


def test_the_table_keeps_calls_and_pays_a_match_once(tmp_path):
    first, last = table_in(tmp_path, paying()).frame().to_dict("records")
    assert [json.loads(row["tool_calls"]) for row in (first, last)] == [[ANN._asdict(), BEN._asdict()], [PAY._asdict()]]
    assert json.loads(last["prompt"][2]["tool_calls"]) == calls(ANN, BEN).message["tool_calls"]
    assert (last["prompt"][3]["name"], last["unseen_results"][0]["content"]) == ("look", "sent")
    assert Completions(RunFolder(tmp_path)).frame()[["reward", "paid"]].count().tolist() == [1, 1]


def test_an_agent_that_acts_in_plain_text_is_paid_once_and_has_not_collapsed():
    code = Utterance("Thought: I will run print(debts())")
    ran = [*ASKED, code.message, {"role": "user", "content": "Observation: none"}]
    episodes = [match((ASKED, code), (ran, Utterance("Done.")), form=Text(), case=case) for case in "ab"]
    for episode in episodes:
        episode.source = episode.source._replace(in_steps=True)
    assert [row["reward"] for row in completions_of(episodes[0], ["assistant"])] == [None, 1]
    assert form_metrics(make_game("kuhn"), episodes, "assistant", ALONE) == {}


def test_a_secret_in_a_call_is_hidden_although_json_would_escape_it(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "_references", {})
    secrets.remember("API_KEY", 'pass"word\\123')
    call = ToolCall("pay", {"key": 'pass"word\\123', "half": "\ud83d"})
    episode = match((ASKED, calls(call)), ([*ASKED, calls(call).message, result_message(call, "")], Utterance("Ok")))
    frame = table_in(tmp_path, episode).frame()
    for stored in (frame["tool_calls"][0], frame["prompt"][1][2]["tool_calls"]):
        assert "word" not in stored and "oc.env:API_KEY" in stored and json.loads(stored)


def test_files_from_before_calls_are_read_beside_new_ones(tmp_path):
    table = table_in(tmp_path, match((ASKED, Utterance("No.")), form=Text()))
    assert list(table.frame()["prompt"][0]) == ASKED
    old = pq.read_table(path := shards_on_disk(tmp_path)[0].path(tmp_path))
    plain = old["prompt"].cast(pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})))
    pq.write_table(old.drop_columns(["prompt", "tool_calls", "unseen_results"]).append_column("prompt", plain), path)
    frame = table_in(tmp_path, paying()).frame()
    assert frame["tool_calls"].notna().tolist() == [False, True, True]
    assert [prompt[-1]["name"] for prompt in frame["prompt"]] == [None, None, "look"]


def test_only_matches_without_calls_can_have_collapsed():
    def same_form_share(calling):
        called = [(ASKED, calls(PAY))]
        said = (ASKED, Utterance("It is all done, thank you."))
        episodes = [match(*(called if case < calling else ()), said, case=str(case)) for case in range(8)]
        game = make_game("kuhn")
        game.reference_bot = "random"
        return form_metrics(game, episodes, "assistant", ALONE).get("same_form_share", 0)

    assert [same_form_share(calling) for calling in (8, 6, 0)] == [0, 0.25, 1]
