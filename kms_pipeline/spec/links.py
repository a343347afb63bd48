"""A column's reference, resolved to the table that it names."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kms_pipeline.spec.errors import suggestion
from kms_pipeline.spec.options import OptionError
from kms_pipeline.spec.reference import Reference
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.topic import Topic

DELIVERED_ON = "_delivered_on"
"""For `at: day`: the period in which a row's delivered values last changed."""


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
    def is_to_itself(self) -> bool:
        return self.options.table == self.table

    @property
    def time_column(self) -> str | None:
        """With `at`, the raw column that holds the time at which a row looks up its version."""
        at = self.options.at
        return DELIVERED_ON if at and at not in self.topic.tables[self.table].columns else at

    @property
    def pairs(self) -> dict[str, str]:
        """For each key column of the referenced table, the column that holds its value."""
        return self.options.pairs(self.column, self.target.key)


def links_of(topic: Topic, table: str, topics: Mapping[str, Topic] | None) -> tuple[Link, ...]:
    """Checks a table's references, and returns them. Without `topics`, those to other topics are left out."""
    links = []
    for column, reference in topic.tables[table].references.items():
        place = ("tables", table, "columns", column, "references")
        other = reference.other_topic
        if other == topic.name:
            raise OptionError(f"'{other}' is this topic. Write the table's name alone.", *place)
        if other and topics is None:
            continue
        if other and other not in (topics or ()):
            raise OptionError(f"no topic '{other}'.{suggestion(other, topics or ())}", *place)
        link = Link(topic, table, column, topics[other] if other and topics else topic)
        if link.target_name not in link.target_topic.tables:
            hint = suggestion(link.target_name, link.target_topic.tables)
            owner = f"the topic '{other}'" if other else "this topic"
            raise OptionError(f"{owner} has no table '{link.target_name}'.{hint}", *place)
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
    if reference.at and not target.version_key:
        return f"'at' needs 'history: {{version_key: ...}}' on the table '{reference.table}'"
    if reference.at and link.is_to_itself and not table.dated_by:
        return (
            "with 'at', a reference to the table itself needs 'history.valid_from'. "
            "Otherwise each new version would cause further ones in the rows that point to it."
        )
    if reference.as_ and not reference.at and not target.surrogate_key:
        return f"'as' needs a 'surrogate_key' on the table '{reference.table}'"
    for key, own in link.pairs.items():
        theirs, ours = target.columns[key].type, table.columns[own].type
        if not theirs.holds(ours) and (reference.unknown == "embryo" or not ours.holds(theirs)):
            return f"'{own}' is {ours}, but {reference.table}.{key} is {theirs}. Give both one type."
        if target.singleton_key[key] is None and not reference.other_topic:
            return f"{reference.table}.{key} is {theirs}, so it needs a 'default' as the singleton's key"
    return None
