"""Finds the answers that a reply or a worked solution states."""

import re

MARKER = "####"
MAX_REPLY = 20_000
"""Only so many characters at the end of a reply are read."""

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<= )([^\s$]+))")
_BRACE = re.compile(r"\\.|[{}]")
_TAG = re.compile(r"<answer>(.*?)(?:</answer>|\Z)", re.DOTALL | re.IGNORECASE)
_PHRASE = re.compile(r"\b(final )?answer\**(?: is\b:?| ?[:=])[*\s]*", re.IGNORECASE)
_ALTERNATIVE = re.compile(r"[\s$,.(\\)\]]*(?:or|and/or|maybe|perhaps)\b(?: maybe| perhaps)? *(.+)", re.IGNORECASE)


def boxed(text: str) -> list[tuple[str, int]]:
    r"""Return the content of each outermost \boxed{...}, and where it ends."""
    found, position = [], 0
    while box := _BOX.search(text, position):
        content, position, depth = box[1], box.end(), 1
        for brace in _BRACE.finditer(text, position) if content is None else ():
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if not depth:
                content, position = text[position : brace.start()], brace.end()
                break
        if content is None:
            break
        found.append((content.strip(), position))
    return found


def stated_answers(reply: str) -> list[str]:
    """Return all that the reply puts forward as its answer, outside its reasoning.

    That is what stands in <answer> tags, in boxes, after #### or after "the answer is". With none of these, it is the
    whole reply.
    """
    text = reply[-MAX_REPLY:].rpartition("</think>")[2].partition("<think>")[0]
    if tagged := _TAG.findall(text):
        return [answer for content in tagged for answer in _marked(content) or [content.strip()]]
    before, *sections = text.split(MARKER)
    # Models also write #### before a heading, which has words in it and lines below it.
    lines = [section.strip().partition("\n") for section in sections]
    answers = [line for line, _, _ in lines[:-1] if line and not re.search(r"[^\W\d]{3}", line)]
    answers += _boxed_answers(MARKER.join([before, *sections[:-1]])) if sections else []
    last = sections[-1] if sections else before
    if marked := _marked(last):
        is_answer = sections and lines[-1][2] and not re.search(r"[^\W\d]{3}", lines[-1][0])
        return [*answers, *marked, *([lines[-1][0]] if is_answer else [])]
    return [*answers, last.strip()]


def _boxed_answers(text: str) -> list[str]:
    answers = []
    for content, end in boxed(text):
        answers.append(content)
        if (other := _ALTERNATIVE.match(text[end : end + 200])) and not _BOX.search(other[1]):
            answers.append(other[1])
    return answers


def _marked(text: str) -> list[str]:
    phrases = list(_PHRASE.finditer(text))
    final = [phrase for phrase in phrases if phrase[1]]
    boxes = _boxed_answers(text)
    chosen = final if boxes else final or phrases
    ends = [phrase.start() for phrase in chosen[1:]] + [len(text)]
    said = [text[phrase.end() : end].strip() for phrase, end in zip(chosen, ends, strict=False)]
    said = [answer.partition("\n\n")[0].partition(". I hope it is correct")[0] for answer in said if not boxed(answer)]
    return [*boxes, *filter(None, said)]
