"""In a hub's own project, most topics only describe the hub's tables, and there is nothing to load for them."""

from dataclasses import replace
from pathlib import Path

from kms_pipeline.spec.project import Project
from kms_pipeline.spec.topic import Topic
from kms_pipeline.storage import backends


def without_hub_topics(project: Project) -> Project:
    """The project with the topics that it loads itself. A hub's topic counts if another one needs it."""
    held, loaded = project.settings.hub.topics if project.settings.hub else (), set()
    for name, graph in reversed(project.graphs.items()):
        if name in loaded or name not in held or _has_deliveries(project, graph.topic):
            loaded |= {name, *graph.topic.after}
    if len(loaded) == len(project.graphs):
        return project
    return replace(project, graphs={name: graph for name, graph in project.graphs.items() if name in loaded})


def _has_deliveries(project: Project, topic: Topic) -> bool:
    """Whether the topic has been loaded here before, or names a source that may exist. It connects to nothing."""
    named = [topic.source] if "source" in topic.model_fields_set else []
    named += [table.source for table in topic.tables.values() if table.source]
    places = [f"{project.settings.archive}/{topic.name}", *named]
    return any(table.is_queried for table in topic.tables.values()) or any(
        not isinstance(place, str)
        or backends.is_url(location := backends.resolve(place, project.root))
        or Path(location).exists()
        for place in places
    )
