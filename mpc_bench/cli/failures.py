"""Short messages for failures that are not bugs, such as a full disk. Each says what happened and what to do."""

import errno
import sys
import traceback

from mpc_bench.errors import Stopped, UserError

_DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_SMALLER_BATCHES = {
    "train": "Use gradient accumulation, with --set accumulate=2 or more. The run resumes from its last checkpoint.",
    "evaluate": "Lower --batch-size.",
    "predict": "Lower --batch-size.",
}


def explain(error: BaseException, command: str | None) -> str | None:
    """None for an error that should keep its traceback."""
    if isinstance(error, UserError | Stopped):
        return str(error)
    if isinstance(error, EOFError):  # which click would take for Ctrl-D
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{error!r} in {place.filename}, line {place.lineno}. A file that it reads may be empty or truncated."
    memory = _memory_that_ran_out(error)
    if memory:
        return (
            f"Out of {memory}. {_SMALLER_BATCHES.get(command or '', 'Free some memory, or process less data at once.')}"
        )
    if isinstance(error, OSError) and error.errno in _DISK_FULL:
        return f"{error.filename or 'Cannot write'}: {error.strerror}. Free disk space, then repeat the command."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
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
