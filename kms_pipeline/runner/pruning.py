"""Removes what is older than the settings keep: before-images, rejects and archived deliveries.

All limits count back from the newest loaded period, so that a pause of the feed loses nothing.
"""

from datetime import date

from kms_pipeline.planning.baselines import lacks_baseline
from kms_pipeline.planning.sequence import Group
from kms_pipeline.runner.transactions import load_transaction
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import drop_earlier_retry_states
from kms_pipeline.state.baselines import read_baselines, set_baselines
from kms_pipeline.state.log import newest_loaded, read_open_log
from kms_pipeline.state.topics import prune_rejects, pruned_before, set_undo_reach
from kms_pipeline.storage.archive import Archive
from kms_pipeline.tables.undo import prune_images


def prune(session: Session, project: Project, graph: Graph) -> None:
    settings, calendar, newest = (
        project.settings,
        graph.topic.calendar,
        newest_loaded(session, graph.values()),
    )
    pruned, keep_days = pruned_before(session, graph.values()), settings.keep_archive_days
    not_done = read_open_log(session, [graph]).done_before if keep_days is not None else {}
    for group in graph.groups:
        if not (last := max((newest[workflow] for workflow in group if workflow in newest), default=None)):
            continue
        limit = calendar.undo_limit(last, settings.undo_days)
        if keep_days is not None:
            # A period that has yet to load or to be corrected needs a rebuild from before it.
            open_periods = (not_done[w] for w in group if w in not_done and w.is_due(not_done[w]))
            limit = min(limit, calendar.days_before(last, keep_days), *open_periods)
        before = [pruned.get(workflow, date.min) for workflow in group]
        if limit > graph.topic.start and (limit > min(before) or keep_days is not None):
            _prune_group(session, project, graph, group, max(limit, *before), limit)
    if last := max(newest.values(), default=None):
        prune_rejects(session, graph.topic.name, calendar.days_before(last, settings.keep_rejects_days))


def _prune_group(
    session: Session, project: Project, graph: Graph, group: Group, reach: date, limit: date
) -> None:
    """The baseline moves first, so that a kill leaves files behind at worst."""
    prunes_archive = project.settings.keep_archive_days is not None
    with load_transaction(session, graph, group):
        baselines = read_baselines(session, group)
        if prunes_archive:
            lagging = [w for w in group if not lacks_baseline(graph, baselines, w) and reach > w.start]
            moved = {w: reach for w in lagging if reach > baselines.get(w, date.min)}
            set_baselines(session, moved)
            baselines |= moved
            # Nothing can load those periods again, so a correction that has failed there would show for good.
            for workflow in (*moved, *(graph.layer("stage", w) for w in moved if w.traits.loads_delivery)):
                drop_earlier_retry_states(session, workflow, reach)
        set_undo_reach(session, group, reach)
        for workflow in group:
            prune_images(session, workflow, reach, baselines.get(workflow))
    archive = Archive(project)
    for raw in (workflow for workflow in group if prunes_archive and workflow.traits.loads_delivery):
        for archived in archive.arrivals(graph.topic.name, raw.subtopic):
            if archived.day < limit:
                archive.remove(archived.part)
