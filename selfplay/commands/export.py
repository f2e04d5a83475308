"""`selfplay export`: a policy as an adapter or a merged model, or a run's episodes or archive as rows."""

import json
import logging
import shutil
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

from safetensors import SafetensorError, safe_open

from selfplay.commands.compose.habits import user_path
from selfplay.commands.compose.handed_over import exported_prompting
from selfplay.config.sections import SamplingConfig
from selfplay.core.decision import with_reply
from selfplay.core.state import Ending
from selfplay.core.tools import Utterance, calls_in
from selfplay.games.conversation.archive import PLUGIN, exported_rows
from selfplay.players.measured import MEASURED_FILE, measured_in_run
from selfplay.players.sources import SMALL_FILES
from selfplay.results.model_card import model_card
from selfplay.runs.bases import base_of
from selfplay.runs.checkpoints import Checkpoints
from selfplay.runs.files import whole_folder, write_json, write_text
from selfplay.runs.folder import Row, RunFolder, run_and_snapshot
from selfplay.runs.splits import export_split
from selfplay.support.errors import SelfplayError, unknown
from selfplay.support.terminal import say

log = logging.getLogger(__name__)

ROW_FORMATS = ("episodes", "archive")
FORMATS = ("adapter", "merged", *ROW_FORMATS)
_POLICY_FILES = ({"adapter_config.json", "adapter_model.safetensors"}, *({name} for name in SMALL_FILES))


def export(
    source: str,
    target: Path,
    form: str,
    policy: str | None = None,
    min_reward: float | None = None,
    base: Path | None = None,
) -> str:
    """Returns what was written, in words."""
    path, snapshot = run_and_snapshot(source)
    run = RunFolder(path)
    run.config()  # says so if this is no run
    if snapshot is not None and form == "episodes":
        raise SelfplayError(f"episodes are those of the whole run; leave out @{snapshot}")
    if form == "archive" and (snapshot is not None or policy):
        raise SelfplayError("the archive is that of the run's last checkpoint; leave out @ and --policy")
    if min_reward is not None and form != "episodes":
        raise SelfplayError("--min-reward is for --format episodes")
    if target.exists() and not (form not in ROW_FORMATS and target.is_dir() and not any(target.iterdir())):
        raise SelfplayError(f"{target} is already there; name a new {'file' if form in ROW_FORMATS else 'folder'}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if form == "episodes":
            lines = [json.dumps(row) + "\n" for row in _chats(run, policy, min_reward)]
            if not lines:
                raise SelfplayError(f"{path} has no such decisions among its logged episodes; raise logged_episodes")
            write_text(target, "".join(lines))
            return f"{len(lines):,} decisions"
        if form == "archive":
            rows = _archived(run)
            write_text(target, "".join(json.dumps(row) + "\n" for row in rows))
            return f"{len(rows):,} openings"
        adapter = run.handed_over(policy or run.only_policy(" with --policy"), snapshot)
        _check_whole(adapter)
        if form == "merged" and not (adapter / "adapter_config.json").exists():
            raise SelfplayError(f"{adapter} is no LoRA adapter, so there is nothing to merge it into")
        with whole_folder(target.resolve()) as folder:
            if form == "adapter":
                shutil.copytree(adapter, folder, dirs_exist_ok=True)
                export_split(run, folder)
            if (adapter / "adapter_config.json").exists():
                _write_model(run, adapter, folder, form == "merged", base)
                write_text(folder / "README.md", model_card(run, adapter, merged=form == "merged"))
    except OSError as error:
        raise SelfplayError(f"cannot write {target}: {error}") from None
    return f"{adapter}, merged into its base model," if form == "merged" else str(adapter)


def _check_whole(adapter: Path) -> None:
    """A safetensors file declares its own length, so opening it shows whether it was cut."""
    present = {file.name for file in adapter.iterdir()}
    if not any(names <= present for names in _POLICY_FILES):
        lacking = [name for names in _POLICY_FILES if names & present for name in names - present]
        raise SelfplayError(f"{adapter} is damaged: {lacking[0] if lacking else 'the file of its weights'} is missing")
    for file in sorted(adapter.iterdir()):
        try:
            if file.suffix == ".json":
                json.loads(file.read_bytes())
            elif file.suffix == ".safetensors":
                safe_open(file, "numpy")
        except (ValueError, SafetensorError) as error:
            raise SelfplayError(f"{file} is damaged: {error}. Export another round, such as RUN@best.") from None


def _write_model(run: RunFolder, adapter: Path, folder: Path, merged: bool, base: Path | None) -> None:
    from selfplay.lm.export import point_at_base, write_chat_settings, write_merged

    measured = measured_in_run(run, adapter.name, base_of(run, adapter.name).model)
    if base:
        measured = measured._replace(model=measured.model.model_copy(update={"name": str(base), "revision": None}))
    model, has_tokenizer = measured.model, True
    try:
        measured.check(run.path)
        if merged:
            write_merged(model, adapter, folder)
        else:
            point_at_base(model, folder)
        write_chat_settings(model, SamplingConfig.read(measured.sampling), folder)
    except SelfplayError as error:
        if merged or base:
            raise
        # The weights are still worth having, and the template goes with them below.
        log.warning("The adapter goes without its tokenizer and generation config: %s", error)
        has_tokenizer = False
    settings = {"sampling": dict(measured.sampling)} if merged else measured.to_json(with_template=not has_tokenizer)
    write_json(folder / MEASURED_FILE, settings | exported_prompting(run, adapter.name))


def _archived(run: RunFolder) -> list[Row]:
    """Every rank holds the same archive. No game is built, since that could run the code that the folder names."""
    state = max(Checkpoints(run.path, keep=0).states(), key=lambda state: state.get("position", 0), default={})
    try:
        rows = exported_rows(state.get("plugins", [{}])[0].get(PLUGIN, {}))
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError):
        raise SelfplayError(f"the archive in the last checkpoint of {run.path} is damaged") from None
    if not rows:
        raise SelfplayError(f"{run.path} has no archived openings: none has worked, or env.archive.size was 0")
    return rows


