"""Which rows an instance gets: `where` and `sample`, carried along the references."""

from collections.abc import Iterable

from kms_pipeline.hub.definition import Feed, Store
from kms_pipeline.hub.disclosure import seen_value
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
    parents = (parent.store for path in feed.hub.stores for _, parent, _ in feed.of(path).parents())
    return _reads_values(feed) and (
        bool(table.delete_when) or table.delivery == "full" or feed.store in parents
    )


def keeps_results(feed: Feed) -> bool:
    """Whether cleanup must remember which keys have passed."""
    return is_looked_up(feed) or bool(feed.subset.where and feed.store.table.key)


def conditions(feed: Feed) -> list[str]:
    """The parts of `filter_query` that the spec's `where` and `sample` give, here and in referenced tables."""
    own = [f"{enclosed(feed.subset.where)} IS TRUE"] if feed.subset.where else []
    own += [_in_sample(feed, "<key>").partition("<key>")[2]] if feed.subset.share is not None else []
    return own + [test for _, parent, _ in feed.parents() for test in conditions(parent)]


def departed_query(feed: Feed) -> str | None:
    """A query for the keys that have passed the table's `where`, and whose newest row does not."""
    store, key = feed.store, feed.store.table.key
    if not feed.subset.where or not key:
        return None
    values = []
    for number, name in enumerate(key, start=1):
        type_ = store.table.columns[name].type
        value = seen_value(
            feed, name, f"({'key' if len(key) == 1 else f'(key::text[])[{number}]'})::{type_.sql}"
        )
        # As COPY spells it in a pull, whose session is in UTC.
        spelled = f"({value}) AT TIME ZONE 'UTC', '+00'" if type_.kind == "timestamptz" else value
        values.append(f"concat({spelled})")
    return f"""
        SELECT ARRAY[{", ".join(values)}] AS key, first_passed, last_passed, left_id FROM (
            SELECT key, min(period) FILTER (WHERE passes) AS first_passed,
                   max(period) FILTER (WHERE passes) AS last_passed,
                   max(hub_id) FILTER (WHERE passed_before AND NOT passes) AS left_id
            FROM (SELECT key, hub_id, passes, hub.period(data_date, {"hour" if store.is_hourly else 0}) AS period,
                         lag(passes) OVER versions AS passed_before, lead(false, 1, true) OVER versions AS is_newest
                  FROM {filter_results(feed)} AS v WHERE key IS NOT NULL
                  WINDOW versions AS (PARTITION BY key ORDER BY data_date{", hour" * store.is_hourly}, hub_id)) AS v
            GROUP BY key HAVING bool_or(passes) AND bool_or(is_newest AND NOT passes)
        ) AS departed
    """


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
                LEFT JOIN (SELECT DISTINCT key AS _known FROM {filter_results(feed)} AS v WHERE passes) AS _k
                  ON _known = {_key(feed.store, table.key, row)}"""
        unread = f" OR {row}.{quote(table.key[0])} IS NULL" if table.delivery == "full" else ""
        passes = f"""CASE WHEN _reject IS NOT NULL THEN {known}{unread}
                          WHEN {_is_deletion(feed)} THEN {known} ELSE {passes} END"""
    more = ", _hour" * feed.store.is_hourly
    if table.within:
        more += f", {_key(feed.store, table.within, row)} AS _scope, _reject IS NOT NULL AS _rejected"
    return f"""
        SELECT _hub_id, _push, _data_date{more}, _arrived_at, _kept,
               {addressed(feed)} AS _addressed, {passes} AS _passes
        FROM {stored_rows(feed.store)} AS {row} {joins}
    """


def _live_results(feed: Feed) -> str:
    """The part of `filter_results` that comes from the rows that are not cleaned up."""
    row = quote(feed.store.name)
    passes, joins = _own_test(feed)
    more = ", _hour AS hour" * feed.store.is_hourly
    if ranked_by := rank_column(feed.store):
        more += f", {row}.{quote(ranked_by)} AS rank"
    return f"""
        SELECT {_key(feed.store, feed.store.table.key, row)} AS key, _data_date AS data_date,
               _hub_id AS hub_id, {passes} AS passes{more}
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
            period = _period_for(store, parent.store)
            joins.append(
                f"LEFT JOIN {_spans(parent)} AS {span} ON {span}._key = {key} "
                f"AND {period} >= {span}._since AND {period} < {span}._until"
            )
        test = f"{span}._key IS NOT NULL" if _reads_values(parent) else _in_sample(parent, key)
        tests.append(f"({_names_nothing(feed, column, parent, pairs)} OR {test}) IS TRUE")
    return f"({' AND '.join(tests) or 'true'})", " ".join(joins)


def _period_for(store: Store, parent: Store) -> str:
    """A row's period, as the spans of a table that it references give theirs. A day goes by its last hour."""
    period = "_data_date"
    if parent.is_hourly:
        period = f"hub.period(_data_date, {'_hour' if store.is_hourly else 24})"
    if len(store.columns) == len(store.table.columns):
        return period
    # With `value: day`, a seed's rows keep their own days. They are still filtered as at the seed's period.
    seeds = "FROM hub.pushes WHERE is_seed"
    of_seed = f"(SELECT {'period' if parent.is_hourly else 'data_date'} {seeds} AND push = _push)"
    return f"CASE WHEN _push IN (SELECT push {seeds}) THEN {of_seed} ELSE {period} END"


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


def rank_column(store: Store) -> str | None:
    """The column that says which of a key's rows is the newest, unless the order of arrival does."""
    return store.table.dated_by or store.table.sequence


def filter_results(feed: Feed) -> str:
    """Whether each row has passed, also those that were cleaned up. One that came after a newer one is left out."""
    store, hour, ranked_by = feed.store, ", hour" * feed.store.is_hourly, rank_column(feed.store)
    rank = f", rank::{store.table.columns[ranked_by].type.sql} AS rank" if ranked_by else ""
    results = f"""(
        SELECT key, data_date, hub_id, passes{hour}{rank} FROM hub.verdicts
        WHERE (instance, table_name) = ({literal(feed.instance)}, {literal(feed.store.path)})
        UNION ALL {_live_results(feed)}
    )"""
    if not ranked_by:
        return results
    highest = f"max(rank) OVER (PARTITION BY key ORDER BY data_date{hour}, hub_id)"
    return f"(SELECT * FROM (SELECT *, rank < {highest} AS is_old FROM {results} AS v) AS v WHERE is_old IS NOT TRUE)"


def _spans(feed: Feed) -> str:
    """The periods in which each key passes, `_until` exclusive. Its first row counts for earlier ones too."""
    period, first, last = "data_date", "'-infinity'", "'infinity'"
    if feed.store.is_hourly:
        period, first, last = "hub.period(data_date, hour)", "0", str(2**31 - 1)
    return f"""(
        SELECT _key, _since, _until FROM (
            SELECT key AS _key, passes,
                   CASE WHEN row_number() OVER versions = 1 THEN {first} ELSE {period} END AS _since,
                   lead({period}, 1, {last}) OVER versions AS _until
            FROM {filter_results(feed)} AS v WINDOW versions AS (PARTITION BY key ORDER BY {period}, hub_id)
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
