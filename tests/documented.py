"""Finds the imports, names and commands in a page or an example, and checks each without running it."""

import ast
import io
import re
import shlex
import sys
from argparse import ArgumentParser
from contextlib import chdir, redirect_stderr
from pathlib import Path
from pkgutil import resolve_name
from textwrap import dedent
from unittest.mock import patch

import hydra

from selfplay import cli
from selfplay.commands.compose.composition import compose_config
from selfplay.commands.compose.overrides import parse
from selfplay.config import commands as configs

ROOT = Path(__file__).parents[1]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(
    r"(?<![\w/.-])(?<!import )(?<!from )(?<!, )(selfplay +(?=[a-z-])|launch/\w+\.py|launch/slurm/\w+\.sbatch).*"
)
DOTTED_NAME = re.compile(r"(?<![\w/.-])selfplay(?!\.json)(?:\.\w+)+(?::\w+)?")
PATH = re.compile(r"(?<![\w/.-])(?:benchmarks|launch|examples)/[\w/.-]*\w")
PLACEHOLDER = re.compile(r"(outputs/|multirun_outputs/)?[A-Z][A-Z0-9]*(@.*|/.*)?")
CONFIGS = {
    "train": configs.TrainConfig,
    "estimate": configs.TrainConfig,
    "doctor": configs.TrainConfig,
    "evaluate": configs.EvaluateConfig,
    "crossplay": configs.CrossplayConfig,
    "play": configs.PlayConfig,
    "check": configs.CheckConfig,
    "serve": configs.ServeConfig,
}


def mentions(text, is_python=False):
    """Returns the sets of imports, dotted names, paths and commands in a Markdown page or a Python file."""
    if is_python:
        sources, lines = [text], (ast.get_docstring(ast.parse(text)) or "").splitlines()
        lines = [*(line for line in lines if line.startswith(" ")), *_in_backticks("\n".join(lines))]
    else:
        blocks, spans = FENCED.findall(text), _in_backticks(FENCED.sub("", text))
        sources = [dedent(code) for language, code in blocks if language == "python"]
        sources += [span for span in spans if re.match(r"from [\w.]+ import |import \w", span)]
        shell = [
            code if language == "sh" else "\n".join(re.findall(r"(?m)^\$ (.*)", code)) for language, code in blocks
        ]
        lines = [*"\n".join(shell).replace("\\\n", " ").splitlines(), *spans]
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    return {
        "import": {ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)},
        "name": set(DOTTED_NAME.findall(text)),
        "path": set(PATH.findall(text)),
        "command": {command for line in lines for command in _commands_in(line)},
    }


def _in_backticks(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)]


def _commands_in(line):
    for part in re.split(r" +# | && | \| |; ", line):
        if found := COMMAND.search(re.sub(r'.*\$\((.*)\)".*', r"\1", part)):
            words = re.sub(r"^launch/(?:slurm/)?([a-z]+)\S*", r"selfplay \1", found[0]).split()
            if "train_vllm" in found[1]:  # the script adds the servers that it starts
                words += ["sampler=vllm", "sampler.urls=[http://127.0.0.1:8000]"]
            yield " ".join(words)


def check_import(statement):
    with patch.object(sys, "path", [*sys.path, *map(str, ROOT.glob("examples/*/"))]):  # an example may import another
        exec(statement, {})


def check_name(name):
    resolve_name(name)


def check_path(path):
    assert (ROOT / path).exists()


def check_command(line):
    """Parses the flags, then composes and validates the overrides, once for each value of a sweep."""
    command, *words = shlex.split(line)[1:]
    words = [word for word in words if word not in ("...", "--help")]
    if command.startswith("-"):
        assert command in (*cli.COMPLETION_FLAGS, "--help", "--version")
    elif command == "serve" and words and "=" not in words[0]:
        _parse_only(command, words)
    elif command not in cli.TOOLS or command == "prepare":
        _check_hydra_command(command, words)
    elif words:  # a sentence may give a command's name alone
        _parse_only(command, words)


def _check_hydra_command(command, words):
    assert command in (*cli.COMMANDS, *cli.FORMS_OF_TRAIN, "prepare"), "there is no such command"
    if not words:
        return
    given = _parse_only("train", words)
    if given.shell_completion:
        return
    overrides, has_run = list(given.overrides), False
    if command in cli.KEY_OF_RUN and overrides and "=" not in overrides[0]:
        overrides[0], has_run = f"{cli.KEY_OF_RUN[command]}=RUN", True
    has_run |= any(re.match(rf"(players\.\w+|from_run)={PLACEHOLDER.pattern}$", word) for word in overrides)
    if has_run and not any(word.startswith(("env=", "experiment=")) for word in overrides):
        # The game comes from the run, and these keys with it.
        overrides = [f"++{word}" if word.startswith(("env.", "players.")) else word for word in overrides]
    overrides = [word for word in overrides if not re.fullmatch(r"from_run=.*|\w+=NAME", word)]
    if given.config_dir:
        own_configs = ",".join(f"file://{folder.parent}" for folder in ROOT.glob("examples/*/env"))
        overrides.append(f"hydra.searchpath=[{own_configs}]")
    choices = [_values_of(word, is_sweep=given.multirun or command == "prepare") for word in overrides]
    command = command if command in CONFIGS else "train"
    for index in range(max(map(len, choices), default=1)):
        with chdir(ROOT):
            CONFIGS[command].read(compose_config(command, [values[index % len(values)] for values in choices]))


def _values_of(word, is_sweep):
    (override,), key = parse([word]), word.partition("=")[0]
    if not is_sweep or not override.is_sweep_override():
        return [word]
    values = [override.value().start] if override.is_interval_sweep() else override.sweep_string_iterator()
    return [f"{key}={value}" for value in values]


class _Parsed(BaseException):
    pass


def _parse_only(command, words):
    """Runs the command line until its own parser, or Hydra's, has accepted the arguments."""

    def stopping_after(parse_arguments):
        def parse_and_stop(*arguments, **options):
            raise _Parsed(parse_arguments(*arguments, **options))

        return parse_and_stop

    parsers = {name: stopping_after(getattr(ArgumentParser, name)) for name in ("parse_args", "parse_intermixed_args")}
    with (
        patch.multiple(ArgumentParser, **parsers),
        patch.object(sys, "argv", ["selfplay", *words]),
        redirect_stderr(io.StringIO()) as complaint,
    ):
        try:
            if command in (*cli.TOOLS, "serve"):
                resolve_name(f"selfplay.commands.{command}:main")(words)
            else:
                hydra.main(version_base="1.3")(print)()
        except _Parsed as parsed:
            return parsed.args[0]
        except SystemExit:
            raise AssertionError(complaint.getvalue()) from None


CHECKS = {"import": check_import, "name": check_name, "path": check_path, "command": check_command}


def failures(found):
    """Checks what `mentions` has found, and returns a line for each that fails."""
    failed = []
    for kind in found:
        for mention in sorted(found[kind]):
            try:
                CHECKS[kind](mention)
            except Exception as error:
                failed.append(f"{mention}: {type(error).__name__}: {error}")
    return failed
