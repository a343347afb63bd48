"""Which rows an instance gets: `where` and `sample`, carried along the references."""

from collections.abc import Iterable

from kms_pipeline.hub.definition import Feed, Store
from kms_pipeline.hub.masks import SEEDS, of_secrets
from kms_pipeline.hub.stores import stored_rows
from kms_pipeline.spec.relations import quote
from kms_pipeline.sql.values import enclosed, literal

_SAMPLE_STEPS = 1 << 30


def is_filtered(feed: Feed) -> bool:
    return feed.subset.share is not None or _reads_values(feed)


def is_looked_up(feed: Feed) -> bool:
    """Whether the filter of later rows depends on which of this table's keys have passed."""
    table = feed.store.table
    is_asked = (
        feed.store.topic.is_referenced(feed.store.name) or table.delete_when or table.delivery == "full"
    )
    return bool(is_asked) and _reads_values(feed)


def addressed(feed: Feed) -> str:
    """The condition that a row was not pushed for another instance alone."""
    for_others = f"SELECT push FROM hub.pushes WHERE only_for <> {literal(feed.instance)}"
    return f"(_push IS NULL OR _push NOT IN ({for_others}))"


def filter_query(feed: Feed) -> str:
    """A query that says for every stored row whether it is `_addressed` to the instance and `_passes`."""
    table, row = feed.store.table, quote(feed.store.name)
    passes, joins = _own_test(feed)
    if _reads_values(feed):
        # A deletion or a rejected row may hold only its key, so it passes if that key has ever passed.
        known = "false"
        if is_looked_up(feed):
            known = "_known IS NOT NULL"
            joins += f"""
                LEFT JOIN (SELECT DISTINCT key AS _known FROM {_results(feed)} AS v WHERE passes) AS _k
                  ON _known = {_key(feed.store, table.key, row)}"""
        unread = f" OR {row}.{quote(table.key[0])} IS NULL" if table.delivery == "full" else ""
        passes = f"""CASE WHEN _reject IS NOT NULL THEN {known}{unread}
                          WHEN {_is_deletion(feed)} THEN {known} ELSE {passes} END"""
    return f"""
        SELECT _hub_id, _push, _data_date, _arrived_at, _kept,
               {addressed(feed)} AS _addressed, {passes} AS _passes
        FROM {stored_rows(feed.store)} AS {row} {joins}
    """


def live_results(feed: Feed) -> str:
    """A query for `key, data_date, hub_id, passes` of the rows that are not cleaned up."""
    row = quote(feed.store.name)
    passes, joins = _own_test(feed)
    return f"""
        SELECT {_key(feed.store, feed.store.table.key, row)} AS key, _data_date AS data_date,
               _hub_id AS hub_id, {passes} AS passes
        FROM {stored_rows(feed.store)} AS {row} {joins}
        WHERE _reject IS NULL AND NOT _kept AND NOT {_is_deletion(feed)} AND {addressed(feed)}
    """


def _reads_values(feed: Feed) -> bool:
    """Whether the filter needs more than a row's key, which is enough for a sample."""
    return bool(feed.subset.where) or any(is_filtered(parent) for _, parent, _ in feed.parents())


def _is_deletion(feed: Feed) -> str:
    condition = feed.store.table.delete_when
    return f"({enclosed(condition)} IS TRUE)" if condition else "false"


def _own_test(feed: Feed) -> tuple[str, str]:
    """The condition that a row passes, and the joins that it reads."""
    store, row = feed.store, quote(feed.store.name)
    tests, joins = [], []
    if feed.subset.share is not None:
        key = _key(store, store.table.key, row) if store.table.key else "_hub_id::text"
        tests.append(f"{_in_sample(feed, key)} IS NOT FALSE")
    if feed.subset.where:
        tests.append(f"{enclosed(feed.subset.where)} IS TRUE")
    for number, (column, parent, pairs) in enumerate(feed.parents()):
        if not is_filtered(parent):
            continue
        key, span = _key(store, pairs.values(), row), f"_span{number}"
        if _reads_values(parent):
            joins.append(
                f"LEFT JOIN {_spans(parent)} AS {span} ON {span}._key = {key} "
                f"AND _data_date >= {span}._since AND _data_date < {span}._until"
            )
        test = f"{span}._key IS NOT NULL" if _reads_values(parent) else _in_sample(parent, key)
        tests.append(f"({_names_nothing(feed, column, parent, pairs)} OR {test}) IS TRUE")
    return f"({' AND '.join(tests) or 'true'})", " ".join(joins)


def _in_sample(feed: Feed, key: str) -> str:
    assert feed.subset.share is not None
    seed = f"hashtextextended({literal(feed.store.path)}, {of_secrets(f'seeds[{SEEDS}]', feed.instance)})"
    drawn = f'hashtextextended({key} COLLATE "C", (SELECT {seed})) & {_SAMPLE_STEPS - 1}'
    return f"(({drawn}) < {int(feed.subset.share * _SAMPLE_STEPS)})"


def _names_nothing(feed: Feed, column: str, parent: Feed, pairs: dict[str, str]) -> str:
    """The condition that a reference is empty or points to the singleton."""
    row, singleton = quote(feed.store.name), parent.store.table.singleton_key
    tests = [f"{_text(feed.store, own, row)} IS NULL" for own in pairs.values()]
    tests.append(
        " AND ".join(f"{row}.{quote(own)} = {literal(singleton[key])}" for key, own in pairs.items())
    )
    if (default := feed.store.table.columns[column].fallback) is not None:
        tests.append(f"{row}.{quote(column)} = {literal(default)}")
    return " OR ".join(tests)


def _results(feed: Feed) -> str:
    return f"""(
        SELECT key, data_date, hub_id, passes FROM hub.verdicts
        WHERE (instance, table_name) = ({literal(feed.instance)}, {literal(feed.store.path)})
        UNION ALL {live_results(feed)}
    )"""


def _spans(feed: Feed) -> str:
    """The days on which each key passes, `_until` exclusive. Its first row counts for earlier days too."""
    return f"""(
        SELECT _key, _since, _until FROM (
            SELECT key AS _key, passes,
                   CASE WHEN row_number() OVER versions = 1 THEN '-infinity' ELSE data_date END AS _since,
                   lead(data_date, 1, 'infinity') OVER versions AS _until
            FROM {_results(feed)} AS v WINDOW versions AS (PARTITION BY key ORDER BY data_date, hub_id)
        ) AS spans WHERE passes
    )"""


def _key(store: Store, names: Iterable[str], row: str) -> str:
    """A key as one text, which is the same in the referring and in the referenced table."""
    texts = [_text(store, name, row) for name in names]
    return texts[0] if len(texts) == 1 else f"(ARRAY[{', '.join(texts)}]::text)"


def _text(store: Store, name: str, row: str) -> str:
    type_, value = store.table.columns[name].type, f"{row}.{quote(name)}"
    if type_.is_text:
        return f"nullif(btrim({value}), '')"
    return f"(trim_scale({value})::text)" if type_.kind == "numeric" else f"({value}::text)"
