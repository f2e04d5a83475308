"""Words that multiply the number before them, such as million, млн and 万, and numbers in Chinese characters."""

import re
from decimal import Decimal

# A word's endings are spelled out, or "5 miles" would be 5,000.
_SPACED = {
    2: r"hundred|सौ",
    3: r"thousand|тыс(?:яч\w?|\.)?|тис(?:яч\w?|\.)?|mille|mila|mil|tausend|tsd\.?|"
    r"ألف|آلاف|هزار|ह\u091c\u093c?ार|হাজার|ribu|nghìn",
    5: r"lakhs?|लाख|লাখ|লক্ষ",
    6: r"millions?|mln|млн\.?|миллион\w{0,2}|millionen|mio\.?|millón|millones|"
    r"milh(?:ão|ões)|milion[eiy]?|miljoen|milyon|"
    r"مليون|ملايين|میلیون|juta|triệu",
    7: r"crores?|करोड\u093c?|কোটি",
    9: r"billions?|bn|млрд\.?|миллиард\w{0,2}|milliard(?:s|en?)?|mrd\.?|miliard[oiy]?|bilh(?:ão|ões)|milyar|مليار|tỷ",
    12: r"trillions?|трлн\.?|триллион\w{0,2}",
}
_UNSPACED = {
    2: "百(?!分)|백|ร้อย",
    3: "千(?![米克瓦卡焦帕赫])|천|พัน",  # 千米 is a kilometre
    4: "[万萬만]|หมื่น",
    5: "แสน",
    6: "ล้าน",
    8: "[亿億억]",
    12: "兆",
}
_POWERS = [
    *((re.compile(rf" ?(?:{words})(?![\w\u0900-\u09ff])", re.IGNORECASE), power) for power, words in _SPACED.items()),
    *((re.compile(f" ?(?:{words})"), power) for power, words in _UNSPACED.items()),
]
SCALE = "|".join(pattern.pattern for pattern, _ in _POWERS)
_AMOUNT = r"\d{1,3}(?:,\d{3}){1,5}|\d{1,18}(?:[.,]\d{1,9})?"
_SCALED = re.compile(
    rf"(?<![\d.,/])(?:(?:{_AMOUNT})(?:{SCALE}){{1,3}}){{1,4}}(?:(?<=[千万萬亿億만억천])\d{{1,4}}(?![\d.,]?\d))?",
    re.IGNORECASE,
)
_PART = re.compile(rf"({_AMOUNT})|({SCALE})", re.IGNORECASE)
_HAN_DIGITS = {**{digit: str(value) for value, digit in enumerate("零一二三四五六七八九")}, "两": "2"}
_HAN_NUMBER = re.compile(
    r"([零一二两三四五六七八九十][零一二两三四五六七八九十百千万萬亿億]{0,20})[个個只本人元天岁次]?"
)


def apply_scales(text: str) -> str:
    """Write 1.5 million, 5 млн, 3万5千 and a lone 十二 in digits."""
    if han := _HAN_NUMBER.fullmatch(text):
        return _from_han(han[1])
    return _SCALED.sub(lambda number: _total(_parts(number[0])), text)


def _parts(number: str) -> list[Decimal | int]:
    """Return each amount as a Decimal, and each scale as its power of ten."""
    parts: list[Decimal | int] = []
    for amount, scale in _PART.findall(number):
        if scale:
            parts.append(next(power for pattern, power in _POWERS if pattern.fullmatch(scale)))
        else:
            parts.append(Decimal(re.sub(r",(?=\d{3}(?!\d))", "", amount).replace(",", ".")))
    return parts


def _total(parts: list[Decimal | int]) -> str:
    """A scale multiplies all the smaller terms before it: 3千5百万 is 3,500 times 10,000."""
    terms: list[tuple[Decimal, int]] = []
    for part in parts:
        if isinstance(part, Decimal):
            terms.append((part, 0))
            continue
        smaller = Decimal(0)
        while terms and terms[-1][1] < part:
            smaller += terms.pop()[0]
        terms.append((smaller.scaleb(part), part))
    return f"{sum((value for value, _ in terms), Decimal(0)).normalize():f}"


def _from_han(number: str) -> str:
    if all(digit in _HAN_DIGITS for digit in number):  # as years are written
        return "".join(_HAN_DIGITS[digit] for digit in number)
    parts: list[Decimal | int] = [Decimal(1)] if number[0] == "十" else []
    for sign in number.replace("零", ""):
        parts += [1] if sign == "十" else _parts(_HAN_DIGITS.get(sign, sign))
    return _total(parts)
