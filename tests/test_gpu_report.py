"""`make gpu` goes on after a failure, and leaves nothing running. `test_floors.py` rehearses its checks."""

import json
import sys

import psutil
import pytest
from gpu import main, run_checks
from helpers import wait_until
from random_models import learnt_tokenizer
from workloads import WORDS


def python(code):
    return [sys.executable, "-c", code]


def test_a_crash_and_a_hang_are_reported_with_what_they_had_measured_and_the_rest_still_runs(tmp_path):
    def noting(check, figures):
        return f"import json; print(json.dumps({figures}), file=open(r'{tmp_path / check}.jsonl', 'a'), flush=True)"

    child = "import subprocess; child = subprocess.Popen(['sleep', '600'])"
    commands = {
        "parity": python(f"{noting('parity', {'first': 1})}; raise SystemExit('no kernel in {tmp_path}')"),
        "machine": python(f"{child}; {noting('machine', 'dict(child=child.pid)')}; child.wait()"),
        "profile": python(noting("profile", {"last": 2})),
    }
    run_checks(commands, 6, tmp_path, tmp_path / "report.json")
    crashed, hung, passed = json.loads((tmp_path / "report.json").read_text())["checks"].values()
    assert (crashed["status"], crashed["first"], crashed["log"]) == ("failed", 1, ["no kernel in TMP"])
    assert (hung["status"], passed["status"], passed["last"]) == ("out of time", "passed", 2)
    wait_until(lambda: not psutil.pid_exists(hung["child"]) or psutil.Process(hung["child"]).status() == "zombie", 10)


def test_without_a_gpu_it_says_so_and_keeps_an_earlier_report(tmp_path, monkeypatch):
    (report := tmp_path / "report.json").write_text("earlier")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--report", str(report)])
    with pytest.raises(SystemExit, match=r"sees no CUDA device.*--rehearse"):
        main()
    assert report.read_text() == "earlier"


def test_a_report_that_cannot_be_written_is_refused_before_any_check(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--rehearse", "--report", str(tmp_path)])
    with pytest.raises(SystemExit):
        main()
    printed = capsys.readouterr()
    assert ("--report cannot be written" in printed.err, printed.out) == (True, "")


def test_the_tokenizer_fills_the_head_and_has_a_token_for_each_of_the_workloads_words():
    tokenizer = learnt_tokenizer(6000)
    assert len(tokenizer) == 6000
    assert {len(tokenizer.encode(space + word)) for word in WORDS.split() for space in ("", " ")} == {1}
    assert tokenizer.encode(tokenizer.decode([5000, 5001])) == [5000, 5001]
