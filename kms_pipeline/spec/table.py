"""A table's options."""

import re
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from kms_pipeline.spec.column import Column
from kms_pipeline.spec.delivery import Delivery
from kms_pipeline.spec.errors import suggestion
from kms_pipeline.spec.history import HistoryOption
from kms_pipeline.spec.options import (
    ColumnName,
    Function,
    Many,
    Name,
    OptionError,
    Options,
    RowLimit,
    Seconds,
    Sql,
)
from kms_pipeline.spec.quality import Anomalies, Bound, Rule, refuse_reject
from kms_pipeline.spec.reference import Reference

MAX_COLUMNS = 750  # A row is compared with its stored version in one select list, which holds 1,664 values.
SYSTEM_COLUMNS = ("ctid", "xmin", "xmax", "cmin", "cmax", "tableoid")


class Duplicates(Options):
    shorthand = "keep"

    keep: Literal["last", "first", "reject", "fail"] = "last"
    order_by: Many[str] = ()


class Refined(Options):
    columns: dict[ColumnName, Sql] = Field(default_factory=dict)
    drop: Many[str] = ()
    sql: Sql | None = None
    python: Function | None = None
    depends_on: Many[str] = ()
    refresh: Literal["changed", "all"] = "changed"
    follows: dict[str, Many[str]] = Field(default_factory=dict)
    metrics: dict[Name, Sql] = Field(default_factory=dict)
    rules: dict[Name, Rule] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.columns or self.drop) + bool(self.sql) + bool(self.python) > 1:
            raise OptionError("give one of 'columns' with 'drop', 'sql' or 'python'")
        if self.follows and self.refresh == "all":
            raise OptionError("'refresh: all' derives every row again, so it needs no 'follows'", "follows")
        refuse_reject(self.rules)
        return self

    @property
    def is_row_by_row(self) -> bool:
        """Whether it gives one row for each that raw has changed, from that row alone. A window looks at others."""
        has_window = re.search(r"(?i)\bover\b", " ".join(self.columns.values()))
        return not (self.sql or self.python or self.follows or has_window) and self.refresh == "changed"


