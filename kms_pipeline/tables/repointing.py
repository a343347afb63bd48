"""Points stored rows anew when the table that they reference has gained versions or keys.

The search starts at those versions and keys, and reads only the rows that name them, through an index.
"""

from kms_pipeline.spec.relations import joined, listed, quote
from kms_pipeline.tables.references import Pointer
from kms_pipeline.tables.target import Target


def repoint(table: Target, pointers: list[Pointer]) -> int:
    """Returns how many rows of earlier periods point elsewhere now. `table` is raw, or its dated history."""
    if not pointers or not table.rows(f"SELECT FROM {table.relation} LIMIT 1"):
        return 0
    count = 0
    for pointer in pointers:
        column, row = pointer.options.as_ or "", pointer.row("_f")
        added = _new_versions(pointer) if pointer.options.at else _new_keys(pointer)
        conditions = [pointer.matches("_n", row)]
        if time := pointer.link.time_column:
            conditions.append(f"{row[time]} >= _n._from AND {row[time]} < _n._to")
        conditions += [
            f"_f.{quote(column)} IS DISTINCT FROM _n._sk",
            f"NOT {pointer.is_empty(row)}",
            table.is_real("_f"),
        ]
        moved = table.gather(
            "moved",
            {name: table.columns[name] for name in table.key}
            | {"_number": "bigint", "_is_written": "boolean"},
            f"""
            SELECT {listed(table.key, "_f")}, _n._sk, _f.{table.is_written}
            FROM {added} AS _n,
                 LATERAL (SELECT * FROM {table.relation} AS _f
                          WHERE {" AND ".join(conditions)} {table.form.fence}) AS _f
            """,
        )
        count += table.value(f"SELECT count(*) FROM {moved} WHERE NOT _is_written")
        table.update(moved, {column: "_s._number"})
    return count


def _new_versions(pointer: Pointer) -> str:
    """Each new version with the times that it serves. A key's first version also serves all earlier times."""
    target, fence = pointer.link.target, pointer.raw.form.fence
    others = pointer.versions("_o", joined(target.key, "_o", "_h"))
    return f"""(
        SELECT {listed(target.key)}, {quote(target.version_key or "")} AS _sk,
               CASE WHEN EXISTS (SELECT {others} AND _o.valid_from < _h.valid_from {fence})
                    THEN valid_from ELSE '-infinity' END AS _from,
               coalesce((SELECT min(_o.valid_from) {others} AND _o.valid_from > _h.valid_from), 'infinity') AS _to
        {pointer.versions("_h", f"_h.{pointer.added_on} >= {pointer.since}")}
        {fence}
    )"""


def _new_keys(pointer: Pointer) -> str:
    return f"(SELECT * FROM {pointer.current_rows()} AS _r WHERE _period >= {pointer.since})"
