"""Sets a snapshot's unchanged rows aside with one join, which is quicker than one probe of the index for each."""

from collections.abc import Mapping

from kms_pipeline.spec.relations import Relations, joined, quote
from kms_pipeline.sql.catalog import scratch_table, stored_columns
from kms_pipeline.state.metrics import logged_rows
from kms_pipeline.tables.shortcuts import POSITION, pays
from kms_pipeline.tables.target import Target

_PROBE_COST = 5
"""A probe costs about as much as this many stored rows in a join."""


def is_worth_a_join(raw: Target, rows: int) -> bool:
    return (
        not raw.form.is_portable
        and pays(rows)
        and 0 < logged_rows(raw.session, raw.workflow, raw.day) <= rows * _PROBE_COST
    )


def without_unchanged(raw: Target, rows: str, values: Mapping[str, str], joins: str) -> str:
    """Counts the staged rows that equal their stored ones, and returns the others. The arguments are `upsert`'s."""
    same = " AND ".join(f"_t.{quote(name)} IS NOT DISTINCT FROM {value}" for name, value in values.items())
    positions = scratch_table(raw.session, "differing", {"position": "bigint"})
    raw.counts.unchanged += raw.value(
        f"""
        WITH _paired AS MATERIALIZED (
            SELECT CASE WHEN ({same} AND {raw.is_real("_t")}) IS NOT TRUE THEN {POSITION} END AS position
            FROM {rows} AS _s LEFT JOIN {raw.relation} AS _t ON {joined(raw.key, "_t", "_s")} {joins}
        ), _noted AS (
            INSERT INTO {positions} SELECT * FROM _paired WHERE position IS NOT NULL
        )
        SELECT count(*) FROM _paired WHERE position IS NULL
        """
    )
    raw.run(f"SET LOCAL default_statistics_target = 5; ANALYZE {positions}")
    stage = Relations.of(raw.workflow).stage
    differing = f"SELECT * FROM {stage} AS _s WHERE {POSITION} IN (TABLE {positions})"
    return raw.gather("changed", stored_columns(raw.session, stage), differing)
