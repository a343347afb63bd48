"""Small files that decode to gigabytes, read by the real command with its memory capped at 4 GB."""

import gzip
import io
import json
import resource
import zipfile

import pyarrow as pa
from pyarrow import parquet

from kms_pipeline.parse import limits
from kms_pipeline_tests.feed import day
from kms_pipeline_tests.parse.files import parse
from kms_pipeline_tests.parse.test_formats import as_workbook, zipped
from kms_pipeline_tests.parse.test_workbooks import as_ods, ods_row

LONG = "x" * 32_000


def shared_string():
    with zipfile.ZipFile(io.BytesIO(as_workbook(one=[["v"]]))) as book:
        files = {name: book.read(name) for name in book.namelist()}
    rows = "".join(f'<row r="{n}"><c r="A{n}" t="s"><v>{int(n > 1)}</v></c></row>' for n in range(1, 150_001))
    files["xl/sharedStrings.xml"] = f"<sst><si><t>v</t></si><si><t>{LONG}</t></si></sst>"
    files["xl/worksheets/sheet1.xml"] = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    return zipped(files)


def as_parquet(values):
    parquet.write_table(
        pa.table({"v": values}), buffer := io.BytesIO(), store_schema=False, compression="zstd"
    )
    return buffer.getvalue()


def repeated(text, count):
    return pa.DictionaryArray.from_arrays(pa.repeat(0, count), [text])


BOMBS = {
    "xlsx": (shared_string, "too large once decoded"),
    "ods": (lambda: as_ods(ods_row("v") + ods_row(LONG, repeated=500_000)), "too large once decoded"),
    "parquet": (lambda: as_parquet(repeated(LONG, 150_000)), "too large once decoded"),
    "parquet_wide": (lambda: as_parquet(repeated(LONG * 400, 1000)), "too large once decoded"),
    "parquet_list": (
        lambda: as_parquet(pa.ListArray.from_arrays([0, 1000], repeated(LONG, 1000))),
        "longer than the limit of 16 MB",
    ),
    "gzip": (
        lambda: gzip.compress(b"v\n") + gzip.compress(b"1234567\n" * 1_000_000) * 625,
        "unpacks to more",
    ),
    "json": (
        lambda: json.dumps({"v": LONG * 400, "rows": [{}] * 1000}).encode(),
        "repeat from their parents",
    ),
    "xml": (lambda: b"<rows>" * 1_000_000, "limit of 200 levels"),
}


def test_each_is_refused_and_other_topics_load(feed):
    tables = {}
    for name, (content, _) in BOMBS.items():
        feed.write(f"deliveries/{name}_{day(1)}", content())
        tables[name] = {"file": name + "_{date}", "columns": {"v": "text"}}
    tables["json"] |= {"records": "rows[]", "columns": {"v": {"type": "text", "from": "../v"}}}
    tables["xml"] |= {"records": "rows/row"}
    feed.topic(f"tables: {json.dumps(tables)}", name="bombs", days=1)
    feed.topic('tables: {a: {file: "a_{date}.csv", columns: {id: integer}}}', days=1)
    feed.deliver("a", 1, "id", "1")
    process = feed.start("run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)))
    try:
        output = "".join(process.communicate(timeout=200))
    finally:
        process.kill()
    assert (process.returncode, feed.rows("SELECT id FROM t_raw.a")) == (1, [(1,)]), output
    errors = dict(feed.rows("SELECT workflow, error FROM etl.run_log WHERE error IS NOT NULL"))
    assert {
        name: cause for name, (_, cause) in BOMBS.items() if cause not in errors[f"stage/{name}"]
    } == {}, errors


def test_large_repeated_values_below_the_limit_come_in_small_batches():
    result = parse(as_parquet(repeated(LONG, 20_000)[:600]), {"v": "text"})
    assert len(result.rows) == 600
    assert max(batch.rows.nbytes for batch in result.batches) < 10 * limits.BLOCK_BYTES
