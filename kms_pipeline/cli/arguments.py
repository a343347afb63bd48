"""Arguments that several commands take."""

import json
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import typer

from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.options import parse_day

ProjectOption = Annotated[
    Path | None,
    typer.Option("--project", metavar="DIR", help="The project. Default: KMS_PROJECT, else this folder."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TableArgument = Annotated[str, typer.Argument(metavar="TOPIC/TABLE")]
TopicsArgument = Annotated[list[str] | None, typer.Argument(metavar="[TOPIC]...", help="Default: all.")]


def read_day(text: str) -> date:
    try:
        return parse_day(text)
    except ValueError as error:
        raise UsageError(str(error)) from None


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str, ensure_ascii=False))
