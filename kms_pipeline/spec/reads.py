"""Which of the project's tables a user's SQL reads. No database is needed to tell."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from kms_pipeline.spec.quality import Rule
from kms_pipeline.spec.topic import Topic

_NAME = re.compile(r'\b(\w+)_(stage|raw|refined)"?(?:\s|/\*.*?\*/|--.*)*+\.\s*"?(\w+)', re.IGNORECASE)


class Read(NamedTuple):
    topic: str
    layer: str
    table: str

    def __str__(self) -> str:
        return f"{self.topic}_{self.layer}.{self.table}"

    def writer(self, topic: Topic) -> str | None:
        """The name of the workflow that fills this table, if it is one of the topic's."""
        name = self.table
        if self.layer == "raw" and name not in topic.tables:
            name = name.removesuffix("_hist")
        if name in topic.tables and (self.layer != "refined" or topic.tables[name].refined):
            return f"{self.layer}/{name}"
        is_query = self.layer == "refined" and name in topic.workflows and topic.workflows[name].sql
        return name if is_query else None


def statements(topic: Topic) -> Iterator[tuple[str, str]]:
    """Each piece of SQL that runs in the warehouse, with the name of its workflow."""

    def own(
        workflow: str, texts: Iterable[str | None], rules: Mapping[str, Rule]
    ) -> Iterator[tuple[str, str]]:
        texts = [*texts, *(rule.sql or rule.where for rule in rules.values())]
        return ((workflow, text) for text in texts if text)

    for name, table in topic.tables.items():
        yield from own(f"raw/{name}", [table.filter, table.delete_when, *table.metrics.values()], table.rules)
        if refined := table.refined:
            texts = [refined.sql, *refined.columns.values(), *refined.metrics.values()]
            yield from own(f"refined/{name}", texts, refined.rules)
    for name, custom in topic.workflows.items():
        yield from own(name, [custom.sql, *custom.metrics.values()], {})
    yield from own("rules", [], topic.rules)


def mentioned(sql: str) -> list[Read]:
    """All that looks like one of our tables, also in comments and strings.

    The parser is slow to import, so it is only asked about a mention that would change the order.
    """
    return sorted({Read(*(part.lower() for part in parts)) for parts in _NAME.findall(sql)})


@lru_cache(maxsize=1024)
def is_read(sql: str, table: Read) -> bool:
    """SQL that the parser does not understand is taken to read all that it mentions."""
    import sqlglot
    from sqlglot import exp

    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    is_query = re.match(r"(?is)(\s|\(|--[^\n]*\n|/\*.*?\*/)*+(select|with|values|table)\b", sql)
    try:
        trees = sqlglot.parse(sql if is_query else f"SELECT {sql}", read="postgres")
    except (sqlglot.errors.SqlglotError, RecursionError):
        return True
    # `TABLE x` and `x.column` come out as other nodes than a FROM's table, so any qualified name counts.
    return any(
        isinstance(node, exp.Command)
        or table in mentioned(".".join(part.name for part in getattr(node, "parts", ())))
        for tree in trees
        if tree
        for node in tree.find_all(exp.Table, exp.Column, exp.Dot, exp.Command)
    )


def waits_for(depends_on: Mapping[str, Iterable[str]], name: str, other: str) -> bool:
    """Whether the first is the other or comes after it, directly or not."""
    seen, todo = {name}, [name]
    while todo and other not in seen:
        found = set(depends_on.get(todo.pop(), ())) - seen
        seen |= found
        todo += found
    return other in seen


def order_by_reads(topic: Topic, depends_on: dict[str, list[str]]) -> list[str]:
    """Adds what each workflow reads in its own topic to `depends_on`. Returns what cannot be ordered."""
    remarks = []
    for reader, sql in sorted(statements(topic)):
        for table in mentioned(sql):
            writer = table.writer(topic) if table.topic == topic.name else None
            if not writer:
                continue
            if table.layer == "stage":
                if reader != f"raw/{table.table}" and is_read(sql, table):
                    remarks.append(
                        f"{topic.name}/{reader} reads {table}, which may hold another period. Read raw instead."
                    )
            elif waits_for(depends_on, reader, writer) or not is_read(sql, table):
                continue
            elif waits_for(depends_on, writer, reader):
                remarks.append(
                    f"{topic.name}/{reader} reads {table}, but {writer} has to run after it. "
                    "It sees that table as it was after the period before."
                )
            else:
                depends_on[reader].append(writer)
    return remarks


def other_topics_read(topic: Topic, topics: Mapping[str, Topic]) -> Iterator[tuple[str, Read]]:
    """The workflows that read a table of a topic that is not in `after`, each with that table."""
    for reader, sql in sorted(statements(topic)):
        for table in mentioned(sql):
            other = topics.get(table.topic)
            is_new = table.topic not in (topic.name, *topic.after)
            if other and is_new and table.writer(other) and is_read(sql, table):
                yield reader, table


def with_implied_after(topics: Mapping[str, Topic]) -> dict[str, Topic]:
    """The topics, with those that they reference added to `after`, and those that they read if no cycle results."""
    after = {name: list(topic.after) for name, topic in topics.items()}
    for name, topic in topics.items():
        referenced = {one.other_topic for table in topic.tables.values() for one in table.references.values()}
        after[name] += [other for other in sorted(topics) if other in referenced and other != name]
    for name in sorted(topics):
        for _, table in other_topics_read(topics[name], topics):
            if not waits_for(after, table.topic, name):
                after[name].append(table.topic)
    wanted = {name: tuple(dict.fromkeys(names)) for name, names in after.items()}
    return {
        name: topic if wanted[name] == topic.after else topic.model_copy(update={"after": wanted[name]})
        for name, topic in topics.items()
    }


def names_other_topics(topic: Topic) -> bool:
    """Whether its graph depends on the project's other topics."""
    referenced = (
        reference.table for table in topic.tables.values() for reference in table.references.values()
    )
    return any("/" in name for name in referenced) or any(
        table.topic != topic.name for _, sql in statements(topic) for table in mentioned(sql)
    )
