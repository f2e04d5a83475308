"""Writes the Hugging Face model card of an exported policy."""

from itertools import islice
from pathlib import Path
from textwrap import indent

import yaml

from selfplay.results.chats import signatures
from selfplay.results.comparison.selection import Stage
from selfplay.results.exploits.record import strongest_records
from selfplay.results.tables import figure, headline_rows, stage_name
from selfplay.results.verdict import verdict_of
from selfplay.runs.bases import base_of
from selfplay.runs.fingerprints import fingerprint_of
from selfplay.runs.folder import RunFolder
from selfplay.support.terminal import printable

_LOADING = {
    True: "from transformers import AutoModelForCausalLM\n\nmodel = AutoModelForCausalLM.from_pretrained(FOLDER)",
    False: "from peft import AutoPeftModelForCausalLM\n\nmodel = AutoPeftModelForCausalLM.from_pretrained(FOLDER)",
}
_CALLING = """from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(FOLDER)
messages = [{"role": "user", "content": TASK}]
inputs = tokenizer.apply_chat_template(
    messages, tools=TOOLS, add_generation_prompt=True, return_dict=True, return_tensors="pt"
)
reply = model.generate(**inputs, max_new_tokens=256)[0, inputs["input_ids"].shape[1] :]
print(tokenizer.decode(reply))"""
_EPISODES_SEARCHED = 500


def model_card(run: RunFolder, adapter: Path, merged: bool) -> str:
    """Return the card as Markdown. Text from the run goes into code blocks, so that it cannot inject markup."""
    stage = Stage(run)
    info, config = stage.info, stage.config
    stage_label = stage_of(stage, adapter)
    header = {
        "library_name": "transformers" if merged else "peft",
        "pipeline_tag": "text-generation",
        "tags": ["selfplay", "reinforcement-learning", *([] if merged else ["lora"])],
    }
    section, model, revision, fingerprint = base_of(run, adapter.name)
    is_local = Path(model.name).exists() or fingerprint
    if not is_local:
        header["base_model"] = config[f"{section}.name"]
    base = " at ".join(filter(None, (config[f"{section}.name"], revision)))
    facts = {
        "Policy": f"{adapter.name}, " + ("as the run began" if stage_label == "start" else f"after {stage_label}"),
        "Base model": f"{base}, in 4 bits" if model.four_bit else base,
        "Game": info["setting"],
        "Algorithm": f"{config['algorithm.name']}, seed {config['seed']}",
        "Versions": ", ".join(f"{name} {version}" for name, version in info.get("versions", {}).items()),
    }
    plays_all = adapter.name not in info["policies"].values()
    extra_rows = [row for row in stage.rows if row["metric"] in info.get("verdict_metrics", {}).get(row["policy"], ())]
    for row in [*headline_rows(stage.rows, info), *extra_rows]:
        if stage_name(row) == stage_label and (plays_all or row["policy"] == adapter.name):
            against = f" against {row['opponent']}" if stage.had_opponents(row) else ""
            facts[f"Held-out {row['metric']} of {row['policy']}{against}"] = figure(row)
    for record in strongest_records(run):
        if record.weights == fingerprint_of(adapter):
            facts[f"A fresh {record.attacker}'s {record.metric} after {record.budget:,} matches"] = record.figure

    def block(text: str) -> str:
        return indent(printable(text), "    ", lambda _: True)

    calling = []
    if tools := _tools_offered(run, None if plays_all else adapter.name):
        calling = [
            "It was trained with tools. Pass their functions or JSON schemas as `TOOLS`:",
            block(_CALLING),
            "Run each call that it makes, append its message with the `tool_calls` and then "
            '`{"role": "tool", "name": NAME, "content": RESULT}`, and generate again. It was offered:',
            block("\n".join(tools)),
        ]
    sections = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# A {'model' if merged else 'LoRA adapter'} trained with selfplay",
        block("\n".join(f"{name}: {value}" for name, value in facts.items())),
        "## The whole run",
        block(str(verdict_of(run))),
        "## Use",
        block(_LOADING[merged]),
        *calling,
        "## Limits",
        "It was trained and measured on that game's prompts alone, with one seed. In a game of hidden roles it may "
        "have learnt to deceive. The base model's licence applies.",
    ]
    return "\n\n".join(sections) + "\n"


def _tools_offered(run: RunFolder, policy: str | None) -> list[str]:
    """Name the tools that logged matches offered to a policy, or to any. Whole schemas could hold a row's data."""
    info, found = run.info(), dict[str, None]()
    episodes = list(islice(run.episodes(), _EPISODES_SEARCHED)) if info.get("uses_tools") else []
    for episode in episodes:
        for turn in episode["turns"]:
            if "tools" in turn and policy in (None, info["policies"].get(turn["role"])):
                found |= dict.fromkeys(signatures(episode["tools"][turn["tools"]]).splitlines())
    return ["(the run logged no match)"] if info.get("uses_tools") and not episodes else list(found)


def stage_of(stage: Stage, adapter: Path) -> str:
    """Name the stage that `adapter` comes from. One that was saved within a round has no evaluation."""
    name = adapter.parent.name
    if name == "adapters":
        done = stage.info.get("rounds_done", 0)
        snapshot, weights = stage.run.snapshot_folder(done) / adapter.name, "adapter_model.safetensors"
        if not snapshot.is_dir():
            return "a part of the warm start, which was not evaluated"
        if (snapshot / weights).read_bytes() != (adapter / weights).read_bytes():
            return f"a part of round {done + 1}, which was not evaluated"
        name = snapshot.parent.name
    if name == "warm_start" and any(row["stage"] == "warm_start" for row in stage.rows):
        return "warm start"
    return f"round {name}" if name.isdecimal() else "start"
