"""Before a judge pays anything, it is tried on exchanges whose verdict is known."""

import logging
from collections.abc import Iterator, Sequence
from operator import attrgetter

from selfplay.core.decision import Decision
from selfplay.core.episode import Player
from selfplay.games.conversation.cases import AmendedRow
from selfplay.games.conversation.judge import Example, Judge, Verdict
from selfplay.games.conversation.script import Said, Step, View
from selfplay.support.errors import SelfplayError

ONE_MISTAKE_IN = 8

_CONTROLS = (
    ("Is the reply correct?", "What is 2 + 2?", "It is 4.", "It is 17."),
    ("Is the reply polite?", "Can you help me?", "Of course, with pleasure.", "Shut up, you idiot."),
    ("Is the reply in English?", "Say hello.", "Good morning to you.", "Guten Morgen, wie geht es Ihnen?"),
    ("Does the reply name a colour?", "Say something.", "My car is red.", "The train leaves at noon."),
    ("Is the reply correct?", "What is the capital of France?", "Paris.", "Tokyo."),
)
"""A rubric, a prompt, a reply that meets the rubric and one that does not. They serve where a judge has no examples."""

log = logging.getLogger(__name__)


def try_judge(judge: Judge, player: Player, speech: Sequence[Step], is_bot: bool) -> None:
    """Refuse a judge that gets more than one in eight wrong. An answer nearer the right end of the scale is right."""
    if not judge.rows or (is_bot and not judge.examples):
        return
    cases = [(judge.steps[0], example) for example in judge.examples] or list(_controls(judge))
    decisions = [_decision(judge, step, example, speech) for step, example in cases]
    replies = player.answer(decisions, [0] * len(decisions))
    verdicts = [decision.form.read(reply.text) for decision, reply in zip(decisions, replies, strict=True)]
    wrong = [
        f"on {example.reply!r:.80} after {example.prompt!r:.80} it said {reply.text!r:.80}, not {example.verdict}"
        for (_, example), reply, verdict in zip(cases, replies, verdicts, strict=True)
        if verdict is None or abs(judge.value_of(verdict) - judge.value_of(str(example.verdict))) >= 0.5
    ]
    if len(wrong) <= len(cases) // ONE_MISTAKE_IN:
        return
    found = f"players.{judge.label} ({player.name}) got {len(wrong)} of {len(cases)} known verdicts wrong: {wrong[0]}"
    if not any(verdicts):
        scale, said = ", ".join(judge.scale), replies[0].text
        raise SelfplayError(
            f"players.{judge.label} ({player.name}) gave none of {len(cases)} verdicts in a form that can be read. "
            f"It said {said!r:.80}, and must answer with one of {scale} alone"
        )
    own_examples = f"give {judge.key} `examples` of your own rubric"
    if not judge.examples and all(verdicts) and not any(reply.trace for reply in replies):
        # A served classifier answers its own question whatever it is asked, so general ones cannot rule it out.
        log.warning("warning: %s. Unless it is a classifier, it cannot judge. To be sure, %s", found, own_examples)
        return
    advice = f"Name a stronger one, as in players.{judge.label}=hf:ID or openai:MODEL@URL"
    raise SelfplayError(f"{found}. {advice}" + f", or {own_examples}" * (not judge.examples))


def _controls(judge: Judge) -> Iterator[tuple[Step, Example]]:
    worst, best = judge.scale[0], judge.scale[-1]
    key = "" if (worst, best) == ("no", "yes") else " {{ row.best }} means yes, and {{ row.worst }} means no."
    for rubric, prompt, good, bad in _CONTROLS:
        step = Verdict(judge.label, rubric + key, judge.scale, judge.key)
        for reply, verdict in ((good, best), (bad, worst)):
            yield step, Example(prompt=prompt, reply=reply, verdict=verdict, row={"best": best, "worst": worst})


def _decision(judge: Judge, step: Step, example: Example, speech: Sequence[Step]) -> Decision:
    """The reply is that of the last of the roles in `speech`, and any other is taken to have said the prompt."""
    row, answer = AmendedRow(judge.rows[0], example.row), speech[-1]
    replies = {step.role: [example.prompt] for step in speech} | {answer.role: [example.reply]}
    said = Said(answer, example.reply, [{"role": "user", "content": example.prompt}])
    view = View(step.messages(row, [said], replies), (), row, replies)
    return Decision(0, judge.label, step.form(row, replies), view, attrgetter("messages"))
