"""A text file as UTF-8, in pieces, and the lines in them."""

import codecs
import math
import re
from collections.abc import Generator, Iterator
from itertools import islice

import numpy as np

from kms_pipeline.parse import limits
from kms_pipeline.parse.arrays import Numbers
from kms_pipeline.parse.batch import quoted
from kms_pipeline.parse.formats.packing import Content
from kms_pipeline.spec.errors import DeliveryError

LF, CR = ord("\n"), ord("\r")
_BLANKS = bytes(byte if byte in (LF, CR) else ord(" ") for byte in range(256))


class Text:
    def __init__(self, content: Content, encoding: str | None) -> None:
        self.content, self.name, self.encoding = content, content.name, encoding
        self.skipped: set[int] = set()
        """The lines that are read as blank, so that the others keep their numbers."""
        self.assumption: str | None = None
        """Says so, once the file has been read in an encoding that nothing in it confirms."""

    def chunks(self, size: int) -> Generator[bytes, None, None]:
        """The file as UTF-8. Raises UnicodeDecodeError after the last piece that could be read."""
        if not self.skipped:
            yield from self._decoded(size)
            return
        for line, chunk, ends in self._numbered(size):
            data, bounds = bytearray(chunk), np.concatenate(([0], ends, [len(chunk)]))
            for index in (n - line for n in self.skipped if line <= n <= line + len(ends)):
                span = slice(*bounds[index : index + 2])
                data[span] = data[span].translate(_BLANKS)
            yield bytes(data)

    def _decoded(self, size: int) -> Iterator[bytes]:
        decoder = None
        # EBCDIC ends a line with NEL.
        is_ebcdic = bool(self.encoding and "\n".encode(self.encoding) == b"%")
        for index, chunk in enumerate(self.content.chunks(size)):
            if not decoder and (self.encoding or not chunk.isascii()):
                encoding = self.encoding or _encoding_of(chunk)
                decoder = codecs.getincrementaldecoder(encoding)()
                if not self.encoding and encoding == "cp1252":
                    self._assume(chunk)
            utf8 = decoder.decode(chunk).encode() if decoder else chunk
            utf8 = utf8.replace("\x85".encode(), b"\n") if is_ebcdic else utf8
            yield utf8 if index else utf8.removeprefix(codecs.BOM_UTF8)
        if decoder:
            decoder.decode(b"", final=True)

    def _assume(self, chunk: bytes) -> None:
        words = islice(re.finditer(rb"[A-Za-z]{0,20}[\x80-\xff][A-Za-z\x80-\xff]{0,20}", chunk), 100)
        sample = list(dict.fromkeys(word[0].decode("cp1252", "replace") for word in words))[:3]
        self.assumption = (
            f"{self.name} is not UTF-8, so cp1252 (Western European) was assumed. That gives "
            f"{', '.join(map(quoted, sample))}. If this is wrong, "
            "name the right one: format: {encoding: cp1250}, say."
        )

    def _numbered(self, size: int) -> Iterator[tuple[int, bytes, Numbers]]:
        """Each piece, with the line on which it starts and its line ends. None ends between CR and LF."""
        line, held = 1, b""
        for chunk in self._decoded(size):
            data = held + chunk
            ends = line_ends(data)
            data, held = (data[:-1], b"\r") if data.endswith(b"\r") else (data, b"")
            yield line, data, ends
            line += len(ends)
        yield line, held, line_ends(held)

    def edges(self, *, whole_lines: bool) -> tuple[list[tuple[int, str]], list[tuple[int, str]]]:
        """The lines near the start and near the end that are not blank, with their numbers."""
        most, head, tail, last, total = limits.CONTROL_BYTES, b"", b"", 1, 0
        try:
            for line, chunk, ends in self._numbered(limits.BLOCK_BYTES):
                head, tail = head + chunk[: most - len(head)], (tail + chunk[-most:])[-most:]
                last, total = line + len(ends), total + len(chunk)
        except UnicodeDecodeError as error:
            raise self.undecodable(last, error) from None
        first, final = (
            re.split("\r\n?|\n", data.decode(errors="ignore")) for data in (head, tail.removesuffix(b"\r"))
        )
        if whole_lines and total > most:
            first, final = first[:-1], final[1:]
        numbered = enumerate(first, 1), enumerate(final, last - len(final) + 1)
        start, end = (
            [(n, text.rstrip("\x1a")) for n, text in lines if text.strip(" \t\x1a,;")] for lines in numbered
        )
        return start, end

    def undecodable(self, line: int, error: UnicodeDecodeError) -> DeliveryError:
        return undecodable(self.name, line, error)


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
