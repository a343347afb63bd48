"""A topic as a graph of workflows, in a fixed order, and the groups that they form."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from kms_pipeline.spec.distribution import check_distribution
from kms_pipeline.spec.errors import suggestion
from kms_pipeline.spec.kinds import KINDS, Custom, Kind, dump
from kms_pipeline.spec.links import Link, links_of
from kms_pipeline.spec.options import OptionError
from kms_pipeline.spec.quality import Anomalies, Bound, Rule
from kms_pipeline.spec.reads import order_by_reads, other_topics_read, statements, waits_for
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.watches import Watch, followed, refreshed_by, writers


@dataclass(frozen=True, eq=False)
class Workflow:
    topic: Topic = field(repr=False)
    name: str
    traits: Kind = field(repr=False)
    subtopic: str
    """For stage, raw and refined, the table's name."""
    depends_on: tuple[str, ...]
    start: date
    end: date | None
    enabled: bool
    timeout: float | None = None
    rules: Mapping[str, Rule] = field(default_factory=dict, repr=False)
    metrics: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The user's own metrics: a name and an SQL aggregate."""
    links: tuple[Link, ...] = field(default=(), repr=False)
    """The references of a raw workflow's table."""
    erased_with: tuple[Link, ...] = field(default=(), repr=False)
    """For a stage workflow, its table's references that have `on_erase: delete`."""
    watches: tuple[Watch, ...] = field(default=(), repr=False)
    """The changes of other tables that make it derive rows again."""
    lookups: tuple[tuple[str, ...], ...] = field(default=(), repr=False)
    """The columns by which other workflows look up its rows, and which therefore get an index."""
    is_watched: bool = False
    more_counts: str = ""
    """The counts that its options add to those of its kind."""

    @property
    def kind(self) -> str:
        """The kind's name, for output. Decisions use its `traits`."""
        return self.traits.name

    @property
    def table(self) -> Table:
        return self.topic.tables[self.subtopic]

    @property
    def custom(self) -> Custom:
        return self.topic.workflows[self.name]

    @property
    def is_layer(self) -> bool:
        return self.traits.is_layer

    @property
    def is_undoable(self) -> bool:
        return self.traits.is_undoable

    @property
    def works_when_idle(self) -> bool:
        """Whether changes of other tables give it work in a period in which its own table has no delivery."""
        return self.is_layer and (bool(self.watches) or (self.traits.loads_delivery and self.table.repoints))

    @property
    def key(self) -> tuple[str, ...]:
        """The key of the table that it fills."""
        return self.table.key if self.is_layer else self.custom.key if self.traits.schema else ()

    @property
    def is_distributed(self) -> bool:
        """Whether its table is sharded or copied. That of a `sql` workflow stays on the coordinator."""
        return self.is_layer and bool(self.table.distribute)

    @property
    def shard_column(self) -> str | None:
        return self.table.shard_column if self.is_layer else None

    @property
    def writes_copies(self) -> bool:
        """Whether it may write to a table that is whole on each node."""
        embryos = (link.target for link in self.links if link.options.unknown == "embryo")
        return self.is_layer and any(table.is_copied for table in (self.table, *embryos))

    @property
    def accumulates(self) -> bool:
        """Whether its table keeps rows that earlier periods have made. Others are worked out whole again."""
        return self.is_undoable and (self.is_layer or not self.key)

    @property
    def repeats(self) -> bool:
        """Whether it runs again by itself when something that it read has been corrected."""
        custom = self.topic.workflows.get(self.name)
        return self.traits.repeats if custom is None or custom.replay is None else custom.replay

    @property
    def anomalies(self) -> Anomalies:
        return (self.is_layer and self.table.anomalies) or self.topic.anomalies

    @property
    def metric_keys(self) -> list[str]:
        """The keys that are known beforehand; a function or command chooses its own."""
        counts = [
            f"{self.kind}_{count}_count" for count in f"{self.traits.counts} {self.more_counts}".split()
        ]
        return [*counts, *([f"{self.kind}_size_bytes"] if self.is_undoable else []), *self.metrics]

    @property
    def expect(self) -> Mapping[str, Bound]:
        if self.is_layer:
            return {key: bound for key, bound in self.table.expect.items() if key in self.metric_keys}
        return self.custom.expect if self.name in self.topic.workflows else {}

    @cached_property
    def fingerprint(self) -> str:
        """Changes when the spec would give other rows."""
        return digest(self.traits.shape(self))

    def is_day_off(self, day: date) -> bool:
        """Whether the table's `days` say that nothing is delivered on this day."""
        return self.topic.is_day_off(self.table, day)

    def is_due(self, day: date) -> bool:
        """Whether the day is one of this workflow's. Other days count as done."""
        return self.enabled and self.start <= day <= (self.end or day)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def in_order(depends_on: Mapping[str, Sequence[str]], what: str) -> list[str]:
    """Dependencies first and otherwise by name, so that the order of the YAML does not matter."""
    sorter = TopologicalSorter(depends_on)
    try:
        sorter.prepare()
    except CycleError as cycle:
        members = " -> ".join(reversed(cycle.args[1]))
        raise OptionError(f"these {what} wait for each other in a cycle: {members}") from None
    order: list[str] = []
    while ready := sorted(sorter.get_ready()):
        order += ready
        sorter.done(*ready)
    return order


