"""A text file as UTF-8, in pieces, and the lines in them."""

import codecs
import math
import re
from collections.abc import Generator

import numpy as np

from kms_pipeline.parse import limits
from kms_pipeline.parse.arrays import Numbers
from kms_pipeline.parse.formats.packing import Content
from kms_pipeline.spec.errors import DeliveryError

LF, CR = ord("\n"), ord("\r")


def utf8_chunks(content: Content, encoding: str | None, size: int) -> Generator[bytes, None, None]:
    """Raises UnicodeDecodeError after the last piece that could be read."""
    decoder = None
    for index, chunk in enumerate(content.chunks(size)):
        if not decoder and (encoding or not chunk.isascii()):
            decoder = codecs.getincrementaldecoder(encoding or _encoding_of(chunk))()
        utf8 = decoder.decode(chunk).encode() if decoder else chunk
        yield utf8 if index else utf8.removeprefix(codecs.BOM_UTF8)
    if decoder:
        decoder.decode(b"", final=True)


def _encoding_of(chunk: bytes) -> str:
    import charset_normalizer

    # One line decides, so that a stray byte further on is refused, and does not turn all UTF-8 into cp1252.
    start = int(np.argmax(np.frombuffer(chunk, np.uint8) > 127)) // 2 * 2
    line_end = re.compile(rb"[\r\n]").search(chunk, start + 2)
    sample = chunk[start : line_end.end() // 2 * 2 if line_end else None]
    candidates = ["utf_8", "utf_16", "cp1252"]
    # Data is no prose, so how messy the result looks must not rule an encoding out.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False
    )
    possible = [name for match in matches for name in match.could_be_from_charset]
    return min(possible, key=candidates.index, default="utf_8")


def undecodable(name: str, lines_before: int, error: UnicodeDecodeError) -> DeliveryError:
    line = lines_before + error.object.count(b"\n", 0, error.start)
    encoding = error.encoding.replace("charmap", "the file's encoding")
    return DeliveryError(
        f"{name}:{line}: the byte 0x{error.object[error.start]:02x} is not valid in {encoding}. "
        "If the whole file has one encoding, name it: format: {encoding: cp1252}, say. "
        "If it mixes several or is cut off, ask the sender for it again."
    )


def line_ends(data: bytes) -> Numbers:
    """The position after each LF, CRLF or lone CR."""
    buffer = np.frombuffer(data, np.uint8)
    ends = buffer == LF
    if b"\r" in data:
        # A CR at the very end may be the first half of a CRLF.
        ends[:-1] |= (buffer[:-1] == CR) & ~ends[1:]
    return np.flatnonzero(ends) + 1


def check_lengths(name: str, bounds: Numbers, lines: Numbers) -> None:
    if len(bounds) > 1 and bounds[-1] > limits.MAX_RECORD_BYTES:
        for row in np.flatnonzero(np.diff(bounds) > limits.MAX_RECORD_BYTES):
            raise limits.too_long(name, lines[row])
