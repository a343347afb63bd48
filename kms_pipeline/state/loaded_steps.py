"""Finds what is worth a warning in the logs of steps that have loaded."""

from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from typing import Any

from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import HAS_WORKED, Step, period_between

_EVER = datetime.min.replace(tzinfo=UTC)
_OF_STEP = "(topic, workflow, data_date, hour) = (steps.topic, steps.workflow, steps.data_date, steps.hour)"
_FILES = "jsonb_path_query_array(pin, '$.parts[*].name')"

Rows = Iterator[Any]


class LoadedSteps:
    """A topic's steps from `first` to `last` that were written after `since`.

    Each row of a method starts with the workflow and the period.
    """

    def __init__(
        self,
        session: Session,
        graph: Graph,
        *,
        since: datetime = _EVER,
        first: date = date.min,
        last: date = date.max,
    ) -> None:
        self.session, self.graph, self.since, self.first, self.last = session, graph, since, first, last

    def _rows(self, query: str, workflows: Iterable[Workflow] | None = None, **values: object) -> Rows:
        graph = self.graph
        if not (names := list(graph) if workflows is None else [workflow.name for workflow in workflows]):
            return
        for name, day, hour, *rest in self.session.rows(
            f"""
            WITH steps AS (
                SELECT * FROM etl.etl_log WHERE topic = :topic AND workflow = ANY(:names) AND success
                                            AND update_date > :since AND {period_between(self.first, self.last)}
            ) SELECT workflow, data_date, hour{query}
            """,
            topic=graph.topic.name,
            names=names,
            since=self.since,
            **values,
        ):
            yield graph[name], graph.topic.calendar.period(day, hour), *rest

    def imbalances(self) -> Rows:
        """The rows before, the inserts, the deletes and the rows after, where these do not add up."""
        counts = ", ".join(
            f"sum(value) FILTER (WHERE key = split_part(workflow, '/', 1) || '_{name}_count')::bigint AS {name}s"
            for name in ("before", "insert", "delete", "after")
        )
        return self._rows(
            f""", counts.* FROM steps, LATERAL (SELECT {counts} FROM etl.monitoring_log WHERE {_OF_STEP}) AS counts
            WHERE afters <> befores + inserts - deletes""",
            [w for w in self.graph.values() if w.is_layer and w.is_undoable],
        )

    def skips(self) -> Rows:
        """The kind of skip and its reason, for deliveries that never came or that someone has skipped."""
        return self._rows(
            """, pin ->> 'skip', pin ->> 'reason' FROM steps
            WHERE pin ->> 'skip' IN ('missed', 'asked') AND workflow ^@ 'stage/'"""
        )

    def anomalies(self) -> Rows:
        return self._rows(
            """, attempts, key, value, expected, low, high
            FROM steps JOIN etl.anomalies USING (topic, workflow, data_date, hour)
            WHERE NOT key ^@ 'content_' ORDER BY key"""
        )

    def bounded_metrics(self) -> Rows:
        """The keys and the values of the metrics that have `expect` bounds."""
        bounded = [workflow for workflow in self.graph.values() if workflow.expect]
        return self._rows(
            f""", metrics.* FROM steps, LATERAL (
                SELECT array_agg(key), array_agg(value) FROM etl.monitoring_log
                WHERE {_OF_STEP} AND key = ANY(:keys)
            ) AS metrics WHERE pin ->> 'skip' IS NULL""",
            bounded,
            keys={key for workflow in bounded for key in workflow.expect},
        )

    def rejects(self) -> Rows:
        """How many rows the step's table lost in stage and in all, and the place and reason of the first."""
        of_table = """
            FROM etl.rejects WHERE loaded
             AND (topic, table_name, data_date, hour) = (steps.topic, steps.subtopic, steps.data_date, steps.hour)
        """
        return self._rows(
            f""", total.*, example.* FROM steps,
            LATERAL (SELECT count(*) FILTER (WHERE workflow ^@ 'stage/') AS staged, count(*) {of_table}) AS total,
            LATERAL (SELECT file, line, column_name, reason {of_table} ORDER BY file, line LIMIT 1) AS example
            WHERE EXISTS (SELECT FROM etl.rejects WHERE {_OF_STEP} AND loaded)"""
        )

    def findings(self) -> Rows:
        """Each rule with its count and its first keys. Rows that a rule rejects count as rejects instead."""
        return self._rows(
            """, rule, count(*), (array_agg(left(row_key, 80) ORDER BY row_key))[:3]
            FROM steps JOIN etl.findings USING (topic, workflow, data_date, hour)
            WHERE loaded AND severity <> 'reject' GROUP BY 1, 2, 3, 4 ORDER BY rule"""
        )

    def notes(self) -> Rows:
        """The step's notes and file names, and those of the delivery before it."""
        return self._rows(
            f""", steps.notes, {_FILES}, earlier.* FROM steps LEFT JOIN LATERAL (
                SELECT notes, {_FILES} AS files FROM etl.etl_log
                WHERE (topic, workflow) = (steps.topic, steps.workflow) AND workflow ^@ 'stage/'
                  AND (data_date, hour) < (steps.data_date, steps.hour) AND success AND pin ->> 'skip' IS NULL
                ORDER BY data_date DESC, hour DESC LIMIT 1
            ) AS earlier ON true WHERE steps.notes <> '{{}}'"""
        )

    def write_times(self, workflows: Iterable[Workflow], *, rewritten: bool = False) -> dict[Step, datetime]:
        """When each step last did work. With `rewritten`, only those that have run more than once."""
        query = f", update_date FROM steps WHERE {HAS_WORKED} AND attempts > :least"
        return {(w, day): at for w, day, at in self._rows(query, workflows, least=int(rewritten))}
