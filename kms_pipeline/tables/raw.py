"""Raw: the rows that passed the row filter become the table's current rows."""

from kms_pipeline.spec.relations import Relations, listed, quote
from kms_pipeline.tables import references
from kms_pipeline.tables.history import write_history
from kms_pipeline.tables.row_filter import RowFilter
from kms_pipeline.tables.stage_input import Staged
from kms_pipeline.tables.target import Target, as_delivered


def absent_rows(raw: Target, row_filter: RowFilter) -> str:
    """The condition that a full delivery lacks a row `_t`. A rejected row's key counts as present."""
    key = listed(raw.key)
    present = [
        f"SELECT {key} FROM {row_filter.rows} AS _s",
        f"SELECT {key} FROM {Relations.of(raw.workflow).noted_keys} WHERE _repeated IS NULL",
    ]
    if row_filter.counts["reject"]:
        present.append(f"SELECT {key} FROM {row_filter.taken('reject')} AS _s")
    return " AND ".join([raw.is_real("_t"), *(f"NOT {raw.among(f'({keys})')}" for keys in present)])


def tombstoned_rows(raw: Target, row_filter: RowFilter) -> str:
    return f"{raw.is_real('_t')} AND {raw.among(row_filter.taken('tombstone'))}"


def write_raw(raw: Target, rows: str, staged: Staged) -> int:
    """Follows the day's deletions. Returns the number of embryos that the rows gave to other tables."""
    names, table, links = Relations.of(raw.workflow), raw.workflow.table, references.links_of(raw)
    embryos = sum(
        references.make_embryos(raw, rows, link) for link in links if link.options.unknown == "embryo"
    )
    values = as_delivered(name for name, column in table.columns.items() if column.store)
    joins = [references.surrogate_join(names, table)]
    for number, link in enumerate(links):
        if link.options.as_:
            values[link.options.as_] = link.surrogate(f"_r{number}", "_s")
            joins.append(f"LEFT JOIN {link.names.raw} AS _r{number} ON {link.matches(f'_r{number}', '_s')}")
    if not table.key:
        raw.append(rows, values, " ".join(joins))
    else:
        referenced = raw.workflow.topic.is_referenced(names.name)
        if table.surrogate_key:
            if referenced:
                references.number_singleton(raw.session, names, table)
            references.number_keys(raw.session, names, table, rows)
            values[table.surrogate_key] = "_m._sk"
        raw.upsert(rows, values | _kept_values(raw, staged, values), " ".join(joins))
        if referenced:
            references.make_singleton(raw)
    raw.refresh_statistics()
    if table.history:
        write_history(raw)
    return embryos


def _kept_values(raw: Target, staged: Staged, values: dict[str, str]) -> dict[str, str]:
    """A delta that lacks a column leaves the stored value of an existing row alone."""
    table, kept = raw.workflow.table, {}
    for name, column in table.columns.items():
        parts = [str(part) for part, absent in enumerate(staged.absent, start=1) if name in absent]
        if not parts or table.delivery != "delta" or name in table.key or not column.store:
            continue
        stays = f"_s._part IN ({', '.join(parts)}) AND _t.ctid IS NOT NULL AND {raw.is_real('_t')}"
        for stored in (name, column.references and column.references.as_):
            if stored:
                kept[stored] = f"CASE WHEN {stays} THEN _t.{quote(stored)} ELSE {values[stored]} END"
    return kept
