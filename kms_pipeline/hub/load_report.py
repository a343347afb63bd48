"""Reports to a hub which of its batches are loaded, and which of their rows were rejected."""

from contextlib import suppress
from datetime import date

from kms_pipeline.hub.batches import Batches
from kms_pipeline.hub.connection import HubRefusal, batches_of
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow, digest
from kms_pipeline.sql.session import Session
from kms_pipeline.state.hub_instance import pulled_rejects
from kms_pipeline.state.log import read_log


def report_to_hubs(session: Session, project: Project, graph: Graph) -> None:
    """Compares the log with what was last reported, and so repeats a report that a kill or an outage lost.

    Until then the hub keeps the rows. No load fails for it, because a correction needs no hub.
    """
    with suppress(KmsError):
        for stage in graph.values():
            if stage.kind == "stage" and stage.enabled and graph.topic.hub_of(stage.table):
                with suppress(HubRefusal), batches_of(project, stage) as batches:
                    _report(session, batches, stage, graph.layer("raw", stage))


def _report(session: Session, batches: Batches, stage: Workflow, raw: Workflow) -> None:
    reported = batches.acknowledged()
    log = read_log(session, [stage, raw], min(reported, default=date.max))
    for day, batch in reported.items():
        entries = log[stage, day], log[raw, day]
        state = digest([(entry.status, entry.updated) for entry in entries])
        if state != batch.state and any(entry.loaded or entry.status == "failed" for entry in entries):
            loaded = log[raw, day].loaded
            batches.report(day, state, pulled_rejects(session, stage, day, loaded=loaded), loaded=loaded)
