"""One copy of the command, which takes jobs until none is left to it."""

import gc
import shutil
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import torch

from mpc_bench.errors import UserError
from mpc_bench.evaluation.selection import Selection
from mpc_bench.progress import say
from mpc_bench.records.names import TRAINING_FREE
from mpc_bench.records.results import Result
from mpc_bench.runtime.seeding import seeded
from mpc_bench.runtime.world import World
from mpc_bench.training.loop import Options
from mpc_bench.training.planning import Request
from mpc_bench.workflows.benchmarking.folder import BenchmarkFolder, Stage
from mpc_bench.workflows.benchmarking.grid import Grid, Item
from mpc_bench.workflows.evaluating import ScoringJob
from mpc_bench.workflows.training import run_training


def cause_of(error: BaseException) -> str:
    text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:400]


@dataclass
class Worker:
    grid: Grid
    folder: BenchmarkFolder
    selections: Mapping[str, Selection]  # by task
    world: World
    options: Options

    def work_through(self, items: Sequence[Item]) -> tuple[dict[str, str], list[Item]]:
        """The cause of each failure by the job's name, and the jobs that other copies have.

        It stops only after a pass in which it got no job, so the last copy to stop finds all of them settled.
        """
        # A job that failed before this copy began is tried again, last. One that fails elsewhere meanwhile is not.
        earlier = {item.name: self.folder.failure_text(item) for item in items}
        failures: dict[str, str] = {}
        left = sorted(items, key=lambda item: earlier[item.name] is not None)
        while True:
            held_elsewhere = []
            for item in left:
                with self.folder.claim(item) as is_ours:
                    if not is_ours:
                        held_elsewhere.append(item)
                        continue
                    if self.folder.failure_text(item) in (None, earlier[item.name]):
                        self._attempt(item, f"[{items.index(item) + 1}/{len(items)}] {item}")
                    if text := self.folder.failure_text(item):
                        failures[item.name] = text.splitlines()[0]
            # A copy that began later may have taken up a job that had failed here.
            retried = [item for item in items if item.name in failures and not self.folder.failure_text(item)]
            if not retried and len(held_elsewhere) in (0, len(left)):
                return failures, held_elsewhere
            for item in retried:
                del failures[item.name]
            left = held_elsewhere + retried

    def _attempt(self, item: Item, heading: str) -> None:
        """A signal is no Exception, so it ends the whole benchmark."""
        self.folder.failure(item).unlink(missing_ok=True)
        try:
            with seeded(0, self.world.device):
                self._bring_to_its_end(item, heading)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a user's code may raise anything
            say(f"{heading} failed: {cause_of(error)}")
            self.folder.note_failure(item, f"{cause_of(error)}\n{datetime.now(UTC)}\n\n{traceback.format_exc()}")
        else:
            return
        gc.collect()  # the traceback held the network, whose memory the next job needs
        try:
            self.world.synchronize()
            torch.cuda.empty_cache()
        except RuntimeError:  # as after a failed assertion in a kernel
            raise UserError(
                f"{item} has left this process's GPU unusable. Run the command again, and the other jobs come first."
            ) from None

    def _bring_to_its_end(self, item: Item, heading: str) -> None:
        folder, wanted = self.folder, self.folder.model(item)
        job = ScoringJob(self.grid.data, item.task, self.grid.subset(), wanted.model, wanted.arguments, wanted.network)
        stage, conflict = folder.state(item, self.selections[item.task])
        if conflict and not self.options.overwrite:  # another copy was given other settings
            raise UserError(f"{conflict}.")
        if stage is Stage.DONE and not self._may_have_changed(item):
            return
        say(f"{heading}: checking that it is unchanged" if stage is Stage.DONE else heading)
        self._train(item)
        if stage is Stage.DONE:
            old, new = Result.read(folder.result(item)), job.setup(self.world)
            has_same_weights = (old.weights_sha256, old.tensors_sha256) == (new.weights_sha256, new.tensors_sha256)
            has_same_label = item.row is not None or old.model == new.model  # which holds a function's arguments
            if has_same_weights and has_same_label and old.design == new.design:
                return
            if has_same_weights and item.settings:
                self._train_edited(item)
        result, _ = replace(job, name=item.row).score_to(folder.result(item), True, self.world)
        say(f"{heading}: CD {1000 * result.mean.cd_l2:.3f}, FS {result.mean.fscore:.3f}")

    def _train(self, item: Item) -> None:
        if item.settings is None:
            return
        settings, record = item.settings, self.folder.record(item)
        if record:  # a new name is no reason to train again
            settings = settings.model_copy(update={"name": record.settings.name})
        request = Request(settings.model_dump(exclude_none=True), self.folder.run(item))
        run_training(request, self.grid.data, self.world, self.options)

    def _train_edited(self, item: Item) -> None:
        """The run's own checks see a few samples and steps, and may miss what an edit would have changed."""
        if not self.options.overwrite:
            raise UserError(
                f"The code of {item.model} has been edited since it trained. --overwrite trains it anew. If it was "
                f"only tidied, delete {self.folder.result(item)} to keep the run."
            )
        shutil.rmtree(self.folder.run(item))
        self._train(item)

    def _may_have_changed(self, item: Item) -> bool:
        """No record shows an edit to a user's code, or that a run from elsewhere has trained on."""
        if item.settings:
            return item.code is not None
        return item.model not in TRAINING_FREE
