"""A run's folder while it trains: resuming from its checkpoint or starting afresh, and keeping the best weights."""

import copy
import math
import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpc_bench.errors import NewerFormatError, UserError, some_of
from mpc_bench.files import write_atomically, write_new
from mpc_bench.loading.code_check import CodeChangedError, changed_files, refuse_other_code
from mpc_bench.loading.model import Model
from mpc_bench.loading.networks import Maker
from mpc_bench.loading.presets import changed_settings
from mpc_bench.loading.weight_hashes import count_parameters
from mpc_bench.loading.weights import MisfitError
from mpc_bench.progress import say
from mpc_bench.records.code import CodeChange, Design, Source
from mpc_bench.records.leaks import sketch_objects, view_masks
from mpc_bench.records.names import public_name
from mpc_bench.records.runs import (
    ASIDE,
    RECORD,
    RESUME,
    SHAPES,
    SOURCE,
    WEIGHTS,
    Run,
    Split,
    is_run,
    read_run,
    set_run_aside,
    spare_folder,
)
from mpc_bench.records.shapes import read_sketches, write_sketches
from mpc_bench.records.tensor_files import read_notes
from mpc_bench.training.budget import Position
from mpc_bench.training.checkpoints import load_checkpoint, load_latest_weights, save_best, save_checkpoint
from mpc_bench.training.fine_tuning import Parent, warn_about_leaks
from mpc_bench.training.request import Plan

if TYPE_CHECKING:
    from mpc_bench.training.trainer import Trainer

_WITH_WEIGHTS = RESUME, WEIGHTS, ASIDE


class OtherRunError(UserError):
    """The folder's run cannot be resumed with these settings and data. The message is the cause."""


def refuse_other_training(
    folder: Path, run: Run, model: Model, source: Source, measure: Callable[[], Design | None]
) -> None:
    """Loads the run's latest weights. Raises CodeChangedError unless the output and the loss are the run's."""
    refuse_other_code(load_latest_weights(folder, model.bare(), run.settings), run, model, source)
    design = measure() if run.design and not source.is_same(run.source) else None
    if run.design and design and not design.is_same(run.design):
        raise CodeChangedError(folder, changed_files(run, source), "has another loss or trains other layers")


