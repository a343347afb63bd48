"""Reports to a hub which of its batches are loaded, and which of their rows were rejected."""

from datetime import date

from kms_pipeline.hub.batches import Batches
from kms_pipeline.hub.connection import batches_of, pulling_stages
from kms_pipeline.hub.membership import claim
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow, digest
from kms_pipeline.sql.session import Session
from kms_pipeline.state.hub_instance import pulled_rejects
from kms_pipeline.state.log import read_log


def report_to_hubs(session: Session, project: Project, graph: Graph) -> list[str]:
    """Compares the log with what was last reported, and so repeats a report that a kill or an outage lost.

    Returns a warning for each report that failed. No load fails for it, because a correction needs no hub.
    """
    warnings, unreachable = [], set()
    for stage in pulling_stages(graph):
        source = graph.topic.hub_of(stage.table)
        if not stage.enabled or source in unreachable:
            continue
        try:
            with batches_of(project, stage) as batches:
                claim(session, project, batches, pulls=False)
                _report(session, batches, graph.layer("raw", stage))
        except KmsError as error:
            warnings.append(
                f"The hub keeps this instance's rows until it learns that they are loaded. {error}"
            )
            if isinstance(error, TransientError):
                unreachable.add(source)
    return list(dict.fromkeys(warnings))


def _report(session: Session, batches: Batches, raw: Workflow) -> None:
    stage, reported = batches.stage, batches.acknowledged()
    log = read_log(session, [stage, raw], min(reported, default=date.max))
    for day, batch in reported.items():
        entries = log[stage, day], log[raw, day]
        state = digest([(entry.status, entry.updated) for entry in entries])
        if state != batch.state and any(entry.loaded or entry.status == "failed" for entry in entries):
            loaded = log[raw, day].loaded
            batches.report(day, state, pulled_rejects(session, stage, day, loaded=loaded), loaded=loaded)
