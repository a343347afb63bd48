"""What the warehouse's log says of a step, as Dagster's events."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import dagster as dg

from kms_pipeline.defs.internals import latest_materialization
from kms_pipeline.defs.specs import asset_key, column_schema
from kms_pipeline.planning.request import Outcome
from kms_pipeline.quality.checks import Check
from kms_pipeline.spec.relations import relation_of
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.layouts import BOOKKEEPING
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Entry
from kms_pipeline.state.metrics import read_metrics


def logged_outcome(workflow: Workflow, day: date, entry: Entry) -> Outcome:
    """Of a loaded step whose run is over."""
    reason = (entry.version and entry.version.reason) or ""
    return Outcome(workflow, day, "skipped" if entry.version and entry.version.skip else "success", reason)


def materialization(session: Session, outcome: Outcome, entry: Entry) -> dg.AssetMaterialization:
    """With the stored counts, so that a day that is unchanged or recorded late shows its original ones."""
    workflow = outcome.workflow
    result = "loaded" if outcome.result == "success" else outcome.result
    summary = f"{result}: {outcome.message}" if outcome.message else result
    metrics = read_metrics(session, workflow, outcome.day)
    metadata: dict[str, Any] = {key: value for key, value in metrics.items() if value is not None}
    if (rows := metrics.get(f"{workflow.kind}_after_count")) is not None:
        metadata["dagster/row_count"] = rows
    metadata["result"] = summary
    if entry.notes:
        metadata["notes"] = "\n".join(entry.notes)
    if workflow.kind in ("refined", "sql"):
        stored = stored_columns(session, relation_of(workflow) or "")
        if columns := {name: type_ for name, type_ in stored.items() if name not in BOOKKEEPING}:
            metadata["dagster/column_schema"] = column_schema(workflow, columns)
    description = f"{workflow.name} of {outcome.day}: {summary}"
    return dg.AssetMaterialization(asset_key(workflow), description, metadata, str(outcome.day))


def evaluations(
    instance: dg.DagsterInstance, workflow: Workflow, day: date, checks: list[Check]
) -> Iterator[dg.AssetCheckEvaluation]:
    """To be asked for once the day's materialization is stored."""
    key = asset_key(workflow)
    target = latest_materialization(instance, key, day) if checks else None
    for check in checks:
        yield dg.AssetCheckEvaluation(
            key,
            check.name,
            check.passed,
            check.numbers,
            target,
            dg.AssetCheckSeverity.ERROR if check.is_error else dg.AssetCheckSeverity.WARN,
            "; ".join(check.faults) or None,
            partition=str(day),
        )
