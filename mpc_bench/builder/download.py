"""Getting Princeton's ModelNet40 archive."""

import os
from contextlib import ExitStack
from pathlib import Path

from mpc_bench.errors import UserError
from mpc_bench.files import file_digest
from mpc_bench.progress import Progress, say
from mpc_bench.protocol import catalogue

_NAME = "ModelNet40.zip"
_LICENCE = (
    "ModelNet40 (Wu et al. 2015, Princeton) is licensed for academic research only, and each model's copyright stays "
    "with its author. The same holds for a dataset built from it."
)


def is_modelnet40(path: Path) -> bool:
    return (
        path.is_file()
        and path.stat().st_size == catalogue.ARCHIVE_BYTES
        and file_digest(path, "md5") == catalogue.ARCHIVE_MD5
    )


def fetch_modelnet40() -> Path:
    """The checksummed archive in the cache, downloaded if need be."""
    import pooch

    say(_LICENCE)
    url = os.environ.get("MPC_BENCH_MODELNET40_URL", catalogue.ARCHIVE_URL)
    cache = Path(os.environ.get("MPC_BENCH_CACHE") or pooch.os_cache("mpc-bench"))
    cure = f"Get {catalogue.ARCHIVE_URL} another way, then run `mpc-bench build path/to/{_NAME}`."
    pooch.get_logger().setLevel("WARNING")
    with ExitStack() as stack:
        bar = _Bar(stack, f"Downloading {url} ({catalogue.ARCHIVE_BYTES / 1e9:.1f} GB) to {cache}.")
        downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=2**20, timeout=30)
        try:
            return Path(pooch.retrieve(url, f"md5:{catalogue.ARCHIVE_MD5}", _NAME, cache, downloader=downloader))
        except OSError as error:
            if error.errno:  # the disk; errors of the network are OSErrors without a number
                raise
            raise UserError(f"Cannot download {url} ({type(error).__name__}).\n{cure}") from error
        except ValueError as error:
            raise UserError(f"The download from {url} has the wrong checksum, and was discarded.\n{cure}") from error


class _Bar:
    """The part of tqdm's interface that pooch uses."""

    def __init__(self, stack: ExitStack, announcement: str) -> None:
        self.total, self._stack, self._announcement = 0, stack, announcement
        self._progress: Progress | None = None
        self._closing = False

    def update(self, size: int) -> None:
        if not self._progress:
            say(self._announcement)
            megabytes = -(-(self.total or catalogue.ARCHIVE_BYTES) // 2**20)
            self._progress = self._stack.enter_context(Progress("Downloading MiB", megabytes))
        if not self._closing:
            self._progress.advance(size // 2**20)

    def reset(self) -> None:
        self._closing = True  # pooch now reports the whole size once more

    def close(self) -> None:
        self._stack.close()
