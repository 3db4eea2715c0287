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
from mpc_bench.training.request import Request
from mpc_bench.training.trainer import Options
from mpc_bench.workflows.benchmark.folder import BenchmarkFolder
from mpc_bench.workflows.benchmark.jobs import Grid, Job
from mpc_bench.workflows.benchmark.planner import Planner, Stage
from mpc_bench.workflows.evaluate import ScoringJob
from mpc_bench.workflows.train import run_training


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

    def work_through(self, jobs: Sequence[Job]) -> tuple[dict[str, str], list[Job]]:
        """The cause of each failure by the job's name, and the jobs that other copies have.

        It stops only after a pass in which it got no job, so the last copy to stop finds all of them settled.
        """
        # A job that failed before this copy began is tried again, last. One that fails elsewhere meanwhile is not.
        earlier = {job.name: self.folder.failure_text(job) for job in jobs}
        failures: dict[str, str] = {}
        left = sorted(jobs, key=lambda job: earlier[job.name] is not None)
        while True:
            held_elsewhere = []
            for job in left:
                with self.folder.claim(job) as is_ours:
                    if not is_ours:
                        held_elsewhere.append(job)
                        continue
                    if self.folder.failure_text(job) in (None, earlier[job.name]):
                        self._attempt(job, f"[{jobs.index(job) + 1}/{len(jobs)}] {job}")
                    if text := self.folder.failure_text(job):
                        failures[job.name] = text.splitlines()[0]
            # A copy that began later may have taken up a job that had failed here.
            retried = [job for job in jobs if job.name in failures and not self.folder.failure_text(job)]
            if not retried and len(held_elsewhere) in (0, len(left)):
                return failures, held_elsewhere
            for job in retried:
                del failures[job.name]
            left = held_elsewhere + retried

    def _attempt(self, job: Job, heading: str) -> None:
        """A failure is recorded. A signal is not an Exception, so it ends the whole benchmark."""
        self.folder.failure(job).unlink(missing_ok=True)
        try:
            with self.folder.attempting(job), seeded(0, self.world.device):
                self._train_and_score(job, heading)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a user's code may raise anything
            say(f"{heading} failed: {cause_of(error)}")
            self.folder.note_failure(job, f"{cause_of(error)}\n{datetime.now(UTC)}\n\n{traceback.format_exc()}")
        else:
            return
        gc.collect()  # the traceback held the network, whose memory the next job needs
        try:
            self.world.synchronize()
            torch.cuda.empty_cache()
        except RuntimeError:  # as after a failed assertion in a kernel
            raise UserError(
                f"{job} has left this process's GPU unusable. Run the command again. It will do the other jobs first."
            ) from None

    def _train_and_score(self, job: Job, heading: str) -> None:
        stage, conflict = self.planner.state(job)
        if conflict and not self.options.overwrite:  # it has come about since the plan was made
            raise UserError(f"{conflict}.")
        if stage is Stage.DONE:
            return
        say(heading)
        if stage not in (Stage.SCORE, Stage.RESCORE):
            self._train(job)
        named = self.folder.model(job)
        scoring = ScoringJob(
            self.grid.data,
            job.task,
            self.grid.subset(),
            named.model,
            named.arguments,
            named.network,
            name=job.row,
            metrics=self.planner.metrics_for(job),
            accept_code_change=self.options.accept_code_change,
        )
        result, _ = scoring.score_to(self.folder.result(job), True, self.world)
        split = "" if self.grid.split == "test" else "validation "
        say(f"{heading}: {split}{result.dataset.in_words(result.mean.model_dump())}")

    def _train(self, job: Job) -> None:
        if job.settings is None:
            return
        settings, record = job.settings, self.folder.record(job)
        if record:  # a new name is no reason to train again
            settings = settings.model_copy(update={"name": record.settings.name})
        request = Request(settings.model_dump(exclude_none=True), self.folder.run(job), label=job.label or None)
        run_training(request, self.grid.data, self.world, self.options)
