"""Records the runner's reports as the events of one Dagster run."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import dagster as dg
from pydantic import Field
from sqlalchemy.exc import IntegrityError

from kms_pipeline.defs.events import EventMaker, data_version
from kms_pipeline.defs.internals import report_planned
from kms_pipeline.defs.partitions import partition_key, period_of
from kms_pipeline.defs.reasons import correction_text, failure_text
from kms_pipeline.defs.runs import PARTITION
from kms_pipeline.defs.specs import asset_key
from kms_pipeline.planning.request import Outcome, Report
from kms_pipeline.quality.checks import Check, run_checks
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Entry, Step, newest_loaded, read_log
from kms_pipeline.state.shown import mark_shown

Events = Iterator[dg.AssetMaterialization | dg.MaterializeResult[None] | dg.AssetCheckEvaluation]


class LoadOptions(dg.Config):
    accept: bool = Field(
        False, description="Lift the limits and error findings. It is remembered for replays."
    )
    force: bool = Field(False, description="Load it again even if its delivery and the spec are unchanged.")
    refetch: bool = Field(False, description="Ask a query's database again.")


class Record:
    def __init__(
        self, context: dg.AssetExecutionContext, warehouse: Warehouse, graph: Graph, config: LoadOptions
    ) -> None:
        self.context, self.warehouse, self.graph = context, warehouse, graph
        # The dialog for a backfill takes tags, and no run config.
        self.options: dict[str, Any] = {
            name: value or context.run.tags.get(f"kms/{name}", "").lower() == "true" for name, value in config
        }
        keys = context.selected_asset_keys
        self.selected = [workflow for workflow in graph.values() if asset_key(workflow) in keys]
        self.total, self._was_refused = Report(), False
        self._events = EventMaker(context.instance, warehouse.project)
        self._planned: set[Step] = {(workflow, self.day) for workflow in self.selected}
        # Only a later op of the same run needs outputs, and they cost far more than plain events.
        self._outputs = set(self._planned) if len(context.job_def.nodes) > 1 else set()
        context.log.addFilter(lambda line: "did not yield or return expected outputs" not in str(line.msg))

    @property
    def day(self) -> date:
        if not self.context.has_partition_key:
            raise dg.Failure("A run loads one period. Choose a partition.", allow_retries=False)
        return period_of(self.graph.topic, self.context.partition_key)

    def period(self, day: date, report: Report) -> Events:
        """For a run that goes on through later periods. The first that fails becomes its partition.

        That is the one that a re-execution asks for.
        """
        if report.problems and not self.total.problems:
            self.context.instance.add_run_tags(self.context.run.run_id, {PARTITION: partition_key(day)})
        return self.report(report)

    def report(self, report: Report) -> Events:
        """Yields its events by period, and within a period each workflow after those that it depends on."""
        outcomes = [
            outcome
            for step, outcome in report.outcomes.items()
            if outcome.result != "unchanged" or step not in self.total.outcomes
        ]
        self.total.add(report)
        for text in filter(None, map(correction_text, report.corrections)):
            self.context.log.info(text)
        if not outcomes:
            return
        self._events.forget()
        outcomes.sort(key=lambda outcome: (outcome.day, self.graph.position[outcome.workflow.name]))
        with self.warehouse.session() as session:
            log = read_log(session, self.graph.values(), outcomes[0].day, outcomes[-1].day)
            for outcome in outcomes:
                entry = log[outcome.workflow, outcome.day]
                yield from (
                    self._loaded(session, outcome, entry)
                    if outcome.ok
                    else self._not_loaded(session, outcome)
                )
            mark_shown(session, {outcome.step: log[outcome.step] for outcome in outcomes if outcome.ok})

    def checks_alone(self) -> Events:
        """Runs the selected checks of the assets that this run does not load. They also count the table anew."""
        chosen = self.context.selected_asset_check_keys
        for workflow in self.graph.values():
            names = {key.name for key in chosen if key.asset_key == asset_key(workflow)}
            if not names or workflow in self.selected:
                continue
            with self.warehouse.session() as session:
                # "Execute all" in the UI names no partition.
                newest = newest_loaded(session, [workflow]).get(workflow, workflow.start)
                day = self.day if self.context.has_partition_key else newest
                if read_log(session, [workflow], day, day)[workflow, day].loaded:
                    checks = run_checks(session, self.graph, workflow, day, recount=True)
                    yield from self._checked(
                        workflow, day, [check for check in checks if check.name in names]
                    )
                elif workflow.is_due(day):
                    outcome = Outcome(workflow, day, "blocked", "it has not loaded, so it has no checks")
                    self.total.outcomes[workflow, day] = outcome

    def conclude(self) -> None:
        """Fails the run unless all of its steps have loaded."""
        if problems := self.total.problems:
            raise dg.Failure(failure_text(problems), allow_retries=False)

    def _loaded(self, session: Session, outcome: Outcome, entry: Entry) -> Events:
        workflow, day = step = outcome.workflow, outcome.day
        if (entry.idle or not entry.loaded) and step not in self._planned:
            return
        event = self._events.materialization(session, outcome, entry)
        if step in self._outputs:
            self._outputs.remove(step)
            yield dg.MaterializeResult(
                asset_key=event.asset_key, metadata=event.metadata, data_version=data_version(entry)
            )
        else:
            yield event
        if entry.loaded:
            for result in self._checked(workflow, day, run_checks(session, self.graph, workflow, day)):
                if step in self._planned or not result.passed or not self._stored_without_run(result):
                    yield result

    def _stored_without_run(self, result: dg.AssetCheckEvaluation) -> bool:
        """Most events of a run of many periods are checks that pass, and outside of a run they cost half as much.

        Dagster takes only one such result for each check and partition. So after a refusal the run has the rest.
        """
        if not self._was_refused:
            try:
                self.context.instance.report_runless_asset_event(result)
            except IntegrityError:
                self._was_refused = True
        return not self._was_refused

    def _not_loaded(self, session: Session, outcome: Outcome) -> Events:
        workflow, day = step = outcome.workflow, outcome.day
        if outcome.result != "failed":
            return
        if outcome.details:
            self.context.log.error(f"{workflow.name} of {day}:\n{outcome.details}")
        if step not in self._planned:
            self._planned.add(step)
            report_planned(self.context.instance, self.context.run, asset_key(workflow), partition_key(day))
        checks = run_checks(session, self.graph, workflow, day, failed=outcome.metrics)
        yield from self._checked(workflow, day, checks)

    def _checked(
        self, workflow: Workflow, day: date, checks: list[Check]
    ) -> Iterator[dg.AssetCheckEvaluation]:
        return self._events.evaluations(workflow, day, checks)
