"""A place for caches where neither the package nor the home folder can be written, as in a cluster's containers."""

import os
import stat
import tempfile
from pathlib import Path


def scratch_folder() -> Path | None:
    """A lasting folder among the temporary files. None unless it is this user's alone, since it will hold code."""
    user = os.getuid() if hasattr(os, "getuid") else None  # Windows gives each user their own temporary folder
    try:
        folder = Path(tempfile.gettempdir(), f"mpc-bench-{user or 0}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    if user is not None and (status.st_uid != user or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        return None
    return folder
