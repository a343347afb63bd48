"""Executes an erasure: first the warehouse, then the archive, and then a rebuild that makes all counts add up.

Each part can be done again, so the same command finishes an erasure that was killed.
"""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import date

from kms_pipeline.erasure.erasing import (
    Erased,
    copies_left,
    erase_in_archive,
    erase_in_warehouse,
    out_of_reach,
)
from kms_pipeline.erasure.files import clear_arrivals
from kms_pipeline.erasure.finding import Findings
from kms_pipeline.erasure.hub import HubRows
from kms_pipeline.erasure.reach import erased_along, groups_reading
from kms_pipeline.parse.keys import Key
from kms_pipeline.planning.sequence import Group
from kms_pipeline.runner.prepare import follow_spec, holding_topic
from kms_pipeline.runner.repair import lost_in_rebuild, rebuild
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.erasures import name_of, set_finished
from kms_pipeline.state.log import read_log
from kms_pipeline.state.migrations import migrate
from kms_pipeline.state.snapshots import vacuum_hashes
from kms_pipeline.steps.base import Listener


def erase(
    warehouse: Warehouse, stage: Workflow, keys: list[Key], listener: Listener, *, dry_run: bool = False
) -> Erased:
    project, erased, keep = warehouse.project, Erased(), not dry_run
    stages = erased_along(project, stage)
    groups = dict(groups_reading(project, stages))
    with warehouse.session() as session:
        migrate(session)
        with ExitStack() as held:
            for topic in groups if keep else ():
                held.enter_context(holding_topic(warehouse, project.graph(topic), listener))
                _check_shapes(session, project, project.graph(topic), stages)
            for loss in lost_in_rebuild(session, [group for own in groups.values() for group in own]):
                raise UsageError(
                    f"Nothing was erased. An erasure ends in a rebuild, in which {loss}. "
                    "Change the spec back, or run 'kms rebuild' first."
                )
            for one in stages if keep else ():
                # Each file counts as checked afterwards, so none may be left that holds an earlier key.
                for warning in clear_arrivals(session, project, one, None):
                    erased.out_of_reach += [warning] if isinstance(warning, str) else []
            hub = held.enter_context(HubRows(project))
            findings = Findings(session, project, stage, keys, listener.progress, hub.select)
            was_killed = any(findings.unfinished.values())
            erase_in_warehouse(session, project, findings, erased, keep=keep)
            is_loaded = bool(erased.rows) or any(
                f.used_by for t in findings.tables.values() for f in t.naming
            )
            hub.erase(findings, erased, keep=keep)
            erase_in_archive(session, project, findings, erased, keep=keep)
        for topic, own in groups.items() if is_loaded or was_killed else ():
            _reload(session, warehouse, project.graph(topic), own, erased, listener if keep else None)
        if keep and not erased.problems:
            for name in map(name_of, stages):
                set_finished(session, name, findings.key_set(name).hashes, finished=True)
            _vacuum(session, findings)
        if not erased.problems:
            erased.out_of_reach += copies_left(session, project, findings, is_done=keep)
    erased.out_of_reach += out_of_reach(project, findings)
    return erased


def _check_shapes(session: Session, project: Project, graph: Graph, stages: list[Workflow]) -> None:
    """The stored key has to be the spec's, or other rows than the wanted ones would be found."""
    tables = [stage.subtopic for stage in stages if stage.topic is graph.topic]
    for error in follow_spec(session, project, graph, tables).values():
        raise UsageError(f"Nothing was erased, because a table does not fit its spec. {error}")


def _reload(
    session: Session,
    warehouse: Warehouse,
    graph: Graph,
    groups: Sequence[Group],
    erased: Erased,
    listener: Listener | None,
) -> None:
    """Without a listener it only says what it would do. A period that has failed or is missing stays so."""
    members = [workflow for group in groups for workflow in group]
    stages = [graph.layer("stage", workflow) for workflow in members if workflow.traits.loads_delivery]
    loaded = {
        step
        for step, entry in read_log(session, [*members, *stages], date.min).entries.items()
        if entry.loaded
    }
    groups = [group for group in groups if any(workflow in group for workflow, _ in loaded)]
    if listener and groups:
        report = rebuild(warehouse, graph, groups, str(uuid.uuid4()), listener, among=frozenset(loaded))
        erased.problems += [
            f"{graph.topic.name}/{o.workflow.name} of {o.day}: {o.message}" for o in report.problems[:1]
        ]
    erased.reloaded += [f"{graph.topic.name}/{workflow.name}" for group in groups for workflow in group]


def _vacuum(session: Session, findings: Findings) -> None:
    """Deleted rows stay in a table's pages until a vacuum, and in its statistics until they are renewed."""
    for stage in findings.tables:
        for relation, _ in findings.rows_of(stage).relations():
            session.run(f"VACUUM (ANALYZE) {relation}")
    vacuum_hashes(session)
