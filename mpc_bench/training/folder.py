"""A run's folder while it trains: taking up what is there, or starting anew, and keeping the best weights."""

import copy
import math
import shutil
from datetime import UTC, datetime
from pathlib import Path

from mpc_bench.errors import UserError, some_of
from mpc_bench.files import write_atomically
from mpc_bench.models.presets import label_of, with_defaults
from mpc_bench.models.stored import restore
from mpc_bench.models.weights import MisfitError
from mpc_bench.progress import say
from mpc_bench.records.leaks import sketch_objects, view_masks
from mpc_bench.records.names import names_code, public_name, short_name
from mpc_bench.records.runs import ASIDE, CURVES, RECORD, RESUME, SHAPES, TENSORBOARD, WEIGHTS, Run, is_run, read_run
from mpc_bench.records.settings import TrainSettings
from mpc_bench.records.shapes import write_sketches
from mpc_bench.records.tensor_files import read_notes
from mpc_bench.training.checkpoints import Position, load_checkpoint, save_best, save_checkpoint
from mpc_bench.training.parents import Parent, warn_if_spoilt
from mpc_bench.training.step import Trainer


class OtherRunError(UserError):
    """The folder's run cannot be resumed with these settings, data and code. The message is the cause."""


def run_label(settings: TrainSettings, parent: Parent | None) -> str:
    if settings.name or not parent:
        return label_of(settings)
    return f"{label_of(settings)} from {parent.ancestors[0].start.model}"


class RunFolder:
    """Every process keeps one and calls it alike. Only the first writes, and it must hold the folder's lock."""

    def __init__(self, path: Path, trainer: Trainer, parent: Parent | None) -> None:
        self.path, self._trainer, self._parent, self._world = path, trainer, parent, trainer.world
        self.record = _new_record(trainer, parent)
        self.saved_step = 0
        self._best = math.inf

    def open(self, overwrite: bool) -> Position:
        """Resume the folder's run if it is this one, even with `overwrite`, so that a requeued job loses nothing."""
        position = None
        if (self.path / RESUME).exists() or (self.path / WEIGHTS).exists():
            untouched = copy.deepcopy(self._trainer.network.state_dict())
            try:
                position = self._resume()
            except UserError as error:
                self._trainer.network.load_state_dict(untouched)
                if not overwrite:
                    raise self._refusal(error) from None
                if self._world.leads:
                    say(f"Replacing the run in {self.path}: {_cause(error)}.")
        elif is_run(self.path) and not overwrite:
            read_run(self.path)  # a run that saved nothing may be replaced, but not another tool's file
        self._world.wait_for_all()
        if position is None:
            position = self._start()
        return position

    def begin(self) -> None:
        """Mark the run as training."""
        self.record = self.record.model_copy(update={"finished": None})
        if not self._world.leads:
            return
        if (self.path / ASIDE).exists():
            (self.path / ASIDE).replace(self.path / WEIGHTS)
        notes = read_notes(self.path / WEIGHTS) if (self.path / WEIGHTS).exists() else {}
        if notes.get("val_cd_l2") is not None and not notes.get("provisional"):
            self._best = notes["val_cd_l2"]
        if not (self.path / SHAPES).exists():
            sketches = sketch_objects(self._trainer.dataset, [*self.record.train_ids, *self.record.val_ids])
            write_sketches(self.path / SHAPES, (self._parent.sketches if self._parent else {}) | sketches)
        self.record.write(self.path / RECORD)

    def save(self, position: Position) -> None:
        save_checkpoint(self.path / RESUME, self._trainer, position)
        self.saved_step = position.step

    def keep_if_best(self, step: int, score: float | None, provisional: bool) -> None:
        """With no validation score to judge them by, the latest weights are kept.

        They are `provisional` if only --max-steps brought this validation about. Should the run go on, it gives them up
        again, so that it ends with the weights of an unbroken one.
        """
        if score is not None and score >= self._best:
            return
        if self._world.leads:
            if provisional and (self.path / WEIGHTS).exists():
                write_atomically(self.path / ASIDE, (self.path / WEIGHTS).read_bytes())
            save_best(
                self.path / WEIGHTS, self._trainer, {"step": step, "val_cd_l2": score, "provisional": provisional}
            )
        self._best = math.inf if score is None else score

    def finish(self, step: int, cut_short: bool) -> None:
        if not self.record.finished:
            ending = {"finished": datetime.now(UTC), "steps": step, "cut_short": cut_short}
            self.record = self.record.model_copy(update=ending)
            if self._world.leads:
                self.record.write(self.path / RECORD)
        self._world.wait_for_all()

    def _resume(self) -> Position:
        old, trainer = read_run(self.path), self._trainer
        changes = _changes(old, self.record)
        if changes:
            raise OtherRunError(some_of(changes))
        if (self.path / RESUME).exists():
            position = load_checkpoint(self.path / RESUME, trainer)
        elif old.finished and not old.cut_short:
            restore(trainer.network, self.path / WEIGHTS, old.settings, old.images, old.points)
            position = Position(old.steps, trainer.budget.seconds)
        else:
            raise OtherRunError(f"its {RESUME} is gone")
        if old.precision:
            trainer.passes.precision = old.precision
        elif old.settings.precision == "auto" and self._world.device.type != "cuda":  # as in format version 1
            trainer.passes.precision = "float32"
        self.record, self.saved_step = old.model_copy(update={"precision": trainer.passes.precision}), position.step
        return position

    def _start(self) -> Position:
        """What was in the folder goes only once the new run has its first weights."""
        if self._parent:
            self._parent.start(self._trainer)
            if self._world.leads:
                warn_if_spoilt(self.record, self._trainer)
        else:
            self._trainer.network.load_pretrained()
        self._trainer.average.start()
        self._world.wait_for_all()
        if self._world.leads:
            for name in RESUME, WEIGHTS, ASIDE, SHAPES, CURVES, RECORD:
                (self.path / name).unlink(missing_ok=True)
            shutil.rmtree(self.path / TENSORBOARD, ignore_errors=True)
        return Position()

    def _refusal(self, error: UserError) -> UserError:
        if not isinstance(error, OtherRunError | MisfitError):
            return error
        return UserError(f"{self.path} holds another run: {_cause(error)}.\nChoose another --out, or pass --overwrite.")


