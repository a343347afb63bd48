"""Options that say what a good day looks like: bounds, rules and forecasts."""

from typing import Any, Literal, Self

from pydantic import model_validator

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
