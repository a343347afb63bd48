"""The sensor `<topic>_due`: it requests one run for all that the plan allows."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dagster as dg

from kms_pipeline.alerts.diagnosis import diagnose_not_repeated
from kms_pipeline.alerts.digests import send_digests
from kms_pipeline.alerts.situation import Situation, not_repeated
from kms_pipeline.defs.home import tick_seconds
from kms_pipeline.defs.partitions import partition_key, partitions_of
from kms_pipeline.defs.reasons import changed_delivery_text
from kms_pipeline.defs.runs import TRIGGER, runs_in_flight
from kms_pipeline.defs.specs import asset_key
from kms_pipeline.defs.sync import Sync
from kms_pipeline.defs.tick_warehouse import tick_warehouse
from kms_pipeline.planning.planner import Planner, back_off, with_back_off
from kms_pipeline.planning.request import Request
from kms_pipeline.planning.series import CatchUp
from kms_pipeline.runner.day import Runner
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Graph, digest
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.locks import topic_is_busy
from kms_pipeline.sql.session import Session
from kms_pipeline.state.migrations import migrate
from kms_pipeline.state.shown import last_attempt
from kms_pipeline.state.ticks import record_tick
from kms_pipeline.state.topics import paused_topics

_PLAN = "kms/plan"
_SYNC_SECONDS = 20  # of a tick, which Dagster by default ends after 60
_READ_ALL_EVERY = 3600  # seconds


def due_sensor(root: Path, defined: Graph, job: Any) -> dg.SensorDefinition:
    name = defined.topic.name

    @dg.sensor(
        name=f"{name}_due",
        job=job,
        description=f"Loads the periods of {name} that are due, in order.",
        minimum_interval_seconds=tick_seconds(),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def due(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            with tick_warehouse(root) as warehouse, warehouse.session() as session:
                answer = _Tick(context, warehouse, session, defined).decide()
        except KmsError as error:
            answer = str(error)
        if isinstance(answer, dg.RunRequest):
            return answer
        context.log.debug(answer)  # At a higher level, each tick would also print it under `kms up`.
        return dg.SkipReason(answer)

    return due


class _Tick:
    def __init__(
        self, context: dg.SensorEvaluationContext, warehouse: Warehouse, session: Session, defined: Graph
    ) -> None:
        self._context, self._warehouse, self._session, self._defined = context, warehouse, session, defined
        self._name = defined.topic.name
        self._graph = warehouse.project.graph(self._name)

    def decide(self) -> dg.RunRequest | str:
        """Returns a request, or else the reason for having none."""
        warehouse, session, name = self._warehouse, self._session, self._name
        migrate(session)
        record_tick(session, name, tick_seconds())
        if runs := runs_in_flight(self._context.instance, session, warehouse.project, name):
            return f"The run {runs[-1][:8]} is in flight."
        if topic_is_busy(session, name):
            return f"Another process is loading {name}."
        paused = name in paused_topics(session)
        series = CatchUp(Runner(warehouse, sleeps=False), [self._graph], retry=with_back_off)
        request = None if paused else series.next_request()
        sync = Sync(self._context.instance, session, warehouse.project, self._graph)
        self._synchronize(sync, will_run=bool(request))
        for line in send_digests(warehouse, [self._graph], unattended=True):
            self._context.log.info(line)
        if paused:
            return f"{name} was rewound, and is left alone until: kms run {name}"
        return self._run_for(request) if request else self._reason(series.last_plan(session), sync)

    def _synchronize(self, sync: Sync, *, will_run: bool) -> None:
        """The cursor holds when the whole history was last read, and a fingerprint of what was last compared."""
        text, _, compared = (self._context.cursor or "").partition(" ")
        read_at, now, fingerprint = (
            int(text) if compared and text.isdecimal() else 0,
            int(time.time()),
            sync.fingerprint(),
        )
        reads_all = now - read_at >= _READ_ALL_EVERY
        if not reads_all and fingerprint == compared:
            return
        older = sync.periods_of_failed_runs(since=read_at) | (
            sync.differing_periods() if reads_all else set()
        )
        # What is stale turns red only if no run is about to load it.
        if sync.apply(older, seconds=_SYNC_SECONDS, only_green=will_run):
            self._context.update_cursor(f"{now if reads_all else read_at} {fingerprint}")

    def _run_for(self, request: Request) -> dg.RunRequest | str:
        keys = [asset_key(workflow) for workflow in request.workflows if workflow.name in self._defined]
        partition, names = partition_key(request.day), [workflow.name for workflow in request.workflows]
        if not keys or not partitions_of(self._defined.topic).has_partition_key(partition):
            return "The spec has new workflows or days. Reload the definitions."
        attempt = last_attempt(self._session, self._graph, request.day)
        plan = digest([self._graph.fingerprint, request.day, names, attempt])
        # An attempt changes the plan's fingerprint, so these runs have ended before they made one.
        futile = self._context.instance.get_run_records(dg.RunsFilter(tags={_PLAN: plan}))
        newest = futile[0].dagster_run.run_id[:8] if futile else "first"
        if (pause := back_off(len(futile))) and datetime.now(UTC) < (
            again := futile[0].update_timestamp + pause
        ):
            return (
                f"{len(futile)} runs for {request.day} have ended before they could load anything: "
                f"see the run {newest}. The next starts at {again:%H:%M} UTC."
            )
        return dg.RunRequest(
            # A count of the runs would repeat a key that is used up, once someone deletes an older run.
            run_key=f"{partition}/{plan}/{newest}",
            partition_key=partition,
            asset_selection=keys,
            tags={TRIGGER: "sensor", _PLAN: plan},
        )

    def _reason(self, planner: Planner, sync: Sync) -> str:
        session, project, graph, topic = (
            self._session,
            self._warehouse.project,
            self._graph,
            self._graph.topic,
        )
        situation = Situation(planner)
        lines = [step.describe("dagster") for step in [*situation.causes, *situation.steps][:1]]
        lines += [changed_delivery_text(graph, *step) for step in planner.resent()[:1]]
        outdated = not_repeated(session, project, graph, sync.first, sync.newest)
        lines += [diagnose_not_repeated(*step).describe("dagster") for step in outdated[:1]]
        if lines:
            return "\n".join(lines)
        last, label = planner.last_days[topic.name], topic.calendar.label
        if not topic.enabled:
            return f"{topic.name} is disabled."
        if last < topic.start:
            return f"The first {topic.every}, {label(topic.start)}, is due on {topic.due_on(topic.start)}."
        return f"All is loaded, up to {label(last)}."
