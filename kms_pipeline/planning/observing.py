"""Observes sources: for a step that is to run, and for loaded periods whose delivery may have changed.

The caller says how bytes are read, so that a run can archive them while a dry run does not.
"""

import operator
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial
from typing import Literal

from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.gate import has_reached_raw
from kms_pipeline.planning.logs import LogReader
from kms_pipeline.sources.base import History, Observation, Source
from kms_pipeline.sources.kinds import sources_of
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Entry, Log, Step
from kms_pipeline.state.shapes import newest_of_topic
from kms_pipeline.state.versions import InputVersion, SourceState
from kms_pipeline.storage.listing import Listing, settled

ReadBytes = Callable[[Source, date, Listing], InputVersion]


def observe(
    facts: Facts,
    source: Source,
    history: History,
    read: ReadBytes,
    given: InputVersion | None,
    *,
    sleep: bool,
) -> Observation:
    """`given` is the version of `--file`, if there is one. With `sleep`, a young file is watched for a while."""
    request, day = facts.request, history.day
    reading = partial(read, source, day)
    if request.skip is not None:
        given = InputVersion(skip="asked", reason=request.skip)
    if given:
        return Observation(given, source.overruled(history, reading))
    listings = source.listings([day])
    if sleep:
        listings = settled(facts.project, source.topic, source.table, listings)
    # The period that someone has asked for by name is read, whatever its etag says.
    return source.observe(history, listings[day], reading, trust_etag=day != request.day)


def changed_sources(
    session: Session,
    reader: LogReader,
    project: Project,
    graph: Graph,
    read: ReadBytes,
    warn: Callable[[str], None],
    *,
    sleep: bool | None,
    most: int | None = None,
) -> Iterator[tuple[Step, Entry, SourceState]]:
    """Each staged period within `undo_days` whose listing has changed, with its entry and the source's new state.

    A file is read only if its name, size or time has changed. `most` limits it to the newest periods.
    """
    sources = [source for source in sources_of(project, graph) if source.reads_again == "when changed"]
    calendar, spans, overwritten = graph.topic.calendar, {}, {}
    newest = reader.newest(session, (source.stage for source in sources))
    for source in sources:
        last = newest.get(source.stage, source.stage.start)
        first = calendar.undo_limit(last, project.settings.undo_days)
        if most:
            reached = newest_of_topic(session, graph.topic, source.stage.name) or last
            first = max(first, calendar.previous(reached, most))
        spans[source.stage] = first, date.max
        if source.is_overwritten(last) or source.is_overwritten(calendar.previous(last)):
            overwritten[graph.layer("raw", source.stage)] = overwritten[source.stage] = spans[source.stage]
    etags, now = reader.etags(session, spans), datetime.now(UTC)
    log = reader.spans(session, overwritten) if overwritten else Log()
    for source in sources:
        stage = source.stage
        watched = {day: etag for day, etag in etags[stage].items() if not stage.is_day_off(day)}
        if stage in overwritten:
            # A reference file's new bytes belong to the next period, unless they repair one that did not load.
            watched = {
                day: etag
                for day, etag in watched.items()
                if not (source.is_overwritten(day) and has_reached_raw(graph, log, stage, day))
            }
        try:
            # Most listings are as they were, and their entries need not be read. Numbered batches share one.
            listings = {
                day: listing
                for day, listing in source.listings(sorted(watched)).items()
                if source.table.is_numbered or _differs(listing, watched[day])
            }
            if listings:
                entries = reader.spans(session, {stage: (min(listings), max(listings))})
                histories = {
                    day: reader.history(session, (stage, day), entry, now)
                    for day in listings
                    # Else a run has written it since, and has seen the source later than this listing.
                    if (entry := entries[stage, day]).loaded and entry.etag == watched[day]
                }
                yield from _changes(source, listings, histories, read, sleep)
        except KmsError as error:
            warn(
                f"{graph.topic.name}/{stage.subtopic}: its loaded deliveries could not be checked for changes: {error}"
            )


def _differs(listing: Listing, etag: str | None) -> bool:
    """From the one that was last observed, if there was one."""
    return bool(listing.files) if etag is None else listing.etag != etag


def _changes(
    source: Source,
    listings: dict[date, Listing],
    watched: dict[date, History],
    read: ReadBytes,
    sleep: bool | None,
) -> Iterator[tuple[Step, Entry, SourceState]]:
    changed = {
        day: listings[day]
        for day, history in watched.items()
        if _differs(source.narrowed(history, listings[day]), history.entry.etag)
    }
    if sleep is not None:
        changed = settled(source.project, source.topic, source.table, changed, sleep=sleep)
    for day, listing in changed.items():
        history = watched[day]
        own, entry = source.narrowed(history, listing), history.entry
        if own.files and own.waits_for:
            continue
        seen, old = (
            source.observe(history, listing, partial(read, source, day)),
            entry.observed or SourceState(),
        )
        if own.files and seen.version and seen.version != entry.version:
            state = replace(old, resent=True, change=_change(source, entry.version, seen.version))
        else:
            state = (seen.state or old).unchanged()
        yield (source.stage, day), entry, replace(state, etag=own.etag)


def _change(
    source: Source, old: InputVersion | None, new: InputVersion
) -> Literal["lost parts", "more batches"] | None:
    if not old or not old.parts:
        return "more batches" if source.table.is_numbered else None
    if source.table.is_numbered:
        return "more batches" if {part.sha256 for part in old.parts} < set(new.checksums) else None
    names = ({posixpath.basename(part.name) for part in version.parts} for version in (new, old))
    return "lost parts" if operator.lt(*names) or set(new.checksums) < set(old.checksums) else None
