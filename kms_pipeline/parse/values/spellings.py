"""The spellings of days and times, as patterns over shapes."""

import re
from functools import lru_cache

_MONTH_NAMES = (
    "january januar jänner jan",
    "february februar feb",
    "march märz mar mär mrz",
    "april apr",
    "may mai",
    "june juni jun",
    "july juli jul",
    "august aug",
    "september sept sep",
    "october oktober oct okt",
    "november nov",
    "december dezember dec dez",
)
MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}

_MONTH = f"(?P<b>{'|'.join(MONTHS)})"
_WEEKDAY = (
    "(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|(?:mon|diens|donners|frei|sams|sonn)tag|mittwoch"
    "|mon|tue|wed|thu|fri|sat|sun|mo|di|mi|do|fr|sa|so)"
)
_OFFSET = "(?P<z>(?:utc|gmt)?(?P<zs>[-+])(?P<zH>99)(?::?(?P<zM>99))?|z|utc|gmt)"
_HALF = r"(?:[ \u202f]?(?P<p>[ap])\.?m\.?)?"
_CLOCK = rf"(?P<H>99?):(?P<M>99)(?::(?P<S>99)(?:[.,](?P<f>9+))?)?{_HALF}(?: uhr)?(?: ?{_OFFSET})?"
_BASIC_CLOCK = rf"(?P<H>99)(?P<M>99)(?:(?P<S>99)(?:[.,](?P<f>9+))?)?{_OFFSET}?"
_DAYS = (
    r"(?P<Y>9999)(?P<by>[-/.])(?P<m>99?)(?P=by)(?P<d>99?)",
    r"(?P<Y>9999)(?P<m>99)(?P<d>99)",
    r"(?P<first>99?)(?P<by>[-/]|\. ?)(?P<second>99?)(?P=by)(?P<Y>9999)",
    rf"(?:{_WEEKDAY}\.?,? )?(?P<d>99?)(?:\.|st|nd|rd|th)?[- /]?{_MONTH}\.?,?[- /]?(?P<Y>9999)",
    rf"(?:{_WEEKDAY}\.?,? )?{_MONTH}\.?[- ](?P<d>99?)(?:st|nd|rd|th)?,?[- ](?P<Y>9999)",
)
_MOMENTS = (
    *(f"{day}(?:(?:t|,? +){_CLOCK})?" for day in _DAYS),
    rf"(?P<Y>9999)(?P<m>99)(?P<d>99)(?:t|(?=9{{6}})){_BASIC_CLOCK}",
)
_SHORT_YEAR = re.compile(rf"99?([-/. ])(?:99?|{_MONTH})\1(?:99)(?: .*)?", re.IGNORECASE)

_DIRECTIVES = {
    "Y": "(?P<Y>9999)",
    "y": "(?P<y>99)",
    "f": "(?P<f>9{1,9})",
    "b": _MONTH,
    "B": _MONTH,
    "a": _WEEKDAY,
    "A": _WEEKDAY,
    "p": "(?P<p>[ap])m",
    "z": _OFFSET,
    "%": "%",
}


@lru_cache(maxsize=4096)
def usual_match(shape: str, is_time: bool) -> re.Match[str] | None:
    matches = (re.fullmatch(one, shape, re.IGNORECASE) for one in ((_CLOCK,) if is_time else _MOMENTS))
    return next(filter(None, matches), None)


def hint(shape: str) -> str:
    """What to do about a shape that is no usual spelling."""
    if _SHORT_YEAR.fullmatch(shape):
        return ": a year of two digits has no century. Give the column 'formats' with %y"
    if re.fullmatch("9{5}([.,]9+)?", shape):
        return ": it looks like a spreadsheet's day number. Ask the sender to format the cells as dates"
    return ""


def pattern_of(format_: str) -> re.Pattern[str] | None:
    """A strptime format as a pattern over shapes, if it can be one."""
    pieces = re.findall(r"%.|\s+|.", format_, re.DOTALL)
    pattern = ""
    for index, piece in enumerate(pieces):
        if piece.isdigit():
            return None
        if not piece.startswith("%"):
            pattern += r"\s+" if piece.isspace() else re.escape(piece)
        elif piece[1:] in _DIRECTIVES:
            pattern += _DIRECTIVES[piece[1]]
        elif piece[1:] in ("m", "d", "H", "I", "M", "S"):
            # Without a separator, 2022111 could be in January or in November.
            beside = pieces[max(0, index - 1) : index] + pieces[index + 1 : index + 2]
            crowded = any(re.fullmatch("%[YymdHIMS]", other) for other in beside)
            pattern += f"(?P<{piece[1].replace('I', 'H')}>99{'' if crowded else '?'})"
        else:
            return None
    try:
        return re.compile(pattern, re.IGNORECASE)
    except re.error:  # A field is given twice.
        return None
