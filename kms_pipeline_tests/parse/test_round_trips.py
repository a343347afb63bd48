"""Random tables, written as fixed width, JSON and XML, come back as the same rows or are refused."""

import json
import random
from decimal import Decimal
from xml.sax.saxutils import escape, quoteattr

import pytest

from kms_pipeline.parse import limits
from kms_pipeline.spec.errors import DeliveryError
from kms_pipeline_tests.parse.files import parse
from kms_pipeline_tests.parse.test_dialects import TYPES, meaning, random_value

SEEDS = 80


def random_table(chance):
    types = {"id": "integer"} | {f"c{n}": chance.choice(TYPES) for n in range(chance.randint(1, 5))}
    count = chance.randint(1, 15)
    return types, [
        [n, *(random_value(chance, one) for one in list(types.values())[1:])] for n in range(count)
    ]


def as_fixed_width(chance, types, rows):
    for row in rows:
        row[:] = [" ".join(value.split()) if isinstance(value, str) else value for value in row]
    columns, lines, start = {}, ["D"] * len(rows), 2
    for index, (name, type_) in enumerate(types.items()):
        scale = 3 * (type_.startswith("numeric") and chance.random() < 0.5)
        width, pad = chance.randint(21, 25), chance.choice([str.ljust, str.rjust])
        for number, row in enumerate(rows):
            value = row[index]
            lines[number] += pad(
                f"{int(value * 1000):012}" if scale and value is not None else meaning(value) or "", width
            )
        columns[name] = {"type": type_, "position": f"{start}-{start + width - 1}", "scale": scale}
        start += width
    lines = [one for line in lines for one in [line, *["X other"] * chance.randint(0, 1)]]
    text = chance.choice(["\n", "\r\n", "\r"]).join([*lines, f"T{len(rows):06}"])
    options = {"records": "^D", "control": {"pattern": r"^T(?P<rows>\d{6})$"}}
    return text.encode(chance.choice(["utf-8", "cp1252", "utf-16"])), columns, options


def as_json(chance, types, rows):
    """Each row is the only line of an order, and each value stands in the line, deeper in, or in the order."""
    places = {name: chance.choice([name, f"inner.{name}", f"../{name}"]) for name in types}

    def members(row, prefix):
        for (name, place), value in zip(places.items(), row, strict=True):
            if place == prefix + name and (value is not None or row[0] == 0 or chance.random() < 0.5):
                text = json.dumps(value, default=str, ensure_ascii=chance.random() < 0.5)
                yield f'"{name}": {value if isinstance(value, Decimal) else text}'

    def braced(*parts):
        return "{" + chance.choice([",", ",\n  "]).join(chance.sample(parts, len(parts))) + "}"

    def order(row):
        line = braced(*members(row, ""), f'"inner": {braced(*members(row, "inner."))}')
        return braced(*members(row, "../"), f'"lines": [{line}]')

    text = braced(f'"orders": [{",".join(map(order, rows))}]', '"meta": {"orders": [[{}]]}')
    columns = {name: {"type": type_, "from": places[name]} for name, type_ in types.items()}
    return (
        text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"])),
        columns,
        {"records": "orders[].lines[]"},
    )


def as_xml(chance, types, rows):
    places = {name: chance.choice([name, f"@{name}", f"inner/{name}", f"../{name}"]) for name in types}

    def members(row, prefix):
        pairs = zip(places.items(), map(meaning, row), strict=True)
        found = {name: value or "" for (name, place), value in pairs if place == prefix + name}
        if prefix == "@":
            return "".join(f" {name}={quoteattr(value)}" for name, value in found.items())
        return "\n".join(f"<{n}>{escape(value, {chr(13): '&#13;'})}</{n}>" for n, value in found.items())

    def order(row):
        line = f"<Line{members(row, '@')}>{members(row, '')}<inner>{members(row, 'inner/')}</inner></Line>"
        return f"<Order>{''.join(chance.sample([line, members(row, '../')], 2))}</Order>"

    encoding = chance.choice(["utf-8", "utf-16", "windows-1252"])
    text = f'<?xml version="1.0" encoding="{encoding}"?><Orders xmlns="urn:x">{"".join(map(order, rows))}</Orders>'
    columns = {name: {"type": type_, "from": places[name]} for name, type_ in types.items()}
    return text.encode(encoding), columns, {"records": "Orders/Order/Line"}


@pytest.mark.parametrize("write", [as_fixed_width, as_json, as_xml])
def test_the_same_rows_and_a_refusal_when_the_end_is_missing(write, monkeypatch):
    for seed in range(SEEDS):
        chance = random.Random(seed)
        monkeypatch.setattr(limits, "BLOCK_BYTES", chance.choice([100, 100_000]))
        types, rows = random_table(chance)
        content, columns, options = write(chance, types, rows)
        result = parse(content, columns, **options)
        assert (result.rows, result.rejects) == ([tuple(map(meaning, row)) for row in rows], []), seed
        with pytest.raises(DeliveryError) as refused:
            parse(content[: chance.randrange(len(content))], columns, **options)
        assert "cannot be read" not in str(refused.value), seed


@pytest.mark.parametrize("write", [as_fixed_width, as_json, as_xml])
def test_damage_gives_a_message_of_our_own_or_rows_that_are_each_counted_once(write):
    for seed in range(SEEDS):
        chance = random.Random(seed)
        content, columns, options = write(chance, *random_table(chance))
        damaged = bytearray(content)
        damaged[chance.randrange(len(damaged))] = chance.choice(b'"<>{}[],\n\0\\ 9\xff')
        try:
            result = parse(bytes(damaged), columns, **options)
        except DeliveryError as error:
            assert "cannot be read" not in str(error), seed
        else:
            lines = [*result.lines, *(reject.line for reject in result.rejects)]
            assert len(lines) == len(set(lines)), seed
