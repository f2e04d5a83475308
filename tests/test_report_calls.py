"""A run with tools, as its report, its export and its model card show it."""

import json

import pytest
from conversations import write_code, write_rows
from helpers import ROOT, smoke
from pages import MARKUP, PHONE, is_too_wide, opened

import selfplay
from selfplay.commands.export import export
from selfplay.commands.report import report

COUNTING = f"""
from selfplay import ToolCall, Utterance

def bot(decision, seed):
    first = Utterance("", (ToolCall("add", {{"amount": 2}}), ToolCall("add", {{"amount": "{MARKUP}"}})))
    return (first if len(decision.messages) == 1 else Utterance("Again.", (ToolCall("look", {{}}),) * 2)).reply
"""


def counting(folder):
    rows = write_rows(folder, [{"prompt": f"Job {n}.", "target": n % 3} for n in range(60)])
    return "env=task", f"env.data={rows}", f"env.tools={ROOT}/tests/environments.py:Counter", "env.max_calls=3"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counting")
    player = f"players.assistant={write_code(folder, COUNTING, 'bot')}"
    return selfplay.evaluate(*counting(folder), player, "games=4", f"run_dir={folder}/run")


def test_exported_chats_hold_real_calls_and_their_tools(run, tmp_path):
    export(str(run), tmp_path / "chats.jsonl", "episodes")
    chats = map(json.loads, (tmp_path / "chats.jsonl").read_text().splitlines())
    chat = next(chat for chat in chats if chat["messages"][-1]["content"] == "Again.")
    assert [message["role"] for message in chat["messages"]] == ["user", "assistant", "tool", "tool", "assistant"]
    assert chat["messages"][-1]["tool_calls"][0]["function"] == {"name": "look", "arguments": {}}
    assert [tool["function"]["name"] for tool in chat["tools"]] == ["add", "look"]


@pytest.mark.slow
def test_the_report_shows_calls_and_results_as_text(browser, run):
    report(run.path)
    added = f'add(amount=2)\nadd(amount="{MARKUP}")'
    with opened(browser, run.path, viewport=PHONE) as page:
        assert page.locator("#pane .reply.call .text").all_text_contents() == [added]
        assert page.text_content("#pane .tools .call") == "add(amount)\nlook()"
        page.click("#next")
        page.click(".case .opener")
        for place in ("#pane", ".opened"):
            names, results = (
                page.locator(f"{place} .tool .{part}").all_text_contents() for part in ("speaker", "text")
            )
            assert names == [f"{call} returns" for call in (*added.splitlines(), "look()")]
            assert results[::2] == ["2", str({"count": 2})]
            assert "tool_calls" not in page.inner_text(place) and "empty" not in page.inner_text(place)
        assert not page.locator("#pane img, .opened img").count() and not is_too_wide(page)


@pytest.mark.slow
def test_the_model_cards_code_prompts_the_export_with_tools(tmp_path):
    sizes = "sampling.max_tokens=2", "schedule.steps=1", "warm_start.max_steps=0"
    run = smoke(tmp_path / "run", *counting(tmp_path), *sizes)
    export(str(run), tmp_path / "model", "merged")
    use, offered = (tmp_path / "model" / "README.md").read_text().partition("## Use")[2].split("It was offered:")
    assert offered.split()[:2] == ["add(amount)", "look()"]
    code = "\n".join(line[4:] for line in use.splitlines() if line.startswith("    "))
    episode = next(run.episodes())
    (turn, *_), tools = episode["turns"], episode["tools"][0]
    names = {"FOLDER": tmp_path / "model", "TASK": turn["messages"][0]["content"], "TOOLS": tools}
    exec(code.replace("=256", "=2"), names)
    assert names["inputs"]["input_ids"][0].tolist() == turn["tokens"]["prompt_ids"]
