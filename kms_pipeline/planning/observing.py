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
    etags = reader.etags(session, spans)
    log = reader.spans(session, overwritten) if overwritten else Log()
    for source in sources:
        stage = source.stage
        # A reference file's new bytes belong to the next period, unless they repair one that did not load.
        watched = {
            day: etag
            for day, etag in etags[stage].items()
            if not stage.is_day_off(day)
            if not (
                stage in overwritten
                and source.is_overwritten(day)
                and has_reached_raw(graph, log, stage, day)
            )
        }
        try:
            yield from _changes(source, _changed_listings(session, reader, source, watched), read, sleep)
        except KmsError as error:
            warn(
                f"{graph.topic.name}/{stage.subtopic}: its loaded deliveries could not be checked for changes: {error}"
            )


def _changed_listings(
    session: Session, reader: LogReader, source: Source, etags: dict[date, str | None]
) -> dict[date, tuple[Listing, History]]:
    """Most listings are as they were, and their entries need not be read. Numbered batches share one listing."""
    listings = {
        day: listing
        for day, listing in source.listings(sorted(etags)).items()
        if source.table.is_numbered or _differs(listing, etags[day])
    }
    if not listings:
        return {}
    stage, now, changed = source.stage, datetime.now(UTC), {}
    log = reader.spans(session, {stage: (min(listings), max(listings))})
    for day, listing in listings.items():
        entry = log[stage, day]
        if not entry.loaded or entry.etag != etags[day]:
            continue  # A run has written it since, and has seen the source later than this listing.
        history = reader.history(session, (stage, day), entry, now)
        if _differs(source.narrowed(history, listing), entry.etag):
            changed[day] = listing, history
    return changed


def _differs(listing: Listing, etag: str | None) -> bool:
    """From the one that was last observed, if there was one."""
    return bool(listing.files) if etag is None else listing.etag != etag


def _changes(
    source: Source, changed: dict[date, tuple[Listing, History]], read: ReadBytes, sleep: bool | None
) -> Iterator[tuple[Step, Entry, SourceState]]:
    listings = {day: listing for day, (listing, _) in changed.items()}
    if changed and sleep is not None:
        listings = settled(source.project, source.topic, source.table, listings, sleep=sleep)
    for day, listing in listings.items():
        _, history = changed[day]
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
