"""A topic's options, and its calendar."""

import re
from collections.abc import Container
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, cached_property
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from kms_pipeline.spec.calendar import WEEKDAYS, Calendar, Every, first_day
from kms_pipeline.spec.delivery import DATE_FIELD
from kms_pipeline.spec.errors import suggestion
from kms_pipeline.spec.hub import HubSource, Source
from kms_pipeline.spec.kinds import Custom
from kms_pipeline.spec.options import (
    MAX_NAME_BYTES,
    End,
    Many,
    Name,
    OptionError,
    Options,
    Seconds,
    Start,
    parse_seconds,
)
from kms_pipeline.spec.quality import Anomalies, TopicRule, refuse_reject
from kms_pipeline.spec.reference import Reference
from kms_pipeline.spec.table import Table

ONE_DAY = timedelta(days=1)

# The `strftime` codes that tell each period from the next, the shortest period first.
_SPELLED_BY = {
    "hour": "HIcXTs",
    "day": "dejxFDaAuw",
    "week": "VUW",
    "month": "mbB",
    "quarter": "q",
    "year": "YyG",
}


def _zone(value: str) -> str:
    try:
        ZoneInfo(value)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone '{value}'. Write it as Europe/Berlin.") from None
    return value


def _deadline(value: Any) -> time | timedelta:
    try:
        if ":" in str(value):
            return datetime.strptime(str(value), "%H:%M").time()
        return timedelta(seconds=parse_seconds(value))
    except (ValueError, OverflowError):
        raise ValueError(
            f"'{value}' is no time of day. Write it as \"09:00\", or as 20m for hours."
        ) from None


@cache
def _holidays(region: str) -> Container[date]:
    import holidays

    country, _, subdivision = region.partition("-")
    return holidays.country_holidays(country, subdiv=subdivision or None)


def check_region(value: str) -> str:
    try:
        _holidays(value.upper())
    except NotImplementedError:
        raise ValueError(f"unknown holiday region '{value}'. Write it as DE, US or DE-HE.") from None
    return value.upper()


Deadline = Annotated[
    time | timedelta,
    PlainValidator(_deadline),
    PlainSerializer(str),
    WithJsonSchema({"type": ["string", "number"], "examples": ["09:00", "20m"]}),
]


class Hook(Options):
    command: Many[str] = Field(min_length=1)