def _cause(error: UserError) -> str:
    """Its first line, without the advice that follows."""
    return str(error).splitlines()[0].rstrip(". ")


def _new_record(trainer: Trainer, parent: Parent | None) -> Run:
    dataset, pretrained = trainer.dataset, trainer.network.needs.pretrained
    if parent:
        pretrained = parent.pretrained
    elif names_code(trainer.settings.model):  # the same argument means the same for a user's network
        pretrained = trainer.settings.network.get("image_weights")
    seen_views = None
    if dataset.info.split_by == "view":
        seen_views = view_masks(trainer.samples.members) | view_masks(trainer.held_out.members)
    return Run(
        label=run_label(trainer.settings, parent),
        settings=trainer.settings,
        points=dataset.points,
        images=dataset.images,
        fingerprint=dataset.info.fingerprint,
        benchmark_key=dataset.info.benchmark_key,
        train_ids={object_id: dataset.file_hash(object_id) for object_id in trainer.samples.ids},
        val_ids={object_id: dataset.file_hash(object_id) for object_id in trainer.held_out.ids},
        seen_views=seen_views,
        precision=trainer.passes.precision,
        loss=trainer.loss_mark,
        pretrained=public_name(pretrained) if pretrained else None,
        ancestors=parent.ancestors if parent else (),
    )


def _changes(old: Run, new: Run) -> list[object]:
    """Why the new run is not the old one. A network's file may have moved, since code is checked by what it does."""
    if short_name(old.settings.model) != short_name(new.settings.model):
        return [f"model was {old.settings.model}, now {new.settings.model}"]
    changes: list[object] = [*new.settings.changes_from(with_defaults(old.settings), ignored=("model",))]
    same_objects = old.train_ids.keys() == new.train_ids.keys() and old.val_ids.keys() == new.val_ids.keys()
    if old.fingerprint != new.fingerprint or not same_objects:
        changes.append("it trained on other data")
    if [item.start.weights_sha256 for item in old.ancestors] != [item.start.weights_sha256 for item in new.ancestors]:
        changes.append("it started from other weights")
    if not changes and old.loss and new.loss and old.loss.differs_from(new.loss):
        changes.append("the network's code has changed, and computes another loss or trains other layers")
    return changes