class RunFolder:
    """Every process keeps one and calls it alike. Only the first writes, and it must hold the folder's lock."""

    def __init__(self, plan: Plan, trainer: "Trainer") -> None:
        self.path, self._plan, self._parent = plan.out, plan, plan.parent
        self._trainer, self._world = trainer, trainer.world
        self.record = _new_record(plan, trainer)
        self.saved_step = 0
        self._best, self._score_name = math.inf, f"val_{trainer.dataset.info.ranking}"

    def open(self, overwrite: bool, accept_code_change: bool) -> Position:
        """Resume the folder's run if it is this one, even with `overwrite`, so that a requeued job loses nothing."""
        cause = ""
        if any((self.path / name).exists() for name in _WITH_WEIGHTS):
            untouched = copy.deepcopy(self._trainer.network.state_dict())
            try:
                return self._resume(accept_code_change)
            except UserError as error:
                self._trainer.network.load_state_dict(untouched)
                if not overwrite or isinstance(error, NewerFormatError):
                    raise self._refusal(error) from None
                cause = str(error).splitlines()[0].rstrip(". ")
        elif is_run(self.path):
            try:
                read_run(self.path)  # a run that saved nothing may be replaced, but not another tool's file
            except UserError as error:
                if not overwrite or isinstance(error, NewerFormatError):
                    raise
                cause = "it is not an mpc-bench run"
        elif (self.path / SOURCE).exists():
            raise UserError(f"{self.path / SOURCE} is where a run keeps a copy of its code. Choose another --out.")
        return self._start(cause)

    def begin(self, position: Position) -> None:
        """Mark the run as training, with the code of today."""
        self._update(finished=None)
        if not self._world.leads:
            return
        if (self.path / ASIDE).exists():
            (self.path / ASIDE).replace(self.path / WEIGHTS)
        notes = read_notes(self.path / WEIGHTS) if (self.path / WEIGHTS).exists() else {}
        is_outdated = notes.get("provisional") or self.record.is_from_before_a_code_change(notes.get("step"))
        if notes.get(self._score_name) is not None and not is_outdated:
            self._best = notes[self._score_name]
        self._write_record_with_the_code()
        self._announce(position.step)

    def note_split(self, step: int) -> None:
        """Record the number of processes and of gradient accumulation steps, once the trainer knows them."""
        accumulate, asked = self._trainer.accumulate, self._trainer.settings.accumulate
        split = Split(step=step, processes=self._world.size, accumulate=accumulate, to_fit=accumulate > asked)
        earlier = tuple(old for old in self.record.splits if old.step < step)
        if earlier and earlier[-1].model_copy(update={"step": step}) == split:
            return
        self._update(splits=(*earlier, split))
        if self._world.leads:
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
                self.path / WEIGHTS, self._trainer, {"step": step, self._score_name: score, "provisional": provisional}
            )
        self._best = math.inf if score is None else score

    def finish(self, position: Position) -> None:
        if not self.record.finished:
            cut_short = self._trainer.budget.progress(position) < 1
            self._update(finished=datetime.now(UTC), steps=position.step, cut_short=cut_short)
            if self._world.leads:
                self.record.write(self.path / RECORD)
        self._world.wait_for_all()

    def _resume(self, accept_code_change: bool) -> Position:
        old, trainer = read_run(self.path), self._trainer
        for name in _WITH_WEIGHTS:
            if (self.path / name).exists():
                read_notes(self.path / name)  # which refuses a newer release's
        changes = _changes(old, self.record, self._plan.maker)
        if changes:
            raise OtherRunError(some_of(changes))
        if not (old.is_whole and (self.path / WEIGHTS).exists()) and not (self.path / RESUME).exists():
            raise OtherRunError(f"its {RESUME} is gone")
        edited = None
        try:
            refuse_other_training(self.path, old, trainer.model, trainer.trials.source, trainer.trials.measure_design)
        except CodeChangedError as error:
            if not accept_code_change:
                raise
            edited = error.files
        else:
            files = changed_files(old, trainer.trials.source)
            if files:
                self._world.say(
                    f"The code has changed in {some_of(files)}, but gives the same output and loss, so the run is kept."
                )

        position = Position(old.steps, trainer.budget.seconds)
        if (self.path / RESUME).exists():
            position = load_checkpoint(self.path / RESUME, trainer)
        if old.precision:
            trainer.precision = old.precision
        elif old.settings.precision == "auto" and self._world.device.type != "cuda":  # as in format version 1
            trainer.precision = "float32"
        self.record, self.saved_step = old, position.step
        self._update(precision=trainer.precision)
        self._world.wait_for_all()
        if edited is not None and not old.is_whole:  # a finished run has nothing to resume, and stays as it is
            self._accept(CodeChange(step=position.step, files=edited))
        return position

    def _accept(self, change: CodeChange) -> None:
        """The best weights so far were chosen with the old code, so both are kept."""
        self._update(code_changes=(*self.record.code_changes, change), design=self._trainer.trials.measure_design())
        if self._world.leads:
            kept = spare_folder(self.path)
            for name in RECORD, WEIGHTS, SHAPES, SOURCE:
                if (self.path / name).exists():
                    (shutil.copytree if name == SOURCE else shutil.copy)(self.path / name, kept / name)
            say(f"Continuing with the changed code. A copy of the run before the change is in {kept}.")
            self._write_record_with_the_code()

    def _start(self, cause: str) -> Position:
        """What was in the folder is moved only once the new run has its first weights. `cause` says why, if at all."""
        trainer = self._trainer
        self._update(design=trainer.trials.measure_design(refuse_unsaved_state=True))
        if self._parent:
            self._parent.start(trainer)
        else:
            trainer.trials.load_initial_weights(trainer.network)
        trainer.average.start()
        self._world.wait_for_all()
        if not self._world.leads:
            return Position()
        if cause:
            say(f"Moved the run that was in {self.path} to {set_run_aside(self.path)}: {cause}.")
        (self.path / SHAPES).unlink(missing_ok=True)
        return Position()

    def _write_record_with_the_code(self) -> None:
        trainer, inner = self._trainer, Parent.held_by_module(self._trainer.trials.inner_runs)
        recorded = {run.start.weights_sha256 for run in self.record.inherited}
        added = tuple(run for run in inner.ancestors if run.start.weights_sha256 not in recorded)
        self._update(inner_runs=self.record.inner_runs + added, pretrained=self.record.pretrained or inner.pretrained)
        if added or not (self.path / SHAPES).exists():
            own = sketch_objects(trainer.dataset, [*self.record.train_ids, *self.record.val_ids])
            earlier = read_sketches(self.path / SHAPES) | (self._parent.sketches if self._parent else {})
            write_sketches(self.path / SHAPES, earlier | inner.sketches | own)
            warn_about_leaks(self.record, trainer)

        self._update(source=trainer.trials.source, design=self.record.design or trainer.trials.measure_design())
        self.record.write(self.path / RECORD)
        for name, text in trainer.trials.source_texts.items():
            write_new(self.path / SOURCE / name, text, overwrite=True)

    def _announce(self, step: int) -> None:
        record, trainer, action = self.record, self._trainer, "Training"
        if step:
            action = f"Resuming from step {step:,}"
        elif record.ancestors:
            action = f"Fine-tuning from {record.ancestors[0].start.model}"
        frozen = sum(weight.numel() for weight in trainer.network.parameters() if not weight.requires_grad)
        size = f"{count_parameters([trainer.network]):,} parameters" + (f" ({frozen:,} frozen)" if frozen else "")
        say(
            f"{action}: {record.settings.model}, {size}, on {self._world.size} x {self._world.device_name()}, "
            f"in {trainer.precision}. "
            f"Objects: {len(record.train_ids):,} to train on, {len(record.val_ids):,} to validate on."
        )

    def _update(self, **fields: Any) -> None:
        self.record = self.record.model_copy(update=fields)

    def _refusal(self, error: UserError) -> UserError:
        if isinstance(error, CodeChangedError):
            return UserError(f"{error} To train from scratch, choose another --out, or pass --overwrite.")
        if isinstance(error, OtherRunError | MisfitError):
            cause = str(error).rstrip(". ")
            return UserError(f"{self.path} holds another run: {cause}.\nChoose another --out, or pass --overwrite.")
        return error


