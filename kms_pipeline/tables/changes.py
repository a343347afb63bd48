"""What a period has changed in the tables that a workflow watches through `follows` or `refresh_by`."""

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relations, listed, quote
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.watches import Watch
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import holds, stored_columns
from kms_pipeline.sql.layouts import Tracked, period_column
from kms_pipeline.sql.values import literal
from kms_pipeline.tables.target import Target


def _watched_tables(topic: Topic, watch: Watch) -> list[Tracked]:
    layer, _, name = watch.source.rpartition("/")
    names = Relations(topic.name, name)
    if not layer:
        return [Tracked(names.refined, names.images("sql"), topic.workflows[name].key)]
    table = topic.tables[name]
    tables = [Tracked(names.raw if layer == "raw" else names.refined, names.images(layer), table.key)]
    if layer == "raw" and table.dated_by:
        # A back-dated version leaves the row in raw as it is.
        tables.append(Tracked(names.history, names.images("hist"), table.key))
    return tables


def changed_values(topic: Topic, watch: Watch) -> str:
    """The distinct values of the watched columns, old and new, in the rows that `:period` has changed."""
    select, queries = f"SELECT DISTINCT {listed(watch.columns)}", []
    for table in _watched_tables(topic, watch):
        queries.append(f"{select} FROM {table.relation} WHERE {period_column(topic)} = :period")
        queries += [f"{select} FROM {table.images} WHERE _changed_on = :period"] * bool(table.key)
    return f"(SELECT DISTINCT * FROM ({' UNION ALL '.join(queries)}) AS _c)"


def following_rows(refined: Workflow, fence: str) -> list[str]:
    """For each watch, the raw rows `_f` that `:period` has not written, but whose followed rows it has changed."""
    raw, period, queries = Relations.of(refined).raw, period_column(refined.topic), []
    for watch in refined.watches:
        pairs = zip(watch.own, watch.columns, strict=True)
        match = " AND ".join(f"_f.{quote(own)} = _c.{quote(theirs)}" for own, theirs in pairs)
        queries.append(
            f"""
            SELECT _f.* FROM {changed_values(refined.topic, watch)} AS _c,
                 LATERAL (SELECT * FROM {raw} AS _f WHERE {match} AND _f.{period} <> :period {fence}) AS _f
            """
        )
    return queries


def is_refreshed(target: Target) -> str:
    """The condition that a row `_t` has a value of a `refresh_by` column that the period has touched.

    The values stand in it as constants, so that the planner can push it into the query and use an index.
    """
    topic, tests = target.workflow.topic, []
    for watch in target.workflow.watches:
        [name], column = watch.columns, quote(watch.columns[0])
        theirs = stored_columns(target.session, _watched_tables(topic, watch)[0].relation).get(name)
        if not theirs or name not in target.columns:
            owner = "the result" if theirs else watch.source
            raise KmsError(f"refresh_by: {owner} has no column '{name}'. Both need it, with the same values.")
        if not holds(theirs, target.columns[name]) and not holds(target.columns[name], theirs):
            raise KmsError(
                f"refresh_by: '{name}' is {theirs} in {watch.source}, but {target.columns[name]} in the result. "
                f"Derive the result's column in {watch.source}, and group by it as it is."
            )
        [(values, has_null)] = target.rows(
            f"""
            SELECT (array_agg({column}) FILTER (WHERE {column} IS NOT NULL))::text, bool_or({column} IS NULL)
            FROM {changed_values(topic, watch)} AS _c
            """
        )
        tests += [f"_t.{column} = ANY({literal(values)}::{theirs}[])"] * bool(values)
        tests += [f"_t.{column} IS NULL"] * bool(has_null)
    return f"({' OR '.join(tests) or 'false'})"
