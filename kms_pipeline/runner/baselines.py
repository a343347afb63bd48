"""Takes a group back to its baselines for a rebuild, and moves them forward as the archive is pruned."""

from collections.abc import Mapping
from datetime import date

from kms_pipeline import steps
from kms_pipeline.erasure.reach import is_being_erased
from kms_pipeline.planning.baselines import Baselines, baseline_of, lacks_baseline
from kms_pipeline.planning.sequence import Group
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relation, Relations
from kms_pipeline.spec.workflows import Workflow, digest
from kms_pipeline.sql import citus
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.layouts import period_column
from kms_pipeline.state.baselines import log_baseline, set_baselines
from kms_pipeline.state.entries import write_idle
from kms_pipeline.state.log import first_under_another_spec
from kms_pipeline.steps.base import Task, Work
from kms_pipeline.tables import shapes
from kms_pipeline.tables.form import form_of
from kms_pipeline.tables.taking_over import Existing, TakeOver
from kms_pipeline.tables.target import Target
from kms_pipeline.tables.undo import undo


def reset(work: Work, group: Group, baselines: Baselines) -> None:
    """Leaves each table of a group with today's shape, and with the rows of its baseline or with none."""
    session, graph = work.session, work.graph
    if graph.spans_nodes:
        citus.use_one_connection_per_worker(session)  # It may have to create users' views again.
    firsts = {w: first for w in group if (first := baseline_of(graph, baselines, w))}
    raws = [workflow for workflow in firsts if workflow.traits.loads_delivery]
    reshaped = any(
        shapes.pending_changes(session, raw, work.project.settings.undo_days).problems for raw in raws
    )
    for raw in raws if reshaped else ():
        _check_convertible(work, raw)
    outdated = first_under_another_spec(session, list(firsts)) if firsts else {}
    is_erasing = bool(firsts) and is_being_erased(session, work.project, group[0])
    if firsts:
        undo(session, {workflow: firsts.get(workflow, max(firsts.values())) for workflow in group})
    copies = {raw: _copy(work, raw) for raw in raws if reshaped}

    def is_kept(workflow: Workflow) -> bool:
        """Rows that cannot be worked out again stay as they are, whatever has changed."""
        if workflow not in firsts or workflow in copies:
            return False
        if not workflow.traits.is_derived or not (workflow.is_layer or workflow.key):
            return True
        changed = outdated.get(workflow, date.max) < firsts[workflow] or lacks_baseline(
            graph, baselines, workflow
        )
        # A derived row may hold a copy of what is being erased.
        return not (reshaped or changed or is_erasing) and baselines[workflow] > workflow.start

    emptied = [workflow for workflow in group if not is_kept(workflow)]
    for workflow in emptied:
        shapes.empty(session, workflow)
    set_baselines(
        session, {workflow: firsts.get(workflow) for workflow in group if workflow in (*baselines, *firsts)}
    )
    for raw, existing in copies.items():
        TakeOver(session, raw, firsts[raw], work.run_id, existing).write()
    derive(
        work, {workflow: firsts[workflow] for workflow in emptied if workflow in firsts and workflow.is_layer}
    )
    log_baselines(work, {workflow: first for workflow, first in firsts.items() if workflow.accumulates})


def derive(work: Work, firsts: Mapping[Workflow, date]) -> None:
    """Fills the empty refined tables among these from raw's baseline, period by period."""
    for refined in (workflow for workflow in firsts if workflow.traits.is_derived):
        topic, options = refined.topic, refined.table.refined
        stored = work.session.rows(
            f"SELECT DISTINCT {period_column(topic)} FROM {Relations.of(refined).raw} ORDER BY 1"
        )
        periods = [topic.calendar.period(period) for (period,) in stored]
        for day in periods[-1:] if options and options.refresh == "all" else periods:
            task = Task(refined, day, accepted=True, recount=False)
            steps.prepare(work, task)
            steps.run(work, task)
            task.buffer.close()


def log_baselines(work: Work, firsts: Mapping[Workflow, date]) -> None:
    """The next period's counts start from the baseline's, and the periods before it count as done."""
    for workflow, first in firsts.items():
        table = Target(work.session, workflow, first, "")
        log_baseline(
            work.session, workflow, first, table.real_count() if workflow.is_layer and table.columns else None
        )
        calendar = workflow.topic.calendar
        if workflow.is_layer and workflow.traits.is_derived and first > workflow.start:
            write_idle(
                work.session,
                [(workflow, day) for day in calendar.between(workflow.start, calendar.previous(first))],
            )


def _check_convertible(work: Work, raw: Workflow) -> None:
    old = shapes.stored_shape(work.session, raw)
    if old and old.options.get("history.valid_from") != raw.table.dated_by:
        raise KmsError(
            f"'history.valid_from' of {raw.subtopic} has changed, and its versions from before the baseline cannot "
            "be dated again. Change it back, or adopt the rows into a table with a new name."
        )


def _copy(work: Work, raw: Workflow) -> Existing:
    def copied(relation: Relation) -> Relation:
        columns = stored_columns(work.session, relation)
        copy = form_of(work.session, raw).single_scratch(f"baseline_{digest(relation.label)}", columns)
        work.session.run(f"INSERT INTO {copy} SELECT * FROM {relation}")
        return copy

    names, old = Relations.of(raw), shapes.stored_shape(work.session, raw)
    has_history = raw.table.history and old and old.history
    return Existing(copied(names.raw), copied(names.history) if has_history else None, is_own=True)
