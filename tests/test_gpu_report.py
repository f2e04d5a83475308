"""`make gpu` goes on after a failure, and leaves nothing running. `test_floors.py` rehearses its checks."""

import json
import sys

import psutil
from gpu import run_checks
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
    crashed, hung, passed = json.loads((tmp_path / "report.json").read_text()).values()
    assert (crashed["status"], crashed["first"], crashed["log"]) == ("failed", 1, ["no kernel in TMP"])
    assert (hung["status"], passed["status"], passed["last"]) == ("out of time", "passed", 2)
    wait_until(lambda: not psutil.pid_exists(hung["child"]) or psutil.Process(hung["child"]).status() == "zombie", 10)


def test_the_tokenizer_fills_the_head_and_has_a_token_for_each_of_the_workloads_words():
    tokenizer = learnt_tokenizer(6000)
    assert len(tokenizer) == 6000
    assert {len(tokenizer.encode(space + word)) for word in WORDS.split() for space in ("", " ")} == {1}
    assert tokenizer.encode(tokenizer.decode([5000, 5001])) == [5000, 5001]
