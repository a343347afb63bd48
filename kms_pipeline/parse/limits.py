"""The sizes past which a delivery is refused, or a row rejected. The manual lists them too."""

from kms_pipeline.spec.errors import DeliveryError

MB = 1_000_000

MAX_RECORD_BYTES = 16 * MB  # and so the most that one field can hold
MAX_FILE_COLUMNS = 20_000
MAX_TITLE_ROWS = 100
MAX_UNPACKED_BYTES = 100_000 * MB
MAX_PACKING_RATIO = 200  # Tables pack to between a third and a fiftieth.
ANY_RATIO_BYTES = 250 * MB
MAX_DECODING_RATIO = 1_000  # Parquet holds a repeated value only once.
ANY_DECODING_BYTES = 1_000 * MB
MAX_INHERITED_RATIO = 100  # for the values that rows take from their parents
ANY_INHERITED_BYTES = 100 * MB
CHILD_MEMORY = 1_500 * MB  # for a library that runs in a process of its own
MAX_SIDECAR_BYTES = 1 * MB
CONTROL_BYTES = 64_000  # at each end of a file, in which its control lines are sought
SAMPLE_BYTES = 2 * MB  # of a document, in which its rows are sought
MAX_WORKBOOK_BYTES = 500 * MB  # A sheet is read whole.
MAX_SHEET_CELLS = 30_000_000
MAX_KEY_BYTES = 2_000  # An index entry holds 2,704, with its headers and history's days.
MAX_ROW_BYTES = 7_800  # A page holds 8,160, with the bookkeeping columns.
MAX_DEPTH = 200
MAX_RECORD_SHOWN = 4_000

# One step of reading. They bound the memory in use.
BLOCK_BYTES = 2 * MB
BLOCK_ROWS = 50_000


def unpacked_room(size: int) -> int:
    return min(MAX_UNPACKED_BYTES, max(ANY_RATIO_BYTES, size * MAX_PACKING_RATIO))


def decoded_room(size: int) -> int:
    return max(ANY_DECODING_BYTES, size * MAX_DECODING_RATIO)


def too_long(name: str, line: int) -> DeliveryError:
    return DeliveryError(
        f"{name}:{line}: this record is longer than the limit of {MAX_RECORD_BYTES // MB} MB. "
        "Look for a quote that is never closed, or for missing line ends."
    )


def check_width(name: str, columns: int) -> None:
    if columns > MAX_FILE_COLUMNS:
        raise DeliveryError(
            f"{name}: more than the limit of {MAX_FILE_COLUMNS:,} columns. Ask the sender for fewer."
        )
