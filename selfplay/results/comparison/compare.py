"""Tests whether runs, stages or groups of seeds differ on the same held-out cases."""

import os
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

from selfplay.config.operational import is_operational
from selfplay.evaluation.differences import Result, difference
from selfplay.results.comparison.runs import group_names
from selfplay.results.comparison.selection import Group, Selection, Stage, select
from selfplay.results.jobs import job_of, jobs_of
from selfplay.results.tables import format_change, is_percentage, stage_name
from selfplay.runs.folder import Row, run_and_snapshot
from selfplay.runs.records import lower_is_better as is_lower_better
from selfplay.support.errors import SelfplayError, unknown

ALPHA = 0.05
NO_DIFFERENCE = "no difference shown"


class Comparison(NamedTuple):
    """One candidate against the baseline, for one policy. `str` gives it as a sentence."""

    baseline: str
    candidate: str
    policy: str
    metric: str
    verdict: str
    """`better`, `worse` or `no difference shown`; `higher` or `lower` for a metric with no better direction."""
    baseline_mean: float
    candidate_mean: float
    difference: float
    low: float
    high: float
    confidence: float
    cases: int
    """The number of distinct cases on which the two were paired, or 0 if they were not."""
    seeds: tuple[int, int]
    lower_is_better: bool
    notes: tuple[str, ...]

    @property
    def _whose(self) -> str:
        return "Its"

    def __str__(self) -> str:
        if self.verdict == NO_DIFFERENCE:
            claim = f"{NO_DIFFERENCE} between {self.candidate} and {self.baseline}"
        else:
            claim = f"{self.candidate} is {self.verdict} than {self.baseline}"
        spec = ".1%" if is_percentage(self.metric) else ".4f"
        before, after = format(self.baseline_mean, spec), format(self.candidate_mean, spec)
        (gain, low, high), unit = format_change(self.metric, (self.difference, self.low, self.high), places=4)
        basis = ["no interval" if self.low == self.high else f"{100 * self.confidence:.4g}% interval {low} to {high}"]
        if self.cases:
            basis.append(f"paired on {self.cases:,} cases")
        if self.seeds != (1, 1):
            basis.append(f"{self.seeds[1]} against {self.seeds[0]} seeds")
        metric = f"{self.metric} (lower is better)" if self.lower_is_better else self.metric
        figures = f"{self._whose} {metric} is {after} against {before}"
        return f"{self.policy}: {claim}. {figures}: {gain}{unit} ({'; '.join(basis)})."


def compare(
    selections: Sequence[Selection],
    metric: str | None = None,
    policy: str | None = None,
    lower_is_better: bool | None = None,
    anyway: bool = False,
    every_pair: bool = False,
) -> list[Comparison]:
    """Compare each group with the first, or with every other. One group alone is compared with its own start."""
    selected = [finished_groups(selection) for selection in selections]
    groups = [group for finished, _ in selected for group in finished]
    notes = [note for _, unfinished in selected for note in unfinished]
    if len(groups) == 1 and all(stage.info["command"] == "train" for stage in groups[0].stages):
        starts = [Stage(stage.run, "start") for stage in groups[0].stages]
        groups.insert(0, Group("its start", starts))
    if len(groups) < 2:
        advice = "name two things to compare, as in: selfplay compare RUN@warm_start RUN@best"
        raise SelfplayError("\n".join([advice, *notes]))
    notes += [note for group in groups for note in notes_on_runs(group)]
    unmeasured = (stage.run.path for group in groups for stage in group.stages if not stage.rows)
    notes += [f"{path} is left out, since it has no evaluation." for path in unmeasured]
    groups = [_evaluated(group) for group in groups]
    pairs = list(combinations(groups, 2) if every_pair else product(groups[:1], groups[1:]))
    if len(pairs) > 1:
        notes.append(f"The intervals are widened for {len(pairs)} comparisons, so that all hold together at 95%.")

    stages = [stage for group in groups for stage in group.stages]
    metrics = _metric_by_policy(stages, metric, policy)
    mismatches = {name: list(_mismatches(stages, name, metrics[name])) for name in metrics}
    if not anyway and all(mismatches.values()):
        reasons = " ".join(dict.fromkeys(reason for found in mismatches.values() for reason in found))
        raise SelfplayError(f"these did not take the same test. {reasons} To compare them regardless, add --anyway.")
    for name in [name for name, found in mismatches.items() if found and not anyway]:
        notes.append(f"{name} is left out. {' '.join(mismatches.pop(name))}")
    return [
        _compare(baseline, candidate, name, metrics[name], ALPHA / len(pairs), lower_is_better, [*found, *notes])
        for name, found in mismatches.items()
        for baseline, candidate in pairs
    ]


