"""Look-ahead credit values every option of a decision by playouts, and trains on all of them at once."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from random import Random
from statistics import fmean
from typing import Annotated

from pydantic import Field

from selfplay.arena.playouts import option_values
from selfplay.config.sections import Count, Positive
from selfplay.core.decision import Decision
from selfplay.core.episode import Episode, Player, Trace
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.core.seeds import derive
from selfplay.learn.algorithm import Algorithm, Credit
from selfplay.learn.credit import Context, Play, no_advantages
from selfplay.players.bot import BotPlayer
from selfplay.support.errors import SelfplayError

SELF = "self"
REMEMBERED_PROMPTS = 1024
_LEAST_CHANCE = 1e-6


class Lookahead(Algorithm):
    """A prompt that has been valued n times, with mean values Q, is trained towards

        target = softmax(log policy / n + sqrt(n) * Q / temperature)

    The first time this is a step of mirror descent. As evidence gathers, it outweighs what the policy believed.
    Playouts start from the true state, but all states that look alike to a seat share one prompt and one target.
    """

    supervised = True
    replays_matches = True

    playouts: Count = 4
    budget: Count = 1000
    playout_player: str | None = None
    temperature: Positive = 0.1
    retention: Annotated[float, Field(gt=0, le=1)] = 0.9
    rehearse: Annotated[int, Field(ge=0)] = 16

    def frozen_players(self, game: Game, own: Sequence[str]) -> Mapping[str, str]:
        if self.playout_player == SELF:
            return {}
        roles = [role for role, policy in game.policies.items() if policy in game.contestants]
        return dict.fromkeys(roles, self.playout_player or game.reference_bot)

    def credit(self, plays: Sequence[Play], context: Context) -> Credit:
        valued, playouts = [], 0
        for match, own in groupby(plays, attrgetter("match")):
            episode = context.episodes[match]
            options = self._within_budget(episode, [place for play in own for place in play.turns], context.seed)
            playouts += self.playouts * sum(len(choice.options) for choice in options.values())
            players = list(self._players(episode, context))
            for place, values in option_values(episode, options, players, self.playouts, context.seed).items():
                if self.shuffle_rewards:
                    Random(derive(context.seed, "shuffle", episode.seed, place)).shuffle(values)
                prompt = json.dumps([episode.turns[place].decision.messages, options[place].options])
                valued.append((episode.group, (prompt, values)))
        prompts = self._remember(context.ranks.in_order(valued), context.seed)
        targets = self._targets(context.ranks.shard(prompts), 1 / max(len(prompts), 1), context)
        counts = {"playouts": playouts, "valued_decisions": len(valued)}
        return Credit(no_advantages(plays), targets=targets, counts=counts)

    def _within_budget(self, episode: Episode, places: Sequence[int], seed: int) -> dict[int, Choice]:
        """Take a match's decisions in random order, as long as their playouts fit."""
        forms = {place: episode.turns[place].decision.form for place in places}
        choices = [(place, form) for place, form in forms.items() if isinstance(form, Choice) and form.options[1:]]
        Random(derive(seed, "budget", episode.seed)).shuffle(choices)
        chosen, left = {}, self.budget
        for place, choice in choices:
            if (cost := self.playouts * len(choice.options)) <= left:
                chosen[place], left = choice, left - cost
        if choices and not chosen:
            raise SelfplayError(f"algorithm.budget={self.budget} is too small for one decision, which takes {cost}")
        return chosen

    def _players(self, episode: Episode, context: Context) -> Iterator[Player]:
        """Bots and officials keep their seats."""
        assert episode.origin is not None
        for role, player in zip(episode.roles, episode.origin.players, strict=True):
            yield player if isinstance(player, BotPlayer) else context.frozen.get(role, player)

    def _remember(self, valued: Sequence[tuple[str, list[float]]], seed: int) -> list[str]:
        """Add all ranks' values to the prompts' sums, and return the prompts to train on, with some that recur."""
        seen: dict[str, list] = self.state.setdefault("prompts", {})
        for prompt in dict.fromkeys(prompt for prompt, _ in valued if prompt in seen):
            count, sums = seen[prompt]  # what a prompt means changes as the policy's own play does
            seen[prompt] = [self.retention * count, [self.retention * total for total in sums]]
        for prompt, values in valued:
            count, sums = seen.pop(prompt, (0, [0.0] * len(values)))  # which moves it to the end, to be kept longest
            mean = fmean(values)
            seen[prompt] = [count + 1, [total + value - mean for total, value in zip(sums, values, strict=True)]]
        fresh = {prompt for prompt, _ in valued}
        for prompt in list(seen)[: -max(REMEMBERED_PROMPTS, len(fresh))]:
            del seen[prompt]
        telling = {prompt: count for prompt, (count, sums) in seen.items() if max(sums) > min(sums)}
        recurring = [prompt for prompt, count in telling.items() if count > 1 and prompt not in fresh]
        rehearsed = Random(derive(seed, "rehearse")).sample(recurring, min(self.rehearse, len(recurring)))
        return sorted((fresh & telling.keys()).union(rehearsed))

    def _targets(self, prompts: Sequence[str], weight: float, context: Context) -> dict[Trace, float]:
        student, targets = context.student, {}
        assert student is not None
        read = [json.loads(prompt) for prompt in prompts]
        decisions = [Decision(0, "", Choice(options), messages, list) for messages, options in read]
        policy = student.option_probabilities(decisions) or []
        for prompt, (_, options), decision, probabilities in zip(prompts, read, decisions, policy, strict=True):
            count, sums = self.state["prompts"][prompt]
            logits = [
                math.log(max(chance, _LEAST_CHANCE)) / count + total / math.sqrt(count) / self.temperature
                for chance, total in zip(probabilities, sums, strict=True)
            ]
            odds = [math.exp(logit - max(logits)) for logit in logits]
            for option, own in zip(options, odds, strict=True):
                targets[student.trace_of(decision, option)] = weight * own / sum(odds)
        return targets


ALGORITHM = Lookahead
