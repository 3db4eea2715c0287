"""One copy of the command, which takes jobs until none is left to it."""

import gc
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import torch

from mpc_bench.errors import UserError
from mpc_bench.progress import say
from mpc_bench.runtime.seeding import seeded
from mpc_bench.runtime.world import World
from mpc_bench.training.loop import Options
from mpc_bench.training.planning import Request
from mpc_bench.workflows.benchmarking.folder import BenchmarkFolder
from mpc_bench.workflows.benchmarking.grid import Grid, Item
from mpc_bench.workflows.benchmarking.planner import Planner, Stage
from mpc_bench.workflows.evaluating import ScoringJob
from mpc_bench.workflows.training import run_training


def cause_of(error: BaseException) -> str:
    text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:400]


@dataclass
class Worker:
    grid: Grid
    folder: BenchmarkFolder
    planner: Planner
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
            with self.folder.attempting(item), seeded(0, self.world.device):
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
        stage, conflict = self.planner.state(item)
        if conflict and not self.options.overwrite:  # it has come about since the plan was made
            raise UserError(f"{conflict}.")
        if stage is Stage.DONE:
            return
        say(heading)
        self._train(item)
        wanted = self.folder.model(item)
        job = ScoringJob(
            self.grid.data,
            item.task,
            self.grid.subset(),
            wanted.model,
            wanted.arguments,
            wanted.network,
            name=item.row,
            accept_code_change=self.options.accept_code_change,
        )
        result, _ = job.score_to(self.folder.result(item), True, self.world)
        say(f"{heading}: CD {1000 * result.mean.cd_l2:.3f}, FS {result.mean.fscore:.3f}")

    def _train(self, item: Item) -> None:
        if item.settings is None:
            return
        settings, record = item.settings, self.folder.record(item)
        if record:  # a new name is no reason to train again
            settings = settings.model_copy(update={"name": record.settings.name})
        request = Request(settings.model_dump(exclude_none=True), self.folder.run(item))
        run_training(request, self.grid.data, self.world, self.options)
