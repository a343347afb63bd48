"""The statistics of a profile: their keys in the logs, and how they read in a sentence."""

from dataclasses import dataclass

from kms_pipeline.spec.table import Table

PREFIX = "content_"
ROWS = "content_rows"
"""How many rows the profile was made from."""
COPIES = "content_copies"
"""In a table without a key, the share of rows that repeat an earlier row of the delivery."""
SAME_BYTES = "content_resent"
"""How many periods ago the same bytes were delivered, or 0. It is scored, but it is no part of a profile."""

SHARES = {
    "empty": "is empty",
    "top": "has one and the same value",
    "zero": "is zero",
    "negative": "is negative",
    "decimals": "has decimals",
    "before": "lies before the period",
    "after": "lies after the period",
    "digits": "holds digits",
    "upper": "holds capital letters",
    "lower": "holds small letters",
    "inverted": "begins with a small letter and holds capitals",
    "initial": "begins with one and the same character",
    "symbols": "holds spaces or punctuation",
    "foreign": "holds characters outside ASCII",
    "garbled": "looks garbled by a wrong encoding",
    "new": "has none of its usual values",
}
"""The statistics that are a share of rows, each with what those rows have in common."""

_MEASURES = {
    "size": "typical size",
    "largest": "size of the largest tenth",
    "length": "typical length",
    "longest": "length of the longest tenth",
    "age": "age in days",
    "spread": "spread of values",
    "rest": "share of the most frequent value that is not named",
}
_OF_TABLE = {
    ROWS: "rows profiled",
    COPIES: "share of rows that repeat another",
    SAME_BYTES: "periods since the same bytes came",
}


@dataclass(frozen=True)
class Statistic:
    column: str
    """Empty for a statistic of the whole delivery."""
    name: str
    value: str = ""
    """For the name `share`, the frequent value that it counts."""

    @property
    def key(self) -> str:
        if not self.column:
            return PREFIX + self.name
        return f"{PREFIX}{self.column}_{self.name}" + f":{self.value}" * (self.name == "share")

    @property
    def is_share(self) -> bool:
        return self.name in SHARES or self.name in ("share", "rest", "copies")

    @property
    def label(self) -> str:
        """What it measures, without the column's name."""
        if self.name == "share":
            return f"is {shown(self.value)}"
        return SHARES.get(self.name) or _MEASURES.get(self.name) or _OF_TABLE[self.key]

    def format(self, number: float) -> str:
        if self.is_share:
            return f"{number:.1%}" if 0 < min(number, 1 - number) < 0.01 else f"{number:.0%}"
        return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def parse_key(table: Table, key: str) -> Statistic | None:
    """None for any other metric, and for a column that has left the spec."""
    if not key.startswith(PREFIX):
        return None
    rest = key.removeprefix(PREFIX)
    if key in _OF_TABLE:
        return Statistic("", rest)
    column, found, value = rest.partition("_share:")
    if found and column in table.columns:
        return Statistic(column, "share", value)
    column, _, name = rest.rpartition("_")
    return (
        Statistic(column, name) if column in table.columns and (name in SHARES or name in _MEASURES) else None
    )


def shown(value: str) -> str:
    """Delivered text for a sentence: on one line, and harmless to a terminal."""
    return value if value.isprintable() else repr(value)
