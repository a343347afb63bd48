"""`distribute`: what a table needs to be sharded or copied, and which tables it can then be joined with."""

from collections.abc import Iterable, Mapping

from kms_pipeline.spec.errors import suggestion
from kms_pipeline.spec.links import Link
from kms_pipeline.spec.options import OptionError
from kms_pipeline.spec.table import Table
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.watches import Watch


def check_distribution(topic: Topic, name: str, links: Iterable[Link], follows: Iterable[Watch]) -> None:
    table = topic.tables[name]
    if problem := _own_problem(table):
        raise OptionError(f"distribute: {problem}", "tables", name, "distribute")
    for link in links:
        if problem := _join_problem(name, table, link.options.table, link.target, link.pairs):
            raise OptionError(problem, "tables", name, "columns", link.column, "references")
    for watch in follows:
        other = watch.source.partition("/")[2]
        pairs = dict(zip(watch.columns, watch.own, strict=True))
        if problem := _join_problem(name, table, other, topic.tables[other], pairs):
            raise OptionError(problem, "tables", name, "refined", "follows", other)


def _own_problem(table: Table) -> str | None:
    name = table.shard_column
    if not name:
        return None
    if table.key:
        if name in table.key:
            return None
        return f"'{name}' is not in the key. Write 'key', 'copy' or one of {', '.join(table.key)}."
    if name not in table.columns:
        hint = "The table has no key, so name a column." if name == "key" else suggestion(name, table.columns)
        return f"no column '{name}'. {hint.strip()}".strip()
    column = table.columns[name]
    if not column.store or (table.refined and name in (*table.refined.drop, *table.refined.columns)):
        return f"the shards are chosen by '{name}', so raw and refined have to store it as it is."
    is_always_given = column.required and not column.optional and not column.start
    if not (is_always_given or column.value or column.fallback is not None):
        return f"'{name}' may be empty, and such a row has no shard. Give it 'required: true' or a 'default'."
    return None


def _join_problem(
    name: str, table: Table, other_name: str, other: Table, pairs: Mapping[str, str]
) -> str | None:
    """`pairs` has, for each key column of the other table, the column that holds its value."""
    if other.is_copied or not (table.distribute or other.distribute):
        return None
    copy = f"Give '{other_name}' 'distribute: copy'"
    theirs, ours = other.shard_column, table.shard_column
    if not theirs:
        return f"'{name}' is distributed, and '{other_name}' is on the coordinator alone. {copy}."
    if theirs not in pairs:
        return None  # That table has an error of its own.
    own = pairs[theirs]
    if ours != own:
        can_follow = other_name != name and (own in table.key or not table.key)
        return (
            f"'{other_name}' is sharded by {theirs}, so the row that '{own}' names may lie on another node. {copy}"
            + f", or give '{name}' 'distribute: {own}'" * can_follow
            + "."
        )
    one, two = table.columns[own].type, other.columns[theirs].type
    if one.sql.partition("(")[0] != two.sql.partition("(")[0]:
        return f"'{own}' is {one}, but {other_name}.{theirs} is {two}, so their shards differ. Give both one type."
    return None
