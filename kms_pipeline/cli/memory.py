"""Lets a load use its freed batches again, in place of asking the kernel for fresh pages each time."""

import ctypes
import platform

# The numbers are those of malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def reuse_freed_memory() -> None:
    """Call it before the process has threads. A batch is made in one thread and freed in another."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in {
            _M_ARENA_MAX: 1,
            _M_MMAP_THRESHOLD: 16 << 20,
            _M_TRIM_THRESHOLD: 32 << 20,
        }.items():
            ctypes.CDLL(None).mallopt(option, value)
