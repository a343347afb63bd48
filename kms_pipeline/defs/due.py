"""The sensor `<topic>_due`: it requests one run for all that the plan allows."""

import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dagster as dg

from kms_pipeline.alerts.digests import send_digests
from kms_pipeline.defs.home import tick_seconds
from kms_pipeline.defs.missed import missed_steps, show_steps
from kms_pipeline.defs.partitions import partition_key, partitions_of
from kms_pipeline.defs.runs import TRIGGER, runs_in_flight
from kms_pipeline.defs.specs import asset_key
from kms_pipeline.planning.planner import Planner, back_off, with_back_off
from kms_pipeline.planning.request import Request
from kms_pipeline.planning.series import CatchUp
from kms_pipeline.runner.day import Runner
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import load_project
from kms_pipeline.spec.workflows import Graph, digest
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.locks import topic_is_busy
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import unshown_steps
from kms_pipeline.state.migrations import migrate
from kms_pipeline.state.topics import paused_topics

_PLAN = "kms/plan"
_SHOWING = 20  # seconds of a tick, which Dagster by default ends after 60
_COMPARE_EVERY = 3600  # seconds


def due_sensor(root: Path, defined: Graph, job: Any) -> dg.SensorDefinition:
    name = defined.topic.name

    @dg.sensor(
        name=f"{name}_due",
        job=job,
        description=f"Loads the days of {name} that are due, in order.",
        minimum_interval_seconds=tick_seconds(),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def due(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            # The spec is read for each tick, as it is for each run, so that the two agree after an edit.
            with closing(Warehouse(load_project(root))) as warehouse, warehouse.session() as session:
                return _Tick(context, warehouse, session, defined).decide()
        except KmsError as error:
            return dg.SkipReason(str(error))

    return due


class _Tick:
    def __init__(
        self, context: dg.SensorEvaluationContext, warehouse: Warehouse, session: Session, defined: Graph
    ) -> None:
        self._context, self._warehouse, self._session, self._defined = context, warehouse, session, defined
        self._name = defined.topic.name
        self._graph = warehouse.project.graph(self._name)

    def decide(self) -> dg.RunRequest | dg.SkipReason:
        warehouse, session, name = self._warehouse, self._session, self._name
        migrate(session)
        if runs := runs_in_flight(self._context.instance, session, warehouse.project, name):
            return dg.SkipReason(f"The run {runs[-1][:8]} is in flight.")
        if topic_is_busy(session, name):
            return dg.SkipReason(f"Another process is loading {name}.")
        self._show_missed()
        paused = name in paused_topics(session)
        request = (
            None
            if paused
            else CatchUp(Runner(warehouse, sleeps=False), [self._graph], retry=with_back_off).next_request()
        )
        for line in send_digests(warehouse, [self._graph], unattended=True):
            self._context.log.info(line)
        if paused:
            return dg.SkipReason(f"{name} was rewound, and is left alone until: kms run {name}")
        return self._run_for(request) if request else dg.SkipReason(self._first_cause())

    def _show_missed(self) -> None:
        """The cursor is the time at which all of the log was last held against Dagster's partitions."""
        instance, session, graph = self._context.instance, self._session, self._graph
        cursor = self._context.cursor or ""
        if cursor.isdecimal() and time.time() - int(cursor) < _COMPARE_EVERY:
            show_steps(
                instance, session, self._warehouse.project, graph, unshown_steps(session, graph), _SHOWING
            )
        elif show_steps(
            instance,
            session,
            self._warehouse.project,
            graph,
            missed_steps(instance, session, graph),
            _SHOWING,
        ):
            self._context.update_cursor(str(int(time.time())))

    def _run_for(self, request: Request) -> dg.RunRequest | dg.SkipReason:
        keys = [asset_key(workflow) for workflow in request.workflows if workflow.name in self._defined]
        if not keys or not partitions_of(self._defined.topic).has_partition_key(partition_key(request.day)):
            return dg.SkipReason("The spec has new workflows or days. Reload the definitions.")
        plan = self._fingerprint(request)
        # An attempt changes the plan's fingerprint, so these runs have ended before they came to one.
        futile = self._context.instance.get_run_records(dg.RunsFilter(tags={_PLAN: plan}))
        if pause := back_off(len(futile)):
            again = futile[0].update_timestamp + pause
            if datetime.now(UTC) < again:
                return dg.SkipReason(
                    f"{len(futile)} runs for {request.day} have ended before they could load anything: "
                    f"see the run {futile[0].dagster_run.run_id[:8]}. The next starts at {again:%H:%M} UTC."
                )
        return dg.RunRequest(
            run_key=f"{request.day}/{plan}/{len(futile) + 1}",
            partition_key=partition_key(request.day),
            asset_selection=keys,
            tags={TRIGGER: "sensor", _PLAN: plan},
        )

    def _fingerprint(self, request: Request) -> str:
        last_attempt = self._session.value(
            """
            SELECT max(id) FROM etl.run_log
            WHERE topic = :topic AND data_date = :day AND status <> 'withdrawn'
            """,
            topic=self._name,
            day=request.day,
        )
        names = [workflow.name for workflow in request.workflows]
        return digest([self._graph.fingerprint, request.day, names, last_attempt])

    def _first_cause(self) -> str:
        topic = self._graph.topic
        planner = Planner(
            self._session, self._warehouse.project, [self._graph], retry=with_back_off, sleep=False
        )
        if step := next(planner.steps(), None):
            return (step.cause or step).sentence
        last = planner.last_days[topic.name]
        if not topic.enabled:
            return f"{topic.name} is disabled."
        if last < topic.start:
            return f"The first day, {topic.start}, is due on {topic.due_on(topic.start)}."
        return f"All is loaded, up to {last}."
