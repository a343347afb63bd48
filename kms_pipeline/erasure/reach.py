"""The tables and groups that an erasure reaches."""

from collections.abc import Iterator

from kms_pipeline.spec.links import Link
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.reads import mentioned, statements
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.erasures import name_of, tables_with_erasures
from kms_pipeline.tables.erased import target_of

_Group = tuple[Workflow, ...]


def links_to(project: Project, stage: Workflow) -> list[Link]:
    workflows = (w for graph in project.graphs.values() for w in graph.values() if w.traits.loads_delivery)
    return [link for raw in workflows for link in raw.links if target_of(link) == name_of(stage)]


def erased_along(project: Project, stage: Workflow) -> list[Workflow]:
    """The table, and those whose rows go with its rows because of `on_erase: delete`."""
    stages = [stage]
    for one in stages:
        links = (link for link in links_to(project, one) if link.options.on_erase == "delete")
        found = (project.graph(link.topic.name)[f"stage/{link.table}"] for link in links)
        stages += [other for other in dict.fromkeys(found) if other not in stages]
    return stages


def groups_reading(project: Project, stages: list[Workflow]) -> Iterator[tuple[str, list[_Group]]]:
    """By topic, in the order of loading: the tables' own groups, and those that reference or read one of them."""
    changed: set[tuple[str, str]] = set()
    for name, graph in project.graphs.items():
        members = [graph.layer("raw", stage) for stage in stages if stage.topic is graph.topic]
        members += [w for w in graph.values() if any(_raw(target_of(link)) in changed for link in w.links)]
        for reader, sql in statements(graph.topic):
            writers = {
                (table.topic, table.writer(project.graphs[table.topic].topic))
                for table in mentioned(sql)
                if table.topic in project.graphs
            }
            members += [graph[reader]] if writers & changed and graph[reader].is_undoable else []
        if groups := list(dict.fromkeys(map(graph.group, members))):
            changed |= {(name, workflow.name) for group in groups for workflow in group}
            yield name, groups


def _raw(table: tuple[str, str]) -> tuple[str, str]:
    return table[0], f"raw/{table[1]}"


def is_being_erased(session: Session, project: Project, member: Workflow) -> bool:
    """Whether an unfinished erasure reaches this workflow's group."""
    unfinished = {name for name, is_finished in tables_with_erasures(session).items() if not is_finished}
    if not unfinished:
        return False
    stages = [graph[f"stage/{table}"] for graph in project.graphs.values() for table in graph.topic.tables]
    erasing = [stage for stage in stages if name_of(stage) in unfinished]
    reached = [one for stage in erasing for one in erased_along(project, stage)]
    return any(member in group for _, groups in groups_reading(project, reached) for group in groups)
