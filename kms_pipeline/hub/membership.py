"""A warehouse remembers which instance of a hub it is, so that real rows never land beside masked ones."""

from kms_pipeline.hub.batches import Batches
from kms_pipeline.hub.connection import pulling_stages
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session
from kms_pipeline.state.hub_instance import Membership, memberships, pulled_versions, remember

_REMEDY = "Check the warehouse's URL (KMS_WAREHOUSE_URL, or 'warehouse' in kms.yaml)."
_COMPARED_PULLS = 10


def check_instance(session: Session, project: Project, graph: Graph) -> None:
    """Refuses a topic that would load another instance's rows into this warehouse. It needs no hub."""
    known, topic = memberships(session), graph.topic
    if not known:
        return
    masked = {one.instance for one in known.values() if one.masked}
    named = {
        source.instance
        for other in project.graphs.values()
        for table in other.topic.tables.values()
        if (source := other.topic.hub_of(table))
    }
    for name, table in topic.tables.items():
        source, own = topic.hub_of(table), known.get((topic.name, name))
        if own and (source.instance != own.instance if source else own.masked):
            instance = own.instance
        elif not own and source and masked and not named & {one.instance for one in known.values()}:
            instance = min(masked)
        else:
            continue
        origin = f"the instance '{source.instance}'" if source else "outside the hub"
        raise UsageError(
            f"This warehouse is the hub's instance '{instance}', but this project loads {topic.name}/{name} from "
            f"{origin}. {_REMEDY} If the change is meant, run: kms hub detach --yes"
        )


def claim(session: Session, project: Project, batches: Batches, *, pulls: bool) -> None:
    """Checks that the warehouse is this instance, and remembers it from its first pull on.

    A warehouse that has pulled before and remembers nothing must have the files that this instance acknowledged.
    """
    stage, own = batches.stage, Membership(batches.instance, batches.facts.masked)
    graph = project.graph(stage.topic.name)
    known = memberships(session).get((stage.topic.name, stage.subtopic))
    if known == own:
        return
    check_instance(session, project, graph)
    agreeing = [
        found.version == version
        for one in ([] if known else pulling_stages(graph))
        if stage.topic.hub_of(one.table) == stage.topic.hub_of(stage.table)
        for period, version in pulled_versions(session, one, _COMPARED_PULLS).items()
        for found in Batches(batches.session, batches.instance, one).acknowledged(period).values()
    ]
    if not all(agreeing):
        raise UsageError(
            f"This warehouse has other rows of {stage.topic.name} than the hub gave to the instance "
            f"'{batches.instance}', so it is another instance's warehouse. {_REMEDY}"
        )
    if pulls or known or agreeing:
        remember(session, stage, own)
