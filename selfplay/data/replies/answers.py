"""Finds the answers that a reply or a worked solution states."""

import json
import re

from selfplay.data.replies.corrections import afterthoughts, is_an_answer
from selfplay.data.replies.markup import MATH_SPAN, TEXT_COMMAND, unquoted, visible, without_fences, without_markdown
from selfplay.data.replies.numbers import normalise
from selfplay.data.replies.wording import ANSWER_IS, DOUBT, OR, SUPPOSING

MARKER = "####"

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<= )([^\s$]+))")
_BRACE = re.compile(r"\\.|[{}]")
_TAG = re.compile(r"<answer>(?! and </answer>)(.*?)(?:</answer>|\Z)", re.DOTALL | re.IGNORECASE)
_PHRASE = re.compile(
    rf"(?:(?<![^\W_])(final )?answer[*_]*(?: is\b:?| ?[:=\uff1a])|^[#* ]+(?:final )?answer\**$|{ANSWER_IS})"
    r"(?![:\"”]*[\"”] )"  # a phrase that ends in a quotation mark repeats the instruction
    r"(?:[*_]+(?!\S))?(?: ?(?:\.{3,}+|…)(?= *[^\s\"”]))?\s*",
    re.IGNORECASE | re.MULTILINE,
)
_DENIED = re.compile(rf"(?:{DOUBT}[^,.:;\n]*|\b(?:not|wrong|incorrect)|n't) [$*]*$", re.IGNORECASE)
_SUPPOSED = re.compile(rf"{SUPPOSING}$", re.IGNORECASE)
_CONDITION = re.compile(r"(?i)\b(?:if|otherwise)\b[^.\n]*$")
_STEP = re.compile(r"(?i)\**(?:step )?(\d{1,2})[.):] +\**[^\W\d]")
_ANSWER_KEY = re.compile(r"(?i)(?:final[ _]?)?answer")
_OFFERED_BEFORE = re.compile(rf"(\d+)[$ ,]*{OR}[$ ]*$")
_LEAD_IN = re.compile(r"((so|thus|therefore),? )?(the|my|our)( correct)?|\.\.\.|", re.IGNORECASE)
_ALTERNATIVE = re.compile(rf"[\s$,.(\\)\]]*(?:{OR}|and/or|maybe\b|perhaps\b)(?: maybe| perhaps)? *(.+)", re.IGNORECASE)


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
    return marked_answers(reply) or [without_fences(visible(reply)).strip()]


def marked_answers(reply: str) -> list[str]:
    """Return the answers that the reply marks as such. There may be none."""
    text = without_fences(visible(reply))
    if keyed := _json_answers(text):
        return keyed
    if tags := list(_TAG.finditer(text)):
        answers = [answer for tag in tags for answer in _marked(tag[1]) or [tag[1].strip()]]
        rest = text[tags[-1].end() :]
        return [*answers, *afterthoughts(answers[-1], f".{rest}"), *_restated(rest)]
    before, *sections = text.split(MARKER)
    if not sections:
        return _marked(before)
    answers = _boxed_answers(MARKER.join([before, *sections[:-1]]))
    answers += filter(None, map(_unless_heading, sections[:-1]))
    line = _unless_heading(sections[-1])
    if marked := _marked(sections[-1]):
        return [*answers, *marked, *([line] if line and not _marked(line) and "\n" in sections[-1].strip() else [])]
    step = _STEP.match(sections[-1].strip())
    if step and not line and (step[1] == "1" or len(sections) > 1) and not answers:  # a heading's number is no answer
        return _marked(text)
    return [*answers, sections[-1].strip(), *(afterthoughts(line, sections[-1].strip()) if line else [])]


def _json_answers(text: str) -> list[str]:
    """Return what a reply that is one JSON object has under "answer". The key may come twice."""
    try:
        pairs = json.loads(text, object_pairs_hook=tuple, parse_float=str) if text.startswith("{") else ()
    except (ValueError, RecursionError):
        return []
    values = [value for key, value in pairs if _ANSWER_KEY.fullmatch(key)]
    texts = [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values]
    return [answer for said in texts for answer in _marked(said) or [said]]


