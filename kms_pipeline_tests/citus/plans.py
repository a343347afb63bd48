"""Reads Citus's plan of each statement before it runs, and notes those that bring rows to the coordinator."""

import re

from sqlalchemy import make_url

from kms_pipeline.sql.session import Session

_STATEMENT = re.compile(r"(?:'[^']*'|--[^\n]*|[^;])+")
_PLANNED = re.compile(
    r'\s*\(?(SELECT|INSERT|UPDATE|DELETE|WITH)\b.*"\w+_(stage|raw|refined|state)"\.', re.DOTALL
)
_COPY_OUT = re.compile(r"COPY \((.*)\) TO STDOUT.*", re.DOTALL)
_PLACING = re.compile(r"SELECT (create_|undistribute_|truncate_|setval)")
_SHARDED = """
    SELECT format('%s.%s', relnamespace::regnamespace, relname), column_to_column_name(logicalrelid, partkey)
    FROM pg_dist_partition JOIN pg_class ON oid = logicalrelid WHERE partmethod = 'h'
"""


class Plans:
    def __init__(self, monkeypatch, url):
        self.on_workers, self.pulling = [], []
        """The statements that ran on several shards, and those of them that sent rows back."""
        self._rows, self._port, self._seen = Session.rows, make_url(url).port, set()
        for name in ("run", "rows", "records", "copy"):
            monkeypatch.setattr(Session, name, self._reading(getattr(Session, name)))

    def check(self):
        """Rejects and findings are logs, which the coordinator keeps."""
        pulling = [sql for sql in self.pulling if not sql.endswith(" AS found")]
        assert not pulling, "\n".join(pulling)
        assert any(sql.startswith("UPDATE") for sql in self.on_workers)

    def _reading(self, method):
        def read_first(session, sql, /, *arguments, **values):
            for statement in filter(_PLANNED.match, _STATEMENT.findall(_COPY_OUT.sub(r"\1", sql))):
                self._read(session, statement, values)
            return method(session, sql, *arguments, **values)

        return read_first

    def _read(self, session, statement, values):
        if statement in self._seen or session.connection.engine.url.port != self._port:
            return
        self._seen.add(statement)
        names = set(re.findall(r"[\w$]+\.[\w$]+", statement.replace('"', "")))
        columns = {column for name, column in self._rows(session, _SHARDED) if name in names}
        if not columns or _PLACING.match(statement):
            return
        with session.transaction(keep=False):
            # To explain a part that reads a copied table, the coordinator must not connect to itself.
            explain = "SET LOCAL citus.task_assignment_policy = 'round-robin'; EXPLAIN (VERBOSE, FORMAT JSON)"
            [([plan],)] = self._rows(session, f"{explain} {statement}", **values)
        if jobs := list(_jobs(plan)):
            self.on_workers.append(text := " ".join(statement.split()))
            if any(not stays and _returns_rows(remote, columns) for remote, stays in jobs):
                self.pulling.append(text)


def _jobs(node, stays=False):
    """The workers' plan of each job over several shards, and whether its result goes straight to other workers."""
    if isinstance(node, list):
        for inner in node:
            yield from _jobs(inner, stays)
    elif isinstance(node, dict):
        if node.get("Task Count", 0) > 1:
            yield node["Tasks"][0]["Remote Plan"][0][0]["Plan"], stays
        stays |= node.get("INSERT/SELECT method") == "repartition"
        for name, inner in node.items():
            yield from _jobs(inner, stays and name != "Subplans")


def _returns_rows(plan, shard_columns):
    """A worker may send back a first few rows, or totals over its rows. A group for each key is no total."""
    outputs = {output.rpartition(".")[2].strip('"') for output in plan.get("Output", ())}
    if plan["Node Type"] == "ModifyTable":
        return bool(outputs)
    if plan["Node Type"] == "Limit" or plan.get("One-Time Filter") == "false":
        return False
    if plan["Node Type"] in ("Aggregate", "Group", "Unique"):
        return bool(outputs & shard_columns)
    inner = [one for one in plan.get("Plans", ()) if one["Parent Relationship"] in ("Outer", "Subquery")]
    is_wrapper = plan["Node Type"] in ("Sort", "Subquery Scan", "Result") and inner
    return _returns_rows(inner[0], shard_columns) if is_wrapper else True
