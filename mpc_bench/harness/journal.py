"""What a run writes down as it trains: its record, checkpoints, best weights and logs."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mpc_bench.datasets.samples import Samples
from mpc_bench.documents import differences
from mpc_bench.errors import UserError, some_of
from mpc_bench.harness.checkpoints import load_state, load_tensors, save_state, save_tensors
from mpc_bench.harness.runs import RECORD, RESUME, WEIGHTS, Run, read_run, view_masks
from mpc_bench.harness.settings import TrainSettings
from mpc_bench.harness.world import World
from mpc_bench.progress import say
from mpc_bench.protocol import METRICS

Curves = dict[str, list[tuple[int, float]]]  # each series' (step, value) points
_TENSORBOARD = "tensorboard"
_MOST_POINTS = 2000  # of a curve in a checkpoint; TensorBoard has them all


class Journal:
    """Every process keeps one and calls it alike; only the first writes."""

    def __init__(self, folder: Path, network: nn.Module, optimizer: Optimizer, world: World) -> None:
        self.folder, self._network, self._optimizer, self._world = folder, network, optimizer, world
        self.step, self.seconds, self.summary, self.owes_validation = 0, 0.0, "", False
        self._curves: Curves = {}
        self._sums: dict[str, Tensor] = {}
        self._summed = self._saved_step = 0
        self._best, self._latest = np.inf, ""
        self._board: torch.utils.tensorboard.SummaryWriter | None = None

    def open(self, settings: TrainSettings, training: Samples, held_out: Samples, overwrite: bool) -> None:
        """Take up the run in the folder, or prepare a new one."""
        dataset = training.dataset
        self._run = Run(
            settings=settings,
            points=dataset.points,
            images=dataset.images,
            fingerprint=dataset.info.fingerprint,
            benchmark_key=dataset.info.benchmark_key,
            train_ids={object_id: dataset.file_hash(object_id) for object_id in training.ids},
            val_ids={object_id: dataset.file_hash(object_id) for object_id in held_out.ids},
            seen_views=view_masks(training) | view_masks(held_out) if dataset.info.split_by == "view" else None,
        )
        if overwrite and self._world.leads:
            for name in RESUME, WEIGHTS, RECORD:
                (self.folder / name).unlink(missing_ok=True)
            shutil.rmtree(self.folder / _TENSORBOARD, ignore_errors=True)
        self._world.total(np.zeros(1))  # a barrier
        if (self.folder / RESUME).exists() or (self.folder / WEIGHTS).exists():
            self._resume(read_run(self.folder))
        elif (self.folder / RECORD).exists():
            read_run(self.folder)  # a run that saved nothing may be replaced, but not another tool's file
        self._world.total(np.zeros(1))

    def _resume(self, old: Run) -> None:
        new, free = self._run, {"accumulate"}  # like the number of GPUs, it only says how a batch is cut up
        changes: list[object] = [
            *differences(old.settings.model_dump(exclude=free), new.settings.model_dump(exclude=free))
        ]
        if (old.fingerprint, list(old.train_ids), list(old.val_ids)) != (
            new.fingerprint,
            list(new.train_ids),
            list(new.val_ids),
        ):
            changes.append("it trained on other data")
        if old.finished and not (self.folder / RESUME).exists():
            changes.append(f"it has finished, and its {RESUME} is gone")
        if changes:
            raise UserError(
                f"{self.folder} holds another run: {some_of(changes)}.\nChoose another --out, or pass --overwrite."
            )
        self._run = old
        if (self.folder / RESUME).exists():
            notes = load_state(self.folder / RESUME, self._network, self._optimizer)
            self.step, self.seconds, self._curves = notes["step"], notes["seconds"], notes["curves"]
            self._saved_step, self.owes_validation = self.step, notes["owes_validation"]
        if (self.folder / WEIGHTS).exists():
            self._best = load_tensors(self.folder / WEIGHTS)[1].get("val_cd_l2", np.inf)

    def begin(self) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._run = self._run.model_copy(update={"finished": None})
        if self._world.leads:
            self._run.write(self.folder / RECORD)
            self._board = SummaryWriter(str(self.folder / _TENSORBOARD), purge_step=self.step + 1)
            size = sum(parameter.numel() for parameter in self._network.parameters())
            say(
                f"{f'Resuming from step {self.step:,}' if self.step else 'Training'}: {self._run.settings.model}, "
                f"{size:,} parameters, on {self._world.size} x {self._world.device_name()}. "
                f"Objects: {len(self._run.train_ids):,} to train on, {len(self._run.val_ids):,} to validate on."
            )

    def count_step(self, terms: dict[str, Tensor], seconds: float) -> None:
        self.step, self.seconds, self._summed = self.step + 1, seconds, self._summed + 1
        self._sums = {name: self._sums.get(name, 0) + term for name, term in terms.items()}

    def log_loss(self) -> None:
        """Record the mean loss since the last call. Raises UserError if it is not finite."""
        means = self._world.total(np.array([float(term) for term in self._sums.values()])) / self._summed
        if not np.isfinite(means).all():
            raise self.diverged()
        self._log(
            {"loss/total": means.sum(), "learning_rate": self._optimizer.param_groups[0]["lr"], "seconds": self.seconds}
        )
        self._log({f"loss/{name}": mean for name, mean in zip(self._sums, means, strict=True) if name != "total"})
        self._sums, self._summed = {}, 0
        self.summary = f"loss {means.sum():.4f}{self._latest}"

    def log_validation(self, scores: np.ndarray | None) -> None:
        """Keep the weights if they are the best so far, or if there is nothing to judge them by."""
        notes: dict[str, float] = {"step": self.step}
        if scores is not None:
            self._log({f"val/{name}": score for name, score in zip(METRICS, scores, strict=True)})
            self._latest, notes["val_cd_l2"] = f", validation CD {1000 * scores[0]:.2f}", float(scores[0])
        if self._world.leads and (scores is None or scores[0] < self._best):
            self._best = notes.get("val_cd_l2", np.inf)
            save_tensors(self.folder / WEIGHTS, self._network.state_dict(), notes)
        self.save(owes_validation=False)

    def save(self, owes_validation: bool) -> None:
        if not torch.stack([tensor.isfinite().all() for tensor in self._network.parameters()]).all():
            raise self.diverged()
        if self._world.leads:
            notes = {
                "step": self.step,
                "seconds": self.seconds,
                "curves": self._curves,
                "owes_validation": owes_validation,
            }
            save_state(self.folder / RESUME, self._network, self._optimizer, notes)
        self._saved_step = self.step

    def finish(self, cut_short: bool) -> Run:
        if not self._run.finished:
            self._run = self._run.model_copy(
                update={"finished": datetime.now(UTC), "steps": self.step, "cut_short": cut_short}
            )
            if self._world.leads:
                self._run.write(self.folder / RECORD)
        return self._run

    def close(self) -> None:
        if self._board:
            self._board.close()

    def diverged(self) -> UserError:
        kept = f"The checkpoint of step {self._saved_step:,} is intact" if self._saved_step else "Nothing was saved"
        return UserError(
            f"The loss or the weights stopped being finite by step {self.step:,}. {kept}.\n"
            "Start a run with a lower learning_rate, or with precision=float32."
        )

    def _log(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            points = self._curves.setdefault(name, [])
            if len(points) >= _MOST_POINTS:
                points[:] = _thinned(points)
            points.append((self.step, float(value)))
            if self._board:
                self._board.add_scalar(name, value, self.step)


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """At most half as many points, evenly spread over the steps."""
    stride = 2 * points[-1][0] // _MOST_POINTS + 1
    return list({step // stride: (step, value) for step, value in points}.values())


def read_curves(folder: Path) -> Curves:
    return load_tensors(folder / RESUME)[1]["curves"]
