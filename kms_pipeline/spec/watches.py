"""`follows` and `refresh_by`: which other tables' changes make a workflow derive rows again."""

from collections.abc import Iterator
from dataclasses import dataclass

from kms_pipeline.spec.errors import suggestion
from kms_pipeline.spec.options import OptionError
from kms_pipeline.spec.topic import Topic


@dataclass(frozen=True)
class Watch:
    source: str
    """The name of the workflow whose table is watched."""
    columns: tuple[str, ...]
    """Its columns whose old and new values count."""
    own: tuple[str, ...]
    """The watcher's columns that hold those values."""


def followed(topic: Topic, name: str) -> Iterator[Watch]:
    """Checks a table's `refined.follows`, and yields the raw tables that it names."""
    table = topic.tables[name]
    for other, columns in (table.refined.follows if table.refined else {}).items():
        place = ("tables", name, "refined", "follows", other)
        if other not in topic.tables:
            hint = f"{suggestion(other, topic.tables)} 'follows' names tables of the same topic."
            raise OptionError(f"this topic has no table '{other}'.{hint}", *place)
        key = topic.tables[other].key
        # A reference says which columns make up the key, also where its `as` column is named.
        by_reference = (
            tuple(reference.pairs(column, key).values())
            for column, reference in table.references.items()
            if reference.table == other and columns in ((column,), (reference.as_,))
        )
        own = next(by_reference, columns)
        if len(own) != len(key) or not key:
            raise OptionError(
                f"the key of '{other}' is [{', '.join(key)}]. Name one column for each of its columns.",
                *place,
            )
        for ours, theirs in zip(own, key, strict=True):
            if ours not in table.columns or not table.columns[ours].store:
                known = [column for column in table.columns if column in table.raw_columns]
                raise OptionError(
                    f"no column '{ours}' with a key of '{other}'.{suggestion(ours, known)}", *place
                )
            one, two = table.columns[ours].type, topic.tables[other].columns[theirs].type
            if not one.holds(two) and not two.holds(one):
                raise OptionError(
                    f"'{ours}' is {one}, but {other}.{theirs} is {two}. Give both one type.", *place
                )
        yield Watch(f"raw/{other}", key, own)


def refreshed_by(topic: Topic, name: str) -> Iterator[Watch]:
    """Checks a workflow's `refresh_by`, and yields the workflows that it names."""
    sources = [f"raw/{table}" for table in topic.tables]
    sources += [f"refined/{table}" for table, options in topic.tables.items() if options.refined]
    sources += [other for other, custom in topic.workflows.items() if custom.sql and other != name]
    for column, names in topic.workflows[name].refresh_by.items():
        place = ("workflows", name, "refresh_by", column)
        for source in names:
            if source not in sources:
                raise OptionError(
                    f"'{source}' is no raw, refined or sql workflow of this topic.{suggestion(source, sources)}",
                    *place,
                )
            layer, _, table = source.partition("/")
            if layer == "raw" and column not in (known := topic.tables[table].raw_columns):
                raise OptionError(f"{source} has no column '{column}'.{suggestion(column, known)}", *place)
            yield Watch(source, (column,), (column,))


def writers(topic: Topic, watch: Watch) -> list[str]:
    """The workflows that change the watched table. A watcher runs after them all, or it would miss changes."""
    layer, _, table = watch.source.partition("/")
    makers = topic.embryo_makers(table) if layer == "raw" else []
    return [watch.source, *(f"raw/{maker}" for maker in makers)]
