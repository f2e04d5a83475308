"""Records a release: its public names and config keys, and small run folders that it wrote.

Run it from a checkout of that release: PYTHONPATH=. python record.py FOLDER
"""

import ast
import json
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

SMALL = ["experiment=smoke", "logger=none", "logged_episodes=1", "threads=1"]
TINY = [*SMALL, "model=tiny", "model.lora_rank=1", "model.device=cpu"]
RUNS = {
    "league": [*TINY, "env=avalon", "league.uniform=1", "league.prioritised=1"],
    "ppo": [*TINY, "env=kuhn", "algo=ppo"],
    "table": [*SMALL, "env=recalltrace", "model=tabular", "algo=reinforce"],
    "network": [*SMALL, "env=alignment", "model=mlp", "algo=ppo", "env.days=10"],
    "sweep": ["-m", "seed=0,1", *TINY, "env=kuhn", "algo=rloo"],
}
ON_ROWS = [*TINY, "env.data=tickets.csv", "sampling.max_tokens=4", "evaluation.games=12"]
RUNS_ON_ROWS = {
    "task": [*ON_ROWS, "env=task", "env.reward={name:regex,pattern:'[a-m]'}"],
    "judged": [*ON_ROWS, "env=duel"],
}
LATER_RUNS = {
    "lookahead": [*TINY, "env=kuhn", "algo=lookahead"],
    "branch": [*SMALL, "from_run=lookahead@1", "algo=rloo"],
}
TICKETS = "ticket,prompt,answer,split\n" + "".join(
    f"T{n},Price of item {n // 2}?,{n // 2}.50,{'test' if n < 8 else 'train'}\n" for n in range(120)
)
ROUNDS = 2


def parameters(function):
    arguments = function.args
    return [own.arg for own in (*arguments.args, *arguments.kwonlyargs) if own.arg not in ("self", "cls")]


def defined(body, prefix=""):
    """Yields each public name with its parameters, or with None if it is no function."""
    for node in body:
        if isinstance(node, ast.FunctionDef) and (node.name == "__init__" or not node.name.startswith("_")):
            is_property = any("property" in ast.unparse(own) for own in node.decorator_list)
            yield prefix + node.name, None if is_property else parameters(node)
        elif isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            yield prefix + node.name, None
            yield from defined(node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                names = (own.id for own in ast.walk(target) if isinstance(own, ast.Name))
                yield from ((prefix + name, None) for name in names if not name.startswith("_"))


def surface():
    from selfplay.composition import compose_config

    from selfplay.runs.folder import flat

    modules = {
        ".".join(file.with_suffix("").parts).removesuffix(".__init__"): dict(defined(ast.parse(file.read_text()).body))
        for file in sorted(Path("selfplay").rglob("*.py"))
    }
    presets = sorted(file.relative_to("conf").with_suffix("").as_posix() for file in Path("conf").rglob("*.yaml"))
    commands = [[name] for name in ("train", "evaluate", "play", "check", "serve")] + [["crossplay", "runs=a"]]
    groups = ("env", "algorithm", "schedule", "sampler")
    commands += [["train", own.replace("/", "=")] for own in presets if own.startswith(groups) and "/_" not in own]
    keys = {" ".join(words): sorted(dict(flat(compose_config(words[0], words[1:])))) for words in commands}
    shared = set(keys["train"])
    keys = {line: [key for key in own if key not in shared or "=" not in line] for line, own in keys.items()}
    return {"modules": modules, "presets": presets, "keys": keys, "runs": RUNS}


def write_runs(archive, runs, files):
    """Beside each run are the metrics that the release itself gives for one more round."""
    with TemporaryDirectory() as scratch, tarfile.open(archive, "w:xz") as tar:
        for name, text in files.items():
            Path(scratch, name).write_text(text)
            tar.add(Path(scratch, name), name)

        def train(name, rounds):
            where = f"hydra.sweep.dir={name}" if "-m" in runs[name] else f"run_dir={name}"
            program = [sys.executable, "-c", f"import sys; sys.path[0] = {str(Path.cwd())!r}; import selfplay.cli as c"]
            program[-1] += "; c.main()"
            subprocess.run([*program, "train", *runs[name], f"rounds={rounds}", where], cwd=scratch, check=True)

        for name in runs:
            train(name, ROUNDS)
            tar.add(
                Path(scratch, name),
                name,
                filter=lambda own: None if own.name.endswith((".html", "multirun.yaml")) else own,
            )
            train(name, ROUNDS + 1)
            for file in Path(scratch, name).rglob("metrics.jsonl"):
                tar.add(file, f"continued/{file.relative_to(scratch)}")


def write_surface(file):
    parts = (
        f'"{part}": {{\n' + ",\n".join(f"{json.dumps(key)}: {json.dumps(own)}" for key, own in value.items()) + "\n}"
        if isinstance(value, dict)
        else f'"{part}": {json.dumps(value)}'
        for part, value in surface().items()
    )
    file.write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    if Path("conf/env/task.yaml").exists():  # the first release had no games on a user's rows
        write_runs(folder / "rows.tar.xz", RUNS_ON_ROWS, {"tickets.csv": TICKETS})
        write_runs(folder / "later.tar.xz", LATER_RUNS, {})
    else:
        write_surface(folder / "surface.json")
        write_runs(folder / "runs.tar.xz", RUNS, {})
