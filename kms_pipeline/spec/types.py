"""Column types: their spelling in a spec and in PostgreSQL, and which one holds which."""

import re
from dataclasses import dataclass

from kms_pipeline.spec.errors import suggestion

INTEGER_BITS = {"smallint": 16, "integer": 32, "bigint": 64}
_INTEGER_DIGITS = {"smallint": 5, "integer": 10, "bigint": 19}

# As PostgreSQL's format_type() spells them, so that a declared type compares with a stored one.
_IN_POSTGRES = {
    "text": "text",
    "varchar": "character varying",
    "smallint": "smallint",
    "integer": "integer",
    "bigint": "bigint",
    "numeric": "numeric",
    "double": "double precision",
    "boolean": "boolean",
    "date": "date",
    "time": "time without time zone",
    "timestamp": "timestamp without time zone",
    "timestamptz": "timestamp with time zone",
    "uuid": "uuid",
    "jsonb": "jsonb",
}
EXAMPLES = [*(kind.replace("varchar", "varchar(80)") for kind in _IN_POSTGRES), "numeric(10,2)"]
_KINDS = {spelling: kind for kind, spelling in _IN_POSTGRES.items()} | {kind: kind for kind in _IN_POSTGRES}
# What other databases and languages call them. By spelling alone, 'int' would be nearest to 'bigint'.
_ELSEWHERE = {
    "text": ("string", "str", "clob", "ntext", "longtext"),
    "varchar": ("char", "character", "nchar", "nvarchar", "varchar2"),
    "smallint": ("int2", "int16", "tinyint"),
    "integer": ("int", "int4", "int32", "serial"),
    "bigint": ("int8", "int64", "long", "bigserial"),
    "numeric": ("decimal", "number", "money"),
    "double": ("float", "float4", "float8", "float64", "real"),
    "boolean": ("bool", "bit"),
    "timestamp": ("datetime", "datetime2"),
    "timestamptz": ("datetimeoffset",),
    "uuid": ("guid", "uniqueidentifier"),
    "jsonb": ("json",),
}


def _hint(text: str) -> str:
    name, bracket, sizes = (part.strip() for part in text.lower().partition("("))
    for kind, names in _ELSEWHERE.items():
        if name in names:
            sized = kind + bracket + sizes if kind in ("varchar", "numeric") else kind
            return f" Did you mean '{'text' if sized == 'varchar' else sized}'?"
    return suggestion(name, _IN_POSTGRES)


@dataclass(frozen=True)
class ColumnType:
    kind: str
    size: int | None = None
    """The length of a varchar, or the precision of a numeric."""
    scale: int = 0

    @classmethod
    def parse(cls, text: str) -> "ColumnType":
        """Reads the spec's spelling or PostgreSQL's, and raises ValueError for any other."""
        match = re.fullmatch(r"([a-z ]+?) ?(?:\( ?(\d+) ?(?:, ?(\d+) ?)?\))?", text.strip().lower())
        if not match or match[1] not in _KINDS:
            hint = _hint(text)
            if text.count("(") > text.count(")"):
                hint = ' Inside {...}, quote a type that holds a comma: "numeric(10,2)".'
            raise ValueError(f"unknown type '{text}'.{hint}")
        kind, size, scale = _KINDS[match[1]], int(match[2]) if match[2] else None, int(match[3] or 0)
        if kind == "varchar":
            if match[3] or not size or size > 10_485_760:
                raise ValueError(f"'{text}' needs one length, such as varchar(80). For any length use text.")
        elif size is not None and (kind != "numeric" or not 0 < size <= 1000 or scale > size):
            raise ValueError(f"'{text}' has no valid size. Sizes look like varchar(80) and numeric(10,2).")
        return cls(kind, size, scale)

    @property
    def sql(self) -> str:
        return _IN_POSTGRES[self.kind] + self._sizes

    @property
    def is_text(self) -> bool:
        return self.kind in ("text", "varchar")

    @property
    def is_number(self) -> bool:
        return self.kind in (*INTEGER_BITS, "numeric", "double")

    @property
    def is_moment(self) -> bool:
        return self.kind in ("date", "time", "timestamp", "timestamptz")

    def holds(self, other: "ColumnType") -> bool:
        """Whether every value of the other type is the same value in this one."""
        if self.is_text and other.is_text:
            return self.size is None or (other.size is not None and self.size >= other.size)
        if self.kind in INTEGER_BITS and other.kind in INTEGER_BITS:
            return INTEGER_BITS[self.kind] >= INTEGER_BITS[other.kind]
        if self.kind == "numeric" and other.kind in (*INTEGER_BITS, "numeric"):
            size = _INTEGER_DIGITS.get(other.kind, other.size)
            if self.size is None or size is None:
                return self.size is None
            return self.scale >= other.scale and self.size - self.scale >= size - other.scale
        return self == other or (self.kind == "double" and other.kind in ("smallint", "integer"))

    @property
    def _sizes(self) -> str:
        if self.size is None:
            return ""
        return f"({self.size},{self.scale})" if self.kind == "numeric" else f"({self.size})"

    def __str__(self) -> str:
        return self.kind + self._sizes
