"""Options that say what a good period looks like: bounds, rules and forecasts."""

from collections.abc import Collection
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from kms_pipeline.spec.errors import suggestion
from kms_pipeline.spec.options import Many, Name, OptionError, Options, Sql

Sensitivity = Literal["low", "normal", "high"]


class Bound(Options):
    """Both ends are inclusive."""

    min: float | None = None
    max: float | None = None
    severity: Literal["warn", "error"] = "warn"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is None and self.max is None:
            raise OptionError("give 'min', 'max' or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise OptionError("'min' is above 'max'", "min")
        return self


class Rule(Options):
    where: Sql | None = None
    sql: Sql | None = None
    severity: Literal["warn", "reject", "error"] = "warn"
    depends_on: Many[str] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.only_one_of("where", "sql")
        return self


class TopicRule(Rule):
    table: Name


class Anomalies(Options):
    shorthand = "enabled"

    enabled: bool = True
    sensitivity: Sensitivity = "normal"
    columns: bool | Many[str] = Field(True, union_mode="left_to_right")
    hold: bool = False

    def within(self, topic: "Anomalies") -> "Anomalies":
        """A table that sets only its sensitivity keeps the `hold` and the `columns` of its topic."""
        inherited = topic.model_fields_set & {"columns", "hold"} - self.model_fields_set
        return (
            self.model_copy(update={name: getattr(topic, name) for name in inherited}) if inherited else self
        )

    def check_columns(self, known: Collection[str], *place: str) -> None:
        for name in () if isinstance(self.columns, bool) else self.columns:
            if name not in known:
                raise OptionError(
                    f"no column '{name}'.{suggestion(name, known)}", *place, "anomalies", "columns"
                )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.hold and not self.enabled:
            raise OptionError(
                "'hold' has nothing to go by while 'enabled' is false. Remove one of them.", "hold"
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _read_sensitivity(cls, value: Any) -> Any:
        return {"sensitivity": value} if value in ("low", "normal", "high") else value


def refuse_reject(rules: dict[str, Any]) -> None:
    for name, rule in rules.items():
        if rule.severity == "reject":
            raise OptionError(
                "only a table's own rules can set rows aside. Use 'warn' or 'error' here.",
                *("rules", name, "severity"),
            )
