"""Work that is kept beside its output until it is whole, so that `evaluate` and `predict` go on after a stop."""

import io
import json
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar

import numpy as np

from mpc_bench.datasets.batches import read_batch
from mpc_bench.datasets.dataset import Choice
from mpc_bench.documents import json_digest
from mpc_bench.errors import Stopped, UserError
from mpc_bench.evaluation.predictor import Predictor
from mpc_bench.files import exclusive, write_atomically
from mpc_bench.loading.signatures import Noted, Verdict, compare, sign
from mpc_bench.runtime.signals import deferred_signals
from mpc_bench.runtime.world import World

SECONDS_BETWEEN_SAVES = 30
_Item = TypeVar("_Item")


class Draft:
    """The folder `<output>.unfinished`. It serves only the same work, by a model that still computes the same."""

    def __init__(self, folder: Path, work: object, world: World) -> None:
        self._key = json_digest([work, world.size])
        self._path = folder / f"progress-{world.rank}.npz"
        self._signature: Noted = None

    def load(self, predictor: Predictor | None = None, choices: Sequence[Choice] = ()) -> dict[str, np.ndarray] | None:
        """What an earlier attempt saved, if it is of use. The first of `choices` shows what the model computes."""
        state = None
        if self._path.exists():
            with np.load(self._path, allow_pickle=False) as file:
                state = dict(file) if str(file["key"]) == self._key else None
        if predictor:  # it may hold values that neither its files nor its weights do
            batch = read_batch(predictor.samples, choices[:1], predictor.world.device).batch
            if state and compare(json.loads(str(state["signature"])), predictor.model, batch) is Verdict.OTHER:
                state = None
            self._signature = sign(predictor.model, batch)
        if state is None:
            self.forget()
        return state

    def save(self, state: Mapping[str, np.ndarray]) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, key=self._key, signature=json.dumps(self._signature), **state)  # type: ignore[arg-type]
        write_atomically(self._path, buffer.getvalue())

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)


@contextmanager
def discarding_on_refusal(drafts: Path | None) -> Iterator[None]:
    """Work by a model that then fails a check must not be resumed."""
    try:
        yield
    except UserError:
        for path in drafts.glob("progress-*") if drafts else ():
            path.unlink(missing_ok=True)
        raise


@contextmanager
def drafting_beside(out: Path, activity: str, world: World) -> Iterator[Path]:
    """Gives the locked folder. It is removed once the block succeeds, or if nothing was saved in it."""
    folder = out.with_name(f"{out.name}.unfinished")
    is_ours = is_whole = False
    try:
        with exclusive(folder, activity) if world.leads else nullcontext():
            is_ours = world.leads
            world.wait_for_all()
            yield folder
            is_whole = True
    finally:
        if is_ours and (is_whole or not any(folder.glob("progress-*"))):
            shutil.rmtree(folder, ignore_errors=True)


def run_resumably(items: Iterable[_Item], handle: Callable[[_Item], object], save: Callable[[], object]) -> None:
    """Handle each item. `save` is called between two: now and then, when a signal comes, and before an error leaves."""
    saved_at = time.monotonic()
    with deferred_signals() as signalled:
        for item in _saving_on_failure(items, save):
            handle(item)
            if signalled.is_set():
                save()
                raise Stopped("Stopped, and saved. Run the same command again to continue.")
            if time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                save()
                saved_at = time.monotonic()


def _saving_on_failure(items: Iterable[_Item], save: Callable[[], object]) -> Iterator[_Item]:
    """When making an item fails, all earlier ones have been handled in full, so they are safe to keep."""
    handled = False
    try:
        for item in items:
            yield item
            handled = True
    except (Exception, KeyboardInterrupt):
        if handled:
            save()
        raise
