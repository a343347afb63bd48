"""Repairs beside a day's run: a rewind is the correction's undo alone, a rebuild its replay from the start."""

from collections.abc import Sequence
from datetime import date

from kms_pipeline.planning.request import Correction, Report, Request, steps_of
from kms_pipeline.planning.sequence import Group, Place, too_old
from kms_pipeline.runner.correction import Replay
from kms_pipeline.runner.load import Load
from kms_pipeline.runner.prepare import follow_spec, holding_topic, prune
from kms_pipeline.runner.staleness import outdate_readers
from kms_pipeline.runner.tasks import glance, task_for
from kms_pipeline.spec.relations import Relations
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.entries import mark_rewound, write_version
from kms_pipeline.state.log import Log, newest_loaded, read_log
from kms_pipeline.state.topics import set_paused, set_undo_reach
from kms_pipeline.state.versions import UNCHANGED, InputVersion
from kms_pipeline.steps.base import Listener, Task
from kms_pipeline.tables import shapes
from kms_pipeline.tables.undo import undo


def rewind(warehouse: Warehouse, graph: Graph, to: date, listener: Listener) -> Correction:
    """Back to the end of that day. The result's `replayed` are the steps that were taken out."""
    first = graph.topic.calendar.next(to)
    load = Load(warehouse, Request(graph, first, frozenset()), "", listener)
    # What must not be repeated unasked keeps its entries.
    undone = [workflow for workflow in graph.values() if workflow.repeats or workflow.kind == "stage"]
    with (
        holding_topic(warehouse, graph, listener) as session,
        load.transaction(session, undone, correcting=True),
    ):
        for group in graph.groups:
            if error := too_old(session, load.project, graph, group, first):
                raise error
        loaded = [
            step for step, entry in read_log(session, graph.values(), first).entries.items() if entry.loaded
        ]
        for group in graph.groups:
            undo(session, dict.fromkeys(group, first))
        mark_rewound(session, undone, first)
        stale, others = outdate_readers(
            session, warehouse.project, graph, dict.fromkeys(graph.values(), first)
        )
        set_paused(session, graph.topic.name, True)
    kept = {*others, *(step for step in loaded if step[0] not in undone)}
    return Correction(
        [step for step in loaded if step[0] in undone], {}, stale, sorted(kept, key=lambda step: step[1])
    )


def pin_skips(warehouse: Warehouse, request: Request, listener: Listener) -> None:
    """A day that is not loaded may have to wait for its turn. Its skip is pinned, and holds when that comes."""
    load = Load(warehouse, request, "", listener)
    with holding_topic(warehouse, request.graph, listener) as session:
        for stage, day in (step for step in request.steps if step[0].kind == "stage"):
            write_version(
                session, stage, day, InputVersion(skip="asked", reason=request.skip), glance(load, stage, day)
            )


def rebuild(
    warehouse: Warehouse,
    graph: Graph,
    groups: Sequence[Group],
    run_id: str,
    listener: Listener,
    *,
    accept: bool = False,
) -> Report:
    """Each group again from the archive, under today's spec, as one transaction."""
    with holding_topic(warehouse, graph, listener) as session:
        undoable = [workflow for workflow in graph.values() if workflow.is_undoable]
        newest = max(
            newest_loaded(session, undoable).values(),
            default=graph.topic.calendar.previous(graph.topic.start),
        )
        days = graph.topic.calendar.between(graph.topic.start, newest)
        tables = {workflow.subtopic for group in groups for workflow in group if workflow.is_layer}
        workflows = [
            w for w in graph.values() if (w.subtopic in tables if w.is_layer else any(w in g for g in groups))
        ]
        load = Load(
            warehouse,
            Request(graph, newest, steps_of(workflows, days), unattended=True, rebuild=True, accept=accept),
            run_id,
            listener,
        )
        follow_spec(load, session)
        load.mismatches = {table: error for table, error in load.mismatches.items() if table not in tables}
        for group in groups:
            _Rebuild(load, group).run()
        prune(load, session)
    return load.report


class _Rebuild(Replay):
    """Its undo is to empty the tables. Missing days up to the topic's newest load along with it."""

    def _is_needed(self, asked: list[Task]) -> bool:
        return True

    def _read_log(self, session: Session) -> Log:
        return self.load.read_log(session, date.min, date.max)

    def _head(self, session: Session) -> Place:
        return self.load.request.day, len(self.graph)

    def _replayed(self, log: Log, workflow: Workflow, day: date) -> Task:
        """A start that has moved may have left the bytes of a reference file behind."""
        if workflow.kind != "raw" or day != workflow.start or log[workflow, day].version != UNCHANGED:
            return super()._replayed(log, workflow, day)
        stage = self.graph.layer("stage", workflow)
        versions = {
            d: e.version
            for (w, d), e in log.entries.items()
            if w is stage and d < day and e.version and e.version.parts
        }
        version = versions[max(versions)] if versions else UNCHANGED
        task = task_for(self.load, log, workflow, day, version)
        task.staging = task_for(self.load, log, stage, day, version)
        return task

    def _may_undo(self, session: Session, day: date) -> bool:
        return True

    def _first_days(self, asked: list[Task]) -> dict[Workflow, date]:
        return {workflow: workflow.start for workflow in self.group}

    def _changed(self, asked: list[Task]) -> dict[Workflow, date]:
        return self._first_days(asked)

    def _prepare(self, session: Session, tasks: list[Task]) -> None:
        self._check_archive(tasks)

    def _undo_and_replay(self, session: Session, asked: list[Task], tasks: list[Task]) -> None:
        for workflow in self.group:
            names = Relations.of(workflow)
            if workflow.kind == "raw":
                shapes.apply(session, shapes.reshaping(session, workflow))
            else:
                found = [
                    table
                    for table in (names.refined, names.images("refined"))
                    if stored_columns(session, table)
                ]
                shapes.apply(session, [f"DELETE FROM {table}" for table in found])
            # A start that has moved leaves days that a clean load would not have.
            mark_rewound(session, [workflow], date.min, workflow.topic.calendar.previous(workflow.start))
        set_undo_reach(session, self.group, None)
        self._make_tables(session, tasks)
        self._replay(session, tasks)
