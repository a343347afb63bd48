"""Which of the staged rows go on to raw. Each row that does not is noted with its disposition."""

import re
from collections import Counter
from typing import Literal, get_args

from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.relations import Relation, Relations, joined, listed, quote
from kms_pipeline.sql.values import enclosed, literal
from kms_pipeline.state.rejects import RejectBuffer
from kms_pipeline.tables.shortcuts import POSITION
from kms_pipeline.tables.stage_input import Staged
from kms_pipeline.tables.target import Target

Disposition = Literal["filter", "duplicate", "reject", "tombstone"]
DISPOSITIONS: tuple[Disposition, ...] = get_args(Disposition)

_COLUMNS = {
    "_part": "integer",
    "_line": "bigint",
    "_disposition": "text",
    "_column": "text",
    "_reason": "text",
}


class RowFilter:
    def __init__(self, raw: Target, staged: Staged) -> None:
        self._raw, self._session, self._table, self.staged = raw, raw.session, raw.workflow.table, staged
        self._names = Relations.of(raw.workflow)
        self.dispositions: Relation | None = None
        self.alias = quote(raw.workflow.subtopic)
        self.counts: Counter[Disposition] = Counter()
        # A disposition lies on the shard of its row, so it also notes the row's shard column.
        shard = raw.form.shard_column
        self._columns = ({"_shard": raw.columns[shard]} if shard else {}) | _COLUMNS
        self._same_row = "_f._part = _s._part AND _f._line = _s._line"
        self._same_row += f" AND _f._shard = _s.{quote(shard)}" if shard else ""

    @property
    def rows(self) -> str:
        """The rows that are still in."""
        return self._without("") if self.counts.total() else str(self._names.stage)

    @property
    def rows_and_tombstones(self) -> str:
        return self._without("AND _disposition <> 'tombstone'") if self.counts["tombstone"] else self.rows

    def _without(self, which: str) -> str:
        return f"""(
            SELECT * FROM {self._names.stage} AS _s
            WHERE NOT EXISTS (SELECT FROM {self.dispositions} AS _f WHERE {self._same_row} {which})
        )"""

    def taken(self, disposition: Disposition) -> str:
        return f"""(
            SELECT _s.*, _column, _reason FROM {self._names.stage} AS _s
            JOIN {self.dispositions} AS _f ON {self._same_row} AND _disposition = '{disposition}'
        )"""

    def positions(self) -> list[int]:
        """Those of the rows that it has taken."""
        if not self.counts.total():
            return []
        positions: list[int] = self._session.value(
            f"SELECT array_agg({POSITION}) FROM {self.dispositions} AS _s"
        )
        return positions

    def _row(self, alias: str) -> str:
        """The select list that names a staged row."""
        return listed([*filter(None, [self._raw.form.shard_column]), "_part", "_line"], alias)

    def apply(self) -> None:
        """The filter, then the order of changes, then one row per key, then the deletions."""
        table = self._table
        is_deletion = f"{enclosed(table.delete_when)} IS TRUE" if table.delete_when else "false"
        if table.filter:
            # A deletion needs only its key, so the values that it lacks do not keep it from passing.
            named = [n for n in table.columns if re.search(rf"(?i)(?<!\w){re.escape(n)}(?!\w)", table.filter)]
            lacks = " OR ".join(f"{quote(name)} IS NULL" for name in named) or "false"
            self.take("filter", f"{enclosed(table.filter)} IS NOT TRUE AND NOT ({is_deletion} AND ({lacks}))")
        for name, option in {table.sequence: "sequence", table.dated_by: "history.valid_from"}.items():
            if name:
                reason = literal(f"it is empty, and '{option}' needs a value")
                self.take("reject", f"{quote(name)} IS NULL AND NOT {is_deletion}", name, reason)
        if table.sequence:
            self._take_outdated(quote(table.sequence))
        if self.staged.repeated_keys:
            self._take_duplicates()
        if table.delete_when:
            self.take("tombstone", enclosed(table.delete_when))

    def take(
        self, disposition: Disposition, condition: str, column: str | None = None, reason: str = "NULL"
    ) -> int:
        """Returns how many rows it took. `condition` and `reason` are SQL over a row, aliased as its table."""
        return self._note(
            disposition,
            f"SELECT {self._row(self.alias)}, '{disposition}', {literal(column)}, {reason} "
            f"FROM {self.rows} AS {self.alias} WHERE {condition}",
        )

    def write_rejects(self, buffer: RejectBuffer) -> None:
        if self.counts["reject"]:
            buffer.select_rejects(
                self._session,
                f"""
                SELECT ({literal(self.staged.files)})[_part], _line, _column, _reason,
                       (SELECT row_to_json(_r) FROM (SELECT {listed(self._table.columns, "_x")}) AS _r)
                FROM {self.taken("reject")} AS _x ORDER BY _part, _line
                """,
            )

    def _take_outdated(self, sequence: str) -> None:
        """Takes the rows that are older than their key's last change, be that stored or in this delivery."""
        identity, row = self._table.identity, self.alias
        stored = f"SELECT FROM {self._names.sequence} AS _q WHERE {joined(identity, '_q', row)}"
        self.take("duplicate", f"EXISTS ({stored} AND _q._sequence > {row}.{sequence})")
        if self.staged.repeated_keys:
            self._take_repeated(identity, f"_s.{sequence} < max(_s.{sequence}) OVER same")

    def _take_repeated(self, partition: tuple[str, ...], condition: str) -> None:
        """Takes rows as duplicates by a condition over the window `same`."""
        self._note(
            "duplicate",
            f"""
            SELECT {self._row("_s")}, 'duplicate', NULL, NULL FROM (
                SELECT {self._row("_s")}, {condition} AS _loses FROM {self._repeated}
                WINDOW same AS (PARTITION BY {listed(partition, "_s")})
            ) AS _s WHERE _loses
            """,
        )

    @property
    def _repeated(self) -> str:
        """The rows `_s` whose key came more than once."""
        same_key = joined(self._table.key, "_k", "_s")
        return f"{self.rows} AS _s JOIN {self._names.noted_keys} AS _k ON {same_key} AND _k._repeated"

    def _take_duplicates(self) -> None:
        table, key, rule = self._table, self._table.identity, self._table.duplicates
        if table.dated_by and table.delete_when:
            # A deletion without a time gives way to any later line with its key.
            is_followed = "row_number() OVER (same ORDER BY _part DESC, _line DESC) > 1"
            self._take_repeated(table.key, f"_s.{quote(table.dated_by)} IS NULL AND {is_followed}")
        direction = "ASC" if rule.keep == "first" else "DESC"
        order = ", ".join(
            f"_s.{quote(name)} {direction} NULLS LAST" for name in (*rule.order_by, "_part", "_line")
        )
        ranked = f"""(
            SELECT {self._row("_s")}, concat_ws(', ', {listed(key, "_s")}) AS _key,
                   row_number() OVER (same_key ORDER BY {order}) AS _rank, count(*) OVER same_key AS _copies
            FROM {self._repeated}
            WINDOW same_key AS (PARTITION BY {listed(key, "_s")})
        ) AS _s"""
        if rule.keep == "fail":
            self._refuse_duplicates(ranked)
        elif rule.keep == "reject":
            reason = "format('duplicate: the key %s came %s times with different values', _key, _copies)"
            self._note(
                "reject",
                f"SELECT {self._row('_s')}, 'reject', {literal(key[0])}, {reason} FROM {ranked} WHERE _copies > 1",
            )
        else:
            self._note(
                "duplicate",
                f"SELECT {self._row('_s')}, 'duplicate', NULL, NULL FROM {ranked} WHERE _rank > 1",
            )

    def _refuse_duplicates(self, ranked: str) -> None:
        same_key = self._session.rows(
            f"SELECT _key, _part, _line FROM {ranked} WHERE _copies > 1 ORDER BY 1, 2, 3 LIMIT 2"
        )
        if same_key:
            places = " and ".join(f"{self.staged.files[part - 1]}:{line}" for _, part, line in same_key)
            raise DeliveryError(
                f"the key {same_key[0][0]} came twice with different values, at {places}, and 'duplicates' says "
                "'keep: fail'. Get a repaired file, or keep the 'last' or 'first' row."
            )

    def _note(self, disposition: Disposition, query: str) -> int:
        self.dispositions = self.dispositions or self._raw.form.scratch(
            "dispositions", self._columns, by="_shard"
        )
        taken = self._raw.run(f"INSERT INTO {self.dispositions} {query}")
        self.counts[disposition] += taken
        if taken > 100:
            self._raw.form.analyze(self.dispositions, list(self._columns)[:-2], detail=10)
        return taken
