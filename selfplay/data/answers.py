"""Finds the answers that a reply or a worked solution states."""

import re

from selfplay.data.markup import unquoted, visible, without_fences, without_markdown
from selfplay.data.numbers import normalise
from selfplay.data.wording import ANSWER_IS, DOUBT, OR

MARKER = "####"

MATH_SPAN = re.compile(
    r"\$\$([^$]+)\$\$|(?<!\\)\$(?! )([^$]+)(?<![ \\])\$(?!\d)"
    r"|\\\(((?:(?!\\[()]).)+)\\\)|\\\[((?:(?!\\[][]).)+)\\\]"
)
TEXT_COMMAND = re.compile(r"\\(?:text\w*|math(?:rm|bf)|mbox|begin|end|operatorname)\s*\{([^{}]*)\}")

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<= )([^\s$]+))")
_BRACE = re.compile(r"\\.|[{}]")
_TAG = re.compile(r"<answer>(?! and </answer>)(.*?)(?:</answer>|\Z)", re.DOTALL | re.IGNORECASE)
_PHRASE = re.compile(
    rf"(?:(?<![^\W_])(final )?answer[*_]*(?: is\b:?| ?[:=\uff1a])|^[#* ]+(?:final )?answer\**$|{ANSWER_IS})"
    r"(?![:\"”]*[\"”] )(?:[*_]+(?!\S))?\s*",  # a phrase that ends in a quotation mark repeats the instruction
    re.IGNORECASE | re.MULTILINE,
)
_DENIED = re.compile(rf"(?:{DOUBT}[^,.:;\n]*|\b(?:not|wrong|incorrect)|n't) [$*]*$", re.IGNORECASE)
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
    if tagged := _TAG.findall(text):
        return [answer for content in tagged for answer in _marked(content) or [content.strip()]]
    before, *sections = text.split(MARKER)
    if not sections:
        return _marked(before)
    answers = _boxed_answers(MARKER.join([before, *sections[:-1]]))
    answers += [line for section in sections[:-1] if (line := _unless_heading(section))]
    if marked := _marked(sections[-1]):
        line = _unless_heading(sections[-1])
        return [*answers, *marked, *([line] if line and not _marked(line) and "\n" in sections[-1].strip() else [])]
    return [*answers, sections[-1].strip()]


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
    phrases = list(_PHRASE.finditer(text))
    final = [phrase for phrase in phrases if phrase[1]]
    boxes = _boxed_answers(text)
    chosen = final if boxes else final or phrases
    ends = [phrase.start() for phrase in chosen[1:]] + [len(text)]
    answers = list(boxes)
    for phrase, end in zip(chosen, ends, strict=False):
        answer = _after(phrase, text[phrase.end() : end])
        if not (_LEAD_IN.fullmatch(answer) or boxed(answer)):
            is_denied = _DENIED.search(text[max(0, phrase.start() - 100) : phrase.start()])
            answers.append(f"not {answer}" if is_denied else answer)
    return answers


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
