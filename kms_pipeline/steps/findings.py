"""Users' own rules and metrics, over a period's rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from kms_pipeline.quality.limits import LimitError
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.quality import Rule
from kms_pipeline.spec.relations import Relations, listed, quote
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.layouts import IS_REAL, period_column
from kms_pipeline.sql.session import Session, StatementError
from kms_pipeline.sql.values import bound, enclosed
from kms_pipeline.state.metrics import Metrics, plain_number
from kms_pipeline.state.rejects import RejectBuffer
from kms_pipeline.tables.form import form_of


@dataclass(frozen=True)
class DayRows:
    """What a condition or an aggregate looks at. The rows are aliased as their table."""

    session: Session
    workflow: Workflow
    day: date
    table: str
    rows: str

    @property
    def source(self) -> str:
        return f"{self.rows} AS {quote(self.table)}"

    def bound(self, sql: str) -> str:
        """The SQL with this period in place of `:day`, `:start`, `:end` and `:period`."""
        return bound(sql, self.workflow.topic.calendar.parameters(self.day))

    @property
    def key(self) -> tuple[str, ...]:
        return self.workflow.topic.tables[self.table].key


@contextmanager
def blamed_on(option: str) -> Iterator[None]:
    """Says which of the user's SQL the server refused."""
    try:
        yield
    except StatementError as error:
        raise KmsError(f"{option}: {error}") from error


def written_rows(topic: Topic, name: str) -> str:
    """The delivered rows that `:period` wrote to raw, as it wrote them, even if later periods have changed them."""
    names, table = Relations(topic.name, name), topic.tables[name]
    period = period_column(topic)
    select = f"SELECT {listed(dict.fromkeys([*table.raw_columns, '_data_date', period]))}"
    written = f"{period} = :period" + f" AND {IS_REAL}" * topic.is_referenced(name)
    since_changed = (
        f" UNION ALL {select} FROM {names.images('raw')} WHERE _changed_on > :period AND {written}"
    )
    return f"({select} FROM {names.raw} WHERE {written}{since_changed * bool(table.key)})"


def offenders(rows: DayRows, rule: Rule) -> str:
    if rule.where:
        return rows.bound(f"(SELECT * FROM {rows.source} WHERE {enclosed(rule.where)})")
    changed = f"changed AS NOT MATERIALIZED {written_rows(rows.workflow.topic, rows.table)}"
    return rows.bound(f"(WITH {changed} SELECT * FROM {enclosed(rule.sql or '')} AS _q)")


def note_findings(rows: DayRows, name: str, rule: Rule, buffer: RejectBuffer) -> int:
    with blamed_on(f"rule {name}"):
        query = offenders(rows, rule)
        described = form_of(rows.session, rows.workflow).describe(f"SELECT * FROM {query} AS _o")
        columns = [name for name in described if name[0] != "_"]
        keyed = bool(rows.key) and set(rows.key) <= set(columns)
        naming = list(rows.key) if keyed else columns
        key = (
            f"{listed(naming)}::text"
            if len(naming) == 1
            else f"(SELECT row_to_json(_k)::text FROM (SELECT {listed(naming, '_o')}) AS _k)"
        )
        found = f"SELECT {'DISTINCT' * keyed} {key} FROM {query} AS _o"
        return buffer.select_findings(rows.session, rows.table, name, rule.severity, found)


def check_findings(workflow: Workflow, found: dict[str, int]) -> None:
    broken = [
        f"{name} ({count:,})"
        for name, count in found.items()
        if count and workflow.rules[name].severity == "error"
    ]
    if broken:
        raise LimitError(f"rows break the rule {', '.join(broken)}. Their keys are in etl.findings")


def own_metrics(rows: DayRows) -> Metrics:
    aggregates = rows.workflow.metrics
    if not aggregates:
        return {}
    with blamed_on("metrics"):
        select = ", ".join(map(enclosed, aggregates.values()))
        [(_, *values)] = rows.session.rows(rows.bound(f"SELECT count(*), {select} FROM {rows.source}"))
    metrics = dict(zip(aggregates, values, strict=True))
    for name, value in metrics.items():
        if not isinstance(value, int | float | Decimal | None):
            raise KmsError(f"metrics: '{name}' gives {value}, which is no number")
    return {name: plain_number(value) for name, value in metrics.items()}
