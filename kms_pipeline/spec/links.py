"""A column's reference, resolved to the table that it names."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kms_pipeline.spec.errors import suggestion
from kms_pipeline.spec.options import OptionError
from kms_pipeline.spec.reference import Reference
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.topic import Topic


@dataclass(frozen=True, eq=False)
class Link:
    topic: Topic = field(repr=False)
    table: str
    column: str
    target_topic: Topic = field(repr=False)

    @property
    def options(self) -> Reference:
        return self.topic.tables[self.table].references[self.column]

    @property
    def target_name(self) -> str:
        return self.options.table.rpartition("/")[2]

    @property
    def target(self) -> Table:
        return self.target_topic.tables[self.target_name]

    @property
    def pairs(self) -> dict[str, str]:
        """For each key column of the referenced table, the column that holds its value."""
        return self.options.pairs(self.column, self.target.key)


def links_of(topic: Topic, table: str, topics: Mapping[str, Topic] | None) -> tuple[Link, ...]:
    """Checks a table's references, and returns them."""
    links = []
    for column, reference in topic.tables[table].references.items():
        place = ("tables", table, "columns", column, "references")
        link = Link(topic, table, column, topic)
        if link.target_name not in link.target_topic.tables:
            hint = suggestion(link.target_name, link.target_topic.tables)
            raise OptionError(f"this topic has no table '{reference.table}'.{hint}", *place)
        if problem := _problem(link):
            raise OptionError(problem, *place)
        links.append(link)
    return tuple(links)


def _problem(link: Link) -> str | None:
    reference, target, table = link.options, link.target, link.topic.tables[link.table]
    if len(target.key) != len({link.column, *reference.with_}) or link.column in reference.with_:
        return (
            f"the key of '{reference.table}' is [{', '.join(target.key)}]. "
            "A reference needs a key, and 'with' lists its other columns."
        )
    if reference.as_ and not target.surrogate_key:
        return f"'as' needs a 'surrogate_key' on the table '{reference.table}'"
    for key, own in link.pairs.items():
        theirs, ours = target.columns[key].type, table.columns[own].type
        if not theirs.holds(ours) and (reference.unknown == "embryo" or not ours.holds(theirs)):
            return f"'{own}' is {ours}, but {reference.table}.{key} is {theirs}. Give both one type."
        if target.singleton_key[key] is None:
            return f"{reference.table}.{key} is {theirs}, so it needs a 'default' as the singleton's key"
    return None
