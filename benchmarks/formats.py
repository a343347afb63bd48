"""Fixed width against CSV, and the memory that a gigabyte of JSON or XML takes. All rows are synthetic."""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks.bench import Kms, day
from benchmarks.measures import DAYS, MILLION, ratio, same_table, write_days

WIDTHS = {
    "order_id": 10,
    "customer_id": 8,
    "travel_on": 10,
    "price": 8,
    "status": 10,
    "description": 40,
    "updated_at": 25,
}
DOCUMENTS = {
    "JSON": ("orders[]", '{"orders": [\n', '{"order_id": 0}]}\n'),
    "XML": ("Orders/Order", "<Orders>\n", "</Orders>\n"),
}


def _batches(path):
    return csv.open_csv(
        path, convert_options=csv.ConvertOptions(column_types=dict.fromkeys(WIDTHS, pa.string()))
    )


def _write(file, *pieces):
    file.write("".join(pc.binary_join_element_wise(*pieces, "\n", "").to_pylist()).encode())


def _with_positions(spec):
    start = 1
    for name, width in WIDTHS.items():
        head, _, rest = spec.partition(f"\n      {name}: ")
        type_, _, tail = rest.partition("\n")
        spec = f'{head}\n      {name}: {{type: "{type_}", position: {start}-{start + width - 1}}}\n{tail}'
        start += width
    return spec


def fixed_width(bench, rows=MILLION):
    delimited = Kms(bench, "delimited", write_days(bench, "delimited_files", rows, rows))
    fixed = Kms(bench, "fixed", bench.folder("fixed_files"))
    fixed.edit(_with_positions)
    for number in (0, *DAYS):
        with fixed.file(number).open("wb") as file:
            for batch in _batches(delimited.file(number)):
                pads = {
                    name: pc.utf8_lpad if name.endswith(("_id", "price")) else pc.utf8_rpad for name in WIDTHS
                }
                _write(file, *(pads[name](batch[name], width) for name, width in WIDTHS.items()))
    ours, theirs = same_table("Fixed width and CSV", fixed, delimited)
    yield ratio(f"{rows:,} fixed-width rows, against the same in CSV", ours, theirs, 1.3)


def documents(bench, size=1000 * MILLION):
    source = write_days(bench, "rows", size // 180, 0, days=()) / f"orders_{day(0)}.csv"
    for kind, (records, opening, closing) in DOCUMENTS.items():
        kms = Kms(bench, kind.lower(), bench.folder(f"{kind}_files"))
        kms.edit(
            lambda spec, records=records: spec.replace("    key:", f'    records: "{records}"\n    key:')
        )
        with kms.file(0).open("wb") as file:
            file.write(opening.encode())
            for batch in _batches(source):
                if kind == "JSON":
                    members = [piece for name in WIDTHS for piece in (f'"{name}": "', batch[name], '", ')]
                    _write(file, "{", *members[:-1], '"},')
                else:
                    members = [piece for name in WIDTHS for piece in (f"<{name}>", batch[name], f"</{name}>")]
                    _write(file, "<Order>", *members, "</Order>")
                if file.tell() >= size:
                    break
            file.write(closing.encode())
            megabytes = file.tell() / MILLION
        cost = kms.load(0)
        kms.file(0).unlink()
        figures = f"{cost.megabytes:.0f} MB, in {cost.seconds:.0f} s"
        yield f"Peak memory for {megabytes:,.0f} MB of {kind}", "under 600 MB", figures, cost.megabytes < 600
