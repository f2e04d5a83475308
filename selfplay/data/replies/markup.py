"""Looks past what surrounds an answer: reasoning, code fences, Markdown, LaTeX's delimiters and quotation marks."""

import re

MAX_REPLY = 20_000
"""The number of characters at the end of a reply that are graded."""

MATH_SPAN = re.compile(
    r"\$\$([^$]+)\$\$|(?<!\\)\$(?! )([^$]+)(?<![ \\])\$(?!\d)"
    r"|\\\(((?:(?!\\[()]).)+)\\\)|\\\[((?:(?!\\[][]).)+)\\\]"
)
TEXT_COMMAND = re.compile(r"\\(?:text\w*|math(?:rm|bf)|mbox|begin|end|operatorname)\s*\{([^{}]*)\}")

_FENCED = re.compile(r"(?:```|~~~)[\w+#-]*[ \t]*\n(.*?)\n?(?:```|~~~)", re.DOTALL)
_FENCE_LINE = re.compile(r"^[ \t]*(?:```|~~~)[\w+#-]*[ \t]*(?:\n|\Z)", re.MULTILINE)
# No letter or digit stands outside the marks, so that 2*3*4 and a_1 + a_2 are left alone.
EMPHASIS = re.compile(
    r"(?<![A-Za-z0-9)}^*_\\])(\*{1,3}|_{1,3}|`{1,3})(?![\s*_])((?:(?! \1).){1,500}?)(?<![\s^])\1(?![A-Za-z0-9])"
)
_HTML = re.compile(r"</?(?:b|i|u|em|strong|code|mark|p)>")
_LINK = re.compile(r"\[([^][\n]{1,200})\]\(https?://[^\s)]{1,500}\)")
_LINE_START = re.compile(r"^ {0,3}(?:#{1,6} +|> +(?=[-\w*`$\\])|[*•] +|- +(?=[^\W\d]{2}|[A-Z*`]))", re.MULTILINE)
_QUOTED = re.compile(r"[\"'“„«\u2018「『《] ?([^\"“”«»「」『』《》]+?) ?[\"'”“»\u2019」』》]")


def visible(reply: str) -> str:
    """Return the reply without its reasoning, outer spaces, or a code fence around all of it."""
    text = reply.rpartition("</think>")[2].partition("<think>")[0].strip()[-MAX_REPLY:]
    fenced = _FENCED.fullmatch(text)
    return fenced[1].strip("\n") if fenced and "```" not in fenced[1] else text


def without_fences(text: str) -> str:
    return _FENCE_LINE.sub("", text)


def without_markdown(text: str) -> str:
    text = _LINE_START.sub("", _LINK.sub(r"\1", _HTML.sub("", text)))
    return EMPHASIS.sub(r"\2", EMPHASIS.sub(r"\2", text))


def unquoted(text: str) -> str:
    quoted = _QUOTED.fullmatch(text)
    return quoted[1] if quoted else text
