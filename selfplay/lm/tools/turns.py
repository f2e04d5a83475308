"""Converts between an utterance and the token ids of a turn in the model's own format."""

from itertools import groupby

from selfplay.core.episode import Ids
from selfplay.core.forms import Text
from selfplay.core.tools import Tools, Utterance
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.tools.reading import calls_start, read_calls


def markup_of(chat: ChatEncoder, ids: Ids) -> str:
    """Decode, with a symbol for each control token of the call format. Text that spells one stays text."""
    symbols = {token: symbol for symbol, token in chat.call_format.tokens.items()}
    parts: list[str] = []
    for is_symbol, run in groupby(ids, symbols.__contains__):
        if is_symbol:
            parts += [symbols[token] for token in run]
        elif parts:  # after a token, a tokenizer keeps the space that it drops at the start
            anchor = (chat.end_of_turn,)
            parts.append(chat.decode((*anchor, *run)).removeprefix(chat.decode(anchor)))
        else:
            parts.append(chat.decode(tuple(run)))
    return "".join(parts)


def opens_call(chat: ChatEncoder, ids: Ids) -> bool:
    return calls_start(chat.call_format, markup_of(chat, ids)) is not None


def utterance_of(chat: ChatEncoder, ids: Ids, form: Tools) -> Utterance:
    """Read a turn without its last token. One with a malformed or unfinished call says nothing at all."""
    native, markup = chat.call_format, markup_of(chat, ids)
    spelled = {ord(symbol): chat.decode([token]) for symbol, token in native.tokens.items()}
    if (start := calls_start(native, markup)) is None:
        return Utterance(markup[len(native.answer_header) :].removeprefix(chat.template.space).translate(spelled))
    if not (calls := read_calls(native, markup[start:], form.parameters)):
        text = markup.translate(spelled)
        is_answer = not isinstance(form.answer, Text) and form.answer.read(text) is not None
        return Utterance(text if is_answer else "")
    content = markup[:start].removeprefix(chat.template.space).removesuffix(native.gap or "").translate(spelled)
    said = Utterance("" if content.isspace() else content, calls)
    try:
        said.reply.encode()  # which refuses infinite numbers, and a control token inside an argument
    except (ValueError, RecursionError):
        return Utterance()
    return said if Utterance.of(said.reply).calls else Utterance()
