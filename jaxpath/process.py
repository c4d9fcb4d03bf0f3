"""Process-wide settings that make JAX quicker. Importing jaxpath never applies them."""

import atexit
import ctypes
import gc
import os
import platform

from jaxpath.cache import cache_dir

# Parameters of glibc's mallopt(3).
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
# The heap comes to hold about four copies of a step's scratch buffer, so larger ones go back.
_LARGEST_BLOCK_KEPT = 2**31 - 1


def tune_process() -> None:
    """Apply what the command line applies. Call it before JAX is imported."""
    keep_freed_memory()
    atexit.register(gc.freeze)  # Or the exit spends half a second collecting JAX's objects.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_dir("compiled")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")


def keep_freed_memory() -> None:
    """Stop glibc returning a step's scratch memory, only to fault it in again at the next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if not mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK_KEPT):  # Older versions refuse it.
            mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)
