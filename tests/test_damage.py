import csv
import json
import shutil
from functools import cache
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
SEATS = {"table": ("recalltrace", "adversary"), "adapter": ("kuhn", "player")}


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


def readers(run, scratch, env, policy):
    """Each command that reads a run, as a function that returns what it gives."""

    def page():
        report(run, curves=scratch / "curves.svg")
        return [file.stat().st_size > 0 for file in (run / "report.html", scratch / "curves.svg")]

    def exported(snapshot):
        export(f"{run}@{snapshot}", scratch / snapshot, "adapter", policy)
        files = contents(scratch / snapshot)
        return [
            json.loads(files[name]) if name.endswith(".json") else files[name]
            for name in sorted(files)
            if name.startswith(("adapter_", "tabular"))
        ]

    def chats():
        export(str(run), scratch / "chats.jsonl", "episodes")
        return (scratch / "chats.jsonl").read_text()

    def evaluation():
        words = (f"env={env}", f"players.{policy}={run}@2", "games=2", f"run_dir={scratch / 'eval'}")
        return [(row["metric"], row["mean"]) for row in selfplay.evaluate(*words).metrics]

    return {
        "report": page,
        "compare": lambda: [
            (own.policy, own.difference, own.low) for own in selfplay.compare(f"{run}@start", f"{run}@2")
        ],
        "records": lambda: len(selfplay.load_runs(run).records),
        "export last": lambda: exported("last"),
        "export 1": lambda: exported("1"),
        "export chats": chats,
        "crossplay": lambda: selfplay.cross_play(f"runs={run}", "games=2", "budget=18"),
        "evaluate": evaluation,
    }


NEEDS = {
    "report": ("metrics.jsonl",),
    "compare": ("metrics.jsonl", "held_out/start", "held_out/round-0002"),
    "records": ("held_out/",),
    "export last": ("adapters/{policy}/",),
    "export 1": ("snapshots/1/{policy}/",),
    "export chats": ("episodes/train-",),
    "crossplay": ("snapshots/",),
    "evaluate": ("snapshots/2/{policy}/",),
    "continue": ("snapshots/",),  # the league's pool
}
"""The files that each command needs, besides `config.yaml` and `run.json`. No other's damage may affect it."""


def outcome(command):
    try:
        return command()
    except SelfplayError as refusal:
        return refusal


@pytest.fixture(scope="module")
def undamaged(originals, tmp_path_factory):
    """What each command gives for the whole run. A refusal here fails the test."""

    @cache
    def results(kind):
        scratch = tmp_path_factory.mktemp("undamaged")
        run = shutil.copytree(originals(kind), scratch / "run")
        given = {name: command() for name, command in readers(run, scratch, *SEATS[kind]).items()}
        assert all(given.values())
        return given | {"continue": without_timings(selfplay.train(f"run_dir={run}", "rounds=3").metrics)}

    return results


@pytest.mark.parametrize(
    ("kind", "victim", "harm"),
    [
        ("table", "config.yaml", "cut"),
        ("table", "run.json", "crlf"),
        ("table", "metrics.jsonl", "emptied"),
        ("table", "league.json", "cut"),
        ("table", "matches.jsonl", "deleted"),
        ("table", "checkpoints/*/state.json", "cut"),
        ("table", "adapters/adversary/*", "emptied"),
        ("table", "snapshots/1/adversary/*", "cut"),
        ("table", "held_out/round-0002.jsonl", "cut"),
        ("table", "crossplay/cells.jsonl", "cut"),
        *(
            pytest.param("adapter", victim, harm, marks=pytest.mark.slow)
            for victim, harms in {
                "config.yaml": ("emptied", "deleted", "crlf"),
                "run.json": ("cut", "emptied", "deleted"),
                "metrics.jsonl": ("cut", "deleted", "crlf"),
                "league.json": ("deleted",),
                "held_out/start.jsonl": ("deleted",),
                "report.html": ("emptied",),
                "adapters/player/*.safetensors": ("cut", "crlf"),
                "adapters/player/adapter_config.json": ("deleted", "crlf"),
                "snapshots/2/player/*.safetensors": ("emptied",),
                "snapshots/1/player/adapter_config.json": ("cut",),
                "checkpoints/*/manifest.json": ("deleted",),
                "checkpoints/**/*.safetensors": ("cut", "crlf"),
                "episodes/train-round-0001.jsonl": ("cut",),
                "episodes/eval-start.jsonl": ("emptied",),
                "crossplay/table.csv": ("cut",),
            }.items()
            for harm in harms
        ),
    ],
)
def test_a_damaged_file_affects_only_the_commands_that_need_it(originals, undamaged, tmp_path, kind, victim, harm):
    run, (env, policy) = shutil.copytree(originals(kind), tmp_path / "run"), SEATS[kind]
    before, whole_rows, expected = contents(run), without_timings(RunFolder(run).metrics), undamaged(kind)
    victim = max(run.glob(victim)).relative_to(run).as_posix()
    HARMS[harm](run / victim)
    is_harmless = harm == "crlf" and not victim.endswith(".safetensors")

    def check(name, given):
        needed = tuple(part.format(policy=policy) for part in ("config.yaml", "run.json", *NEEDS[name]))
        if is_harmless or not victim.startswith(needed):
            assert given == expected[name], name
        elif isinstance(given, SelfplayError):
            names_the_file = "/".join(victim.split("/")[:2]) in str(given)
            assert names_the_file or victim == "metrics.jsonl", name  # without figures, it looks like a new run
        elif not victim.endswith(".jsonl"):  # of a log, the whole lines are still used
            assert given == expected[name], name

    for name, command in readers(run, tmp_path, env, policy).items():
        check(name, outcome(command))
    views, after = (victim, "report.html", "crossplay/"), contents(run)
    assert [name for name in before if after.get(name) != before[name] and not name.startswith(views)] == []

    rows = outcome(lambda: without_timings(selfplay.train(f"run_dir={run}", "rounds=3").metrics))
    if victim == "metrics.jsonl" and not is_harmless:  # the run goes on without the rows that were lost
        kept = len(rows) - len(expected["continue"][len(whole_rows) :])
        assert rows == whole_rows[:kept] + expected["continue"][len(whole_rows) :]
    else:
        check("continue", rows)
    if not isinstance(rows, SelfplayError):
        assert without_timings(map(json.loads, (run / "metrics.jsonl").read_text().splitlines())) == rows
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


def test_a_missing_config_is_named_before_any_model_is_sought(run):
    (run / "config.yaml").unlink()
    with pytest.raises(SelfplayError, match=r"cannot read .*config\.yaml"):
        selfplay.train(f"run_dir={run}", "model.name=nobody/nothing")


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