class Graph(Mapping[str, Workflow]):
    """A topic's workflows by name, dependencies first."""

    def __init__(self, topic: Topic, topics: Mapping[str, Topic] | None = None) -> None:
        """Without the project's `topics`, whatever concerns another topic is left out."""
        self.topic = topic
        self.spans_nodes = any(table.distribute for table in topic.tables.values())
        """Whether its loads may meet a distributed table. The project also sets it for those of other topics."""
        found = {workflow.name: workflow for workflow in _workflows(topic, topics)}
        depends_on = {name: list(workflow.depends_on) for name, workflow in found.items()}
        remarks = order_by_reads(topic, depends_on) + [
            f"{topic.name}/{reader} reads {table}, but the topic {table.topic} has to run after {topic.name}. "
            "It sees whatever that table holds at the time. Move the query to a topic that runs after both."
            for reader, table in other_topics_read(topic, topics or {})
        ]
        self.remarks = list(dict.fromkeys([*remarks, *topic.remarks]))
        """Sentences about what the spec allows, but may not do what its author expects."""
        order = in_order(depends_on, "workflows")
        found = _with_watches(found, depends_on)
        self._workflows = {name: replace(found[name], depends_on=tuple(depends_on[name])) for name in order}
        self.position = {name: index for index, name in enumerate(order)}
        self.upstream: dict[str, set[str]] = {}
        for name in order:
            direct = depends_on[name]
            self.upstream[name] = set(direct).union(*(self.upstream[other] for other in direct))
        self._groups = self._tie()
        for name in topic.tables:
            self._check_metrics(name)
        for reader in (workflow for workflow in self.values() if workflow.traits.is_derived):
            for name in (name for name in reader.depends_on if self[name].traits.reads_source):
                raise OptionError(
                    f"{reader.name} cannot depend on {name}, which may hold another day. Depend on raw instead.",
                    *(
                        ("tables", reader.subtopic, "refined")
                        if reader.is_layer
                        else ("workflows", reader.name)
                    ),
                )

    def __getitem__(self, name: str) -> Workflow:
        return self._workflows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._workflows)

    def __len__(self) -> int:
        return len(self._workflows)

    def values(self) -> ValuesView[Workflow]:
        return self._workflows.values()  # Mapping's own would look up each name.

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any option of the topic."""
        return digest(dump(self.topic))

    @cached_property
    def sql(self) -> dict[str, str]:
        """By workflow, all of its SQL from the spec, as one text to search."""
        texts: dict[str, str] = {}
        for name, text in statements(self.topic):
            texts[name] = f"{texts.get(name, '')}\n{text}"
        return texts

    def layer(self, kind: str, of: Workflow) -> Workflow:
        return self[f"{kind}/{of.subtopic}"]

    def group(self, workflow: Workflow) -> tuple[Workflow, ...]:
        """The group of a raw, refined or sql workflow, in the order of its sequence."""
        return self._groups[workflow.name]

    @property
    def groups(self) -> list[tuple[Workflow, ...]]:
        return list(dict.fromkeys(self._groups.values()))

    def _tie(self) -> dict[str, tuple[Workflow, ...]]:
        tied = {name: {name} for name, workflow in self.items() if workflow.is_undoable}
        for name in tied:
            members = tied[name].union(*(tied[other] for other in self.upstream[name] if other in tied))
            tied.update(dict.fromkeys(members, members))
        return {name: tuple(w for w in self.values() if w.name in members) for name, members in tied.items()}

    def _check_metrics(self, table: str) -> None:
        keys = [key for w in self.values() if w.is_layer and w.subtopic == table for key in w.metric_keys]
        for key in keys:
            if keys.count(key) > 1:
                raise OptionError(
                    f"the metric name '{key}' is taken. Rename it.", "tables", table, "metrics", key
                )
        for key in self.topic.tables[table].expect:
            if key not in keys:
                raise OptionError(
                    f"no metric '{key}'.{suggestion(key, keys)}", "tables", table, "expect", key
                )


def _with_watches(found: dict[str, Workflow], depends_on: dict[str, list[str]]) -> dict[str, Workflow]:
    """Completes `follows` now that all dependencies are known, and tells the watched tables about it."""
    found = dict(found)
    for name in [name for name, workflow in found.items() if workflow.watches]:
        watches, lookups = list(found[name].watches), []
        for watch in found[name].watches:
            if not found[name].is_layer:
                lookups.append((watch.source, watch.columns))
                continue
            lookups.append((f"raw/{found[name].subtopic}", watch.own))
            refined = f"refined/{found[watch.source].subtopic}"
            if refined != name and waits_for(depends_on, name, refined):
                watches.append(replace(watch, source=refined))
        found[name] = replace(found[name], watches=tuple(watches))
        for watch in watches:
            found[watch.source] = replace(found[watch.source], is_watched=True)
        for table, columns in lookups:
            found[table] = replace(found[table], lookups=(*found[table].lookups, columns))
    return found


def _workflows(topic: Topic, topics: Mapping[str, Topic] | None) -> Iterator[Workflow]:
    layers = {name: ("stage", "raw", "refined")[: 3 if t.refined else 2] for name, t in topic.tables.items()}
    names = [f"{layer}/{table}" for table in layers for layer in layers[table]] + list(topic.workflows)

    def known(depends_on: Sequence[str], *place: str) -> list[str]:
        for name in depends_on:
            if name not in names:
                near = f"{layers[name][-1]}/{name}" if name in layers else name
                raise OptionError(f"no workflow '{name}'.{suggestion(near, names)}", *place, "depends_on")
        return list(depends_on)

    def of_rules(rules: Mapping[str, Rule], *place: str) -> list[str]:
        return [n for name, rule in rules.items() for n in known(rule.depends_on, *place, "rules", name)]

    def workflow(name: str, kind: str, subtopic: str, needs: list[str], options: Any, **own: Any) -> Workflow:
        start = max(topic.start, topic.calendar.period(options.start or topic.start))
        end = min((topic.calendar.last_on(last) for last in (topic.end, options.end) if last), default=None)
        enabled, timeout = topic.enabled and options.enabled, getattr(options, "timeout", None) or None
        depends_on = tuple(dict.fromkeys(needs))
        return Workflow(topic, name, KINDS[kind], subtopic, depends_on, start, end, enabled, timeout, **own)

    for name, table in topic.tables.items():
        stage, raw, refined = f"stage/{name}", f"raw/{name}", f"refined/{name}"
        links = links_of(topic, name, topics)
        check_distribution(topic, name, links, followed(topic, name))
        referenced = [
            link.target_name for link in links if link.target_topic is topic and not link.is_to_itself
        ]
        # A hub filters a row by the row that it references, which must have come by then.
        parents = [f"stage/{other}" for other in referenced] if topic.hub_of(table) else []
        erasing = tuple(link for link in links if link.options.on_erase == "delete")
        # An order that is dropped for its erased customer has to be known before its lines are read.
        parents += [
            f"stage/{link.target_name}"
            for link in erasing
            if link.target_name in referenced and link.target_topic is topic
            if any(one.on_erase == "delete" for one in link.target.references.values())
        ]
        needs = known(table.depends_on, "tables", name) + parents
        yield workflow(stage, "stage", name, needs, table, erased_with=erasing)
        needs = [stage, *(f"raw/{other}" for other in referenced)]
        needs += [other for other in of_rules(table.rules, "tables", name) if other != raw]
        own: dict[str, Any] = {"rules": table.rules, "metrics": table.metrics, "links": links}
        yield workflow(raw, "raw", name, needs, table, **own, more_counts="repoint" * table.repoints)
        if options := table.refined:
            place, watches = ("tables", name, "refined"), tuple(followed(topic, name))
            needs = [raw, *(f"raw/{maker}" for maker in topic.embryo_makers(name))]
            needs += known(options.depends_on, *place)
            needs += [other for other in of_rules(options.rules, *place) if other != refined]
            needs += [other for watch in watches for other in writers(topic, watch)]
            own = {"rules": options.rules, "metrics": options.metrics, "watches": watches}
            yield workflow(refined, "refined", name, needs, table, **own)
    for name, custom in topic.workflows.items():
        watches = tuple(refreshed_by(topic, name))
        needs = known(custom.depends_on, "workflows", name)
        needs += [other for watch in watches for other in writers(topic, watch)]
        more = "update unchanged delete duplicate before after" * bool(custom.key)
        own = {"metrics": custom.metrics, "watches": watches, "more_counts": more}
        made = workflow(name, custom.kind.name, custom.subtopic or name, needs, custom, **own)
        for key in custom.expect if custom.sql else ():
            if key not in made.metric_keys:
                hint = suggestion(key, made.metric_keys)
                raise OptionError(f"no metric '{key}'.{hint}", "workflows", name, "expect", key)
        yield made
    if topic.rules:
        of_rules(topic.rules)
        yield workflow("rules", "rules", "rules", names, topic, rules=topic.rules)
