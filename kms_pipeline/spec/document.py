"""Reads a YAML file as text values that remember their lines, and validates it into a model."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.options import OptionError, Place
from kms_pipeline.spec.secrets import conceal, conceal_passwords

MAX_BYTES = 5_000_000
MAX_DEPTH = 32
MAX_VALUES = 500_000  # with every alias written out
MAX_CHARACTERS = 20_000_000  # likewise

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_SECRET_NAME = re.compile(r"(?i)password|passwd|secret|token|api_?key")

M = TypeVar("M", bound=BaseModel)


class Document:
    def __init__(self, path: Path, root: Path) -> None:
        self.name = path.relative_to(root).as_posix()
        self._root = root
        self._lines: dict[Place, int] = {(): 1}
        self._values = self._characters = 0
        node = self._compose(path)
        self.data: Any = (node and self._plain(node, ())) or {}

    def error(self, place: Place, message: str) -> UsageError:
        while place not in self._lines:
            place = place[:-1]
        return UsageError(f"{self.name}:{self._lines[place]}: {message}")

    def validate(self, model: type[M]) -> M:
        try:
            return model.model_validate(self._expand(self.data, ()), context={"root": self._root})
        except ValidationError as invalid:
            raise self._explain(invalid.errors()[0]) from None

    def _compose(self, path: Path) -> yaml.Node | None:
        try:
            if path.stat().st_size > MAX_BYTES:
                raise UsageError(f"{self.name}: larger than {MAX_BYTES:,} bytes. Split the topic.")
            content = path.read_bytes()
            loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
            self._check_depth(yaml.parse(content, Loader=loader))
            node: yaml.Node | None = yaml.compose(content, Loader=loader)
            return node
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise UsageError(
                f"{self.name}:{line}: not valid YAML: {error.problem}. "
                "Check the indentation, and quote values that hold '{', '[', '*' or ': '."
            ) from None
        except (yaml.YAMLError, OSError) as error:
            raise UsageError(f"{self.name}: cannot be read as UTF-8 YAML: {error}") from None

    def _check_depth(self, events: Iterator[yaml.Event]) -> None:
        """Composing recurses, so the depth is checked on the flat stream of events first."""
        depth = 0
        for event in events:
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self.error((), f"nested more than {MAX_DEPTH} levels deep")

    def _plain(self, node: yaml.Node, place: Place, depth: int = 0) -> Any:
        self._values += 1
        if depth > MAX_DEPTH:
            raise self.error(place, f"aliases nest more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES:
            raise self.error(place, f"more than {MAX_VALUES:,} values once the aliases are written out")
        if isinstance(node, yaml.ScalarNode):
            self._characters += len(node.value)
            if self._characters > MAX_CHARACTERS:
                raise self.error(
                    place, f"more than {MAX_CHARACTERS:,} characters once the aliases are written out"
                )
            return node.value if node.value or node.style else None
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[(*place, index)] = item.start_mark.line + 1
            return [self._plain(item, (*place, i), depth + 1) for i, item in enumerate(node.value)]
        return self._mapping(node, place, depth + 1)

    def _mapping(self, node: yaml.Node, place: Place, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise UsageError(f"{self.name}:{line}: quote a value that starts with '{{' or '['")
            if key.value == "<<":
                for base in reversed(value.value if isinstance(value, yaml.SequenceNode) else [value]):
                    if not isinstance(base, yaml.MappingNode):
                        raise UsageError(f"{self.name}:{line}: '<<' merges mappings only")
                    merged |= self._plain(base, place, depth)
            elif key.value in own:
                raise UsageError(f"{self.name}:{line}: '{key.value}' is given twice. Remove one.")
            else:
                self._lines[(*place, key.value)] = line
                own[key.value] = self._plain(value, (*place, key.value), depth)
        return merged | own

    def _expand(self, value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            return {key: self._expand(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._expand(item, (*place, index)) for index, item in enumerate(value)]
        if value is None:
            return None
        text = _VARIABLE.sub(lambda match: self._variable(match, place), value)
        if "://" in text:
            conceal_passwords(text)
            if "notify" in place[:1]:
                conceal(text)
        return text

    def _variable(self, match: re.Match[str], place: Place) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        if name not in os.environ:
            raise self.error(
                place,
                f"the environment variable {name} is not set. Set it, or write $${{{name}}} for the text.",
            )
        if _SECRET_NAME.search(name):
            conceal(os.environ[name])
        return os.environ[name]

    def _explain(self, error: Mapping[str, Any]) -> UsageError:
        place: Place = tuple(part for part in error["loc"] if part != "[key]")
        cause = error.get("ctx", {}).get("error")
        if isinstance(cause, OptionError):
            return self.error((*place, *cause.place), str(cause))
        option = next((part for part in reversed(place) if isinstance(part, str)), "the file")
        if error["type"] == "missing":
            return self.error(place, f"the option '{option}' is missing")
        if cause:
            return self.error(place, f"{option}: {cause}")
        wanted = _WANTED.get(error["type"]) or error["msg"].replace("Input should", "should")
        given = f", not '{error['input']}'" if isinstance(error["input"], str) else ""
        return self.error(place, f"{option}: {wanted}{given}")


_WANTED = {
    "model_type": "should be a mapping of options",
    "dict_type": "should be a mapping",
    "tuple_type": "should be a list",
    "string_type": "should be one text value",
    "too_short": "should not be empty",
    "bool_parsing": "should be true or false",
    "int_parsing": "should be a whole number",
    "float_parsing": "should be a number",
}
