"""Notices when the source of a staged period holds other bytes. They are archived, and not loaded."""

from datetime import date, timedelta

from kms_pipeline.erasure.arrivals import clear_left_files, clear_new_files
from kms_pipeline.planning.logs import LogReader
from kms_pipeline.planning.observing import changed_sources
from kms_pipeline.runner.prepare import tell_sources
from kms_pipeline.sources.base import Source
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import drop_retry_state
from kms_pipeline.state.entries import write_source_state
from kms_pipeline.state.log import read_log
from kms_pipeline.state.topics import take_turn_to_watch
from kms_pipeline.state.versions import InputVersion
from kms_pipeline.storage.listing import Listing

# A sensor lists this many of the newest periods at each tick, and all within `undo_days` only now and then.
_RECENT = 100
_ALL_EVERY = timedelta(minutes=5)


def watch(session: Session, project: Project, graph: Graph, *, sleep: bool = True) -> list[str]:
    """Returns warnings. A sensor does not `sleep`, and sees a young file at a later tick."""

    def archive(source: Source, day: date, listing: Listing) -> InputVersion:
        return source.archive(session, day, listing)

    topic, most, warnings = graph.topic, None, clear_left_files(session, project, graph)
    is_long = topic.calendar.undo_limit(topic.start, project.settings.undo_days) < topic.calendar.previous(
        topic.start, _RECENT
    )
    if not sleep and is_long and not take_turn_to_watch(session, topic.name, _ALL_EVERY):
        most = _RECENT
    for (stage, day), entry, state in changed_sources(
        session, LogReader(), project, graph, archive, warnings.append, sleep=sleep, most=most
    ):
        warnings += clear_new_files(session, project, [(stage, day)])
        write_source_state(session, stage, day, state, replacing=entry.observed)
        if not state.resent:
            # The loaded file is back, so a correction that failed with another one needs no more attention.
            members = (stage, *graph.group(graph.layer("raw", stage)))
            for step, logged in read_log(session, members, day, day).entries.items():
                if logged.fresh:
                    drop_retry_state(session, *step)
    return warnings + tell_sources(session, project, graph)
