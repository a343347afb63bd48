"""What the warehouse's log says of a step, as Dagster's events."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import dagster as dg

from kms_pipeline.defs.internals import target_of
from kms_pipeline.defs.partitions import partition_key
from kms_pipeline.defs.specs import asset_key, column_schema, inputs_of
from kms_pipeline.planning.request import Outcome
from kms_pipeline.quality.checks import Check
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import relation_of
from kms_pipeline.spec.workflows import Workflow, digest
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.layouts import BOOKKEEPING
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Entry
from kms_pipeline.state.metrics import read_metrics


def logged_outcome(workflow: Workflow, day: date, entry: Entry) -> Outcome:
    """The outcome of a loaded step, as far as the log still knows it."""
    reason = (entry.version and entry.version.reason) or ""
    return Outcome(workflow, day, "skipped" if entry.version and entry.version.skip else "success", reason)


def data_version(entry: Entry) -> dg.DataVersion:
    """It changes whenever the step loads, and not when a run finds it unchanged."""
    return dg.DataVersion(digest([entry.fingerprint, entry.updated and entry.updated.timestamp()]))


class EventMaker:
    """Events point to earlier materializations. It asks Dagster for each of those once."""

    def __init__(self, instance: dg.DagsterInstance, project: Project) -> None:
        self._instance, self._project = instance, project
        self._newest: dict[Workflow, dg.EventLogRecord | None] = {}

    def forget(self) -> None:
        """For when another run may have stored materializations."""
        self._newest.clear()

    def materialization(self, session: Session, outcome: Outcome, entry: Entry) -> dg.AssetMaterialization:
        """It has the stored counts, so a period that is unchanged or recorded late shows its original ones."""
        workflow = outcome.workflow
        result = "loaded" if outcome.result == "success" else outcome.result
        summary = f"{result}: {outcome.message}" if outcome.message else result
        metrics = read_metrics(session, workflow, outcome.day)
        metadata: dict[str, Any] = {
            key: value
            for key, value in metrics.items()
            if value is not None and not key.startswith("content_")
        }
        if (rows := metrics.get(f"{workflow.kind}_after_count")) is not None:
            metadata["dagster/row_count"] = rows
        metadata["result"] = summary
        if entry.notes:
            metadata["notes"] = "\n".join(entry.notes)
        if workflow.traits.is_derived:
            stored = stored_columns(session, relation_of(workflow) or "")
            if columns := {name: type_ for name, type_ in stored.items() if name not in BOOKKEEPING}:
                metadata["dagster/column_schema"] = column_schema(workflow, columns)
        description = f"{workflow.name} of {workflow.topic.calendar.label(outcome.day)}: {summary}"
        tags = self._versions(workflow, entry)
        self._newest.pop(workflow, None)
        return dg.AssetMaterialization(
            asset_key(workflow), description, metadata, partition_key(outcome.day), tags
        )

    def evaluations(
        self, workflow: Workflow, day: date, checks: list[Check]
    ) -> Iterator[dg.AssetCheckEvaluation]:
        """Iterate over it only once the period's materialization is stored."""
        key = asset_key(workflow)
        record = self._materialization_of(workflow, day) if checks else None
        for check in checks:
            yield dg.AssetCheckEvaluation(
                key,
                check.name,
                check.passed,
                check.numbers,
                target_of(record) if record else None,
                dg.AssetCheckSeverity.ERROR if check.is_error else dg.AssetCheckSeverity.WARN,
                "; ".join(check.problems) or None,
                partition=partition_key(day),
            )

    def _versions(self, workflow: Workflow, entry: Entry) -> dict[str, str]:
        """The tags that Dagster gives an op's own outputs. From them it tells which partitions are out of date."""
        tags = {
            "dagster/code_version": entry.fingerprint or workflow.fingerprint,
            "dagster/data_version": data_version(entry).value,
            "dagster/data_version_is_user_provided": "true",
        }
        for other in inputs_of(self._project, workflow):
            newest = self._newest_of(other)
            known = (newest and newest.asset_materialization and newest.asset_materialization.tags) or {}
            name = asset_key(other).to_user_string()
            tags[f"dagster/input_data_version/{name}"] = known.get("dagster/data_version", "INITIAL")
            tags[f"dagster/input_event_pointer/{name}"] = str(newest.storage_id) if newest else "NULL"
        return tags

    def _materialization_of(self, workflow: Workflow, day: date) -> dg.EventLogRecord | None:
        newest = self._newest_of(workflow)
        if not newest or newest.partition_key == partition_key(day):
            return newest
        return self._fetch(dg.AssetRecordsFilter(asset_key(workflow), asset_partitions=[partition_key(day)]))

    def _newest_of(self, workflow: Workflow) -> dg.EventLogRecord | None:
        if workflow not in self._newest:
            self._newest[workflow] = self._fetch(asset_key(workflow))
        return self._newest[workflow]

    def _fetch(self, wanted: dg.AssetKey | dg.AssetRecordsFilter) -> dg.EventLogRecord | None:
        return next(iter(self._instance.fetch_materializations(wanted, limit=1).records), None)
