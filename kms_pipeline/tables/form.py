"""The writes whose statements depend on the server. They come in two forms, behind one interface.

The portable form joins by the key and keeps its scratch tables beside the table, so it also runs shard by
shard. The other is quicker on one PostgreSQL, where it can use row addresses and temporary tables.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kms_pipeline.spec.relations import Relation, Relations, listed
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import Columns
from kms_pipeline.sql.session import Session
from kms_pipeline.tables.shortcuts import is_among

if TYPE_CHECKING:
    from kms_pipeline.tables.target import Target

Values = Mapping[str, str]
"""Each column's expression over a row `_s`, the stored row `_t` with its key, and whatever is joined to them."""


@dataclass
class Counts:
    """They count delivered rows. Embryos and the singleton are left out."""

    insert: int = 0
    update: int = 0
    unchanged: int = 0
    delete: int = 0

    def add(self, more: "Counts") -> None:
        for name, count in vars(more).items():
            setattr(self, name, getattr(self, name) + count)


class Form(ABC):
    """The statements for one workflow's tables."""

    is_portable: bool
    fence: str
    """Ends a lateral subquery that is to run once for each outer row, where the form can ask for that."""
    shard_column: str | None = None
    """The column that every join between the workflow's tables has to include."""

    def __init__(self, session: Session, workflow: Workflow) -> None:
        self.session, self.workflow, self.names = session, workflow, Relations.of(workflow)

    @abstractmethod
    def scratch(self, name: str, columns: Columns, *, by: str | None = None) -> Relation:
        """An empty table that lasts until the commit. `by` holds the shard column's values under another name."""

    @abstractmethod
    def single_scratch(self, name: str, columns: Columns) -> Relation:
        """A scratch table that stays in one place, whatever becomes of the workflow's tables."""

    @abstractmethod
    def describe(self, query: str, /, **values: object) -> Columns:
        """The columns of a query's result, without running it."""

    @abstractmethod
    def insert(self, table: "Target", rows: str, values: Values, joins: str) -> int:
        """Inserts rows whose keys are known to be new. Returns how many of them are delivered ones."""

    @abstractmethod
    def merge(self, table: "Target", rows: str, values: Values, joins: str, counts: Counts) -> None:
        """Inserts new keys and updates the rows that differ, with their before-images. It adds to the counts."""

    @abstractmethod
    def delete(self, table: "Target", condition: str) -> int:
        """Moves the rows `_t` that meet the condition to the before-images. Returns how many were delivered ones."""

    @abstractmethod
    def restore(self, table: "Target", undone: str) -> int:
        """Removes the images from `:period` on, and puts those back that do not meet `undone`.

        Returns how many of them the table has refused.
        """

    @abstractmethod
    def drop_staged_copies(self, ranked: str) -> int:
        """Deletes the staged rows `_s` whose `_copy` is above 1. `ranked` is what follows a select list."""

    @abstractmethod
    def drop_copies(self, scratch: str, columns: Columns) -> int:
        """Leaves one of each set of identical rows in a scratch table, and returns how many have gone."""

    def staged_at(self, positions: Sequence[int]) -> str:
        """The condition that a staged row `_s` has one of these positions, for statements in this transaction."""
        return is_among(positions)

    def analyzing(self, relation: Relation | str, columns: Iterable[str] = (), *, detail: int = 5) -> str:
        """The statements that tell the planner about new rows. There may be none."""
        only = f" ({names})" if (names := listed(columns)) else ""
        return f"SET LOCAL default_statistics_target = {detail}; ANALYZE (SKIP_LOCKED) {relation}{only}"

    def analyze(self, relation: Relation | str, columns: Iterable[str] = (), *, detail: int = 5) -> None:
        if statements := self.analyzing(relation, columns, detail=detail):
            self.session.run(statements)

    def planning_without(self, *methods: str) -> AbstractContextManager[None]:
        return self.session.planning_without(*methods)

    def size(self, relation: Relation) -> int | None:
        """In bytes, with its indexes. It is None if it cannot be told before the commit."""
        size: int = self.session.value("SELECT pg_total_relation_size(:name::regclass)", name=str(relation))
        return size


def is_portable(workflow: Workflow) -> bool:
    """A distributed table needs that form. The tests and the benchmark also ask for it on one server."""
    return workflow.is_distributed or os.environ.get("KMS_TEST_FORM") == "portable"


def form_of(session: Session, workflow: Workflow) -> Form:
    from kms_pipeline.tables.form_portable import CitusForm, PortableForm
    from kms_pipeline.tables.form_postgres import PostgresForm

    form = CitusForm if workflow.is_distributed else PortableForm if is_portable(workflow) else PostgresForm
    return form(session, workflow)
