"""A table of people in each format, and the search for one person's name in everything that is stored."""

import gzip
import io
import json
import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
import xlwt
from pyarrow import parquet

from kms_pipeline.runner.erase import erase as run_erasure
from kms_pipeline.steps.base import Listener
from kms_pipeline.tracing.keys import read_key
from kms_pipeline_tests.feed import day

MARKER = "Zebulon Quixwether"
NAMES = ("id", "name", "age")
COLUMNS = "{id: integer, name: text, age: integer}"


def delimited(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\r\n" for row in [NAMES, *rows]).encode()


def zipped(rows):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("people.csv", delimited(rows))
    return file.getvalue()


def objects(rows):
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


def xml(rows):
    people = (f'  <p id="{key}"><name>{name}</name><age>{age}</age></p>\n' for key, name, age in rows)
    return f'<?xml version="1.0" encoding="utf-8"?>\n<people>\n{"".join(people)}</people>\n'.encode()


def fixed(rows):
    return "".join(f"{key:05}{name:<30}{age!s:>20}\n" for key, name, age in rows)


def columnar(rows):
    columns = {name: [row[i] if i == 0 else str(row[i]) for row in rows] for i, name in enumerate(NAMES)}
    parquet.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def xlsx(rows):
    book = openpyxl.Workbook()
    for row in [NAMES, *rows]:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def xls(rows):
    sheet = (book := xlwt.Workbook()).add_sheet("People")
    for line, row in enumerate([NAMES, *rows]):
        for index, value in enumerate(row):
            sheet.write(line, index, value)
    book.save(file := io.BytesIO())
    return file.getvalue()


def ods(rows):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    lines = "".join(
        f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in [NAMES, *rows]
    )
    spaces = " ".join(
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text")
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="People">'
            f"{lines}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return file.getvalue()


@dataclass(frozen=True)
class Kind:
    ending: str
    write: Any
    options: str = ""
    columns: str = COLUMNS


_POSITIONS = (
    "{id: {type: integer, position: 1-5}, name: {type: text, position: 6-35}, "
    "age: {type: integer, position: 36-55}}"
)
FORMATS = {
    "csv": Kind("csv", delimited),
    "utf-16": Kind("tsv", lambda rows: delimited(rows, "\t").decode().encode("utf-16")),
    "gzip": Kind("csv.gz", lambda rows: gzip.compress(delimited(rows), mtime=0)),
    "zip": Kind("zip", zipped),
    "fixed width": Kind("txt", lambda rows: fixed(rows).encode(), columns=_POSITIONS),
    "ebcdic": Kind(
        "dat",
        lambda rows: fixed(rows).replace("\n", "\x85").encode("cp037"),
        "format: {encoding: cp037}",
        _POSITIONS,
    ),
    "json lines": Kind(
        "jsonl", lambda rows: "".join(f"{json.dumps(one)}\n" for one in objects(rows)).encode()
    ),
    "json": Kind(
        "json", lambda rows: json.dumps({"people": objects(rows)}, indent=1).encode(), 'records: "people[]"'
    ),
    "xml": Kind(
        "xml", xml, "records: people/p", '{id: {type: integer, from: "@id"}, name: text, age: integer}'
    ),
    "parquet": Kind("parquet", columnar),
    "xlsx": Kind("xlsx", xlsx),
    "xls": Kind("xls", xls),
    "ods": Kind("ods", ods),
}


class People:
    def __init__(self, feed, kind=FORMATS["csv"], *options, more=""):
        self.feed, self.kind = feed, kind
        own = [
            f'file: "people_{{date}}.{kind.ending}"',
            "key: id",
            f"columns: {kind.columns}",
            kind.options,
            *options,
        ]
        own += [] if any(one.startswith("delivery") for one in options) else ["delivery: delta"]
        self.spec = "tables:\n  people:\n" + "".join(f"    {line}\n" for line in own if line) + more
        self.until(1)

    def until(self, number):
        self.feed.topic(self.spec, days=number)

    def deliver(self, number, *rows):
        self.feed.write(f"deliveries/people_{day(number)}.{self.kind.ending}", self.kind.write(rows))


def erase(feed, *keys, table="t/people", dry_run=False):
    stage = feed.warehouse.project.table(table)
    sought = [read_key(stage, str(key)) for key in keys]
    erased = run_erasure(feed.warehouse, stage, sought, Listener(), dry_run=dry_run)
    assert erased.problems == []
    return erased


def dump(feed, url=None):
    programs = feed.value("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
    return subprocess.run(
        [Path(programs, "pg_dump"), url or feed.url], capture_output=True, check=True
    ).stdout


def contents(data):
    """The bytes as they are, and as they are once unpacked or decoded."""
    yield data
    if data.startswith(b"\x1f\x8b"):
        yield from contents(gzip.decompress(data))
    elif data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield from (inner for name in archive.namelist() for inner in contents(archive.read(name)))
    elif data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        table = parquet.read_table(io.BytesIO(data))
        yield f"{table.to_pylist()} {table.schema.metadata}".encode()


def places_of(feed, text=MARKER):
    """Where the text stands: in a dump of the database, and in the files of the archive and of .kms."""
    forms = [text.encode(codec) for codec in ("utf-8", "utf-16-le", "cp037")]
    files = [
        path for folder in ("archive", ".kms") for path in (feed.root / folder).rglob("*") if path.is_file()
    ]
    found = [
        path.name for path in files if any(f in one for one in contents(path.read_bytes()) for f in forms)
    ]
    tables = [part.split(b" ", 1)[0].decode() for part in dump(feed).split(b"\nCOPY ") if forms[0] in part]
    return sorted([*found, *tables])


def others(feed, table="t_raw.people_hist", key="id", erased=7):
    exempt = "- '_run_id' - '_loaded_at'"
    return feed.rows(
        f"SELECT (to_jsonb(r) {exempt})::text FROM {table} AS r WHERE {key} <> {erased} ORDER BY 1"
    )


def assert_counts_add_up(feed, table, *days):
    before = None
    for number in days:
        stage, raw = feed.metrics(f"stage/{table}", number), feed.metrics(f"raw/{table}", number)
        assert stage["download"] == sum(
            stage.get(name, 0) for name in ("insert", "duplicate", "reject", "erased")
        )
        placed = ("insert", "update", "unchanged", "filter", "duplicate", "reject", "tombstone")
        assert stage["insert"] == sum(raw[name] for name in placed)
        assert raw["before"] + raw["insert"] - raw["delete"] == raw["after"]
        assert before in (None, raw["before"])
        before = raw["after"]
