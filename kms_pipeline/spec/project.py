"""A project: its settings and its topics."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from kms_pipeline.spec.document import Document
from kms_pipeline.spec.errors import SpecError, SpecProblem, UsageError, suggestion
from kms_pipeline.spec.hub import Hub
from kms_pipeline.spec.options import Many, OptionError, Options
from kms_pipeline.spec.reads import names_other_topics, with_implied_after
from kms_pipeline.spec.secrets import conceal_environment, conceal_passwords
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Graph, Workflow, in_order


class Settings(Options):
    warehouse: str | None = None
    archive: str = "archive"
    undo_days: int = Field(60, ge=0, le=36500)
    keep_archive_days: int | None = Field(None, ge=0, le=36500)
    keep_rejects_days: int = Field(400, ge=1, le=36500)
    parallel: int = Field(4, ge=1, le=64)
    notify: Many[str] = ()
    readers: dict[str, Many[Literal["raw", "refined", "logs", "rejects"]]] = Field(default_factory=dict)
    hub: Hub | None = None


@dataclass(frozen=True, eq=False)
class Project:
    root: Path
    settings: Settings
    graphs: dict[str, Graph]
    """By topic; a topic comes after those that it names in `after`."""

    @property
    def state_dir(self) -> Path:
        return self.root / ".kms"

    def graph(self, topic: str) -> Graph:
        if topic not in self.graphs:
            raise UsageError(f"No topic '{topic}'.{suggestion(topic, self.graphs)}")
        return self.graphs[topic]

    def select(self, topics: list[str] | None) -> list[Graph]:
        """These topics, or all, in the order in which they load."""
        for topic in topics or ():
            self.graph(topic)
        return [graph for name, graph in self.graphs.items() if not topics or name in topics]

    def table(self, path: str) -> Workflow:
        """The stage workflow of TOPIC/TABLE."""
        topic, slash, table = path.partition("/")
        if not slash and topic not in self.graphs:
            paths = [f"{name}/{one}" for name, graph in self.graphs.items() for one in graph.topic.tables]
            same = [one for one in paths if one.endswith(f"/{path}")]
            raise UsageError(f"Write '{path}' as TOPIC/TABLE.{suggestion(path, same or paths)}")
        graph = self.graph(topic)
        if table not in graph.topic.tables:
            hint = suggestion(path, (f"{topic}/{name}" for name in graph.topic.tables))
            raise UsageError(f"No table '{path}'.{hint}")
        return graph[f"stage/{table}"]


def project_root(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("KMS_PROJECT") or ".").resolve()


def load_settings(root: Path) -> Settings:
    conceal_environment()
    url = os.environ.get("KMS_WAREHOUSE_URL")
    settings = Settings()
    if (root / "kms.yaml").exists():
        document = Document(root / "kms.yaml", root)
        if url and isinstance(document.data, dict):
            document.data.pop("warehouse", None)  # Its ${VARIABLE} need not be set.
        settings = document.validate(Settings)
    if not url:
        return settings
    conceal_passwords(url)
    return settings.model_copy(update={"warehouse": url})


def load_project(given: str | os.PathLike[str] | None = None) -> Project:
    root = project_root(given)
    if not (root / "topics").is_dir() and not (root / "kms.yaml").exists():
        raise UsageError(
            f"{root} is no project: it has neither topics/ nor kms.yaml. "
            "Name one with --project, start one with 'kms init', or try 'kms demo'."
        )
    problems: list[SpecProblem] = []
    settings = Settings()
    with _collected(problems):
        settings = load_settings(root)
    graphs = _load_topics(root, problems)
    try:
        after = {name: [one for one in graph.topic.after if one in graphs] for name, graph in graphs.items()}
        order = in_order(after, "topics")
    except OptionError as error:
        problems.append(SpecProblem("topics/", None, str(error)))
    if problems:
        raise SpecError(sorted(problems, key=lambda problem: (problem.file, problem.line or 0)))
    return Project(root, settings, {name: graphs[name] for name in order})


def _load_topics(root: Path, problems: list[SpecProblem]) -> dict[str, Graph]:
    """Returns the topics that are valid, and adds the errors of the others to `problems`."""
    paths = sorted(path for path in root.glob("topics/[!.]*") if path.suffix.lower() in (".yaml", ".yml"))
    documents: list[Document] = []
    graphs: dict[str, Graph] = {}
    sources: dict[str, Document] = {}
    for path in paths:
        with _collected(problems):
            documents.append(document := Document(path, root))
            graph = document.build(Topic, Graph)
            name = graph.topic.name
            if name in graphs:
                raise document.error(("topic",), f"the topic '{name}' is in {sources[name].name} too")
            graphs[name], sources[name] = graph, document
    if len(documents) == len(paths):  # Else the topic that `after` names may be in a file that is unreadable.
        problems += _unknown_topics(documents, graphs, sources)
    if not problems:
        topics = with_implied_after({name: graph.topic for name, graph in graphs.items()})
        for name in (name for name, topic in topics.items() if names_other_topics(topic)):
            try:
                graphs[name] = Graph(topics[name], topics)
            except OptionError as error:
                problems += sources[name].error(error.place, str(error)).problems
    if any(graph.spans_nodes for graph in graphs.values()):
        for graph in graphs.values():
            graph.spans_nodes = True
    return graphs


def _unknown_topics(
    documents: list[Document], graphs: dict[str, Graph], sources: dict[str, Document]
) -> Iterator[SpecProblem]:
    """A file with other errors has no graph, so its `topic` and `after` are taken as they are written."""
    afters = {sources[name]: graph.topic.after for name, graph in graphs.items()}
    known = set(graphs)
    for document in documents:
        if document not in afters and isinstance(document.data, dict):
            known.add(str(document.data.get("topic")))
            after = document.data.get("after")
            written = after if isinstance(after, list) else [after]
            afters[document] = tuple(name for name in written if isinstance(name, str) and "$" not in name)
    for document, names in afters.items():
        for name in names:
            if name not in known:
                yield from document.error(("after",), f"no topic '{name}'.{suggestion(name, known)}").problems


@contextmanager
def _collected(problems: list[SpecProblem]) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        problems += error.problems
