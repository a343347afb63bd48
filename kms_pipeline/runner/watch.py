"""Notices when the source of a day that is staged holds other bytes. They are archived, not loaded."""

from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta

from kms_pipeline.deliveries.archive import Archive
from kms_pipeline.deliveries.sources import find, settled
from kms_pipeline.runner.gate import has_reached_raw, is_day_off
from kms_pipeline.runner.hub_report import report_to_hubs
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.warehouse.entries import write_look
from kms_pipeline.warehouse.log import read_log, recent_stamps
from kms_pipeline.warehouse.pins import UNSEEN, Look, Pin
from kms_pipeline.warehouse.session import Session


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
    stamps = recent_stamps(session, stage, timedelta(days=project.settings.undo_days))
    days = [day for day in stamps if not is_day_off(stage, day)]
    if stage.table.is_reference_file:
        # Its new bytes belong to the next day, unless they mend a day that did not load.
        log = read_log(session, [stage, graph.layer("raw", stage)], min(days, default=date.max))
        days = [day for day in days if not has_reached_raw(graph, log, stage, day)]
    offers = find(project, stage.topic, stage.table, days)
    changed = {
        day: offer
        for day, offer in offers.items()
        if offer.stamp != stamps[day] and (offer.files or stamps[day])
    }
    for day, offer in settled(project, stage.topic, stage.table, changed).items():
        if offer.files and offer.waits_for:
            continue
        old = read_log(session, [stage], day, day)[stage, day].look
        parts = Archive(project).store(stage.topic.name, stage.subtopic, day, offer) if offer.files else ()
        look = Look(Pin(parts).checksums) if old == UNSEEN else old or Look()
        resent = bool(parts) and Pin(parts).checksums != look.checksums
        write_look(session, stage, day, replace(look, stamp=offer.stamp, resent=resent), replacing=old)