def finished_groups(selection: Selection) -> tuple[list[Group], list[str]]:
    """Leave out, with a note, each unfinished run that would bias its group's mean. One that is named alone stays."""
    groups = select(selection)
    path = run_and_snapshot(os.fspath(selection))[0] if isinstance(selection, str | os.PathLike) else None
    runs = [stage.run for group in groups for stage in group.stages]
    if [run.path for run in runs] == [path]:
        status = runs[0].status()
        return groups, [] if status == "finished" else [f"{path} has not finished: it is {status}."]

    unfinished = {run.path: job_of(run) for run in runs if run.status() != "finished"}
    sweep = Path(str(path).partition(":")[0])
    if path and path.is_dir():
        unfinished |= {path / job.name: job for job in jobs_of(path) if job.status != "finished"}
    elif path and sweep.is_dir():  # a job that never began may be of this group
        jobs = jobs_of(sweep)
        unfinished |= {sweep / job.name: job for job in jobs if not (sweep / job.name / "config.yaml").exists()}
    notes = [job._replace(name=str(folder)).left_out for folder, job in sorted(unfinished.items())]
    kept = [group._replace(stages=[s for s in group.stages if s.run.path not in unfinished]) for group in groups]
    if not any(group.stages for group in kept):
        raise SelfplayError("\n".join([f"{path or groups[0].name} has no finished run to compare.", *notes]))
    return [group for group in kept if group.stages], notes


def _evaluated(group: Group) -> Group:
    if not (stages := [stage for stage in group.stages if stage.rows]):
        raise SelfplayError(f"{group.name} has not been evaluated yet")
    return Group(group.name, stages)


def notes_on_runs(group: Group) -> Iterator[str]:
    """Refuse a group that would count one seed twice, and note other problems with its runs."""
    experiments = group_names([_without_operational_keys(stage.config) for stage in group.stages])
    seen: dict[tuple[str, int], Stage] = {}
    for stage, experiment in zip(group.stages, experiments, strict=True):
        duplicate = seen.setdefault((experiment, stage.config["seed"]), stage)
        if duplicate is not stage:
            raise SelfplayError(f"{duplicate} and {stage} are one experiment with one seed, so they are not two seeds")
    if len(set(experiments)) > 1 and group.stages[0].info["command"] == "train":
        yield f"The runs of {group.name} differ in more than their seeds: {', '.join(dict.fromkeys(experiments))}."


def _without_operational_keys(config: Row) -> Row:
    return {key: value for key, value in config.items() if not is_operational(key)}


def _metric_by_policy(stages: Sequence[Stage], metric: str | None, policy: str | None) -> dict[str, str]:
    """Choose among what every run has measured: `metric`, or else the game's headline, or else the return."""
    shared = set.intersection(*({(row["policy"], row["metric"]) for row in stage.rows} for stage in stages))
    policies = [name for name in dict.fromkeys(row["policy"] for row in stages[0].rows) if name in dict(shared)]
    if not policies:
        settings = " and ".join(dict.fromkeys(f"'{stage.info['setting']}'" for stage in stages))
        raise SelfplayError(f"these have measured no policy in common, in {settings}")
    if policy is not None and policy not in policies:
        raise SelfplayError(unknown("policy", policy, policies))
    policies = [policy] if policy else policies
    wanted = [metric] if metric else ["return", stages[0].info["headline"]]
    chosen = {name: key for name in policies for key in wanted if (name, key) in shared}
    if not chosen:
        raise SelfplayError(unknown("metric", wanted[-1], {key for name, key in shared if name in policies}))
    return chosen


