"""`kms hub refresh`: an instance gives up what it may no longer see, in its tables and in its archive.

The hub reports the exposure until the last step, so a refresh that was killed or failed is simply run again.
"""

import uuid
from collections.abc import Iterator

from kms_pipeline.hub.connection import batches_of, pulling_stages
from kms_pipeline.hub.refresh import Refreshed, RemovedKeys, departed_condition, refresh_table
from kms_pipeline.planning.request import Report
from kms_pipeline.runner import repair
from kms_pipeline.runner.prepare import holding_topic
from kms_pipeline.spec.relations import Relations
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.hub_instance import forget_named_values, pulled_versions, replace_version
from kms_pipeline.state.shapes import forgetting_staged
from kms_pipeline.state.versions import Part
from kms_pipeline.steps.base import Listener
from kms_pipeline.storage.archive import Archive


def refresh(
    warehouse: Warehouse, listener: Listener, *, accept: bool = False
) -> Iterator[tuple[Graph, list[Refreshed], Report | None]]:
    """Yields for each topic of a hub what was refreshed, and the report of its rebuild if it needed one."""
    project, archive = warehouse.project, Archive(warehouse.project)
    removed: RemovedKeys = {}
    for graph in project.graphs.values():
        if not (stages := [stage for stage in pulling_stages(graph) if stage.enabled]):
            continue
        with holding_topic(warehouse, graph, listener) as session:
            tables = [refresh_table(project, session, stage, removed) for stage in stages]
            with session.transaction():
                for table in tables:
                    _take_over(session, table)
            outdated = [stage for stage in stages if _outdated_files(session, archive, stage)]
        groups = [
            group for group in graph.groups if any(graph.layer("raw", one) in group for one in outdated)
        ]
        report = None
        if groups:
            report = repair.rebuild(warehouse, graph, groups, str(uuid.uuid4()), listener, accept=accept)
        if not (report and report.problems):
            with holding_topic(warehouse, graph, listener) as session:
                for table in tables:
                    if table.stage in outdated:
                        forget_named_values(session, table.stage)
                    for part in _outdated_files(session, archive, table.stage):
                        archive.remove(part)
                    with batches_of(project, table.stage) as batches:
                        batches.end_refresh(table.number)
        yield graph, tables, report


def _take_over(session: Session, table: Refreshed) -> None:
    """Puts the new input versions into the log, and empties what a rebuild would leave as it is."""
    if not table.versions:
        return
    stage, names = table.stage, Relations.of(table.stage)
    for period, version in table.versions.items():
        replace_version(session, stage, period, version)
    session.run(forgetting_staged(stage))
    for relation in (names.stage, names.noted_keys):
        if stored_columns(session, relation):
            session.run(f"TRUNCATE {relation}")
    if table.has_other_keys or table.departed:
        condition = "true" if table.has_other_keys else departed_condition(stage.table, table.departed)
        for numbers in (names.surrogates, names.version_keys):
            if stored_columns(session, numbers):
                session.run(f"DELETE FROM {numbers} WHERE {condition}")


def _outdated_files(session: Session, archive: Archive, stage: Workflow) -> list[Part]:
    """The pulled files that no period loads."""
    used = {part.path for version in pulled_versions(session, stage).values() for part in version.parts}
    files = (part for _, part in archive.versions(stage.topic.name, stage.subtopic))
    return [part for part in files if part.is_pulled and part.path not in used]
