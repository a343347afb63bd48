"""Reads a YAML file as text values that remember their lines, and validates it into a model."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel

from kms_pipeline.spec.errors import SpecError, SpecProblem
from kms_pipeline.spec.options import Place
from kms_pipeline.spec.secrets import conceal, conceal_passwords, conceal_variable
from kms_pipeline.spec.validation import MAX_ERRORS, Validation, WrongOption

MAX_BYTES = 5_000_000
MAX_DEPTH = 32
MAX_VALUES = 500_000  # with every alias written out
MAX_CHARACTERS = 20_000_000  # likewise

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-((?:[^{}]|\{[^{}]*\})*+))?\}")

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")


class Document:
    def __init__(self, path: Path, root: Path) -> None:
        self.name = path.relative_to(root).as_posix()
        self._root = root
        self._lines: dict[Place, int] = {(): 1}
        self._values = self._characters = 0
        self._repeated: list[SpecProblem] = []
        node = self._compose(path)
        self.data: Any = (node and self._plain(node, ())) or {}

    def error(self, place: Place, message: str) -> SpecError:
        while place not in self._lines:
            place = place[:-1]
        return self._error_at(self._lines[place], message)

    def validate(self, model: type[M]) -> M:
        return self.build(model, lambda options: options)

    def build(self, model: type[M], finish: Callable[[M], T]) -> T:
        """Validates the file and passes it to `finish`, which may raise OptionError. Raises all errors at once."""
        unset: list[WrongOption] = []
        validation = Validation(
            self._expand(self.data, (), unset),
            lambda data: finish(model.model_validate(data, context={"root": self._root})),
            unset,
        )
        problems = [self.error(wrong.place, wrong.message).problems[0] for wrong in validation.errors]
        if validation.result is None or self._repeated:
            found = sorted(dict.fromkeys([*self._repeated, *problems]), key=lambda problem: problem.line or 0)
            raise SpecError(found[:MAX_ERRORS])
        return validation.result

    def _error_at(self, line: int | None, message: str) -> SpecError:
        return SpecError([SpecProblem(self.name, line, message)])

    def _compose(self, path: Path) -> yaml.Node | None:
        try:
            if path.stat().st_size > MAX_BYTES:
                raise self._error_at(None, f"larger than {MAX_BYTES:,} bytes. Split the topic.")
            content = path.read_bytes()
            loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
            self._check_depth(yaml.parse(content, Loader=loader))
            node: yaml.Node | None = yaml.compose(content, Loader=loader)
            return node
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise self._error_at(
                line,
                f"not valid YAML: {error.problem}. "
                "Check the indentation, and quote values that hold '{', '[', '*' or ': '.",
            ) from None
        except (yaml.YAMLError, OSError) as error:
            raise self._error_at(None, f"cannot be read as UTF-8 YAML: {error}") from None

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
                raise self._error_at(line, "quote a value that starts with '{' or '['")
            if key.value == "<<":
                for base in reversed(value.value if isinstance(value, yaml.SequenceNode) else [value]):
                    if not isinstance(base, yaml.MappingNode):
                        raise self._error_at(line, "'<<' merges mappings only")
                    merged |= self._plain(base, place, depth)
            elif key.value in own:
                self._repeated += self._error_at(line, f"'{key.value}' is given twice. Remove one.").problems
            else:
                self._lines[(*place, key.value)] = line
                own[key.value] = self._plain(value, (*place, key.value), depth)
        return merged | own

    def _expand(self, value: Any, place: Place, unset: list[WrongOption]) -> Any:
        """Returns a copy with the environment's variables filled in."""
        if isinstance(value, dict):
            return {key: self._expand(item, (*place, key), unset) for key, item in value.items()}
        if isinstance(value, list):
            return [self._expand(item, (*place, index), unset) for index, item in enumerate(value)]
        if value is None:
            return None
        text = _VARIABLE.sub(lambda match: _variable(match, place, unset), value)
        if "://" in text:
            conceal_passwords(text)
            if "notify" in place[:1]:
                conceal(text)
        return text


def _variable(match: re.Match[str], place: Place, unset: list[WrongOption]) -> str:
    escaped, name, default = match.groups()
    if escaped:
        return match[0][1:]
    if default is not None and name.startswith("KMS_") and "command" in place:
        return match[0]  # A run sets these for its command, so they are left to the command's shell.
    value = os.environ.get(name) if default is None else os.environ.get(name) or default
    if value is None:
        remedy = f"Set it, or write $${{{name}}} for the text."
        unset.append(WrongOption(place, f"the environment variable {name} is not set. {remedy}"))
        return match[0]
    conceal_variable(name, value)
    return value
