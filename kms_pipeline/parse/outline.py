"""What a file holds, for drafting a table where there is no spec yet."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from kms_pipeline.parse.control import OwnControls
from kms_pipeline.parse.formats.choice import open_source, refusing_damage
from kms_pipeline.parse.formats.json_lines import JsonLines
from kms_pipeline.parse.formats.nested import Document
from kms_pipeline.parse.formats.packing import Content
from kms_pipeline.parse.formats.row_paths import RowPath, row_paths
from kms_pipeline.parse.formats.text import Text
from kms_pipeline.parse.header import Header
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline.spec.file_options import FileOptions

_SAMPLE_ROWS = 50_000


@dataclass(frozen=True)
class Outline:
    top: list[tuple[int, list[str]]] = field(default_factory=list)
    """Of a delimited file or a sheet: the first rows that are not blank, with their lines."""
    names: list[str] = field(default_factory=list)
    """Of Parquet: the columns."""
    objects: list[Any] = field(default_factory=list)
    """Of JSON and XML: the first rows."""
    above: list[str] = field(default_factory=list)
    """The members of the first row's parents that stand in a list themselves, as paths."""
    is_xml: bool = False
    records: str | None = None
    """The path to the rows, if it was not given."""
    other_paths: list[RowPath] = field(default_factory=list)


def outline(path: Path, options: FileOptions) -> Outline:
    header = Header(path.name, {}, options.format)
    with (
        refusing_damage(path.name),
        closing(Content(path, path.name, options, options.format.member, lambda: None)) as content,
    ):
        source = open_source(
            Text(content, options.format.encoding), header, options, OwnControls(path.name, ())
        )
        if isinstance(source, JsonLines):
            objects = list(islice(source.objects(), _SAMPLE_ROWS))
            paths = row_paths(objects[0], is_xml=False) if len(objects) == 1 else []
            if content.inner_name.endswith((".jsonl", ".ndjson")) or not any(one.is_list for one in paths):
                return Outline(objects=objects)
        elif not isinstance(source, Document):
            return Outline(header.top, header.names)
        elif options.records:
            rows = list(islice(source.rows(), _SAMPLE_ROWS))
            above = (
                _above([parent.members for parent in rows[0].parents], source.row_paths, source.kind)
                if rows
                else []
            )
            return Outline(objects=[row.node for row in rows], above=above, is_xml=source.kind == "XML")
        else:
            paths = source.row_paths
    if not paths:
        raise DeliveryError(f"{path.name}: no rows were found in it. Name the path to them: records: PATH.")
    found = outline(path, options.model_copy(update={"records": paths[0].path}))
    others = [one for one in paths[1:] if one.is_list]
    return Outline([], [], found.objects, found.above, found.is_xml, paths[0].path, others)


def _above(parents: list[dict[str, Any]], paths: Iterable[RowPath], kind: str) -> list[str]:
    """In XML, one element alone does not show that it could be repeated, so all but the root count."""
    listed = {one.depth for one in paths if one.is_list}
    return [
        "../" * (len(parents) - depth) + name
        for depth, members in enumerate(parents)
        if (depth > 0 if kind == "XML" else depth in listed)
        for name in members
    ]
