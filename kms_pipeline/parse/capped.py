"""The program that `child.run_capped` starts, for work in which a small file can ask for any amount of memory.

It takes the file on standard input. It imports nothing of this package, so that it starts quickly.
"""

import os
import pickle
import resource
import shutil
import sys
import zipfile
from contextlib import suppress
from typing import Any

DAMAGED = 3
TOO_LARGE = 4
MEASURED_ROWS = 1024


def sheets(wanted: str, most_cells: str, most_text: str) -> None:
    """Pickles the names of all sheets, then for the wanted or visible ones their rows that are not blank."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(sys.stdin.buffer)
    found = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    pickle.dump([sheet.name for sheet in found], sys.stdout.buffer)
    text = 0
    for one in found:
        if one.name == wanted if wanted else one.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(one.name)
            if sheet.end and (sheet.end[0] + 1) * (sheet.end[1] + 1) > int(most_cells):
                sys.exit(TOO_LARGE)
            grid = sheet.to_python(skip_empty_area=False)
            text += sum(len(cell) for row in grid for cell in row if isinstance(cell, str))
            if text > int(most_text):
                sys.exit(TOO_LARGE)
            rows = [(n, row) for n, row in enumerate(grid, 1) if any(str(cell).strip() for cell in row)]
            pickle.dump((one.name, rows), sys.stdout.buffer)


def parquet_size(most: str, longest: str, *columns: str) -> None:
    """Prints the decoded size of the largest batch of rows, and the first row that is too long or else 0."""
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # The others reserve address space by the gigabyte.
    from pyarrow import parquet

    total = largest = line = 0
    file = parquet.ParquetFile(
        sys.stdin.buffer, pre_buffer=False, buffer_size=1 << 18, thrift_string_size_limit=2**31 - 1
    )
    for batch in file.iter_batches(MEASURED_ROWS, columns=columns, use_threads=False):
        size = sum(map(_decoded_size, batch.columns))
        total, largest = total + size, max(largest, size)
        if total > int(most):
            sys.exit(TOO_LARGE)
        for row in range(batch.num_rows) if size > int(longest) else ():
            if any(_decoded_size(column[row : row + 1]) > int(longest) for column in batch.columns):
                print(largest, line + row + 1)
                return
        line += batch.num_rows
    print(largest, 0)


def _decoded_size(values: Any) -> int:
    """At least a byte for each value, as none is shorter as text."""
    import pyarrow as pa

    type_ = values.type
    if isinstance(type_, pa.BaseExtensionType):
        return _decoded_size(values.storage)
    if pa.types.is_dictionary(type_):
        return _decoded_size(values.dictionary_decode())
    if pa.types.is_struct(type_):
        return sum(len(field.name) * len(values) for field in type_) + sum(
            map(_decoded_size, values.flatten())
        )
    if pa.types.is_map(type_):
        values = values.cast(pa.list_(pa.struct([type_.key_field, type_.item_field])))
    if pa.types.is_nested(type_):
        return len(values) + _decoded_size(values.flatten())
    return int(max(len(values), values.nbytes - 4 * len(values)))


def unzip(member: str) -> None:
    """For bzip2 and LZMA, of which zipfile unpacks any amount at once."""
    with zipfile.ZipFile(sys.stdin.buffer) as archive, archive.open(member) as stream:
        shutil.copyfileobj(stream, sys.stdout.buffer)


def _main(memory: str, job: str, *arguments: str) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy would reserve memory for each core.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # A lower limit is in force already, or the system has none.
        resource.setrlimit(resource.RLIMIT_AS, (int(memory), int(memory)))
    try:
        globals()[job](*arguments)
    except (MemoryError, SystemExit):
        sys.exit(TOO_LARGE)
    except BaseException as error:  # A panic in Rust is no Exception.
        print(f"\n\n\n{error or type(error).__name__}", file=sys.stderr)
        sys.exit(DAMAGED)


if __name__ == "__main__":
    _main(*sys.argv[1:])