def _unless_heading(section: str) -> str:
    """Return the line after a ####, unless it is a Markdown heading: one with words in it and lines below it."""
    line, _, below = section.strip().partition("\n")
    return "" if below and re.search(r"[^\W\d]{3}", line) else line


def _boxed_answers(text: str) -> list[str]:
    answers = []
    for content, end in boxed(text):
        start = max(text.rfind(command, 0, end) for command in (r"\boxed", r"\fbox"))
        before = text[max(0, start - 100) : start]
        answers.append(f"not {content}" if _DENIED.search(before) else content)
        if offered := _OFFERED_BEFORE.search(before):
            answers.append(offered[1])
        if (other := _ALTERNATIVE.match(text[end : end + 200])) and not _BOX.search(other[1]):
            answers.append(other[1])
    return answers


def _marked(text: str) -> list[str]:
    phrases = [phrase for phrase in _PHRASE.finditer(text) if not _SUPPOSED.search(_before(phrase))]
    final = [phrase for phrase in phrases if phrase[1]]
    answers = _boxed_answers(text)
    stated = _stated(text, final if answers else final or phrases)
    answers += [f"not {answer}" if _DENIED.search(_before(phrase)) else answer for phrase, answer in stated]
    if not answers:
        return []
    # A weaker mark may belong to the working, but not once the answer has been given.
    rest = text[max([phrase.end() for phrase, _ in stated] + [end - 1 for _, end in boxed(text)]) :]
    return [*answers, *afterthoughts(answers[-1], rest), *_restated(rest)]


def _stated(text: str, phrases: list[re.Match[str]]) -> list[tuple[re.Match[str], str]]:
    ends = [phrase.start() for phrase in phrases[1:]] + [len(text)]
    found = [(phrase, _after(phrase, text[phrase.end() : end])) for phrase, end in zip(phrases, ends, strict=False)]
    return [(phrase, answer) for phrase, answer in found if not (_LEAD_IN.fullmatch(answer) or boxed(answer))]


def _restated(rest: str) -> list[str]:
    """Return the answers that follow the marked one, leaving out remarks such as "the answer is in lowest terms"."""
    stated = _stated(rest, list(_PHRASE.finditer(rest)))
    return [answer for phrase, answer in stated if is_an_answer(answer) and not _is_an_aside(_before(phrase))]


def _is_an_aside(before: str) -> bool:
    return bool(_CONDITION.search(before) or _SUPPOSED.search(before) or re.search(r"(?i)(wrong|incorrect) $", before))


def _before(phrase: re.Match[str]) -> str:
    return phrase.string[max(0, phrase.start() - 100) : phrase.start()]


def _after(phrase: re.Match[str], rest: str) -> str:
    """Return the rest of the phrase's line, or the paragraph below it if the answer starts or goes on there."""
    line, _, below = rest.partition("\n")
    goes_on = "\n" in phrase[0] or not line.strip("$*:\\[ ") or _ALTERNATIVE.match(below) or below[:1].isdigit()
    answer = rest.partition("\n\n")[0] if goes_on else line
    return answer.partition(". I hope it is correct")[0].strip().removesuffix("!")


def gold_answer(solution: object) -> str:
    r"""Return the answer in a gold field, which may be a worked solution that has #### or \boxed{...}."""
    text = str(solution).rpartition(MARKER)[2].strip()
    return boxes[-1][0] if (boxes := boxed(text)) else text


def bare(answer: str) -> str:
    """Take off what surrounds an answer: Markdown, quotation marks, the delimiters of a formula, and a full stop."""
    answer = normalise(without_markdown(answer)).replace("{,}", ",").replace(r"\!", "").replace(r"\%", "%")
    answer = unquoted(answer.removesuffix(".").strip("*` ")).removesuffix(".") or answer
    span = MATH_SPAN.fullmatch(answer)
    return (span[span.lastindex or 0] if span else answer).strip()


def as_words(answer: str) -> str:
    """Return the form in which answers are compared as text. Only a space between two digits counts."""
    return re.sub(r"(?<!\d) | (?!\d)", "", TEXT_COMMAND.sub(r"\1", bare(answer)).casefold())
