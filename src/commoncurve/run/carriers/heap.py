"""Make glibc keep the pages of freed arrays, which the next block of rows needs again.

It learns to by itself, unless one of its limits is set, as Dask's workers do with
MALLOC_TRIM_THRESHOLD_. Every array over 128 KiB is then mapped afresh, and a pass spends most of
its time on page faults. See mallopt(3).
"""

import ctypes
import platform
from enum import IntEnum

# The most that glibc's own rule would reach on a 64-bit system.
LARGEST_KEPT = 32 << 20


class _Parameter(IntEnum):
    """From <malloc.h>."""

    M_TRIM_THRESHOLD = -1
    M_MMAP_THRESHOLD = -3


def keep_freed_pages() -> None:
    """Set the limits for the whole process, in the ratio in which glibc keeps them."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_Parameter.M_MMAP_THRESHOLD, LARGEST_KEPT)
        mallopt(_Parameter.M_TRIM_THRESHOLD, 2 * LARGEST_KEPT)
