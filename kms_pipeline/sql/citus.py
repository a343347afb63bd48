"""What is particular to Citus: where a table's shards lie, and transactions that span the nodes."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from kms_pipeline.spec.errors import TransientError
from kms_pipeline.spec.relations import Relation
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal

OWN_SHARDS = "_bucket"
"""A scratch table that is sharded by a column of this name is joined with no other table."""

# A session's own settings stay on the coordinator. These would change a value, or end a long load.
_ON_WORKERS = {
    "statement_timeout": "0",
    "lock_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "DateStyle": "'ISO, YMD'",
    "IntervalStyle": "'postgres'",
    "extra_float_digits": "1",
    "jit": "off",
    "default_statistics_target": "10",
}
_RECOVERY_SECONDS = 150  # By default, Citus looks for unfinished commits once a minute.


@dataclass(frozen=True)
class Placement:
    """A distributed table is sharded by a column of some type, or else copied to each node."""

    column: str | None = None
    type: str | None = None


def is_installed(session: Session) -> bool:
    return bool(session.value("SELECT true FROM pg_extension WHERE extname = 'citus'"))


def why_unusable(session: Session) -> str | None:
    """What keeps this database from holding a distributed table."""
    if not is_installed(session):
        return (
            "'distribute' needs Citus, and the warehouse's database does not have it. Connect to the coordinator "
            "of a Citus cluster and run CREATE EXTENSION citus there, or take 'distribute' out of the spec."
        )
    if session.value("SELECT groupid FROM pg_dist_local_group"):
        return "the warehouse's URL leads to a Citus worker. Name the coordinator."
    nodes = session.rows("SELECT groupid = 0, shouldhaveshards FROM pg_dist_node WHERE noderole = 'primary'")
    if not any(is_coordinator for is_coordinator, _ in nodes):
        remedy = "citus_set_coordinator_host('HOST', PORT)"
    elif (False, True) not in nodes:
        remedy = "citus_add_node('HOST', PORT)"
    elif (True, True) in nodes:
        remedy = "citus_drain_node(nodename, nodeport) FROM pg_dist_node WHERE groupid = 0"
    else:
        return None
    return (
        "'distribute' needs a cluster that lists its coordinator, and keeps the shards on workers. "
        f"Run on the coordinator: SELECT {remedy}"
    )


def placements(session: Session, relations: list[Relation]) -> dict[Relation, Placement | None]:
    """For those of the tables that exist. It is None for one that is on the coordinator alone."""
    rows = session.rows(
        """
        SELECT position, repmodel IN ('s', 't') OR partmethod = 'h', attname, format_type(atttypid, atttypmod)
        FROM unnest(:names::text[]) WITH ORDINALITY AS wanted (name, position)
        LEFT JOIN pg_dist_partition ON logicalrelid = to_regclass(name)
        LEFT JOIN pg_attribute ON attrelid = logicalrelid AND attname = column_to_column_name(logicalrelid, partkey)
        WHERE to_regclass(name) IS NOT NULL
        """,
        names=list(map(str, relations)),
    )
    return {
        relations[n - 1]: Placement(column, type_) if is_placed else None
        for n, is_placed, column, type_ in rows
    }


def distributing(relation: Relation, column: str | None, beside: Relation | None) -> str:
    """The statement that shards a table as `beside` is sharded, or that copies it if there is no column."""
    return _distributing(relation, column, literal(str(beside or "none")))


def distributing_raw(relation: Relation, placement: Placement) -> str:
    """All raw tables that are sharded by one type lie together, even if `citus.shard_count` has changed since."""
    first = f"""
        SELECT logicalrelid::text FROM pg_dist_partition JOIN pg_dist_colocation USING (colocationid)
        JOIN pg_class ON pg_class.oid = logicalrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE nspname ~ '_raw$' AND distributioncolumntype = {literal(placement.type)}::regtype
        ORDER BY pg_class.oid LIMIT 1
    """
    return _distributing(relation, placement.column, f"coalesce(({first}), 'default')")


def clearing_coordinator(relation: Relation) -> str:
    """Citus copies a table's rows to its new shards, and would leave them on the coordinator too."""
    return f"SELECT truncate_local_data_after_distributing_table({literal(str(relation))})"


