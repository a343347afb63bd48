"""What is worth telling about days that have loaded. The digest and the dashboard both say this."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, Literal

from kms_pipeline.quality.anomalies import RUNTIME, describe
from kms_pipeline.quality.limits import breaches, imbalance
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.metrics import plain_number

Kind = Literal[
    "failed", "late", "blocked", "balance", "missed", "resent",
    "anomaly", "bound", "rejects", "findings", "note"
]  # fmt: skip

_EVER = datetime.min.replace(tzinfo=UTC)
_STEPS = """
    WITH steps AS (
        SELECT * FROM etl.etl_log
        WHERE topic = :topic AND workflow = ANY(:names) AND success
          AND update_date > :since AND data_date BETWEEN :first AND :last
    )
"""
_OF_STEP = "(topic, workflow, data_date) = (steps.topic, steps.workflow, steps.data_date)"


@dataclass(frozen=True)
class Alert:
    workflow: Workflow
    day: date
    kind: Kind
    text: str
    command: str
    """It mends the matter, or shows more of it."""
    marks: tuple[str, ...]
    """Once any of these has been told, this is no news any more."""
    blocks: str = ""
    metric: str = ""

    @property
    def is_fault(self) -> bool:
        """Something has not loaded."""
        return self.kind in ("failed", "late", "blocked")

    @property
    def advice(self) -> str:
        """When to run the command. A skip or a rebuild is nothing to paste unread."""
        if self.is_fault:
            return "If it will never come" if self.command.startswith("kms skip") else "Once it is mended"
        return {"resent": "To load it", "balance": "To restore it from the archive"}.get(self.kind, "See")


def mark(workflow: Workflow, day: date, *what: object) -> str:
    return " ".join(map(str, (workflow.name, day, *what)))


def run_command(workflow: Workflow, day: date) -> str:
    only = workflow.subtopic if workflow.is_layer else workflow.name
    return f"kms run {workflow.topic.name} --day {day} --only {only}"


def changed_deliveries(session: Session, graph: Graph) -> list[Alert]:
    """Those that wait for a person. The others load unasked."""
    if graph.topic.redelivery == "apply":
        return []
    rows = session.rows(
        """
        SELECT workflow, data_date, look ->> 'stamp' FROM etl.etl_log
        WHERE topic = :topic AND (look -> 'resent')::boolean AND success
          AND coalesce(pin ->> 'skip', '') NOT IN ('missed', 'idle')
          AND EXISTS (SELECT FROM etl.etl_log AS raw
                      WHERE (raw.topic, raw.workflow, raw.data_date, raw.success)
                          = (:topic, 'raw/' || etl_log.subtopic, etl_log.data_date, true))
        """,
        topic=graph.topic.name,
    )
    text = "the delivery has changed since it was loaded. The new one is archived, and not loaded"
    return [
        Alert(stage, day, "resent", text, run_command(stage, day), (mark(stage, day, "resent", etag),))
        for name, day, etag in rows
        if (stage := graph.get(name)) and stage.enabled
    ]


def warnings(
    session: Session, graph: Graph, *, since: datetime = _EVER, first: date = date.min, last: date = date.max
) -> list[Alert]:
    """Of the steps that were written after `since`, for these days, both inclusive."""
    found = _Warnings(session, graph, {"since": since, "first": first, "last": last})
    return [
        *found.imbalances(),
        *found.missed(),
        *found.anomalies(),
        *found.bounds(),
        *found.rejects(),
        *found.findings(),
        *found.notes(),
    ]


class _Warnings:
    def __init__(self, session: Session, graph: Graph, span: dict[str, object]) -> None:
        self._session, self._graph, self._span = session, graph, span

    def _rows(self, query: str, names: list[str] | None = None, **values: object) -> Iterator[Any]:
        names = list(self._graph) if names is None else names
        values |= {"topic": self._graph.topic.name, "names": names, **self._span}
        for name, *rest in self._session.rows(_STEPS + query, **values) if names else ():
            yield self._graph[name], *rest

    def imbalances(self) -> Iterator[Alert]:
        def count(name: str) -> str:
            return f"sum(value) FILTER (WHERE key = split_part(workflow, '/', 1) || '_{name}_count')::bigint"

        for workflow, day, before, inserts, deletes, after in self._rows(
            f"""
            SELECT workflow, data_date, counts.* FROM steps, LATERAL (
                SELECT {count("before")} AS before, {count("insert")} AS inserts,
                       {count("delete")} AS deletes, {count("after")} AS after
                FROM etl.monitoring_log WHERE {_OF_STEP}
            ) AS counts
            WHERE after <> before + inserts - deletes
            """,
            [name for name, workflow in self._graph.items() if workflow.kind in ("raw", "refined")],
        ):
            text = imbalance(before, inserts, deletes, after)
            command = f"kms rebuild {workflow.topic.name}/{workflow.subtopic} --yes"
            yield Alert(workflow, day, "balance", text, command, (mark(workflow, day, "balance"),))

    def missed(self) -> Iterator[Alert]:
        text = "no delivery came by the deadline, so the day counts as loaded. A later file loads by itself"
        for stage, day in self._rows(
            "SELECT workflow, data_date FROM steps WHERE pin ->> 'skip' = 'missed' AND workflow ^@ 'stage/'"
        ):
            yield Alert(stage, day, "missed", text, "", (mark(stage, day, "missed"),))

    def anomalies(self) -> Iterator[Alert]:
        for workflow, day, attempts, key, value, expected, low, high in self._rows(
            """
            SELECT workflow, data_date, attempts, key, value, expected, low, high
            FROM steps JOIN etl.anomalies USING (topic, workflow, data_date) ORDER BY key
            """
        ):
            # How long an old day took in a replay is nothing to write to anybody about.
            replayed = key == RUNTIME and attempts > 1
            marks = () if replayed else (mark(workflow, day, "anomaly", key, value > expected),)
            text = describe(key, value, expected, low, high)
            yield Alert(workflow, day, "anomaly", text, _see_delivery(workflow, day, key), marks, metric=key)

    def bounds(self) -> Iterator[Alert]:
        bounded = [workflow for workflow in self._graph.values() if workflow.expect]
        for workflow, day, keys, values in self._rows(
            f"""
            SELECT workflow, data_date, metrics.* FROM steps, LATERAL (
                SELECT array_agg(key), array_agg(value) FROM etl.monitoring_log
                WHERE {_OF_STEP} AND key = ANY(:keys)
            ) AS metrics
            WHERE pin ->> 'skip' IS NULL
            """,
            [w.name for w in bounded],
            keys={key for w in bounded for key in w.expect},
        ):
            metrics = dict(zip(keys or (), map(plain_number, values or ()), strict=True))
            for key, text in breaches(workflow, metrics).items():
                marks = (mark(workflow, day, "bound", key),)
                yield Alert(
                    workflow, day, "bound", text, _see_delivery(workflow, day, key), marks, metric=key
                )

    def rejects(self) -> Iterator[Alert]:
        for workflow, day, count, file, line, column, reason in self._rows(
            f"""
            SELECT workflow, data_date, total.rows, example.* FROM steps,
            LATERAL (SELECT count(*) AS rows FROM etl.rejects WHERE {_OF_STEP} AND loaded) AS total,
            LATERAL (SELECT file, line, column_name, reason FROM etl.rejects
                     WHERE {_OF_STEP} AND loaded ORDER BY file, line LIMIT 1) AS example
            """
        ):
            what = "1 row was set aside:" if count == 1 else f"{count:,} rows were set aside, the first at"
            text = f"{what} {file} line {line}{f', {column}' if column else ''}: {reason}"
            command = f"kms rejects {workflow.topic.name}/{workflow.subtopic} --day {day}"
            yield Alert(workflow, day, "rejects", text, command, (mark(workflow, day, "rejects", count),))

    def findings(self) -> Iterator[Alert]:
        """Rows that a rule has set aside are told as rejects."""
        for workflow, day, rule, count, keys in self._rows(
            """
            SELECT workflow, data_date, rule, count(*), (array_agg(left(row_key, 80) ORDER BY row_key))[:3]
            FROM steps JOIN etl.findings USING (topic, workflow, data_date)
            WHERE loaded AND severity <> 'reject' GROUP BY 1, 2, 3 ORDER BY rule
            """
        ):
            what = "1 row breaks" if count == 1 else f"{count:,} rows break"
            text = f"{what} the rule {rule}: {', '.join(map(str, keys))}{', ...' * (count > len(keys))}"
            where = f"topic = '{workflow.topic.name}' and data_date = '{day}' and rule = '{rule}'"
            command = f'kms sql "select row_key from etl.findings where {where}"'
            yield Alert(workflow, day, "findings", text, command, (mark(workflow, day, "rule", rule, count),))

    def notes(self) -> Iterator[Alert]:
        """A column that the sender has added is in each day's file, and is news on the first day only."""
        files = "jsonb_path_query_array(pin, '$.parts[*].name') AS files"
        for workflow, day, notes, names, earlier_notes, earlier_names in self._rows(
            f"""
            SELECT workflow, data_date, steps.notes, {files}, earlier.* FROM steps LEFT JOIN LATERAL (
                SELECT notes, {files} FROM etl.etl_log
                WHERE (topic, workflow) = (steps.topic, steps.workflow) AND data_date < steps.data_date
                  AND success AND pin ->> 'skip' IS NULL AND workflow ^@ 'stage/'
                ORDER BY data_date DESC LIMIT 1
            ) AS earlier ON true
            WHERE steps.notes <> '{{}}'
            """
        ):
            known = {_sentence(note, earlier_names) for note in earlier_notes or ()}
            for note in notes:
                if (sentence := _sentence(note, names)) not in known:
                    known.add(sentence)
                    yield Alert(workflow, day, "note", note, "", (mark(workflow, day, "note", sentence),))


def _sentence(note: str, files: list[str] | None) -> str:
    """Without the name of the file, which changes each day."""
    file = max((name for name in files or () if note.startswith(name)), key=len, default="")
    return note.removeprefix(file).partition(": ")[2] if file else note


def _see_delivery(workflow: Workflow, day: date, key: str) -> str:
    if not workflow.is_layer or key == RUNTIME:
        return ""
    return f"kms deliveries {workflow.topic.name}/{workflow.subtopic} --day {day}"
