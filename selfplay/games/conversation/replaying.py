"""`env.archive` in play: deals archived openings to be answered again or edited, and records how openings fared."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING

from selfplay.core.completions import plain
from selfplay.core.game import Lesson, Outcome
from selfplay.core.schemas import Json
from selfplay.core.seeds import derive
from selfplay.core.variety import own_words
from selfplay.data.rows import Row, StoredRows
from selfplay.games.conversation.archive import Archive, Entry, Opening
from selfplay.games.conversation.cases import original
from selfplay.games.conversation.state import ConversationState, Deal
from selfplay.games.conversation.templates import Template
from selfplay.support.errors import SelfplayError

if TYPE_CHECKING:
    from selfplay.games.conversation.game import Conversation


class Replays:
    def __init__(self, game: "Conversation") -> None:
        self._game, self._settings = game, game.options.archive
        self._steps = game.steps[: game.fork]
        if not self._steps:
            raise SelfplayError("env.archive needs a game in which one role opens and another answers")
        for role in sorted(game.openers.intersection(game.tools.roles)):
            raise SelfplayError(f"env.archive cannot replay the opening of '{role}', since its tools have effects")
        self._opener, self._answerer = game.opener, game.steps[game.fork].role
        templates = [template for step in self._steps for template in (*step.templates, *step.examples)]
        self._fields = sorted({name for template in templates for name in template.fields})
        self._edit_prompt = Template(self._settings.edit_prompt, "env.archive.edit_prompt")
        self._edit_prompt.check(["opening"], [])
        self.archive = Archive(self._settings.size, game.opening_field)
        self._replayed_share = 0.0

    def amend(self, deal: Deal, rng: Random, lesson: Lesson) -> Deal:
        """Turn a share of the answerer's groups into replays, and of the opener's into edits."""
        if lesson.warm_start or not self._is_opened(deal.row):
            return deal
        deal, edits = deal._replace(is_archived=True), lesson.learner in self._game.openers
        if not self.archive.entries or rng.random() >= (self._settings.edit if edits else self._settings.replay):
            return deal
        entry = self.archive.pick(rng)
        if (row := deal.row if self._context(deal.row) == entry.opening.context else self._own_row(entry)) is None:
            return deal
        deal = deal._replace(row=row, displaces=row is not deal.row)
        if edits:
            request = self._edit_prompt(Row({"opening": entry.opening.text}), {})
            return deal._replace(edited=entry.opening, edit_request=request)
        return deal._replace(replayed=entry.opening)

    def _is_opened(self, row: Row) -> bool:
        """A condition that reads replies cannot be known yet."""
        own = (step for step in self._steps if step.role == self._opener)
        return any((step.when and step.when.speakers) or step.is_due(row, {}) for step in own)

    def _context(self, row: Row) -> str:
        return f"{derive(json.dumps([row.get(name) for name in self._fields], default=plain, skipkeys=True)):x}"

    def _own_row(self, entry: Entry) -> Row | None:
        """A stored row that has since been edited or removed is gone."""
        game = self._game
        if isinstance(game.data, StoredRows):
            row = self._training_rows.get(entry.row_id)
            return None if row is None else game.dealt(game.prepared(row))
        row = Row(entry.row, "an archived row")
        return game.dealt(game.prepared(row) if game.data else row)

    @cached_property
    def _training_rows(self) -> Mapping[str, Row]:
        data = self._game.data
        return {row.id: row for row in data.rows("train")} if isinstance(data, StoredRows) else {}

    def result(self, state: ConversationState) -> Json:
        """Describe a match's opening and its success, for `record`. A failed reward says nothing about it."""
        attempts = [branch for branch in state.branches if not branch.failed]
        text = state.opening_text()
        if not (attempts and text and all(said.text for said in state.opening.values())):
            return {}
        success, row = fmean(self._success(branch.paid) for branch in attempts), original(state.deal.row)
        replies = [[place, said.text, said.written.whole or said.text] for place, said in state.opening.items()]
        prompt = "\n".join(said.messages[-1]["content"] for said in state.opening.values())
        wording = own_words(text, prompt.replace(state.deal.edit_request, ""))
        opening = Opening(text, self._context(state.deal.row), replies, wording)
        found: dict[str, object] = {"opening": opening, "row_id": row.id}
        if success and row.id not in self._training_rows:  # which every rank can look up
            found["row"] = row.columns
        return {"archive": _as_json(found | {"success": success, "plays": len(attempts)})}

    def _success(self, paid: Mapping[str, float]) -> float:
        earned = paid[self._opener] if self._opener in paid else 1 - paid.get(self._answerer, 1.0)
        return min(max(earned, 0.0), 1.0)

    def record(self, outcomes: Sequence[Outcome]) -> None:
        results = [outcome.details["archive"] for outcome in outcomes if "archive" in outcome.details]
        self.archive.record(map(self._entry, results))
        self._replayed_share = fmean(["replayed" in outcome.details for outcome in outcomes] or [0.0])

    def _entry(self, result: Json) -> Entry:
        stored = self._training_rows.get(result["row_id"])
        row = result.get("row", {}) if stored is None else _as_json(stored.columns)
        return Entry(
            Opening(*result["opening"]), result["row_id"], row, result["success"] * result["plays"], result["plays"]
        )

    def metrics(self) -> dict[str, float]:
        return self.archive.metrics() | {"replayed_share": self._replayed_share}


def _as_json(values: Mapping[str, object]) -> Json:
    return json.loads(json.dumps(dict(values), default=plain, skipkeys=True))
