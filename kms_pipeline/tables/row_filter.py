"""Which of the staged rows go on to raw. Each row that does not is noted with its disposition."""

from collections import Counter
from datetime import date
from typing import Literal

from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.relations import Relation, Relations, joined, listed, quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import scratch_table
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import enclosed, literal
from kms_pipeline.state.rejects import RejectBuffer
from kms_pipeline.tables.stage_input import Staged

Disposition = Literal["filter", "duplicate", "reject", "tombstone"]

_DISPOSITIONS = {
    "_part": "integer",
    "_line": "bigint",
    "_disposition": "text",
    "_column": "text",
    "_reason": "text",
}
_SAME_ROW = "_f._part = _s._part AND _f._line = _s._line"


class RowFilter:
    def __init__(self, session: Session, raw: Workflow, day: date, staged: Staged) -> None:
        self._session, self._table, self._day, self._staged = session, raw.table, day, staged
        self._names = Relations.of(raw)
        self._dispositions: Relation | None = None
        self.alias = quote(raw.subtopic)
        self.counts: Counter[Disposition] = Counter()

    @property
    def rows(self) -> str:
        """The rows that are still in."""
        if not self.counts.total():
            return str(self._names.stage)
        return f"""(
            SELECT * FROM {self._names.stage} AS _s
            WHERE NOT EXISTS (SELECT FROM {self._dispositions} AS _f WHERE {_SAME_ROW})
        )"""

    def taken(self, disposition: Disposition) -> str:
        return f"""(
            SELECT _s.*, _column, _reason FROM {self._names.stage} AS _s
            JOIN {self._dispositions} AS _f ON {_SAME_ROW} AND _disposition = '{disposition}'
        )"""

    def apply(self) -> None:
        """The filter, then one row per key, then the deletions."""
        table = self._table
        if table.filter:
            self.take("filter", f"{enclosed(table.filter)} IS NOT TRUE")
        if self._staged.repeated_keys:
            self._take_duplicates()
        if table.delete_when:
            self.take("tombstone", enclosed(table.delete_when))

    def take(
        self, disposition: Disposition, condition: str, column: str | None = None, reason: str = "NULL"
    ) -> None:
        """`condition` and `reason` are SQL over a row, which bears its table's name."""
        self._note(
            disposition,
            f"SELECT _part, _line, '{disposition}', {literal(column)}, {reason} "
            f"FROM {self.rows} AS {self.alias} WHERE {condition}",
        )

    def write_rejects(self, buffer: RejectBuffer) -> None:
        if self.counts["reject"]:
            buffer.select_rejects(
                self._session,
                f"""
                SELECT ({literal(self._staged.files)})[_part], _line, _column, _reason,
                       (SELECT row_to_json(_r) FROM (SELECT {listed(self._table.columns, "_x")}) AS _r)
                FROM {self.taken("reject")} AS _x ORDER BY _part, _line
                """,
            )

    def _take_duplicates(self) -> None:
        key, rule = self._table.key, self._table.duplicates
        direction = "ASC" if rule.keep == "first" else "DESC"
        order = ", ".join(
            f"_s.{quote(name)} {direction} NULLS LAST" for name in (*rule.order_by, "_part", "_line")
        )
        ranked = f"""(
            SELECT _part, _line, concat_ws(', ', {listed(key, "_s")}) AS _key,
                   row_number() OVER (same_key ORDER BY {order}) AS _rank, count(*) OVER same_key AS _copies
            FROM {self.rows} AS _s
            JOIN {self._names.noted_keys} AS _k ON {joined(key, "_k", "_s")} AND _k._repeated
            WINDOW same_key AS (PARTITION BY {listed(key, "_s")})
        ) AS ranked"""
        if rule.keep == "fail":
            self._refuse_duplicates(ranked)
        elif rule.keep == "reject":
            reason = "format('duplicate: the key %s came %s times with different values', _key, _copies)"
            self._note(
                "reject",
                f"SELECT _part, _line, 'reject', {literal(key[0])}, {reason} FROM {ranked} WHERE _copies > 1",
            )
        else:
            self._note(
                "duplicate", f"SELECT _part, _line, 'duplicate', NULL, NULL FROM {ranked} WHERE _rank > 1"
            )

    def _refuse_duplicates(self, ranked: str) -> None:
        same_key = self._session.rows(
            f"SELECT _key, _part, _line FROM {ranked} WHERE _copies > 1 ORDER BY 1, 2, 3 LIMIT 2"
        )
        if same_key:
            places = " and ".join(f"{self._staged.files[part - 1]}:{line}" for _, part, line in same_key)
            raise DeliveryError(
                f"the key {same_key[0][0]} came twice with different values, at {places}, and 'duplicates' says "
                "'keep: fail'. Get a repaired file, or keep the 'last' or 'first' row."
            )

    def _note(self, disposition: Disposition, query: str) -> None:
        self._dispositions = self._dispositions or scratch_table(self._session, "dispositions", _DISPOSITIONS)
        taken = self._session.run(f"INSERT INTO {self._dispositions} {query}", day=self._day)
        self.counts[disposition] += taken
        if taken > 100:
            self._session.run(f"ANALYZE {self._dispositions} (_part, _line, _disposition)")
