"""What will not load unless someone acts, although nothing has failed or is late."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from kms_pipeline.planning.planner import Planner
from kms_pipeline.sources.base import Source
from kms_pipeline.sources.kinds import sources_of
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.state.attempts import last_attempt_at
from kms_pipeline.state.log import Entry, first_under_another_spec, newest_loaded, read_log
from kms_pipeline.storage.archive import Archive, Archived
from kms_pipeline.storage.listing import locate, near_files
from kms_pipeline.storage.patterns import globs_of, matches

_STRAYS = 14  # Files that were not loaded are mentioned for so many of the newest periods.
_ARCHIVED = 100  # So many are compared with the archive, at most.
_CLOCK_SKEW = timedelta(minutes=1)


@dataclass(frozen=True)
class Notice:
    workflow: Workflow
    day: date
    kind: Literal["disabled", "notice", "other_spec"]
    text: str
    advice: str
    command: str = ""


def notices(planner: Planner) -> Iterator[Notice]:
    for graph in (graph for name, graph in planner.graphs.items() if name in planner.asked):
        last, calendar = planner.last_days[graph.topic.name], graph.topic.calendar
        if not graph.topic.enabled or last < graph.topic.start:
            continue
        yield from _disabled(planner, graph, last)
        yield from _under_another_spec(planner, graph)
        sources = sources_of(planner.project, graph)
        first = max(
            calendar.undo_limit(last, planner.project.settings.undo_days), calendar.previous(last, _ARCHIVED)
        )
        log = read_log(planner.session, (source.stage for source in sources), first, last)
        for source in sources:
            loaded = {
                day: entry
                for (stage, day), entry in log.entries.items()
                if stage is source.stage and entry.loaded
            }
            recent = {day: entry for day, entry in loaded.items() if day > calendar.previous(last, _STRAYS)}
            # A storage that is down is reported by the load that needs it.
            with suppress(KmsError):
                yield from _newer_in_archive(planner, source.stage, loaded)
            with suppress(KmsError):
                yield from _stray_files(source, recent) if source.reads_again == "when changed" else ()
            if (entry := loaded.get(last)) and entry.observed and entry.observed.missing is not None:
                text = f"batch {entry.observed.missing} is missing, and the later batches wait for it"
                yield Notice(source.stage, last, "notice", text, "They load by themselves once it comes")


def _disabled(planner: Planner, graph: Graph, last: date) -> Iterator[Notice]:
    """An `end` of its own says that a table or workflow is meant to stay off."""
    topic = graph.topic
    off = [
        graph[f"stage/{name}"] for name, table in topic.tables.items() if not table.enabled and not table.end
    ]
    off += [graph[name] for name, custom in topic.workflows.items() if not custom.enabled and not custom.end]
    newest = newest_loaded(planner.session, off)
    for workflow in off:
        first = topic.calendar.next(newest[workflow]) if workflow in newest else workflow.start
        if first <= last:
            advice = "Take 'enabled: false' out of its spec or, if it has stopped for good, give it an 'end'"
            yield Notice(workflow, first, "disabled", "it is disabled, and has not loaded since", advice)


def _under_another_spec(planner: Planner, graph: Graph) -> Iterator[Notice]:
    """Most changes of the spec hold from the next period on, so the table then differs from a clean load."""
    firsts = first_under_another_spec(
        planner.session, [w for w in graph.values() if w.accumulates and w.enabled]
    )
    for group in graph.groups:
        if outdated := [workflow for workflow in group if workflow in firsts]:
            first = min(outdated, key=firsts.__getitem__)
            names = ", ".join(workflow.name for workflow in outdated)
            text = f"{names} still {'hold' if outdated[1:] else 'holds'} periods that were loaded under an earlier spec"
            command = (
                f"kms rebuild {graph.topic.name}/{first.subtopic if first.is_layer else first.name} --yes"
            )
            yield Notice(first, firsts[first], "other_spec", text, "To load them under today's", command)


def _stray_files(source: Source, recent: dict[date, Entry]) -> Iterator[Notice]:
    """Files of a day off, and files that nearly fit the pattern of a period which went on without one."""
    stage, calendar = source.stage, source.topic.calendar
    empty = sorted(
        day for day, entry in recent.items() if entry.version and entry.version.skip in ("idle", "missed")
    )
    if source.table.is_reference_file:
        empty = sorted(recent)[-1:]
    own_name = [
        day
        for day in empty
        if not source.is_overwritten(day) and not source.is_overwritten(calendar.previous(day))
    ]
    for day, listing in source.listings([day for day in own_name if stage.is_day_off(day)]).items():
        if listing.files and not source.table.is_numbered:
            text = f"{listing.files[0].name} has come for a day that 'days' leaves out, and is not loaded"
            yield Notice(
                stage,
                day,
                "notice",
                text,
                "To load it",
                _load(stage, day, locate(source.project, listing.files[0])),
            )
    others = [table.file for table in source.topic.tables.values() if table.file]
    for day, name in near_files(source.project, source.topic, source.table, empty).items():
        if any(matches(globs_of(other, [day])[0].rpartition("/")[2], name) for other in others):
            continue
        text = f"{name} nearly fits the pattern {source.table.file}, and is not loaded"
        yield Notice(stage, day, "notice", text, "If it is a delivery, rename it or correct 'file'")


def _newer_in_archive(planner: Planner, stage: Workflow, loaded: dict[date, Entry]) -> Iterator[Notice]:
    """The log knows nothing of a version that was archived after the dump from which the warehouse was restored."""
    archive, by_day = Archive(planner.project), dict[date, list[Archived]]()
    for archived in archive.arrivals(stage.topic.name, stage.subtopic, list(loaded)):
        by_day.setdefault(archived.day, []).append(archived)
    for day, versions in by_day.items():
        entry, newest = loaded[day], versions[-1]
        known = {
            *(entry.version.checksums if entry.version else ()),
            *(entry.observed.checksums if entry.observed else ()),
        }
        if entry.is_resent or not entry.updated or not newest.at or newest.part.sha256 in known:
            continue
        # In an archive that was copied, even the loaded files are newer than the log, and no time says anything.
        copied = any(
            one.at and one.at > entry.updated + _CLOCK_SKEW for one in versions if one.part.sha256 in known
        )
        if not copied and newest.at > max(
            entry.updated, last_attempt_at(planner.session, stage, day) or entry.updated
        ):
            text = f"the archive has a newer version than the one that is loaded, from {newest.at:%Y-%m-%d %H:%M} UTC"
            yield Notice(
                stage, day, "notice", text, "To load it", _load(stage, day, archive.locate(newest.part))
            )


def _load(stage: Workflow, day: date, file: str) -> str:
    return f"kms run {stage.topic.name} --day {day} --only {stage.subtopic} --file {shlex.quote(file)}"
