"""History by business time: a column dates each version, and versions may arrive in any order.

Versions and deletions are kept as dated events. Each `valid_to`, and the row in raw, is worked out from a
key's events, so that the result does not depend on the order in which they came.
"""

from collections.abc import Mapping

from kms_pipeline.spec.relations import Relations, joined, listed, quote
from kms_pipeline.sql.layouts import deletions_table, row_columns, versions_table
from kms_pipeline.tables.numbers import give_numbers, number_join
from kms_pipeline.tables.target import Target, as_delivered


class Versions:
    def __init__(self, raw: Target) -> None:
        self.raw, self._table = raw, raw.workflow.table
        self.history = raw.beside(versions_table(raw.workflow))
        self._deletions = raw.beside(deletions_table(raw.workflow))
        self._time = quote(self._table.dated_by or "")

    @property
    def predecessor_join(self) -> str:
        """Adds `_p` to the rows `_s`: the stored version that was valid at their time."""
        return f"""
            LEFT JOIN LATERAL (
                SELECT _p.* FROM {self.history.relation} AS _p
                WHERE {joined(self.raw.key, "_p", "_s")} AND _p.valid_from <= _s.valid_from
                ORDER BY _p.valid_from DESC LIMIT 1
            ) AS _p ON true
        """

    def add(self, rows: str, values: Mapping[str, str], joins: str, *, full: bool) -> None:
        """Stores the delivered versions. One that is stored already is replaced."""
        history, time = self.history, self._time
        dated = "" if self._table.dated_by == "valid_from" else f", {time} AS valid_from"
        rows = f"(SELECT *{dated} FROM {rows} AS _s)"
        values = {
            **values,
            "valid_from": "_s.valid_from",
            # A first guess, which spares most new versions a second write.
            "valid_to": f"CASE WHEN {history.is_stored('_t')} THEN _t.valid_to ELSE _s._next END",
            "_added_on": "coalesce(_t._added_on, :period)",
        }
        if self._table.version_key:
            numbers = Relations.of(self.raw.workflow).version_keys
            give_numbers(history, numbers, history.key, rows)
            values[self._table.version_key] = "_v._sk"
            joins = f"{joins} {number_join(numbers, history.key, '_v')}"
        following = f"lead(valid_from) OVER (PARTITION BY {listed(self.raw.key)} ORDER BY valid_from)"
        history.upsert(f"(SELECT *, {following} AS _next FROM {rows} AS _s)", values, joins)
        history.refresh_statistics()
        # A version replaces a deletion of its own time. A deletion that had no time of its own only says that
        # the key was gone in that period, so it also gives way when the key comes back as it was.
        since = "_t.valid_from" if full else "_s.valid_from"
        is_back = f"""
            NOT _t._is_dated AND _s.valid_from < _t.valid_from AND NOT EXISTS (
                SELECT FROM {history.relation} AS _h WHERE {self._same_key("_h")} AND _h.valid_from > {since})
        """
        lifts = f"{self._same_key('_s')} AND (_s.valid_from = _t.valid_from OR {is_back})"
        self._deletions.delete(f"EXISTS (SELECT FROM {rows} AS _s WHERE {lifts})")

    def delete_dated(self, tombstones: str) -> None:
        select = f"SELECT {listed(self.raw.key)}, {self._time} FROM {tombstones} AS _s"
        self._note_deletions(f"{select} WHERE {self._time} IS NOT NULL", is_dated="true")

    def delete_undated(self, keys: str) -> None:
        """Deletes these keys from the period's start, or from their last version if that is later."""
        key, type_ = listed(self.raw.key), self.history.columns["valid_from"]
        self._note_deletions(
            f"""
            SELECT {key}, greatest(:start::{type_}, _last) FROM (
                SELECT {key}, max(valid_from) AS _last FROM {self.history.relation} AS _t
                WHERE {self.raw.among(keys)} GROUP BY {key}
            ) AS _t WHERE NOT EXISTS (
                SELECT FROM {self._deletions.relation} AS _d WHERE {self._same_key("_d")} AND _d.valid_from >= _last)
            """,
            is_dated="false",
        )

    def settle(self) -> None:
        """Works out `valid_to` and the row in raw for each key whose events have changed, and sets raw's counts."""
        raw, history, key = self.raw, self.history, listed(self.raw.key)
        touched = raw.gather(
            "touched",
            {name: raw.columns[name] for name in raw.key},
            f"""
            SELECT {key} FROM {history.relation} WHERE {history.is_written}
            UNION SELECT {key} FROM {self._deletions.relation} WHERE {history.is_written}
            UNION SELECT {key} FROM {self._deletions.images} WHERE _changed_on = :period
            """,
        )
        own = f"FROM {history.relation} AS _t WHERE {self._same_key('_k')}"
        ends = history.gather(
            "ends",
            {name: history.columns[name] for name in (*history.key, "valid_to")},
            f"""
            SELECT {listed(history.key, "_v")}, _v._end FROM {touched} AS _k, LATERAL (
                SELECT {listed(history.key)}, valid_to, least(
                    lead(valid_from) OVER (ORDER BY valid_from),
                    (SELECT min(_d.valid_from) FROM {self._deletions.relation} AS _d
                     WHERE {self._same_key("_d")} AND _d.valid_from >= _t.valid_from)
                ) AS _end {own}
            ) AS _v WHERE _v._end IS DISTINCT FROM _v.valid_to
            """,
        )
        latest = f"""(
            SELECT _v.* FROM {touched} AS _k,
                 LATERAL (SELECT * {own} ORDER BY valid_from DESC LIMIT 1) AS _v WHERE _v.valid_to IS NULL
        )"""
        returned = self._returned_unchanged(touched) if self._deletions.counts.delete else 0
        history.update(ends, {"valid_to": "_s.valid_to"})
        raw.delete(f"{raw.is_real('_t')} AND {raw.among(touched)} AND NOT {raw.among(latest)}")
        raw.upsert(latest, as_delivered(row_columns(raw.workflow)))
        # Each delivered version counts once: as its key's insert, as unchanged, or else as an update.
        written, inserted = history.counts.insert + history.counts.update, raw.counts.insert
        # A key that returned as it was looks changed if its version was also pointed anew.
        returned = max(returned, inserted - written)
        raw.counts.unchanged = history.counts.unchanged - returned
        raw.counts.update = written - (inserted - returned)

    def _returned_unchanged(self, touched: str) -> int:
        """The number of deleted keys that have come back without any new or changed version."""
        history, raw = self.history, self.raw
        lifted = f"(SELECT * FROM {self._deletions.images} WHERE _changed_on = :period AND _deleted)"
        stored = f"(SELECT * FROM {raw.relation} AS _t WHERE {raw.is_real('_t')})"
        return int(
            raw.value(
                f"""
                SELECT count(*) FROM {touched} AS _t
                WHERE {raw.among(lifted)} AND NOT {raw.among(stored)}
                  AND NOT EXISTS (
                      SELECT FROM {history.relation} AS _h WHERE {self._same_key("_h")} AND _h.{history.is_written})
                  AND NOT EXISTS (
                      SELECT FROM {self._deletions.relation} AS _d WHERE {self._same_key("_d")} AND _d.valid_from >= (
                          SELECT max(valid_from) FROM {history.relation} AS _h WHERE {self._same_key("_h")}))
                """
            )
        )

    def _note_deletions(self, query: str, *, is_dated: str) -> None:
        deletions = self._deletions
        events = deletions.gather(
            "deletions", {name: deletions.columns[name] for name in deletions.key}, query
        )
        deletions.upsert(
            events, as_delivered(deletions.key) | {"_is_dated": f"({is_dated} OR _t._is_dated IS TRUE)"}
        )

    def _same_key(self, alias: str) -> str:
        return joined(self.raw.key, alias, "_t")
