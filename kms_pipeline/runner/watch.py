"""Notices when the source of a day that is staged holds other bytes. They are archived, not loaded."""

from contextlib import suppress
from dataclasses import replace
from datetime import date

from kms_pipeline.hub.load_report import report_to_hubs
from kms_pipeline.planning.gate import has_reached_raw
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.entries import write_source_state
from kms_pipeline.state.log import read_log, recent_etags
from kms_pipeline.state.versions import UNSEEN, InputVersion, SourceState
from kms_pipeline.storage.archive import Archive
from kms_pipeline.storage.listing import find, settled


def watch(session: Session, project: Project, graph: Graph) -> None:
    """Looks back `undo_days`, and reads a file only if its name, size or time has changed."""
    report_to_hubs(session, project, graph)
    for stage in graph.values():
        if (
            stage.kind == "stage"
            and stage.enabled
            and stage.table.file
            and not graph.topic.hub_of(stage.table)
        ):
            # An outage hides a changed file only until the next look. It is the load that reports it.
            with suppress(KmsError):
                _watch_table(session, project, graph, stage)


def _watch_table(session: Session, project: Project, graph: Graph, stage: Workflow) -> None:
    etags = recent_etags(session, stage, project.settings.undo_days, None)
    days = [day for day in etags if not stage.is_day_off(day)]
    if stage.table.is_reference_file:
        # Its new bytes belong to the next day, unless they mend a day that did not load.
        log = read_log(session, [stage, graph.layer("raw", stage)], min(days, default=date.max))
        days = [day for day in days if not has_reached_raw(graph, log, stage, day)]
    listings = find(project, stage.topic, stage.table, days)
    changed = {
        day: listing
        for day, listing in listings.items()
        if listing.etag != etags[day] and (listing.files or etags[day])
    }
    for day, listing in settled(project, stage.topic, stage.table, changed).items():
        if listing.files and listing.waits_for:
            continue
        old = read_log(session, [stage], day, day)[stage, day].observed
        parts = (
            Archive(project).store(stage.topic.name, stage.subtopic, day, listing) if listing.files else ()
        )
        observed = SourceState(InputVersion(parts).checksums) if old == UNSEEN else old or SourceState()
        resent = bool(parts) and InputVersion(parts).checksums != observed.checksums
        write_source_state(
            session, stage, day, replace(observed, etag=listing.etag, resent=resent), replacing=old
        )
