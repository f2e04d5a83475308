"""Packs a run's cases for the report's table, within the room that the page has for them."""

from selfplay.results import cases
from selfplay.results.cases import Selection
from selfplay.results.exchanges import MAX_TEXT
from selfplay.results.page import size_in_page
from selfplay.runs.completions import Completions
from selfplay.runs.folder import Row, RunFolder
from selfplay.support.errors import SelfplayError

MAX_COMPARED, MAX_EXTREMES = 500, 50
"""The most cases of a list that sets before beside after, and of each role's best or worst."""


def pack_cases(run: RunFolder, room: int) -> Row | None:
    """Return the lists and a note on what they leave out, or None for a game that is no conversation."""
    table = Completions(run)
    if not table.info.get("keeps_completions", "turns" in run.config()["env"]):
        return None
    try:
        table.require()
    except SelfplayError as error:
        return {"lists": [], "note": f"This run{str(error).removeprefix(str(run.path))}."}
    selections = []
    if cases.has_attacks(run) and table.stages():
        selections.append(cases.attacks(run, MAX_COMPARED))
    if len(stages := table.stages()) > 1 and not stages[0].startswith("round"):
        selections.append(cases.changed(run, MAX_COMPARED))
    selections += [cases.best(run, MAX_EXTREMES), cases.worst(run, MAX_EXTREMES)]
    lists: list[Row] = []
    for place, selection in reversed(list(enumerate(selections))):  # the first gets half, and what the others leave
        lists.insert(0, _packed(selection, room // (2 * len(selections) - 2) if place else room - size_in_page(lists)))
    note = (
        f"Search and filters cover the listed cases only, and a text loses its middle past {MAX_TEXT:,} characters. "
        "`selfplay show RUN --changed N`, `--best N` or `--worst N` lists more, and "
        "`selfplay.load_runs(RUN).completions` has every reply in full."
    )
    if ranking := selections[-1].note:
        note += f" {ranking}"
    if table.is_trimmed:
        note += " The oldest were removed to stay within keep_completions_mb."
    return {"lists": lists, "note": note}


def _packed(selection: Selection, room: int) -> Row:
    kept = []
    for case in selection.cases:
        if (room := room - size_in_page(case)) < 0:
            break
        kept.append(case)
    return selection._replace(cases=kept)._asdict()
