"""The words with which a reply asserts, denies or hedges, in English and in some other widely used languages.

Each is a piece of a regular expression over lower-case text.
"""

# ruff: noqa: RUF001 (Cyrillic letters are meant)


def _any(spaced: str, unspaced: str = "") -> str:
    """Words of a script that is written without spaces have no edges to look for."""
    return "(?:" + "|".join(filter(None, [rf"(?<!\w)(?:{spaced})(?!\w)", unspaced])) + ")"


IS = _any(
    "is|was|are|were|be|(?:[Ii]t|[Tt]hat)['\u2019]s|equals?|"
    "это|был[аои]?|равн[оа]|равен|составляет|est|était|sont|es|era|fue|son|ist|war|sind|lautet|"
    "è|é|foi|هي|هو",
    "是|为|為|等于|选|は|는|은|คือ",
)
OR = _any("or|vs|versus|и?ли(?:бо)?|ou|oder|oppure|o(?= )|أو|या|বা", "或|还是|または|또는|หรือ")
AND = _any("and|и|et|und|y|و|और", "和|以及|と|และ")
SO = _any(
    "so|thus|therefore|hence|overall|in (?:total|all|conclusion|summary)|finally|"
    "итак|значит|поэтому|следовательно|итого|"
    "donc|daher|entonces|por lo tanto|portanto|quindi",
    "所以|因此|综上|よって|したがって|따라서|ดังนั้น",
)
BECAUSE = _any("because|since|given that|потому что|так как|parce que|weil|porque|perché", "因为|由于")
MAYBE = _any(
    "maybe|perhaps|possibly|either|alternatively|(?:could|might|may)(?: also)? be|"
    "может быть|возможно|peut-être|vielleicht|"
    "quizás?|tal vez",
    "也许|可能|或许",
)
ANSWER_IS = (
    r"(?<!\w)(?:ответ|réponse|respuesta|resposta|risposta|antwort|الإجابة|الجواب|उत्तर|উত্তর)\**(?: ?:| [—-] | "
    rf"{IS}:?)|(?:答案|答え|정답|คำตอบ)\**(?:(?:是|为|為|は|은|คือ)[:\uff1a]?|[:\uff1a])|(?<!\w)答[:\uff1a]"
)
SUPPOSING = r"\b(?:if|whether|unless|suppose|supposing|assume|assuming)(?: that)? (?:the|my|our) (?:\w+ )?"
"""Before "answer is", these try an answer out and do not give it."""
DOUBT = (
    rf"(?:{SUPPOSING}answer (?:is|was|were)|"
    r"(?:not|n't|never) (?:think|believe|say|true|the case|sure|know)|"
    r"\b(?:doubt|deny|unlikely|no way)\b(?<!no doubt)|"
    r"\b(?:false|wrong|untrue|incorrect) (?:that|to say)|не думаю|不认为)"
)
"""These deny all the rest of their clause."""
NOT_BEFORE = (
    _any(
        "not|never|cannot|neither|nor|except|(?:anything|everything) but|(?:other|rather|more|less|fewer|greater) than|"
        "instead of|(?:wrong|incorrect) (?:answer|option|choice) is|"
        "не|ни|pas|nicht|kein\\w{0,2}|no (?:es|era|fue|son)|não|non|ليست?"
    )
    + rf"(?: (?:be|(?!{IS}|{AND}|{SO}|but\b|only\b)[^\W\d]+)){{0,3}}|不是|并非|不等于|不为|不在|不|ไม่ใช่|≠|!=|~ ?~"
)
NOT_AFTER = (
    r"(?:is|was|are|were|does|did|would|can|ca|could) ?(?:not|never)\b|(?:is|was|are|would be) (?:\w+ )?"
    r"(?:wrong|incorrect|false|a mistake)\b|\? no\b|[,-] no\b(?! \w)|"
    r"(?:is|was|seems|looks|sounds)(?: \w+){1,4} ?,? but (?:it )?(?:is )?"
    r"(?:wrong|incorrect|false|not (?:right|correct))\b|"
    r"не\b|неверн|n ?' ?est pas|ist (?:nicht|falsch)|no es\b|"
    r"不是|不对|是错|ではな|ではあり|じゃな|(?:이|가) ?아[니닙]|नहीं|নয়"
)
