"""The names of a topic's relations in the warehouse, and the one place that quotes a name."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from kms_pipeline.spec.options import MAX_NAME_BYTES
from kms_pipeline.spec.workflows import Workflow


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def listed(names: Iterable[str], alias: str = "") -> str:
    """A select list: `a."x", a."y"`."""
    return ", ".join(f"{alias}{'.' * bool(alias)}{quote(name)}" for name in names)


def joined(names: Iterable[str], left: str, right: str) -> str:
    """A join condition: `a."x" = b."x" AND ...`."""
    return " AND ".join(f"{left}.{quote(name)} = {right}.{quote(name)}" for name in names)


def internal_name(name: str, role: str) -> str:
    """A name that no user's table can have, and that always fits."""
    full = f"{name}${role}"
    if len(full) <= MAX_NAME_BYTES:
        return full
    return f"{full[:50]}${hashlib.sha256(full.encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class Relation:
    """In a statement it reads as its quoted name."""

    schema: str
    name: str

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.name}"

    def __str__(self) -> str:
        return f"{quote(self.schema)}.{quote(self.name)}"


@dataclass(frozen=True)
class Relations:
    """Everything that the warehouse may hold for one table or `sql` workflow."""

    topic: str
    name: str

    @classmethod
    def of(cls, workflow: Workflow) -> "Relations":
        return cls(workflow.topic.name, workflow.subtopic if workflow.is_layer else workflow.name)

    @property
    def stage(self) -> Relation:
        return Relation(f"{self.topic}_stage", self.name)

    @property
    def raw(self) -> Relation:
        return Relation(f"{self.topic}_raw", self.name)

    @property
    def history(self) -> Relation:
        return Relation(f"{self.topic}_raw", f"{self.name}_hist")

    @property
    def refined(self) -> Relation:
        return Relation(f"{self.topic}_refined", self.name)

    @property
    def noted_keys(self) -> Relation:
        """The staged delivery's keys that came more than once, and those of its rejected rows."""
        return self._state("noted")

    @property
    def surrogates(self) -> Relation:
        return self._state("keys")

    @property
    def version_keys(self) -> Relation:
        return self._state("versions")

    @property
    def deletions(self) -> Relation:
        """When keys were deleted, for a history that a column dates."""
        return self._state("deletions")

    @property
    def sequence(self) -> Relation:
        """Each key's highest `sequence` so far, which outlives its deletion."""
        return self._state("sequence")

    @property
    def all(self) -> list[Relation]:
        own = [
            self.stage,
            self.raw,
            self.history,
            self.refined,
            self.noted_keys,
            self.surrogates,
            self.version_keys,
        ]
        images = map(self.images, ("raw", "refined", "hist", "deletions", "sequence"))
        return [*own, self.deletions, self.sequence, *images]

    def images(self, layer: str) -> Relation:
        return self._state(f"{layer}_before")

    def _state(self, role: str) -> Relation:
        return Relation(f"{self.topic}_state", internal_name(self.name, role))


def relation_of(workflow: Workflow) -> Relation | None:
    """The table that a workflow fills."""
    schema = workflow.traits.schema
    return Relation(f"{workflow.topic.name}_{schema}", Relations.of(workflow).name) if schema else None
