"""Running jobs here with joblib, or on a Dask cluster."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from mpc_bench.errors import UserError
from mpc_bench.progress import say

_In = TypeVar("_In")
_Out = TypeVar("_Out")
RESUME = "Finished shards are kept: run the same command again"


@contextmanager
def run_all(
    function: Callable[[_In], _Out], items: Sequence[_In], workers: int | None, scheduler: str | None
) -> Iterator[Iterator[tuple[_In, _Out]]]:
    """Gives each item with its result, as they finish. Leaving the block stops what still runs."""
    if scheduler and items:
        results = _on_cluster(function, items, scheduler)
    elif workers == 1 or len(items) <= 1:
        results = ((position, function(item)) for position, item in enumerate(items))
    else:
        results = _on_this_machine(function, items, workers)
    try:
        yield ((items[position], result) for position, result in results)
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib warns of the tasks that this cancels
            results.close()


def _numbered(function: Callable[[_In], _Out], position: int, item: _In) -> tuple[int, _Out]:
    return position, function(item)


def _on_this_machine(function: Callable, items: Sequence, workers: int | None) -> Any:
    import joblib
    from joblib.externals.loky import BrokenProcessPool

    parallel = joblib.Parallel(
        n_jobs=min(workers or joblib.cpu_count(), len(items)),
        return_as="generator_unordered",
        batch_size=1,
        initializer=_follow_parent,
        initargs=(os.getpid(),),
    )
    try:
        yield from parallel(joblib.delayed(_numbered)(function, *work) for work in enumerate(items))
    except BrokenProcessPool:
        raise UserError(f"A worker died, perhaps for lack of memory. {RESUME}, or with fewer --workers.") from None


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and exit when it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere a process keeps its dead parent's id
        threading.Thread(target=watch, daemon=True).start()


def _on_cluster(function: Callable, items: Sequence, address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise UserError('--scheduler needs Dask. Run `pip install ".[dask]"` in the mpc-bench folder.') from None

    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`.") from None
    with client:
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
        futures = [client.submit(_numbered, function, *work, pure=False) for work in enumerate(items)]
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
                future.release()  # or the cluster would compute it again if its worker died
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise UserError(f"The cluster lost a job ({type(error).__name__}). {RESUME}.") from None
