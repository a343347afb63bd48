"""Random tables in random dialects come back as the same rows or are refused, and never as other rows."""

import csv
import gzip
import io
import random
from datetime import date, timedelta
from decimal import Decimal

from kms_pipeline.parse import limits
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline_tests.parse.files import parse

PIECES = ["a", "Ulm", "ü", "€", " ", ",", ";", "\t", "|", '"', "'", "\n", "\r\n", "\\", "7", "NA", "."]
TYPES = ["text", "text", "bigint", "numeric(12,3)", "date", "boolean"]


def random_value(chance, type_):
    if chance.random() < 0.1:
        return None
    if type_ == "text":
        return "".join(chance.choices(PIECES, k=chance.randint(1, 5))).strip() or None
    if type_ == "date":
        return date(2020, 1, 1) + timedelta(chance.randrange(1000))
    if type_ == "boolean":
        return chance.random() < 0.5
    whole = chance.randint(-(10 ** chance.randint(1, 7)), 10**4)
    return whole if type_ == "bigint" else Decimal(whole).scaleb(-chance.randint(0, 3))


def meaning(value):
    if isinstance(value, Decimal):
        return f"{value:.3f}"
    return str(value).lower() if isinstance(value, bool) else None if value is None else str(value)


def written(chance, names, rows):
    delimiter = chance.choice(",;\t|")
    # Who separates with commas writes decimal points; the manual says that this is presumed.
    mark = "." if delimiter == "," else chance.choice(".,")
    thousands = chance.choice(["", "", " ", "," if mark == "." else "."])
    days = chance.choice(["%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])

    def spelled(value):
        if isinstance(value, int | Decimal) and not isinstance(value, bool):
            return f"{value:,}".translate({ord(","): thousands, ord("."): mark})
        return value.strftime(days) if isinstance(value, date) else value

    line_end = chance.choice(["\n", "\r\n", "\r"])
    text = io.StringIO()
    text.write(chance.choice(["", "", f"sep={delimiter}\n", "Export, daily\n\n"]).replace("\n", line_end))
    quoting, trailing = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), [""] * chance.choice([0, 0, 1])
    for row in [[name.upper() for name in names], *rows]:
        record = io.StringIO()
        csv.writer(record, delimiter=delimiter, quoting=quoting).writerow([*map(spelled, row), *trailing])
        text.write(record.getvalue().removesuffix("\r\n") + line_end * chance.choice([1, 1, 1, 2]))
    content = text.getvalue().encode(chance.choice(["utf-8", "utf-8-sig", "cp1252", "utf-16"]))
    return gzip.compress(content) if chance.random() < 0.2 else content


def test_the_same_rows_or_a_refusal(monkeypatch):
    refused = 0
    for seed in range(300):
        chance = random.Random(seed)
        monkeypatch.setattr(limits, "BLOCK_BYTES", chance.choice([100, 100_000]))
        columns = {"id": "integer"} | {f"c{n}": chance.choice(TYPES) for n in range(chance.randint(1, 5))}
        rows = [
            [n, *(random_value(chance, type_) for type_ in list(columns.values())[1:])]
            for n in range(chance.randint(0, 15))
        ]
        try:
            result = parse(written(chance, columns, rows), columns)
        except DeliveryError as error:
            assert "format: {" in str(error), seed
            refused += 1
        else:
            assert (result.rows, result.rejects) == ([tuple(map(meaning, row)) for row in rows], []), seed
    assert refused < 20


def test_damaged_bytes_never_get_past_as_another_kind_of_error():
    """Text that is refused gets a message of its own, not that of a library which stumbled."""
    columns = {"id": "integer", "c0": "text", "c1": "numeric(12,3)", "c2": "date"}
    for seed in range(300):
        chance = random.Random(seed)
        rows = [[n, *(random_value(chance, type_) for type_ in list(columns.values())[1:])] for n in range(6)]
        content = bytearray(written(chance, columns, rows))
        if content.startswith(b"\x1f\x8b"):
            continue
        for _ in range(3):
            content[chance.randrange(len(content))] = chance.choice(b'",;\r\n\0\\ 9\xff')
        try:
            result = parse(bytes(content), columns)
        except DeliveryError as error:
            assert "cannot be read" not in str(error) and "told apart" not in str(error), seed
        else:
            lines = [*result.lines, *(reject.line for reject in result.rejects)]
            assert len(lines) == len(set(lines)), seed
