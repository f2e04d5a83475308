"""What a run prints and logs while it trains."""

import io
import logging
import re
import sys

import pytest
from conversations import write_code, write_rows
from helpers import SMOKE, smoke, wait_until

import selfplay
from selfplay.commands.show import show, show_cases
from selfplay.results.display import Display
from selfplay.results.model_card import model_card
from selfplay.support import secrets
from selfplay.support.terminal import quoted

TASK = ("env=task", "warm_start.max_steps=0", "sampling.max_tokens=3")
ROWS = [{"prompt": f"Describe item {n}."} for n in range(60)]
HACKABLE = """
def score(row, replies):
    return replies["assistant"][-1].count("e") / 3
"""


def test_a_hacked_reward_is_called_a_collapse_everywhere_also_after_a_resume(tmp_path, caplog):
    planted = (f"env.data={write_rows(tmp_path, ROWS)}", f"env.reward={write_code(tmp_path, HACKABLE)}")
    sizes = ("schedule.steps=5", "schedule.group_size=32", "algorithm.learning_rate=0.01", "sampling.temperature=0.5")
    run = smoke(tmp_path / "run", *TASK, *planted, *sizes)
    assert "collapsed" not in caplog.text + str(selfplay.verdict(run))
    smoke(run.path, *TASK, *planted, *sizes, "rounds=2")
    assert caplog.text.count("replies have collapsed") == 1 and "entropy has" not in caplog.text
    for view in (show(str(run)), *((run.path / name).read_text() for name in ("progress.log", "report.html"))):
        assert re.search("replies have collapsed to one form.*may be hacked", view)
    assert re.findall(r"assistant replies.*: (.*)", show_cases(str(run), "best", 3)) == ["eee"] * 3


def test_steps_and_a_sample_are_printed_and_logged(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("selfplay.results.display.SECONDS_BETWEEN_STEP_LINES", 0)
    run = smoke(tmp_path / "run", "env=task", "sampling.max_tokens=3")
    printed, logged = capsys.readouterr().out, (run.path / "progress.log").read_text()
    for text in (printed, logged):
        steps = re.findall(r"step (\d)/2: assistant reward \S+, length [\d.]+, cut \d+% \([\d:]+ left\)", text)
        assert steps == ["1", "2"]
        assert "warm start, assistant: step 1/2, loss" in text
        assert text.count("  asked: 'What is") == text.count("  assistant (reward ") == 1
    assert "were cut at the token limit" in logged and str(selfplay.verdict(run)) in logged


def test_quick_steps_share_a_line_and_a_quiet_run_keeps_its_log(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("selfplay.results.display.SECONDS_BETWEEN_STEP_LINES", 1000)
    run = smoke(tmp_path / "run", "env=kuhn", "model=lookup", "schedule.steps=20", "quiet=true")
    assert (run.path / "progress.log").read_text().count(", step ") == 1 and not capsys.readouterr().out


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_long_work_breaks_its_silence_on_a_terminal_and_in_a_file(terminal, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setattr("selfplay.results.display.LONGEST_SILENCE", 0.02)
    with Display(log_file=(file := tmp_path / "log")) as display:
        display.step_line("step 1")
        display.status("evaluating round 1", expected_seconds=600)
        wait_until(lambda: "so far" in file.read_text())
    assert re.search(
        r"(?s)step 1\n.*evaluating round 1 \([\d:]+ so far, about 0:\d\d:\d\d more\)", capsys.readouterr().out
    )


def test_a_sample_stays_one_line_of_text_without_secrets(monkeypatch):
    monkeypatch.setattr(secrets, "_references", {})
    secrets.remember("API_KEY", key := "sk-0123456789abcdef")
    shown = quoted(f"\x1b[2J\nwarning: \U000e0041{key[:5]}\x00{key[5:]}{'x' * 500}{key}", 80)
    assert shown.isprintable() and "[U+E0041]" in shown and len(shown) < 120
    assert "sk-0" not in shown and "cdef" not in shown


def test_a_reply_that_the_output_cannot_encode_stops_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    Display().say("été")
    assert out.buffer.getvalue().strip() == b"\\xe9t\\xe9"


def test_the_log_follows_no_link_and_hides_no_warning(tmp_path, capsys, monkeypatch):
    (tmp_path / "progress.log").symlink_to(tmp_path / "elsewhere")
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    with Display(log_file=tmp_path / "progress.log"):
        logging.getLogger("selfplay.any").warning("warning: look")
    assert capsys.readouterr().err == "warning: look\n" and not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(
    "setting",
    [pytest.param(TASK, marks=pytest.mark.slow), (*TASK, "env.repeats=1", "evaluation.against=bot")],
    ids=["task", "with an official"],
)
def test_a_task_of_one_role_never_speaks_of_opponents(tmp_path, setting, capsys, caplog):
    run = selfplay.train(*SMOKE, *setting, run_dir=tmp_path / "run", verbose=True)
    selfplay.evaluate(run, games=2, run_dir=tmp_path / "test")
    page = re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", (run.path / "report.html").read_text())
    card = model_card(run, run.handed_over("assistant"), merged=False)
    said = "\n".join([capsys.readouterr().out, caplog.text, page, card]).replace(str(tmp_path), "")
    assert not re.findall(r"(?i).*(?:opponent|rival|against|each other).*", said)