def _mismatches(stages: Sequence[Stage], policy: str, metric: str) -> Iterator[str]:
    rows = [stage.row(policy, metric) for stage in stages]
    same_game = "hook" not in rows[0] and len({str(stage.config.get("env.reward")) for stage in stages}) == 1
    facts = {
        "The game or its data differ": [row["setting"] for row in rows],
        f"The opponents of {policy} differ": [
            row["opponent"] if stage.had_opponents(row) else "nobody" for stage, row in zip(stages, rows, strict=True)
        ],
        "The code of the game or its reward differs": [
            stage.info["scoring_code"] for stage in stages if "scoring_code" in stage.info and same_game
        ],
        "The game's version differs": [stage.info["game_version"] for stage in stages if "hook" not in rows[0]],
    }
    for what, values in facts.items():
        if len(set(values)) > 1:
            yield f"{what}: {' and '.join(map(repr, dict.fromkeys(values)))}."


def _compare(
    baseline: Group, candidate: Group, policy: str, metric: str, alpha: float, low: bool | None, notes: Sequence[str]
) -> Comparison:
    before, after = ([s.result(s.row(policy, metric)) for s in group.stages] for group in (baseline, candidate))
    found = difference(before, after, alpha)
    if low is None:
        low = any(is_lower_better(s.info, s.row(policy, metric)) for s in (*baseline.stages, *candidate.stages))
    if not found.is_significant:
        verdict = NO_DIFFERENCE
    elif metric.startswith("ending_") and not low:
        verdict = "higher" if found.mean > 0 else "lower"
    else:
        verdict = "better" if (found.mean < 0) == low else "worse"
    caveats = [*_notes_on_metrics(baseline, candidate, policy, metric), *notes_on_pairing(before, after, found.cases)]
    return Comparison(
        baseline=baseline.name,
        candidate=candidate.name,
        policy=policy,
        metric=metric,
        verdict=verdict,
        difference=found.mean,
        confidence=1 - alpha,
        seeds=(len(before), len(after)),
        lower_is_better=low,
        notes=tuple(dict.fromkeys([*notes, *caveats])),
        **found._asdict(),
    )


def _notes_on_metrics(baseline: Group, candidate: Group, policy: str, metric: str) -> Iterator[str]:
    for group in (baseline, candidate):
        rows = [stage.row(policy, metric) for stage in group.stages]
        labels = dict.fromkeys(map(stage_name, rows))
        if len(labels) > 1 and {stage.name for stage in group.stages} == {"last"}:
            yield f"The runs of {group.name} end at different stages: {', '.join(labels)}."
    if rows[0]["opponent"] == "rivals" and len({row["policy"] for row in baseline.stages[0].rows}) > 1:
        yield "Each side met its own rivals, so a difference may be theirs."
    for group, name in product((baseline, candidate), ("failed_rate", "skipped_rate", "cut_rate")):
        if share := max(_other_metric(stage, stage.row(policy, metric), name) for stage in group.stages):
            yield f"The {name} of {group.name} is {share:.1%}."
    if "validation_" in metric:
        yield "These are validation figures, on which the best round is chosen."
    first, second = baseline.stages[0].config, candidate.stages[0].config
    keys = _without_operational_keys(first).keys() & second.keys()
    keys |= {key for key in first.keys() ^ second.keys() if key.startswith(("env.prompts.", "env.weights."))}
    if changed := sorted(key for key in keys if key.startswith("env.") and first.get(key) != second.get(key)):
        yield f"The game's options differ, and they act in evaluation too: {', '.join(changed)}."


def _other_metric(stage: Stage, row: Row, metric: str) -> float:
    """Return another metric of the same evaluation, or 0 if it was not logged."""
    same = (other for other in stage.rows if all(other[key] == row[key] for key in ("stage", "round", "policy")))
    return next((other["mean"] for other in same if other["metric"] == metric), 0.0)


def notes_on_pairing(before: Sequence[Result], after: Sequence[Result], cases: int) -> Iterator[str]:
    results = [*before, *after]
    cases_before, cases_after = ({frozenset(result.by_case) for result in side} for side in (before, after))
    if any(result.error for result in results):
        yield "Not every run has a value for each case, so nothing is paired, and repeated rows cannot be allowed for."
    elif not cases and any(result.by_case for result in results):
        yield "They were not tested on the same cases, so the difference is not paired."
    elif cases and cases_before != cases_after:
        yield "Their cases differ, so only those that they share are compared."
    if len(before) == len(after) == 1:
        yield "With one seed, this holds for these players, and another training run may come out otherwise."
    elif 1 in (len(before), len(after)):
        yield "One side is a single run, so only the other's variation between seeds is covered."
