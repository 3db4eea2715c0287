"""Failures that are no fault of the program, each as a line that gives its cause and cure."""

import errno
import sys
import traceback

from mpc_bench.errors import Stopped, UserError

_DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_SMALLER_BATCHES = {
    "train": "Cut each batch into parts, with --set accumulate=2 or more. The run resumes where it was.",
    "evaluate": "Lower --batch-size.",
    "predict": "Lower --batch-size.",
}


def explain(error: BaseException, command: str | None) -> str | None:
    """None for an error that should keep its traceback."""
    if isinstance(error, UserError | Stopped):
        return str(error)
    if isinstance(error, EOFError):  # which click would take for Ctrl-D
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{error!r} in {place.filename}, line {place.lineno}. Is a file that it reads empty or cut short?"
    memory = _memory_that_ran_out(error)
    if memory:
        return f"Out of {memory}. {_SMALLER_BATCHES.get(command or '', 'Free some, or work on less at once.')}"
    if isinstance(error, OSError) and error.errno in _DISK_FULL:
        return f"{error.filename or 'Cannot write'}: {error.strerror}. Make room, then run the same command again."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its rights."
    return None


def _memory_that_ran_out(error: BaseException) -> str | None:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return "memory"
    if not isinstance(error, RuntimeError) or "torch" not in sys.modules:
        return None
    text = str(error)
    if "DefaultCPUAllocator" in text or "std::bad_alloc" in text:
        return "memory"
    if (
        isinstance(error, sys.modules["torch"].cuda.OutOfMemoryError)
        or "out of memory" in text
        or "_ALLOC_FAILED" in text
    ):
        return "GPU memory"
    return None
