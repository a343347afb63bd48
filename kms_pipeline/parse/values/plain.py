"""The types whose values mean the same in every file: text, boolean, uuid and jsonb."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kms_pipeline.parse import arrays
from kms_pipeline.parse.values import documents
from kms_pipeline.parse.values.shapes import Typed
from kms_pipeline.spec.types import ColumnType

_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "on", "ja", "j", "wahr"), "true"),
    **dict.fromkeys(("false", "f", "no", "n", "0", "off", "nein", "falsch"), "false"),
}
_UUID = "[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"


def convert(column: pa.Array, type_: ColumnType) -> Typed:
    typed = Typed()
    filled = arrays.sizes_of(column) > 0
    if type_.is_text:
        _check_text(column, type_, typed)
    elif type_.kind == "uuid":
        valid = arrays.matching(column, rf"^({_UUID}|\{{{_UUID}\}}|[[:xdigit:]]{{32}})$")
        typed.refuse(np.flatnonzero(filled & ~valid), "is no uuid")
    elif type_.kind == "boolean":
        texts, codes = arrays.distinct(column)
        values = arrays.take(arrays.from_texts([_BOOLEANS.get(text.lower(), "") for text in texts]), codes)
        typed.refuse(np.flatnonzero(filled & (arrays.sizes_of(values) == 0)), "is no boolean")
        typed.rewritten.append((np.arange(len(column)), values))
    else:
        _check_documents(column, typed)
    return typed


def _check_text(column: pa.Array, type_: ColumnType, typed: Typed) -> None:
    if not arrays.bytes_of(column).all():
        with_nul = arrays.to_mask(pc.match_substring(column, "\0"))
        typed.refuse(np.flatnonzero(with_nul), "holds a NUL byte, which PostgreSQL cannot store")
    if type_.size and arrays.sizes_of(column).max() > type_.size:
        lengths = arrays.to_numbers(pc.utf8_length(column))
        typed.refuse(np.flatnonzero(lengths > type_.size), f"is too long for {type_}")


def _check_documents(column: pa.Array, typed: Typed) -> None:
    texts, codes = arrays.distinct(column)
    causes: dict[str, list[int]] = {}
    for code, text in enumerate(texts):
        try:
            documents.check_storable(documents.load(text or "null"))
        except ValueError as error:
            causes.setdefault(str(error), []).append(code)
    for cause, bad in causes.items():
        typed.refuse(np.flatnonzero(np.isin(codes, bad)), f"is no jsonb: {cause}")
