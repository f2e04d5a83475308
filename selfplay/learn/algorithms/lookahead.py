"""Look-ahead: values every option of a decision by playouts, and trains on all of them at once."""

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
from selfplay.config.sections import Count, NonNegative, Positive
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
_MIN_PROBABILITY = 1e-6

ValueSums = dict[str, list]
"""For each prompt: how often it was valued, and each option's sum of centred values. The most recent comes last."""


class Lookahead(Algorithm):
    """A prompt that has been valued n times, with mean values Q, is trained towards

        target = softmax(log policy / n + sqrt(n) * Q / temperature)

    The first time this is a step of mirror descent. As evidence gathers, it outweighs what the policy believed.
    Playouts start from the true state, but all states that look alike to a seat share one prompt and one target.
    """

    supervised = True
    replays_matches = True

    playouts: Count = 4
    """For each option."""
    budget: Count = 1000
    """Playouts for one match. Decisions beyond it are left out at random."""
    playout_player: str | None = None
    """Who takes the models' seats: the reference bot, anyone as in `players`, or `self`."""
    temperature: Positive = 0.1
    """A difference in value that makes an option e times likelier."""
    retention: Annotated[float, Field(gt=0, le=1)] = 0.9
    """The weight that a prompt's earlier values keep, at each step in which it recurs."""
    rehearse: Annotated[int, Field(ge=0)] = 16
    """Recurring prompts of earlier steps that a step trains on again."""
    kl: NonNegative = 0.0
    entropy: NonNegative = 0.0

    def frozen_players(self, game: Game, own: Sequence[str]) -> Mapping[str, str]:
        if self.playout_player == SELF:
            return {}
        roles = [role for role, policy in game.policies.items() if policy in game.contestants]
        return dict.fromkeys(roles, self.playout_player or game.reference_bot)

    def credit(self, plays: Sequence[Play], context: Context) -> Credit:
        groups = {episode.group for episode in context.episodes}
        outcome_index = dict(enumerate(i for i, outcome in enumerate(context.outcomes) if outcome.group in groups))
        valued, playouts = [], 0
        for match, match_plays in groupby(plays, attrgetter("match")):
            episode = context.episodes[match]
            options = self._within_budget(episode, [turn for play in match_plays for turn in play.turns], context.seed)
            playouts += self.playouts * sum(len(choice.options) for choice in options.values())
            players = list(self._players(episode, context))
            by_turn = option_values(
                episode, options, players, self.playouts, context.seed, context.outcomes, outcome_index.get(match, 0)
            )
            for turn, values in by_turn.items():
                if self.shuffle_rewards:
                    Random(derive(context.seed, "shuffle", episode.seed, turn)).shuffle(values)
                prompt = json.dumps([episode.turns[turn].decision.messages, options[turn].options])
                valued.append((episode.group, (prompt, values)))
        all_valued = context.ranks.in_order(valued)
        value_sums = self._accumulate(all_valued)
        prompts = self._training_prompts(value_sums, {prompt for prompt, _ in all_valued}, context.seed)
        targets = self._targets(context.ranks.shard(prompts), value_sums, 1 / max(len(prompts), 1), context)
        counts = {"playouts": playouts, "valued_decisions": len(valued)}
        return Credit(no_advantages(plays), targets=targets, counts=counts, state={"prompts": value_sums})

    def _within_budget(self, episode: Episode, turns: Sequence[int], seed: int) -> dict[int, Choice]:
        """Take a match's decisions in random order, as long as their playouts fit."""
        forms = {turn: episode.turns[turn].decision.form for turn in turns}
        choices = [(turn, form) for turn, form in forms.items() if isinstance(form, Choice) and len(form.options) > 1]
        Random(derive(seed, "budget", episode.seed)).shuffle(choices)
        chosen, left = {}, self.budget
        for turn, choice in choices:
            cost = self.playouts * len(choice.options)
            if cost <= left:
                chosen[turn], left = choice, left - cost
        if choices and not chosen:
            raise SelfplayError(f"algorithm.budget={self.budget} is too small for one decision, which takes {cost}")
        return chosen

    def _players(self, episode: Episode, context: Context) -> Iterator[Player]:
        """Yield each seat's player in the playouts. Bots and officials keep their seats."""
        assert episode.origin is not None
        for role, player in zip(episode.roles, episode.origin.players, strict=True):
            yield player if isinstance(player, BotPlayer) else context.frozen.get(role, player)

    def _accumulate(self, valued: Sequence[tuple[str, list[float]]]) -> ValueSums:
        """Return the stored sums with this step's values added. `state` stays as it is."""
        value_sums: ValueSums = dict(self.state.get("prompts", {}))
        fresh = {prompt for prompt, _ in valued}
        for prompt in fresh & value_sums.keys():  # old values decay, since the policy's later play has changed
            count, sums = value_sums[prompt]
            value_sums[prompt] = [self.retention * count, [self.retention * total for total in sums]]
        for prompt, values in valued:
            count, sums = value_sums.pop(prompt, (0, [0.0] * len(values)))  # moves it to the end, to be kept longest
            mean = fmean(values)
            value_sums[prompt] = [count + 1, [total + value - mean for total, value in zip(sums, values, strict=True)]]
        return dict(list(value_sums.items())[-max(REMEMBERED_PROMPTS, len(fresh)) :])

    def _training_prompts(self, value_sums: ValueSums, fresh: set[str], seed: int) -> list[str]:
        """Return this step's prompts and a sample of recurring ones, without those whose options are all equal."""
        informative = {prompt: count for prompt, (count, sums) in value_sums.items() if max(sums) > min(sums)}
        recurring = [prompt for prompt, count in informative.items() if count > 1 and prompt not in fresh]
        rehearsed = Random(derive(seed, "rehearse")).sample(recurring, min(self.rehearse, len(recurring)))
        return sorted((fresh & informative.keys()).union(rehearsed))

    def _targets(
        self, prompts: Sequence[str], value_sums: ValueSums, weight: float, context: Context
    ) -> dict[Trace, float]:
        student, targets = context.student, {}
        assert student is not None
        parsed = [json.loads(prompt) for prompt in prompts]
        decisions = [Decision(0, "", Choice(options), messages, list) for messages, options in parsed]
        policy = student.option_probabilities(decisions) or []
        for prompt, (_, options), decision, probabilities in zip(prompts, parsed, decisions, policy, strict=True):
            count, sums = value_sums[prompt]
            logits = [
                math.log(max(probability, _MIN_PROBABILITY)) / count + total / math.sqrt(count) / self.temperature
                for probability, total in zip(probabilities, sums, strict=True)
            ]
            exponentials = [math.exp(logit - max(logits)) for logit in logits]
            for option, exponential in zip(options, exponentials, strict=True):
                targets[student.trace_of(decision, option)] = weight * exponential / sum(exponentials)
        return targets
