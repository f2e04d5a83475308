"""Our steps on the `tools` workload, through `env.tools` or through `env=agent`."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import helpdesk
from measure import Setup
from ours import experiment_of, median_step, model_of
from steering import Steering, Work, template_file, work_of
from workloads import Workload

from selfplay.cluster.process import tuned
from selfplay.core.episode import Episode, Ids
from selfplay.lm.head import column_of
from selfplay.lm.sampling import sampler
from selfplay.lm.sampling.predictor import Predictor
from selfplay.training.trainer import Trainer

SIDES = {
    "ours": {"env": "task", "env.tools": f"{helpdesk.__file__}:Helpdesk"},
    "agent": {"env": "agent", "env.agent": f"{helpdesk.__file__}:agent"},
}


@contextmanager
def steered(steering: Steering) -> Iterator[None]:
    """Let the sampler mask, compute and draw as usual, and then put the steered token in place of the drawn one."""
    real_sample, real_blocks, real_regrouped = sampler.LocalSampler.sample, Predictor.blocks, sampler._regrouped
    replies: list[Ids] = []
    logprobs: dict[Ids, Any] = {}

    def sample(self: Any, adapter: Any, requests: Sequence[sampler.Request], *rest: Any) -> Any:
        replies[:] = [steering.reply(request.prompt) for request in requests]
        traces = real_sample(self, adapter, requests, *rest)
        if [trace.reply for trace in traces] != replies:
            raise RuntimeError("the grammar forced other tokens than the steered ones")
        return traces

    def blocks(self: Any, adapter: Any, queries: Sequence[Any]) -> Iterator[Any]:
        logprobs.clear()
        for indices, block in real_blocks(self, adapter, queries):
            logprobs.update(zip((queries[index].context for index in indices), block, strict=True))
            yield indices, block

    def regrouped(group: sampler.SequenceGroup, drawn: Any) -> sampler.Groups:
        reply, allowed, *_ = group.cursor
        row = logprobs[group.prompt + reply]
        columns = [column_of(allowed, replies[member][len(reply)]) for member in group.members]
        return real_regrouped(group, [(column, float(row[column])) for column in columns])

    with (
        patch.object(sampler.LocalSampler, "sample", sample),
        patch.object(Predictor, "blocks", blocks),
        patch.object(sampler, "_regrouped", regrouped),
    ):
        yield


def helpdesk_settings(side: str, folder: Path) -> dict[str, Any]:
    """Write the rows into `folder`, and return the keys of the task."""
    folder.mkdir(exist_ok=True)
    for split in ("train", "validation", "test"):
        (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in helpdesk.rows(split)))
    return SIDES[side] | {"env.data": folder, "model.chat_template": template_file()}


def run_ours_tools(workload: Workload, setup: Setup, overrides: Sequence[str], side: str) -> dict[str, Any]:
    with tuned(setup.threads), tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(experiment_of(workload, setup, helpdesk_settings(side, Path(folder)), overrides))
        tokenizer = model_of(trainer).chat.tokenizer
        with steered(Steering(tokenizer)):
            figures, episodes = median_step(trainer, setup, workload)
    return figures | {"work": _work(tokenizer, episodes)}


def _work(tokenizer: Any, episodes: Sequence[Episode]) -> Work:
    matches = [[reply.trace for _, reply in episode.turns if reply.trace] for episode in episodes]
    traces = [trace for match in matches for trace in match]
    whole = [match[-1].prompt + match[-1].reply for match in matches]
    return work_of(tokenizer, whole, sum(len(t.reply) for t in traces), sum(len(t.sampled) for t in traces))
