"""A hub's spec joined with its topics: the tables that it stores, and what each instance gets of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from kms_pipeline.spec.errors import suggestion
from kms_pipeline.spec.hub import Hub, Instance, Replica, Subset
from kms_pipeline.spec.options import MAX_NAME_BYTES, OptionError, Place
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import Relation, internal_name
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Graph, Workflow


def is_snapshot(table: Table) -> bool:
    """Whether each delivery replaces the whole table."""
    return table.delivery == "full" and not table.within


def view_of(instance: str, path: str) -> Relation:
    return Relation(f"hub_{instance}", path.replace("/", "_"))


def batch_view_of(instance: str, path: str) -> Relation:
    """The view that shows the rows of the open batch."""
    view = view_of(instance, path)
    return Relation(view.schema, internal_name(view.name, "batch"))


@dataclass(frozen=True, eq=False)
class Store:
    """One table's rows in the hub."""

    graph: Graph
    name: str
    replica: Replica | None

    @property
    def topic(self) -> Topic:
        return self.graph.topic

    @property
    def stage(self) -> Workflow:
        return self.graph[f"stage/{self.name}"]

    @property
    def path(self) -> str:
        return f"{self.topic.name}/{self.name}"

    @property
    def table(self) -> Table:
        return self.topic.tables[self.name]

    @property
    def is_hourly(self) -> bool:
        return self.topic.every == "hour"

    @property
    def period_columns(self) -> list[str]:
        """The columns in which a writer gives a row's period."""
        return ["_data_date", *["_period_start"] * self.is_hourly]

    @property
    def relation(self) -> Relation:
        return Relation("hub", f"{self.topic.name}_{self.name}")

    def beside(self, role: str) -> Relation:
        """The name of a partition or function that belongs to this table."""
        return Relation("hub", internal_name(self.relation.name, role))

    @property
    def columns(self) -> dict[str, str]:
        """The stored columns with their SQL types. A column with `value: day` is read from `_data_date`."""
        return {name: column.type.sql for name, column in self.table.columns.items() if not column.value}


@dataclass(frozen=True, eq=False)
class Feed:
    """What one instance gets of one table."""

    hub: "HubDefinition"
    instance: str
    store: Store

    @property
    def options(self) -> Instance:
        return self.hub.options.instances[self.instance]

    @property
    def subset(self) -> Subset:
        return self.options.tables.get(self.store.path) or Subset()

    @property
    def place(self) -> Place:
        return "instances", self.instance, "tables", self.store.path

    def of(self, path: str) -> "Feed":
        """What the same instance gets of another table."""
        return Feed(self.hub, self.instance, self.hub.stores[path])

    def links(self) -> Iterator[tuple[str, "Feed", dict[str, str]]]:
        """For each reference to a table of the hub: its column, its target, and the own column for each key column."""
        for link in self.store.graph.layer("raw", self.store.stage).links:
            if (path := f"{link.target_topic.name}/{link.target_name}") in self.hub.stores:
                yield link.column, self.of(path), link.pairs

    def parents(self) -> Iterator[tuple[str, "Feed", dict[str, str]]]:
        """The links that filters follow. One to the table itself would have no end."""
        return (link for link in self.links() if link[1].store is not self.store)


class HubDefinition:
    """The checked options under `hub`. Raises OptionError, whose place is relative to `hub`."""

    def __init__(self, project: Project, options: Hub) -> None:
        self.options = options
        self.stores: dict[str, Store] = {}
        for name in options.topics:
            if name not in project.graphs:
                raise OptionError(f"no topic '{name}'.{suggestion(name, project.graphs)}", "topics")
            graph = project.graphs[name]
            for table in graph.topic.tables:
                self._add(Store(graph, table, options.replicas.get(f"{name}/{table}")))
        for path in options.replicas:
            self._check_replica(self._store(path, "replicas", path))
        for name, instance in options.instances.items():
            self._check_instance(name, instance, project)

    @cached_property
    def feeds(self) -> list[Feed]:
        every = (Feed(self, name, store) for name in self.options.instances for store in self.stores.values())
        return [feed for feed in every if feed.subset.enabled]

    def _add(self, store: Store) -> None:
        name = store.relation.name
        taken = {"row_status", *(other.relation.name for other in self.stores.values())}
        if store.path not in self.stores and (name in taken or len(name) > MAX_NAME_BYTES):
            why = "is taken" if name in taken else f"passes PostgreSQL's {MAX_NAME_BYTES} bytes"
            raise OptionError(f"{store.path} would be hub.{name}, which {why}. Rename the table.", "topics")
        self.stores[store.path] = store

    def _store(self, path: str, *place: str) -> Store:
        if path not in self.stores:
            raise OptionError(f"the hub has no table '{path}'.{suggestion(path, self.stores)}", *place)
        return self.stores[path]

    def _check_replica(self, store: Store) -> None:
        assert store.replica
        place = "replicas", store.path
        if store.table.delivery == "full":
            raise OptionError(f"replication brings changes, so {store.path} needs 'delivery: delta'", *place)
        if store.replica.on_delete and not store.table.delete_when:
            raise OptionError(f"'on_delete' needs a 'delete_when' on {store.path}", *place)
        _check_columns(store, store.replica.on_delete, *place, "on_delete")
        if sum(other.table == store.replica.table for other in self.options.replicas.values()) > 1:
            raise OptionError(f"'{store.replica.table}' is given for two tables", *place)

    def _check_instance(self, name: str, instance: Instance, project: Project) -> None:
        layers = ("stage", "raw", "refined", "state")
        schemas = {f"{topic}_{layer}" for topic in project.graphs for layer in layers}
        if len(f"hub_{name}") > MAX_NAME_BYTES or f"hub_{name}" in schemas:
            raise OptionError(f"'hub_{name}' cannot name a schema. Rename the instance.", "instances", name)
        for path, subset in instance.tables.items():
            place = "instances", name, "tables", path
            store = self._store(path, *place)
            _check_columns(store, subset.mask, *place, "mask")
            _check_columns(store, subset.clear, *place, "clear", days_too=True)


def _check_columns(store: Store, names: Iterable[str], *place: str, days_too: bool = False) -> None:
    for name in names:
        if name not in store.table.columns:
            raise OptionError(
                f"{store.path} has no column '{name}'.{suggestion(name, store.columns)}", *place
            )
        if name not in store.columns and not days_too:
            raise OptionError(f"'{name}' holds the day, and cannot be changed", *place)