def _new_record(plan: Plan, trainer: "Trainer") -> Run:
    dataset, parent = trainer.dataset, plan.parent
    pretrained = trainer.settings.network.get("image_weights", getattr(trainer.network, "image_weights", None))
    if not isinstance(pretrained, str) or not trainer.model.needs.image:
        pretrained = None
    if parent:
        pretrained = parent.pretrained
    seen_views = None
    if dataset.info.split_by == "view":
        seen_views = view_masks(trainer.samples.members) | view_masks(trainer.held_out.members)
    return Run(
        label=plan.label,
        settings=trainer.settings,
        points=trainer.samples.format.output_points,
        partial_points=dataset.format.partial_points,
        complete_points=dataset.format.complete_points,
        images=dataset.format.images,
        fingerprint=dataset.info.fingerprint,
        benchmark_key=dataset.info.benchmark_key,
        train_ids={object_id: dataset.file_hash(object_id) for object_id in trainer.samples.ids},
        val_ids={object_id: dataset.file_hash(object_id) for object_id in trainer.held_out.ids},
        seen_views=seen_views,
        precision=trainer.precision,
        pretrained=public_name(pretrained) if pretrained else None,
        ancestors=parent.ancestors if parent else (),
    )


def _changes(old: Run, new: Run, maker: Maker) -> list[object]:
    """Why the new run is not the old one."""
    changes: list[object] = [*changed_settings(old.settings, new.settings, maker)]
    same_objects = old.train_ids.keys() == new.train_ids.keys() and old.val_ids.keys() == new.val_ids.keys()
    if old.fingerprint != new.fingerprint or not same_objects:
        changes.append("it trained on other data")
    if [item.start.weights_sha256 for item in old.ancestors] != [item.start.weights_sha256 for item in new.ancestors]:
        changes.append("it started from other weights")
    return changes
