"""The kinds of workflow: the options that choose one, and what the rest of the product knows about each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from kms_pipeline.spec.options import (
    ColumnName,
    End,
    Function,
    Many,
    Name,
    OptionError,
    Options,
    Seconds,
    Sql,
    Start,
)
from kms_pipeline.spec.quality import Bound

if TYPE_CHECKING:
    from kms_pipeline.spec.workflows import Workflow

_READING = {"columns", "format", "key", "duplicates", "records", "convert", "control"}
_WRITING = {"delivery", "history", "surrogate_key", "filter", "delete_when", "sequence", "within"}


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    description: str
    step: str
    """The class that does the work, as `module:Class` below `kms_pipeline.steps`."""
    shape: Callable[["Workflow"], Any] = lambda _: None
    """The options that decide its rows. Their digest is stored in the log, so they must keep their form."""
    schema: str | None = None
    """It fills a table in the schema `<topic>_<schema>`."""
    counts: str = ""
    """The words `x` of the metrics `<name>_<x>_count` that it always logs."""
    forecast_counts: str = ""
    """Those among them that are compared with a forecast."""
    checks: tuple[str, ...] = ("runtime",)
    is_layer: bool = False
    """It is one of the workflows of a table."""
    prior_layer: str | None = None
    """The layer of the same table from which it takes its input version."""
    is_undoable: bool = False
    """It belongs to a group, and is undone and replayed with it."""
    repeats: bool = True
    """By default, it runs again when something that it read has been corrected."""
    reads_source: bool = False
    """It reads a delivery, and nothing in the warehouse."""
    loads_delivery: bool = False
    """It writes the staged rows into a table whose columns the spec declares."""
    is_derived: bool = False
    """The columns of its table are those that a query or a function returns."""
    is_external: bool = False
    """It runs users' code in a child process, outside of the load's transaction."""
    only_checks: bool = False
    """It produces nothing that another workflow could read."""


def dump(options: Any, **which: set[str]) -> Any:
    """Leaves out defaults, so that a new option changes no digest of a spec that does not use it."""
    return options.model_dump(mode="json", exclude_defaults=True, by_alias=True, **which)


def _column_order(workflow: "Workflow") -> list[Any]:
    return [] if workflow.table.format.header else [list(workflow.table.columns)]


def _stage_shape(stage: "Workflow") -> Any:
    return [stage.topic.timezone, dump(stage.table, include=_READING), *_column_order(stage)]


def _raw_shape(raw: "Workflow") -> Any:
    rejecting = {name: dump(rule) for name, rule in raw.rules.items() if rule.severity == "reject"}
    return [raw.topic.timezone, rejecting, dump(raw.table, include=_READING | _WRITING), *_column_order(raw)]


def _sql_shape(workflow: "Workflow") -> Any:
    custom = workflow.custom
    return dump(custom, include={"sql", "key", "refresh_by"}) if custom.key else custom.sql


KINDS = {
    kind.name: kind
    for kind in [
        Kind(
            "stage",
            "The period's delivery, typed and checked.",
            "stage:StageStep",
            _stage_shape,
            schema="stage",
            counts="download insert duplicate reject default",
            forecast_counts="download insert duplicate reject default",
            checks=("inserts", "duplicates", "rejects", "runtime"),
            is_layer=True,
            repeats=False,
            reads_source=True,
        ),
        Kind(
            "raw",
            "The current rows, as delivered.",
            "raw:RawStep",
            _raw_shape,
            schema="raw",
            counts="insert update unchanged duplicate filter reject tombstone delete embryo before after",
            forecast_counts="insert update delete duplicate reject filter embryo",
            checks=("inserts", "updates", "duplicates", "row_balance", "rejects", "runtime"),
            is_layer=True,
            prior_layer="stage",
            is_undoable=True,
            loads_delivery=True,
        ),
        Kind(
            "refined",
            "The current rows, with their derived columns.",
            "refined:RefinedStep",
            lambda refined: dump(refined.table.refined, exclude={"depends_on", "metrics", "rules"}),
            schema="refined",
            counts="insert update unchanged delete duplicate before after",
            forecast_counts="insert update delete duplicate",
            checks=("inserts", "updates", "duplicates", "row_balance", "runtime"),
            is_layer=True,
            prior_layer="raw",
            is_undoable=True,
            is_derived=True,
        ),
        Kind(
            "sql",
            "The rows of a query.",
            "query:QueryStep",
            _sql_shape,
            schema="refined",
            counts="insert",
            forecast_counts="insert",
            checks=("inserts", "runtime"),
            is_undoable=True,
            is_derived=True,
        ),
        # These two have no shape, because a changed command line or secret must not send an export again.
        Kind("python", "Calls a Python function.", "external:FunctionStep", is_external=True),
        Kind("command", "Runs a command.", "external:CommandStep", repeats=False, is_external=True),
        Kind(
            "rules",
            "Checks the rules that span tables.",
            "rules:RulesStep",
            lambda workflow: {name: dump(rule) for name, rule in workflow.rules.items()},
            checks=(),
            only_checks=True,
        ),
    ]
}


class Custom(Options):
    """A workflow under `workflows`. The option that has the name of a kind chooses that kind."""

    sql: Sql | None = None
    python: Function | None = None
    command: Many[str] = ()
    key: Many[ColumnName] = ()
    refresh_by: dict[ColumnName, Many[str]] = Field(default_factory=dict)
    depends_on: Many[str] = ()
    subtopic: Name | None = None
    start: Start | None = None
    end: End | None = None
    enabled: bool = True
    timeout: Seconds | None = None
    replay: bool | None = None
    metrics: dict[Name, Sql] = Field(default_factory=dict)
    expect: dict[str, Bound] = Field(default_factory=dict)

    @property
    def kind(self) -> Kind:
        return next(kind for name, kind in KINDS.items() if getattr(self, name, None))

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.only_one_of(*(name for name in KINDS if name in type(self).model_fields))
        if self.metrics and not self.sql:
            raise OptionError("'metrics' goes with 'sql'. A function or command reports its own.", "metrics")
        if self.key and not self.sql:
            raise OptionError("'key' goes with 'sql'", "key")
        if len(set(self.key)) < len(self.key) or len(self.key) > 30:
            raise OptionError("a key has at most 30 columns, each given once", "key")
        if self.refresh_by and not self.key:
            raise OptionError(
                "'refresh_by' needs a 'key'. Without one, rows are only appended.", "refresh_by"
            )
        if self.sql and self.replay is False:
            raise OptionError("a 'sql' workflow is always replayed with the tables that it reads", "replay")
        return self
