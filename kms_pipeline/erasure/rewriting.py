"""Replaces an archived file by one without certain rows, after proving that all other rows read as before."""

import hashlib
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal, localcontext
from itertools import product
from pathlib import Path
from xml.parsers.expat import ExpatError

import numpy as np
import pyarrow as pa

from kms_pipeline.erasure.cutting import attempts
from kms_pipeline.parse import arrays
from kms_pipeline.parse.arrays import Numbers
from kms_pipeline.parse.control import Totals
from kms_pipeline.parse.formats.block import Source
from kms_pipeline.parse.keys import KeyFilter
from kms_pipeline.parse.rewritten import delivered_lines, lines_of
from kms_pipeline.sources.archived import ArchivedFile, plain_reading, read_file
from kms_pipeline.spec.errors import DeliveryError, KmsError
from kms_pipeline.state.rewrites import Rewrite, checksum_of, rewrite_of
from kms_pipeline.storage.archive import Archive

_DETECTED = {"decimal": ("", ".", ","), "date_order": ("", "dmy", "mdy")}


class CannotRewrite(KmsError):
    """The message completes the sentence "It still holds the rows, because"."""


@dataclass
class _Summary:
    """A file's rows without those that are sought, with their lines as they stand in it now."""

    digest: bytes = b""
    kept: Numbers = field(default_factory=lambda: np.zeros(0, np.int64))
    sought: list[int] = field(default_factory=list)
    unreadable_keys: int = 0
    defaults: int = 0
    totals: Totals = field(default_factory=Totals)
    absent: frozenset[str] = frozenset()
    source: Source | None = None


def rewrite(archive: Archive, file: ArchivedFile, sought: KeyFilter, read_as: ArchivedFile) -> int | None:
    """Returns the file's new size, or None if it has no such row.

    `read_as` is the file itself, or the same file as another table reads it, whose rows are then the sought ones.
    """
    with archive.open(file.part) as path, tempfile.TemporaryDirectory(prefix="kms-") as folder:
        draft, is_own = Path(folder, "draft"), read_as is file
        old = rewrite_of(path) or Rewrite(
            {"sha256": file.part.sha256, "md5": checksum_of(path, "md5")}, path.stat().st_size
        )
        cut = _summary(read_as, path, old, sought)
        if not cut.sought:
            return None
        if file.stage.table.convert and not file.part.is_pulled:
            raise CannotRewrite("the file goes through 'convert', so it cannot be rewritten")
        before = cut if is_own else _summary(file, path, old)
        for options, after in _results(file, read_as, path, draft, old, cut):
            if after.digest == before.digest and (is_own or _reads_as(read_as, draft, options, cut)):
                archive.rewrite(file.part, draft, _described(options, before, after, draft.stat().st_size))
                return draft.stat().st_size
    raise CannotRewrite(
        "removing the rows would change how the other rows are parsed"
        if is_own
        else f"this table's rows are in the same records. Give its reference to {read_as.stage.subtopic} "
        "'on_erase: delete', or erase these rows too"
    )


def _results(
    file: ArchivedFile, read_as: ArchivedFile, path: Path, draft: Path, old: Rewrite, cut: _Summary
) -> Iterator[tuple[Rewrite, _Summary]]:
    """Each way to write the draft and to read it. The rows that went may have been those that showed its format."""
    lines = np.sort(np.concatenate([cut.kept, cut.sought, [np.iinfo(np.int64).max]]))
    limits = dict(
        zip(cut.sought, lines[np.searchsorted(lines, cut.sought, side="right")].tolist(), strict=True)
    )
    every = list(file.stage.table.columns)
    choices = [[old.format[name]] if name in old.format else values for name, values in _DETECTED.items()]
    formats = [{n: v for n, v in zip(_DETECTED, values, strict=True) if v} for values in product(*choices)]
    try:
        for _ in attempts(read_as, path, cut.source, limits, draft):
            for format_ in sorted(formats, key=len):
                options = replace(old, format=format_)
                try:
                    yield options, _summary(file, draft, replace(options, columns=every))
                except DeliveryError:
                    continue
    except (ValueError, ExpatError, pa.ArrowException, zipfile.BadZipFile) as error:
        raise CannotRewrite(f"it could not be written again ({type(error).__name__})") from error
    if read_as is file and not len(cut.kept):
        draft.write_bytes(b"")
        yield replace(old, is_empty=True), _Summary(cut.digest)


def _reads_as(file: ArchivedFile, draft: Path, options: Rewrite, cut: _Summary) -> bool:
    """Whether just the sought rows are gone. Their table does not load this copy, so its values may differ."""
    try:
        after = _summary(file, draft, replace(options, columns=list(file.stage.table.columns)))
    except DeliveryError:
        return not len(cut.kept)
    return len(after.kept) == len(cut.kept)


def _summary(file: ArchivedFile, path: Path, options: Rewrite, sought: KeyFilter | None = None) -> _Summary:
    """The digest does not depend on how the rows are batched."""
    unshifted = Rewrite({}, 0, format=options.format, columns=options.columns, is_empty=options.is_empty)
    reading, summary = read_file(file, path, unshifted), _Summary()
    digests = {name: (hashlib.sha256(), hashlib.sha256()) for name in file.stage.table.columns}
    kept, rejects = [summary.kept], []
    for batch in reading:
        rows = batch.rows
        if sought and (found := sought.rows(rows)).any():
            summary.sought += lines_of(rows)[found].tolist()
            rows = rows.filter(arrays.from_mask(~found))
        for name, (sizes, data) in digests.items() if rows.num_rows else ():
            values = rows[name].combine_chunks()
            texts = values.fill_null(arrays.scalar(""))
            sizes.update(np.where(arrays.to_mask(values.is_valid()), arrays.sizes_of(texts), -1).tobytes())
            data.update(arrays.bytes_of(texts).tobytes())
        kept.append(lines_of(rows))
        summary.defaults += batch.defaults
        for reject in batch.rejects:
            if sought and sought.names(reject):
                summary.sought.append(reject.line)
                summary.unreadable_keys += reject.key is None
            else:
                rejects.append(reject)
    rejects.sort(key=lambda reject: reject.line)
    described = [one.hexdigest() for pair in digests.values() for one in pair]
    described += [repr((reject.column, reject.reason, reject.key)) for reject in rejects]
    summary.digest = hashlib.sha256(ascii(described).encode()).digest()
    summary.kept = np.sort(np.concatenate([*kept, np.array([one.line for one in rejects], np.int64)]))
    plain = plain_reading(reading)
    summary.absent = (plain.absent if plain else reading.absent) if not options.is_empty else frozenset()
    if plain:
        summary.totals, summary.source = plain.totals, plain.source
    return summary


def _described(old: Rewrite, before: _Summary, after: _Summary, size: int) -> Rewrite:
    """Adds this cut to those that the file has had."""
    shifts = delivered_lines(old, before.kept) - after.kept
    starts = np.flatnonzero(np.diff(shifts, prepend=0))
    with localcontext(prec=2000):
        sums = {
            name: str(Decimal(old.sums.get(name, 0)) + total - after.totals.sums.get(name, 0))
            for name, total in before.totals.sums.items()
        }
    return replace(
        old,
        size=size,
        rows=old.rows + len(before.sought),
        unreadable_keys=old.unreadable_keys + before.unreadable_keys,
        defaults=old.defaults + before.defaults - after.defaults,
        sums=old.sums | sums,
        shifts=np.column_stack([after.kept[starts], shifts[starts]]).tolist(),
        columns=sorted({*old.columns, *(after.absent - before.absent)}),
    )
