import csv
import json
import shutil
from contextlib import suppress
from random import Random

import pytest
from helpers import smoke, without_timings

import selfplay
from selfplay.commands.export import export
from selfplay.commands.report import report
from selfplay.runs.folder import RunFolder
from selfplay.support.errors import SelfplayError

HARMS = {
    "cut": lambda file: file.write_bytes(file.read_bytes()[: Random(file.name).randrange(file.stat().st_size)]),
    "emptied": lambda file: file.write_bytes(b""),
    "deleted": lambda file: file.unlink(),
    "crlf": lambda file: file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n")),
}
KINDS = {
    "table": ("env=recalltrace", "model=tabular", "rounds=2", "league.uniform=1"),
    "adapter": ("env=kuhn", "rounds=2", "league.uniform=1"),
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")

    def original(kind):
        if not (folder / kind).exists():
            smoke(folder / kind, *KINDS[kind])
            selfplay.cross_play(f"runs={folder / kind}", "games=2", "budget=4")
        return folder / kind

    return original


@pytest.fixture
def run(originals, tmp_path):
    return shutil.copytree(originals("table"), tmp_path / "run")


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *(("table", seed) for seed in range(8)),
        *(pytest.param("adapter", s, marks=pytest.mark.slow) for s in range(24)),
    ],
)
def test_every_command_survives_one_damaged_file_and_harms_no_other(originals, tmp_path, kind, seed):
    run = shutil.copytree(originals(kind), tmp_path / "run")
    before = contents(run)
    names = sorted(name for name in before if before[name])
    victim = Random(seed).choice(names if seed % 2 else [name for name in names if "/" not in name])
    damage_and_try_every_command(run, victim, list(HARMS)[seed // 2 % len(HARMS)], tmp_path)


def damage_and_try_every_command(run, victim, harm, scratch):
    before, whole_rows = contents(run), without_timings(RunFolder(run).metrics)
    policy, env = next(run.glob("adapters/*")).name, RunFolder(run).config()["env"]["name"]
    HARMS[harm](run / victim)
    readers = [
        lambda: report(run, curves=scratch / "curves.svg"),
        lambda: selfplay.compare(str(run)),
        lambda: selfplay.load_runs(run).records,
        lambda: export(f"{run}@last", scratch / "adapter", "adapter", policy),
        lambda: export(f"{run}@1", scratch / "first", "adapter", policy),
        lambda: export(str(run), scratch / "chats.jsonl", "episodes"),
        lambda: selfplay.cross_play(f"runs={run}", "games=2", "budget=8"),
        lambda: selfplay.evaluate(f"env={env}", f"players.{policy}={run}", "games=2", f"run_dir={scratch / 'eval'}"),
    ]
    for command in readers:
        with suppress(SelfplayError):
            command()
    views = (victim, "report.html", "crossplay/")
    after = contents(run)
    assert [name for name in before if after.get(name) != before[name] and not name.startswith(views)] == []
    for name, content in contents(scratch / "adapter").items():
        stored = before.get(f"adapters/{policy}/{name}", content)
        assert content == stored or (name.endswith((".json", ".md")) and harm == "crlf") or name.endswith(".md")

    with suppress(SelfplayError):
        continued = selfplay.train(f"run_dir={run}", "rounds=3")
        rows = without_timings(continued.metrics)
        assert [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()] == continued.metrics
        assert len({json.dumps(row) for row in rows}) == len(rows)
        assert rows[-1]["round"] == 3
        if victim != "metrics.jsonl" or harm == "crlf":
            assert rows[: len(whole_rows)] == whole_rows
    after = contents(run)
    kept = [name for name in before if name.startswith(("snapshots/", "episodes/", "held_out/")) and name != victim]
    assert [name for name in kept if after.get(name) != before[name]] == []


@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        (lambda text: text[:-40], 1),
        (lambda text: text.replace(b"\n", b"\r\n"), 0),
        (lambda text: b"\xef\xbb\xbf" + text, 0),
        (lambda text: text.replace(b"\n", b"\n{}\nnot JSON\n[1]\n", 1), 0),
    ],
)
def test_a_damaged_log_is_repaired_before_training_and_its_original_kept(originals, run, caplog, harm, lost):
    whole = RunFolder(run).metrics
    (run / "metrics.jsonl").write_bytes(damaged := harm((run / "metrics.jsonl").read_bytes()))
    assert selfplay.train(f"run_dir={run}").metrics == whole[: len(whole) - lost]
    assert (run / "damaged" / "metrics.jsonl").read_bytes() == damaged
    assert "was damaged and is repaired" in caplog.text
    caplog.clear()
    rows = selfplay.train(f"run_dir={run}", "rounds=3").metrics
    assert rows[: len(whole) - lost] == whole[: len(whole) - lost]
    assert {row["round"] for row in rows[len(whole) - lost :]} == {3}
    assert "damaged" not in caplog.text


def test_a_whole_folder_converted_to_crlf_continues(run):
    whole = RunFolder(run).metrics
    for file in run.rglob("*"):
        if file.suffix in (".json", ".jsonl", ".yaml"):
            HARMS["crlf"](file)
    assert selfplay.train(f"run_dir={run}", "rounds=3").metrics[: len(whole)] == whole


def test_a_missing_log_is_reported(run, caplog):
    (run / "metrics.jsonl").unlink()
    report(run)
    assert "metrics.jsonl is missing" in caplog.text
    caplog.clear()
    selfplay.train(f"run_dir={run}")
    assert "metrics.jsonl is missing; the run goes on" in caplog.text


def test_bad_lines_and_runs_do_not_block_a_sweeps_report(originals, tmp_path, caplog):
    for name in ("whole", "bad_line", "thinned", "no_config"):
        shutil.copytree(originals("table"), tmp_path / name)
    with (tmp_path / "bad_line" / "metrics.jsonl").open("a") as file:
        file.write('{}\n{"kind": "eval"\n')
    (tmp_path / "thinned" / "run.json").write_text('{"format_version": 1, "status": "finished"}')
    (tmp_path / "no_config" / "config.yaml").unlink()
    report(tmp_path)
    with (tmp_path / "summary.csv").open() as file:
        assert {row["seeds"] for row in csv.DictReader(file)} == {"2"}
    assert all(name in caplog.text for name in ("bad_line/metrics.jsonl, line", "thinned/run.json", "no_config/config"))


def test_a_thinned_run_json_and_a_cut_config_are_named(run):
    info, config = json.loads((run / "run.json").read_text()), (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(config[: config.index("\nevaluation:")])
    with pytest.raises(SelfplayError, match=r"config\.yaml is cut short"):
        selfplay.train(f"run_dir={run}")
    (run / "config.yaml").write_text(config)
    for key in ("command", "status", "headline", "setting", "policies", "game_version"):
        (run / "run.json").write_text(json.dumps({name: info[name] for name in info if name != key}))
        for command in (lambda: report(run), lambda: selfplay.train(f"run_dir={run}")):
            with pytest.raises(SelfplayError, match=f"run.json is damaged: {key}"):
                command()


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "adapter_config.json"])
@pytest.mark.parametrize("harm", ["cut", "emptied", "deleted"])
def test_export_refuses_a_damaged_adapter(smoke_run, tmp_path, name, harm):
    run = shutil.copytree(smoke_run.path, tmp_path / "run")
    HARMS[harm](run / "adapters" / "good" / name)
    with pytest.raises(SelfplayError, match=f"{name} is (damaged|missing)"):
        export(f"{run}@last", tmp_path / "out", "adapter", "good")
    assert not (tmp_path / "out").exists()