def _distributing(relation: Relation, column: str | None, beside: str) -> str:
    name = literal(str(relation))
    if not column:
        return f"SELECT create_reference_table({name})"
    return f"SELECT create_distributed_table({name}, {literal(column)}, colocate_with => {beside})"


def set_everywhere(session: Session, settings: Mapping[str, str]) -> None:
    """Until the transaction ends. Citus hands on the whole text of a statement, so it does so only for these."""
    session.run("SET LOCAL citus.propagate_set_commands = 'local'")
    for name, value in settings.items():
        session.run(f"SET LOCAL {name} = {value}")
    session.run("SET LOCAL citus.propagate_set_commands = 'none'")


def begin_on_workers(session: Session, settings: Mapping[str, str]) -> None:
    is_newer = session.value("SELECT current_setting('transaction_timeout', true)") is not None
    set_everywhere(session, _ON_WORKERS | ({"transaction_timeout": "0"} if is_newer else {}) | dict(settings))


def use_one_connection_per_worker(session: Session) -> None:
    """Before a transaction's first write. What it writes to a copied table or a view, only that connection sees."""
    session.run("SET LOCAL citus.multi_shard_modify_mode = 'sequential'")


def await_commits(session: Session) -> None:
    """Outside a transaction: returns once the workers show all that the coordinator has committed.

    After a crash between the two phases of a commit, the log may count rows that a worker still holds back.
    """
    deadline, may_recover = time.monotonic() + _RECOVERY_SECONDS, None
    while prepared := _prepared(session):
        if may_recover is None:
            may_recover = session.value(
                "SELECT has_function_privilege('recover_prepared_transactions()', 'EXECUTE')"
            )
        # Those that are not recorded are under way, or will be rolled back. Their rows count for nothing.
        committed = session.rows("SELECT FROM pg_dist_transaction WHERE gid = ANY(:names)", names=prepared)
        if may_recover:
            session.run("SELECT recover_prepared_transactions()")
        if not committed:
            return
        if time.monotonic() > deadline:
            raise TransientError(
                "a worker has not finished an earlier commit. Check citus.recover_2pc_interval, or run on the "
                "coordinator: SELECT recover_prepared_transactions()"
            )
        time.sleep(0.05 if may_recover else 0.5)


def _prepared(session: Session) -> list[str]:
    query = "SELECT string_agg(gid, ' ') FROM pg_prepared_xacts WHERE database = current_database()"
    return [name for names in _on_nodes(session, query) for name in names.split()]


def size_of(session: Session, relation: Relation, *, is_copied: bool) -> int | None:
    """Of all shards, or of one copy. Citus's own function refuses to run after a write."""
    shards = (
        "SELECT shard_name(logicalrelid, shardid) FROM pg_dist_shard WHERE logicalrelid = :name::regclass"
    )
    if is_copied:
        return int(session.value(f"SELECT pg_total_relation_size(({shards})::regclass)", name=str(relation)))
    names = [name for (name,) in session.rows(shards, name=str(relation))]
    # This takes other connections, which would wait for ever for a shard that this transaction has altered.
    query = f"""
        SELECT count(*) || ' ' || coalesce(sum(pg_total_relation_size(shard)), 0)
        FROM unnest({literal(names)}) AS name, to_regclass(name) AS shard
        WHERE shard::oid <> ALL (ARRAY(SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock'
                                                                       AND relation IS NOT NULL))
          AND shard IS NOT NULL
    """
    counts, sizes = zip(*(map(int, answer.split()) for answer in _on_nodes(session, query)), strict=True)
    return sum(sizes) if sum(counts) >= len(names) else None


def _on_nodes(session: Session, query: str) -> list[str]:
    """Each node's answer, outside of the session's transaction."""
    rows = session.rows(
        """
        SELECT nodename, nodeport, success, result
        FROM run_command_on_all_nodes(:query) JOIN pg_dist_node USING (nodeid)
        """,
        query=query,
    )
    for host, port, has_answered, answer in rows:
        if not has_answered:
            raise TransientError(
                f"the Citus node {host}:{port} does not answer: {answer}. Check that it runs."
            )
    return [answer or "" for *_, answer in rows]
