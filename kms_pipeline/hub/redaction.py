"""Rewrites a pulled file without the rows and values that its instance may no longer see."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from kms_pipeline.hub.disclosure import is_identifying, why_not_null
from kms_pipeline.parse.formats.parquet import open_parquet
from kms_pipeline.parse.pulled import FACTS
from kms_pipeline.spec.table import Table

_SEPARATOR = "\x1f"


@dataclass
class Redaction:
    """What goes from one table's files. Keys are as `joined_keys` spells them."""

    table: Table
    unwanted: Mapping[tuple[str, ...], set[str]]
    """For the key's columns and those of each reference, the keys whose rows go."""
    removed_keys: set[str] = field(default_factory=set)
    """The keys of the rows that went, if other tables reference them."""
    collects_keys: bool = False
    removed: int = 0
    emptied: set[str] = field(default_factory=set)
    """The columns that became null in some rows."""

    def rewrite(
        self, source: Path, target: Path, exposed: Sequence[str] = (), *, narrowed: bool = False
    ) -> bool:
        """Returns whether anything changed. A row goes whole if it could not load without its exposed values."""
        file, before = open_parquet(source), self.removed
        names, facts = file.schema_arrow.names, json.loads(file.metadata.metadata[FACTS.encode()])
        exposed = [name for name in exposed if name in names]
        drops_all = narrowed or any(self._is_needed(name) for name in exposed)
        schema = pa.schema([(name, pa.string()) for name in names])
        with parquet.ParquetWriter(target, schema, compression="zstd", use_dictionary=False) as writer:
            for batch in file.iter_batches():
                rows = self._kept(pa.Table.from_batches([batch]).cast(schema), drops_all)
                for name in exposed if rows.num_rows else ():
                    rows = rows.set_column(names.index(name), name, pa.nulls(rows.num_rows, pa.string()))
                    self.emptied.add(name)
                writer.write_table(rows)
            values = pa.Table.from_pylist([one["values"] for one in facts["rejects"]], schema)
            kept = set(self._kept(values, drops_all)["_hub_id"].to_pylist())
            facts["rejects"] = [
                _without(one, exposed) for one in facts["rejects"] if one["values"]["_hub_id"] in kept
            ]
            writer.add_key_value_metadata({FACTS: json.dumps(facts)})
        return bool(exposed) or self.removed > before

    def _is_needed(self, name: str) -> bool:
        table = self.table
        return name in table.columns and bool(is_identifying(table, name) or why_not_null(table, name))

    def _kept(self, rows: pa.Table, drops_all: bool) -> pa.Table:
        goes = pa.repeat(drops_all, rows.num_rows)
        for columns, keys in self.unwanted.items():
            if keys and set(columns) <= set(rows.column_names):
                found = pc.is_in(_joined(self.table, columns, rows), pa.array(keys, pa.string()))
                goes = pc.or_(goes, found)
        if self.collects_keys and not drops_all and set(self.table.key) <= set(rows.column_names):
            self.removed_keys.update(
                _joined(self.table, self.table.key, rows.filter(goes)).drop_null().to_pylist()
            )
        kept = rows.filter(pc.invert(goes))
        self.removed += rows.num_rows - kept.num_rows
        return kept


def joined_keys(table: Table, keys: Iterable[tuple[str, ...]]) -> set[str]:
    """Each key as one text."""
    records = [dict(zip(table.key, key, strict=True)) for key in keys]
    return set(_joined(table, table.key, pa.Table.from_pylist(records)).to_pylist()) if records else set()


def _joined(table: Table, columns: Sequence[str], rows: pa.Table) -> Any:
    """A key reads the same in a column of another type, as 1.50 and 1.5 do."""
    texts = []
    for name in columns:
        text = pc.utf8_trim(rows[name], " ")
        if table.columns[name].type.kind == "numeric":
            text = pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
        texts.append(text)
    return pc.binary_join_element_wise(*texts, _SEPARATOR)


def _without(reject: dict[str, Any], exposed: Sequence[str]) -> dict[str, Any]:
    """The reason and the record of a reject quote what was delivered."""
    if not exposed:
        return reject
    values = {name: value for name, value in reject["values"].items() if name not in exposed}
    return {**reject, "values": values, "reason": "was rejected when it was pushed", "record": ""}