class Topic(Options):
    name: Name = Field(alias="topic")
    every: Every = "day"
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    start: Start
    end: End | None = None
    enabled: bool = True
    lag: int = Field(1, ge=0, le=3650)
    deadline: Deadline | None = None
    settle: Seconds = 3
    prior_day: Literal["topic", "workflow", "none"] = "topic"
    after: Many[Name] = ()
    holidays: Annotated[str, AfterValidator(check_region)] | None = None
    source: Source = "deliveries"
    redelivery: Literal["notify", "apply"] = "notify"
    retries: int = Field(3, ge=0)
    on_failure: tuple[Hook, ...] = ()
    notify: Many[str] | None = None
    anomalies: Anomalies = Field(default_factory=Anomalies)
    tables: dict[Name, Table] = Field(default_factory=dict)
    workflows: dict[Name, Custom] = Field(default_factory=dict)
    rules: dict[Name, TopicRule] = Field(default_factory=dict)

    @cached_property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.every, self.zone, self.start.weekday())

    def last_due_day(self, now: datetime) -> date:
        """The newest period that is due."""
        calendar, today = self.calendar, now.astimezone(self.zone).date()
        running = (
            calendar.at(now) if self.every == "hour" else calendar.period(today - (self.lag - 1) * ONE_DAY)
        )
        newest = calendar.previous(running)
        return min(newest, self.end or newest)

    def due_on(self, day: date) -> date:
        """The day on which a period becomes due."""
        if self.every == "hour":
            return self.calendar.window(day)[1].date()
        return self.calendar.last_day(day) + self.lag * ONE_DAY

    def deadline_of(self, day: date) -> datetime:
        """The moment from which a period's missing delivery is late."""
        if isinstance(self.deadline, time):
            return datetime.combine(self.due_on(day), self.deadline, self.zone).astimezone(UTC)
        if self.every == "hour":
            allowed = timedelta(hours=1) if self.deadline is None else self.deadline
            return self.calendar.window(day)[1].astimezone(UTC) + allowed
        return datetime.combine(self.due_on(day) + ONE_DAY, time(), self.zone).astimezone(UTC)

    def is_day_off(self, table: Table, day: date) -> bool:
        """Whether the table's `days` say that nothing is delivered in this period."""
        if "business" in table.days:
            return day.weekday() > 4 or bool(self.holidays and first_day(day) in _holidays(self.holidays))
        return "any" not in table.days and WEEKDAYS[day.weekday()] not in table.days

    @property
    def remarks(self) -> list[str]:
        """Warnings about file names that change less often than the topic's periods do."""
        remarks = []
        for name, table in self.tables.items():
            codes = "".join(layout or "%d%H" for layout in DATE_FIELD.findall(table.file or ""))
            every = next(
                (every for every, letters in _SPELLED_BY.items() if re.search(f"%-?[{letters}]", codes)), None
            )
            if every and list(_SPELLED_BY).index(every) > list(_SPELLED_BY).index(self.every):
                remarks.append(
                    f"The file of {self.name}/{name} has one name for a whole {every}, so it loads whenever its bytes "
                    f"are new. If it comes once a {every}, put it in a topic with 'every: {every}'."
                )
        return remarks

    @cached_property
    def has_former_names(self) -> bool:
        return any(table.was or any(c.was for c in table.columns.values()) for table in self.tables.values())

    def _check_former_names(self, name: str, table: Table) -> None:
        if table.was and (
            table.was in self.tables or [t.was for t in self.tables.values()].count(table.was) > 1
        ):
            raise OptionError(
                f"'{table.was}' is the name, or the former name, of another table", "tables", name, "was"
            )
        former = [column.was for column in table.columns.values() if column.was]
        for was in former:
            if was in table.columns or former.count(was) > 1:
                raise OptionError(
                    f"'{was}' is the name, or the former name, of another column", "tables", name, "columns"
                )
        if self.hub_of(table) and (table.was or former):
            raise OptionError(
                "a table that a hub feeds cannot use 'was', as the hub knows it by its names", "tables", name
            )

    def hub_of(self, table: Table) -> HubSource | None:
        """The hub that feeds a table, in place of its `file` or `query`."""
        source = table.source or self.source
        return source if isinstance(source, HubSource) else None

    @cached_property
    def all_references(self) -> list[tuple[str, Reference]]:
        """Each with the name of the table that has it."""
        return [(name, one) for name, table in self.tables.items() for one in table.references.values()]

    def is_referenced(self, table: str) -> bool:
        return any(one.table == table for _, one in self.all_references)

    def embryo_makers(self, table: str) -> list[str]:
        """The tables whose raw workflow may add embryos to this one."""
        makers = (name for name, one in self.all_references if one.table == table and one.unknown == "embryo")
        return list(dict.fromkeys(makers))

    @field_validator("start", "end")
    @classmethod
    def _as_period(cls, value: date | None, info: ValidationInfo) -> date | None:
        """A date means the period that holds it."""
        if value is None or not info.data.keys() >= {"every", "timezone"}:
            return value
        weekday = info.data.get("start", value).weekday()
        calendar = Calendar(info.data["every"], ZoneInfo(info.data["timezone"]), weekday)
        return calendar.period(value) if info.field_name == "start" else calendar.last_on(value)

    def _check_calendar(self) -> None:
        hourly = self.every == "hour"
        if hourly and "lag" in self.model_fields_set:
            raise OptionError(
                "an hour is due when it has ended, so 'lag' does not go with 'every: hour'", "lag"
            )
        if self.deadline is not None and isinstance(self.deadline, time) == hourly:
            wanted = (
                "a duration after the hour's end, such as 20m" if hourly else 'a time of day, such as "09:00"'
            )
            raise OptionError(f"with 'every: {self.every}', the deadline is {wanted}", "deadline")
        winter, summer = (datetime(self.start.year, month, 1, tzinfo=self.zone) for month in (1, 7))
        if hourly and (summer.timestamp() - winter.timestamp()) % 3600:
            raise OptionError(
                f"clocks in {self.zone} change by less than an hour. Use UTC for hours.", "timezone"
            )
        for name, table in self.tables.items():
            if (
                self.every not in ("hour", "day")
                and "any" not in table.days
                and set(table.days) != set(WEEKDAYS)
            ):
                raise OptionError(
                    f"with 'every: {self.every}' a table has no weekdays. Leave 'days' out, or write 'days: any'.",
                    *("tables", name, "days"),
                )

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_calendar()
        if self.end and self.end < self.start:
            raise OptionError("'end' is before 'start'", "end")
        if len(f"{self.name}_refined") > MAX_NAME_BYTES or f"{self.name}_".startswith("pg_"):
            raise OptionError(
                f"'{self.name}_refined' cannot name a schema. Rename or shorten the topic.", "topic"
            )
        if not self.tables and not self.workflows:
            raise OptionError("a topic needs 'tables' or 'workflows'")
        for name in self.workflows:
            if name in (*self.tables, "stage", "raw", "refined", "rules"):
                raise OptionError(f"the name '{name}' is taken. Rename the workflow.", "workflows", name)
        refuse_reject(self.rules)
        for name, rule in self.rules.items():
            self._check_table_name(rule.table, "rules", name, "table")
        for name, table in self.tables.items():
            self._check_table(name, table)
            self._check_former_names(name, table)
            table.share_files_with(one for one in self.tables.values() if one.file == table.file)
            if table.anomalies:
                table.anomalies.check_columns(table.columns, "tables", name)
        self.anomalies.check_columns({column for table in self.tables.values() for column in table.columns})
        return self

    def _check_table_name(self, name: str, *place: str) -> None:
        if name not in self.tables:
            raise OptionError(f"this topic has no table '{name}'.{suggestion(name, self.tables)}", *place)

    def _check_table(self, name: str, table: Table) -> None:
        if not table.file and not table.is_queried and not self.hub_of(table):
            raise OptionError(f"the table '{name}' needs 'file' or 'query', or 'fetch'", "tables", name)
        history = f"{name}_hist"
        if table.history and len(history) > MAX_NAME_BYTES:
            raise OptionError(
                f"'{history}' passes PostgreSQL's {MAX_NAME_BYTES} bytes. Shorten the table's name.",
                "tables",
                name,
            )
        if table.history and history in self.tables:
            raise OptionError(
                f"'{history}' collides with the history of '{name}'. Rename it.", "tables", history
            )
