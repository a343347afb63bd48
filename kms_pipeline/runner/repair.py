"""Repairs beside a period's run: a rewind is a correction's undo alone, and a rebuild is a replay from the start."""

from collections.abc import Sequence
from datetime import date

from kms_pipeline.planning.driver import Driver
from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.logs import LogReader
from kms_pipeline.planning.request import Correction, Report, Request, steps_of
from kms_pipeline.planning.sequence import Group, spare_baselines, too_old
from kms_pipeline.planning.staleness import outdated_readers
from kms_pipeline.runner.execution import Execution
from kms_pipeline.runner.prepare import clean_up, follow_spec, holding_topic
from kms_pipeline.runner.transactions import load_transaction
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.baselines import read_baselines
from kms_pipeline.state.entries import mark_absent_readers_stale, mark_rewound, mark_stale, write_version
from kms_pipeline.state.log import Step, newest_loaded, read_log
from kms_pipeline.state.topics import set_paused
from kms_pipeline.steps.base import Listener
from kms_pipeline.tables.shapes import ShapeError
from kms_pipeline.tables.undo import undo


def rewind(warehouse: Warehouse, graph: Graph, to: date, listener: Listener) -> Correction:
    """Goes back to the end of that period. The result's `replayed` are the steps that were taken out."""
    first, project = graph.topic.calendar.next(to), warehouse.project
    # What must not be repeated unasked keeps its entries.
    undone = [workflow for workflow in graph.values() if workflow.repeats or workflow.traits.reads_source]
    with (
        holding_topic(warehouse, graph, listener) as session,
        load_transaction(session, graph, undone, correcting=True),
    ):
        facts = Facts(project, Request(graph, first, frozenset()), session.now()).with_log(
            session, LogReader(), first
        )
        for group in graph.groups:
            if error := too_old(facts, group, first):
                raise error
        for group in graph.groups:
            undo(session, spare_baselines(facts, dict.fromkeys(group, first)))
        mark_rewound(session, undone, first)
        changed = dict.fromkeys(graph.values(), first)
        outdated = outdated_readers(facts, changed)
        stale = [step for step in outdated.stale if step[0] not in undone]
        mark_stale(session, stale)
        mark_absent_readers_stale(session, project, graph, changed)
        set_paused(session, graph.topic.name, True)
    entries = facts.log.entries.items()
    loaded = [
        (w, day) for (w, day), entry in entries if w.topic is graph.topic and day >= first and entry.loaded
    ]
    kept = {step for step in (*outdated.not_repeated, *loaded) if step[0] not in undone}
    return Correction(
        [step for step in loaded if step[0] in undone], {}, stale, sorted(kept, key=lambda step: step[1])
    )


def pin_skips(warehouse: Warehouse, request: Request, listener: Listener) -> None:
    """A period that is not loaded may have to wait for its turn. Its skip is stored, and holds when that comes."""
    with holding_topic(warehouse, request.graph, listener) as session:
        facts = Facts(warehouse.project, request, session.now()).with_log(
            session, LogReader(), request.first_day
        )
        for step in sorted(
            (step for step in request.steps if step[0].traits.reads_source), key=lambda step: step[1]
        ):
            if not facts.log[step].loaded:
                seen = Execution(warehouse, "", listener).observe(session, facts, step)
                assert seen.version
                write_version(session, *step, seen.version, seen.state)


def rebuild(
    warehouse: Warehouse,
    graph: Graph,
    groups: Sequence[Group],
    run_id: str,
    listener: Listener,
    *,
    accept: bool = False,
    among: frozenset[Step] | None = None,
) -> Report:
    """Loads each group again from the archive, under today's spec, in one transaction.

    Missing periods up to the topic's newest load along with it, unless they are not `among` the given steps.
    """
    project, topic, execution = warehouse.project, graph.topic, Execution(warehouse, run_id, listener)
    members = {workflow for group in groups for workflow in group}
    tables = [name for name in topic.tables if graph[f"raw/{name}"] in members]
    workflows = [*members, *(graph[f"stage/{table}"] for table in tables)]
    with holding_topic(warehouse, graph, listener) as session:
        loaded = newest_loaded(session, (workflow for workflow in graph.values() if workflow.is_undoable))
        newest = max(loaded.values(), default=topic.calendar.previous(topic.start))
        steps = steps_of(workflows, topic.calendar.between(topic.start, newest))
        steps = steps if among is None else steps & among
        request = Request(graph, newest, steps, unattended=True, rebuild=True, accept=accept)
        # The rebuild itself gives a table a shape that it could not take while it had rows.
        found = follow_spec(session, project, graph, tables)
        mismatches = {name: error for name, error in found.items() if not isinstance(error, ShapeError)}
        facts = Facts(project, request, session.now(), mismatches).with_log(
            session, LogReader(), request.first_day
        )
        driver = Driver(facts, execution)
        for group in groups:
            driver.rebuild(group)
        report = driver.report
        clean_up(warehouse, graph, execution.attempts, report, listener, prunes=report.has_loaded)
    return report


def lost_in_rebuild(session: Session, groups: Sequence[Group]) -> list[str]:
    """Says which rows a rebuild would drop, because a `start` or an `end` has moved past them."""
    members = [workflow for group in groups for workflow in group if workflow.accumulates]
    baselines, lost = read_baselines(session, members), []
    for workflow in members:
        calendar, end = workflow.topic.calendar, workflow.end
        outside = {"before its start": (date.min, calendar.previous(workflow.start))}
        outside |= {"after its end": (calendar.next(end), date.max)} if end else {}
        for where, span in outside.items():
            if days := [
                day
                for (_, day), e in read_log(session, [workflow], *span).entries.items()
                if e.loaded and not e.idle
            ]:
                lost.append(
                    f"{workflow.name} loses what it has loaded from {min(days)} to {max(days)}, {where}"
                )
        if workflow.traits.loads_delivery and baselines.get(workflow, date.max) < workflow.start:
            lost.append(
                f"{workflow.name} loses its baseline of {baselines[workflow]}, which no archived file holds"
            )
    return lost