class Table(Delivery):
    enabled: bool = True
    timeout: Seconds | None = None
    depends_on: Many[str] = ()
    key: Many[str] = ()
    delivery: Literal["delta", "full"] | None = None
    within: Many[str] = ()
    sequence: str | None = None
    history: HistoryOption = None
    surrogate_key: ColumnName | None = None
    columns: dict[ColumnName, Column] = Field(min_length=1)
    filter: Sql | None = None
    delete_when: Sql | None = None
    duplicates: Duplicates = Field(default_factory=Duplicates)
    max_rejects: RowLimit | None = None
    max_deletes: RowLimit | None = None
    refined: Refined | None = None
    metrics: dict[Name, Sql] = Field(default_factory=dict)
    expect: dict[str, Bound] = Field(default_factory=dict)
    rules: dict[Name, Rule] = Field(default_factory=dict)
    anomalies: Anomalies | None = None
    distribute: str | None = None

    @property
    def is_copied(self) -> bool:
        """Whether each node of a Citus cluster holds all of it."""
        return self.distribute == "copy"

    @property
    def shard_column(self) -> str | None:
        """The column by which Citus spreads its rows over the nodes."""
        if self.distribute == "key" and self.key and "key" not in self.key:
            return self.key[0]
        return None if self.is_copied else self.distribute

    @property
    def references(self) -> dict[str, Reference]:
        return {name: column.references for name, column in self.columns.items() if column.references}

    @property
    def dated_by(self) -> str | None:
        """The column that dates the versions, unless the delivery's period does."""
        return self.history.valid_from if self.history else None

    @property
    def version_key(self) -> str | None:
        return self.history.version_key if self.history else None

    @property
    def identity(self) -> tuple[str, ...]:
        """The columns that tell the rows of one delivery apart."""
        return (*self.key, self.dated_by) if self.dated_by else self.key

    @property
    def repoints(self) -> bool:
        return any(reference.repoints for reference in self.references.values())

    @property
    def raw_columns(self) -> dict[str, str]:
        """The columns that reach raw, with their SQL types, without the bookkeeping ones."""
        stored = {name: column.type.sql for name, column in self.columns.items() if column.store}
        return stored | dict.fromkeys(self._surrogates, "bigint")

    @property
    def singleton_key(self) -> dict[str, str | None]:
        """The key of the row that empty references point to; None where a column has no such value."""
        key: dict[str, str | None] = {}
        for name in self.key:
            column = self.columns[name]
            usual = "-1" if column.type.is_number else None
            if column.type.is_text:
                usual = "Unknown" if (column.type.size or 7) >= 7 else "-1"[: column.type.size]
            key[name] = usual if column.fallback is None else column.fallback
        return key

    @property
    def _stored(self) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if column.store}

    @property
    def _surrogates(self) -> list[str]:
        names = [self.surrogate_key, *(reference.as_ for reference in self.references.values())]
        return [name for name in names if name]

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_names()
        if self.key:
            self._check_key()
            self._check_order()
        else:
            self._check_keyless()
        return self

    def _check_names(self) -> None:
        names = [*self.columns, *self._surrogates, *filter(None, [self.version_key])]
        if len(names) > MAX_COLUMNS:
            raise OptionError(f"more than {MAX_COLUMNS} columns. Declare only those you need.", "columns")
        taken = {*SYSTEM_COLUMNS, *(("valid_from", "valid_to") if self.history else ())}
        taken -= {"valid_from"} if self.dated_by == "valid_from" else set()
        for name in names:
            if name in taken:
                raise OptionError(
                    f"the column name '{name}' is taken in this table. Rename it.", "columns", name
                )
            taken.add(name)
        if not self.raw_columns:
            raise OptionError("at least one column must be stored", "columns")
        self._check_known(self.key, self.columns, "key")
        self._check_known(self.duplicates.order_by, self.columns, "duplicates", "order_by")
        self._check_known(self.within, self._stored, "within")
        for name, reference in self.references.items():
            self._check_known(reference.with_, self.raw_columns, "columns", name, "references", "with")
            if reference.at and (reference.at != "day" or "day" in self.columns):
                self._check_time(reference.at, "columns", name, "references", "at")
        if self.refined:
            self._check_known(self.refined.drop, self.raw_columns, "refined", "drop")
            if lost := set(self.key) & {*self.refined.drop, *self.refined.columns}:
                raise OptionError(f"refined cannot drop or replace the key column '{min(lost)}'", "refined")

    @staticmethod
    def _check_known(names: tuple[str, ...], known: dict[str, Any], *place: str) -> None:
        for name in names:
            if name not in known:
                raise OptionError(f"{place[-1]}: no column '{name}'.{suggestion(name, known)}", *place)
            if names.count(name) > 1:
                raise OptionError(f"{place[-1]}: '{name}' is given twice", *place)

    def _check_time(self, name: str, *place: str) -> None:
        self._check_known((name,), self._stored, *place)
        if (type_ := self.columns[name].type).kind not in ("date", "timestamp", "timestamptz"):
            raise OptionError(f"{place[-1]}: '{name}' is {type_}. Name a date or timestamp column.", *place)

    def _check_order(self) -> None:
        if self.within and self.delivery != "full":
            raise OptionError("'within' goes with 'delivery: full'", "within")
        if self.dated_by:
            self._check_time(self.dated_by, "history", "valid_from")
            if self.dated_by in self.key:
                raise OptionError(
                    f"'{self.dated_by}' dates the versions of a key, so take it out of the key", "key"
                )
        if self.sequence:
            self._check_known((self.sequence,), self.columns, "sequence")
            if self.sequence in self.key:
                raise OptionError(
                    f"'{self.sequence}' orders the changes of a key, so take it out of the key", "key"
                )
            if (type_ := self.columns[self.sequence].type).kind in ("boolean", "uuid", "jsonb"):
                raise OptionError(
                    f"sequence: '{self.sequence}' is {type_}, which has no useful order", "sequence"
                )

    def _check_key(self) -> None:
        if not self.delivery:
            raise OptionError(
                "a table with a key needs 'delivery: delta' (new and changed rows) "
                "or 'delivery: full' (all rows; keys that are absent are deleted)",
                "key",
            )
        if self.delete_when and self.delivery == "full":
            raise OptionError("'delete_when' is for 'delivery: delta'. Use 'filter' here.", "delete_when")
        if len(self.key) > 30:
            raise OptionError("a key has at most 30 columns", "key")
        for name in self.key:
            column = self.columns[name]
            if not column.store:
                raise OptionError(f"the key column '{name}' must be stored", "columns", name)
            if (column.optional or column.start) and column.fallback is None:
                raise OptionError(
                    f"the key column '{name}' may be absent, so it needs a 'default'", "columns", name
                )

    def _check_keyless(self) -> None:
        needs_key = {
            "delivery": self.delivery == "full",
            "history": self.history,
            "surrogate_key": self.surrogate_key,
            "sequence": self.sequence,
            "within": self.within,
            "follows": self.refined and self.refined.follows,
            "delete_when": self.delete_when,
            "max_deletes": self.max_deletes,
            "duplicates": "duplicates" in self.model_fields_set,
            "refresh": self.refined and self.refined.refresh == "all",
            "severity: reject with sql": any(r.sql and r.severity == "reject" for r in self.rules.values()),
        }
        for option, given in needs_key.items():
            if given:
                raise OptionError(f"'{option}' needs a 'key'. Without one, rows are only appended.", option)
        for name, reference in self.references.items():
            if reference.repoints:
                raise OptionError(
                    f"a later delivery of '{reference.table}' can change '{reference.as_}', so this table "
                    "needs a 'key'. Without one, rows are only appended.",
                    *("columns", name, "references"),
                )