def _chats(run: RunFolder, policy: str | None, min_reward: float | None) -> Iterator[Row]:
    """A line for each decision of a learning policy in a training match, or of anyone in an evaluation run."""
    policies, is_training = run.info()["policies"], run.info()["command"] == "train"
    learners = run.learners()
    if policy not in (None, *policies, *policies.values()):
        raise SelfplayError(f"--policy: {unknown('policy or role', policy, {*policies, *policies.values()})}")
    for episode in run.episodes("train-*" if is_training else "*"):
        for turn in episode["turns"] if Ending(**episode["ending"]).counts else ():
            seat, role = turn["seat"], turn["role"]
            paid_enough = min_reward is None or episode["rewards"][seat] >= min_reward
            is_own = not is_training or episode["players"][seat] in learners
            if is_own and paid_enough and not episode["unreadable"][seat] and policy in (None, role, policies[role]):
                option = turn["reply"].partition("@")[0]  # a bot also names the member of a class
                reply = option if option in (turn["options"] or ()) else turn["reply"]
                said = Utterance(reply, calls_in(turn))
                messages = [*turn["messages"], said.message] if said.calls else with_reply(turn["messages"], reply)
                yield {"messages": messages, **({"tools": episode["tools"][turn["tools"]]} if "tools" in turn else {})}


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("selfplay export", description="Write a policy with its model card, or a run's rows.")
    parser.add_argument("source", metavar="RUN", help="DIR (its best on validation), DIR@last or DIR@3")
    parser.add_argument("target", metavar="TARGET", type=user_path, help="a new folder; or for rows, a new JSONL file")
    parser.add_argument("--format", dest="form", choices=FORMATS, default="adapter")
    parser.add_argument("--policy", help="needed if the run has several; for episodes, also a role")
    parser.add_argument("--base", type=user_path, help="the folder of the run's base model, if that has moved")
    parser.add_argument("--min-reward", type=float, help="for episodes: only seats that were paid this much")
    chosen = parser.parse_args(arguments)
    say(f"Wrote {export(**vars(chosen))} to {chosen.target}")
