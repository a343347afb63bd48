"""The options of a hub, and of a source that is one."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from kms_pipeline.spec.errors import suggestion
from kms_pipeline.spec.options import MAX_NAME_BYTES, Many, Name, OptionError, Options, RowLimit, Sql

MaskName = Literal["hash", "email", "last4", "year", "null"]
_MASK_NAMES = ("hash", "email", "last4", "year", "null")


class HubSource(Options):
    hub: str
    instance: Name


def _source(value: Any) -> Any:
    """Picks the member of the union, so that an error message describes that member alone."""
    if isinstance(value, list):
        raise ValueError("should be a folder, a URL, or {hub: URL, instance: NAME}")
    return HubSource.model_validate(value) if isinstance(value, dict) else value


Source = Annotated[str | HubSource, BeforeValidator(_source)]


class Constant(Options):
    constant: str


def _mask(value: Any) -> Any:
    if isinstance(value, dict):
        return Constant.model_validate(value)
    if value not in _MASK_NAMES:
        raise ValueError(f"unknown mask '{value}'.{suggestion(str(value), [*_MASK_NAMES, '{constant: X}'])}")
    return value


def _share(value: Any) -> Any:
    if not value.is_share:
        raise ValueError(f"'{value}' should be a share, such as 10%")
    return value


Mask = MaskName | Constant


class Subset(Options):
    """What one instance gets of one table."""

    enabled: bool = True
    where: Sql | None = None
    sample: Annotated[RowLimit, AfterValidator(_share)] | None = None
    mask: dict[str, Annotated[Mask, BeforeValidator(_mask)]] = Field(default_factory=dict)
    clear: Many[str] = ()

    @property
    def share(self) -> Decimal | None:
        return self.sample.amount / 100 if self.sample else None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if both := sorted(self.mask.keys() & self.clear):
            raise OptionError(f"'{both[0]}' is both masked and clear. Choose one.", "clear")
        return self


class Instance(Options):
    role: str
    access: Literal["full", "masked"]
    on_demand: bool = False
    tables: dict[str, Subset] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for path, subset in self.tables.items():
            if self.access == "full" and (subset.mask or subset.clear):
                raise OptionError("'mask' and 'clear' go with 'access: masked'", "tables", path)
        return self


def _qualified(value: str) -> str:
    names = value.split(".")
    if len(names) != 2 or not all(0 < len(name.encode()) <= MAX_NAME_BYTES for name in names):
        raise ValueError(f"'{value}' should be SCHEMA.TABLE, as the source calls it")
    if names[0] == "hub" or names[0].startswith("hub_"):
        raise ValueError(f"the schema '{names[0]}' is the hub's own")
    return value


class Replica(Options):
    """A table that logical replication fills."""

    shorthand = "table"

    table: Annotated[str, AfterValidator(_qualified)]
    source: str | None = None
    on_delete: dict[str, str] = Field(default_factory=dict)


class Hub(Options):
    url: str | None = None
    topics: Many[Name] = Field(min_length=1)
    keep_days: int = Field(5, ge=0, le=36500)
    writers: Many[str] = ()
    replicas: dict[str, Replica] = Field(default_factory=dict)
    instances: dict[Name, Instance] = Field(default_factory=dict)
