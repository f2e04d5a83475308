"""The warm start's supervised data: a teacher's completions, tokenised, counted and weighted."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from random import Random
from typing import NamedTuple

from selfplay.arena.arena import turns_played
from selfplay.arena.seating import deal_matches
from selfplay.core.decision import Decision, Messages, prefill_of
from selfplay.core.episode import Ids, Player, SampledToken, TokenSet, Trace
from selfplay.core.forms import Choice, Form, Target, Text
from selfplay.core.game import Game, Lesson
from selfplay.core.seeds import Split
from selfplay.core.tools import ToolCall, Tools, Utterance
from selfplay.data.chats import Chat, Chats
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.player import ModelPlayer
from selfplay.support.errors import SelfplayError

log = logging.getLogger(__name__)


class Example(NamedTuple):
    form: Form
    trace: Trace


Counts = Mapping[Example, float]


class Demonstration(NamedTuple):
    messages: Messages
    form: Form
    reply: str | None


Teacher = Callable[[Split, int, int], Iterable[Demonstration]]
"""Called with a split, a seed and a number of matches or chats."""


def no_teacher(split: Split, seed: int, count: int) -> Iterable[Demonstration]:
    return ()


def bot_teacher(game: Game, policy: str, roles: set[str], bot: Player) -> Teacher:
    """Teach from fresh matches of the bot against itself."""
    if bot.name == game.reference_bot:
        roles = roles - game.untaught
    if not roles:
        return no_teacher

    def teach(split: Split, seed: int, count: int) -> Iterable[Demonstration]:
        lineup, lesson = dict.fromkeys(game.policy_names, bot), Lesson(learner=policy, warm_start=True)
        turns = chain.from_iterable(turns_played(deal_matches(game, lineup, split, seed, count, lesson)))
        for decision, reply in turns:
            if decision.role in roles and not isinstance(decision.form, Target):
                yield _as_continuation(Demonstration(decision.messages, decision.form, decision.form.read(reply.text)))

    return teach


def _as_continuation(demonstration: Demonstration) -> Demonstration:
    """Put a space before a bot's reply if it would otherwise run into the last word of a prefill."""
    messages, form, reply = demonstration
    if reply and isinstance(form, Text) and re.search(r"[A-Za-z.,:;!?=]\Z", prefill_of(messages) or ""):
        return demonstration._replace(reply=f" {reply}")
    return demonstration


def chat_teacher(chats: Chats, game: Game, roles: set[str]) -> Teacher:
    """Teach from a user's chats. One that has no tools of its own is shown the game's, if `roles` agree on them."""
    offered = {game.tools_of(role) for role in roles}
    game_tools = offered.pop() if len(offered) == 1 else None
    if not game_tools and chats.lack_tools:
        log.warning("warning: some of the warm start's chats call tools that they do not list in a `tools` column")

    def teach(split: Split, seed: int, count: int) -> Iterable[Demonstration]:
        pool = chats.train if split == "train" else chats.validation
        chosen = Random(seed).sample(pool, min(count, len(pool)))
        return (_last_turn(chat, game_tools) for chat in chosen)

    return teach


def _last_turn(chat: Chat, game_tools: str | None) -> Demonstration:
    *prompt, said = chat.messages
    calls = tuple(ToolCall(**call["function"]) for call in said.get("tool_calls", ()))
    if not (tools := chat.tools or game_tools) and not calls:
        return Demonstration(prompt, Text(), said["content"])
    return Demonstration(prompt, Tools(tools or "[]", Text()), Utterance(said["content"], calls).reply)


def demonstrations(taught: Iterable[Demonstration], player: ModelPlayer) -> Counter[Example]:
    """Count how often the teacher gave each reply to each prompt.

    Every token is learnt against the whole vocabulary, so that the adapter also answers under plain `generate`.
    """
    chat, with_reasoning = player.chat, player.settings.reasoning_tokens > 0
    counts = Counter(
        (player.prompt(Decision(0, "", form, messages, list)), prefill_of(messages), form, reply)
        for messages, form, reply in taught
    )
    examples: Counter[Example] = Counter()
    for (prompt, prefill, form, text), count in counts.items():
        if text is None:
            raise SelfplayError("the warm start's bot gave a reply that its own game cannot read")
        if prefill is None:
            needs_block = with_reasoning
        else:
            needs_block = chat.is_reasoning(prompt) and chat.template.reasoning.closer not in text
        # A bot has no reasoning to show, so its answer follows an empty block that is not learnt.
        block: Ids = ()
        if needs_block:
            block = chat.reasoning_opener(prompt) + chat.think_close + chat.before_answer(isinstance(form, Tools))
        ids = _answer_ids(prompt, prefill, form, text, chat, after_block=bool(block))
        examples[Example(form, _answer_trace(prompt, block, ids))] += count
    return examples


def _answer_ids(prompt: Ids, prefill: str | None, form: Form, text: str, chat: ChatEncoder, after_block: bool) -> Ids:
    """Tokenise a reply, with the token that ends it."""
    if isinstance(form, Tools):
        said = Utterance.of(text)
        if said.calls or prefill is None:
            return chat.utterance(said)
        form, text = form.answer, said.content
    if prefill is None or not isinstance(form, Text):
        ids = chat.text(text)
    else:
        ids = chat.text(text.lstrip()) if after_block else _continuation_ids(prompt, prefill, text, chat)
    return (*ids, chat.end_of_turn)


def _continuation_ids(prompt: Ids, prefill: str, text: str, chat: ChatEncoder) -> Ids:
    """Tokenise a prefill's continuation. Many templates trim the prefill's last space, which then moves here."""
    is_trimmed = not chat.decode(prompt[-2:])[-1:].isspace()
    return chat.continuation(prefill[len(prefill.rstrip()) :] + text if is_trimmed else text)


def _answer_trace(prompt: Ids, block: Ids, answer: Ids) -> Trace:
    reply = (*block, *answer)
    sampled = tuple(SampledToken(offset, TokenSet.ANY, 0.0) for offset in range(len(block), len(reply)))
    return Trace(prompt, reply, sampled, 1.0, answer_start=len(block))


def smoothed(examples: Counts, share: float, chat: ChatEncoder) -> Counts:
    """Apply label smoothing to each choice, so that self-play still explores every option."""
    counts: dict[Example, float] = defaultdict(float)
    for (form, trace), count in examples.items():
        options = form.options if share and isinstance(form, Choice) else ()
        counts[Example(form, trace)] += count * (1 - share) if options else count
        for option in options:
            other = _answer_trace(
                trace.prompt, trace.reply[: trace.answer_start], (*chat.text(option), chat.end_of_turn)
            )
            counts[Example(form, other)] += count * share / len(options)
    return dict(counts)


def by_example(examples: Counts) -> dict[Example, float]:
    """Weight each prompt by the square root of its count, since a rare decision can decide the match."""
    prompt_counts: dict[Ids, float] = defaultdict(float)
    for example, count in examples.items():
        prompt_counts[example.trace.prompt] += count
    total = sum(map(math.sqrt, prompt_counts.values()))
    in_order = sorted(examples, key=lambda example: example.trace.prompt)  # so a rank's shard shares its prefixes
    return {example: examples[example] / math.sqrt(prompt_counts[example.trace.prompt]) / total for example in in_order}


def by_trace(examples: Counts) -> dict[Trace, float]:
    weights: dict[Trace, float] = defaultdict(float)
    for example, weight in by_example(examples).items():
        weights[example.trace] += weight
    return weights
