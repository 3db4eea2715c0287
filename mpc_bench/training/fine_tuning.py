"""Fine-tuning: what a run takes over from the one that it starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from mpc_bench.baselines import NETWORKS
from mpc_bench.errors import UserError
from mpc_bench.files import file_digest
from mpc_bench.loading.stored_runs import StoredRun
from mpc_bench.loading.weights import MisfitError, load_into, load_tensors
from mpc_bench.progress import say
from mpc_bench.records.leaks import Scoring, refuse_leaks_by_id
from mpc_bench.records.names import names_code, short_name
from mpc_bench.records.runs import SHAPES, WEIGHTS, Ancestor, Run, folder_of, read_run
from mpc_bench.records.shapes import Sketch, read_sketches
from mpc_bench.records.tensor_files import read_notes

if TYPE_CHECKING:
    from mpc_bench.training.trainer import Trainer


@dataclass(frozen=True)
class Parent:
    ancestors: tuple[Ancestor, ...]  # the parent itself, then its own
    pretrained: str | None
    sketches: dict[str, Sketch] = field(default_factory=dict)
    in_network: bool = False  # whether the Module to be trained holds its weights already

    @classmethod
    def at(cls, named: Path) -> "Parent":
        folder = folder_of(named)
        run = read_run(folder)
        if not (folder / WEIGHTS).is_file():
            raise UserError(f"{folder} has no weights yet to start from. Finish its training first.")
        label = run.label_at(read_notes(folder / WEIGHTS).get("step"))
        ancestor = _as_ancestor(run, named, label, file_digest(folder / WEIGHTS))
        return Parent((ancestor, *run.inherited), run.pretrained, read_sketches(folder / SHAPES))

    @classmethod
    def of_child(cls, child: Run) -> "Parent | None":
        """As the child recorded it, which is all that resuming needs."""
        return Parent(child.ancestors, child.pretrained) if child.ancestors else None

    @classmethod
    def held_by_module(cls, runs: Sequence[StoredRun]) -> "Parent":
        ancestors: list[Ancestor] = []
        sketches: dict[str, Sketch] = {}
        for run in runs:
            ancestors += [_as_ancestor(run.record, run.folder, run.info.model, run.info.weights_sha256 or "")]
            ancestors += run.record.inherited
            sketches |= run.sketches
        pretrained = next((run.record.pretrained for run in runs if run.record.pretrained), None)
        return Parent(tuple(ancestors), pretrained, sketches, in_network=True)

    def settings_for_module(self, model: str) -> dict[str, Any]:
        """What a Module keeps when it is trained again. One that only contains the parent keeps nothing."""
        parent = self.ancestors[0].settings
        return (
            parent.model_dump(include={"task", "preset", "normalise", "padding", "output_points"}, exclude_none=True)
            if parent.model == model
            else {}
        )

    def settings(self, model: object) -> dict[str, Any]:
        """What the child keeps unless it is told otherwise: the network and task, but not the recipe."""
        parent = self.ancestors[0].settings
        if model is None and names_code(parent.model):
            raise UserError(
                f"{self.ancestors[0].folder} is a run of the network {parent.model!r}, and stored files never choose "
                "code to run.\nIf you trust that code, name it with --model."
            )
        if model in NETWORKS and parent.model in NETWORKS and model != parent.model:
            raise UserError(f"{self.ancestors[0].folder} is a run of {parent.model}, so {model} cannot start from it.")
        kept = parent.model_dump(
            include={"model", "task", "preset", "normalise", "padding", "output_points", "network"}, exclude_none=True
        )
        return kept | {"gets_points": parent.tells_points}

    def start(self, trainer: "Trainer") -> None:
        """Give the trainer's network the parent's weights."""
        if self.in_network:
            return
        parent = self.ancestors[0]
        weights = folder_of(parent.folder) / WEIGHTS
        if not weights.is_file() or file_digest(weights) != parent.start.weights_sha256:
            raise UserError(
                f"{weights} is gone or has changed, so this run cannot restart from it. Choose another --out."
            )
        tensors = load_tensors(weights)
        if short_name(trainer.settings.model) != short_name(parent.settings.model):
            tensors = _with_new_parts(tensors, trainer, weights)
        try:
            # Only its values are checked: the child may well change the code, such as its loss or what it merges.
            load_into(trainer.network, tensors, weights, parent.settings.normalise)
        except MisfitError as error:
            raise UserError(
                f"{error}\n--init needs the parent's sizes: the same layer widths and number of points as the run that "
                "it starts from."
            ) from None


def _with_new_parts(saved: dict[str, Tensor], trainer: "Trainer", path: Path) -> dict[str, Tensor]:
    """Another class, such as a subclass, loads each submodule that fits. Its other parts keep their initial weights."""
    own = trainer.network.state_dict()
    misfits = [name for name in own if name not in saved or saved[name].shape != own[name].shape]
    new_parts = list(dict.fromkeys(name.partition(".")[0] for name in misfits))
    taken = {name: saved[name] for name in own if name.partition(".")[0] not in new_parts}
    if not taken:
        return saved  # to be refused, with the cause
    if new_parts:
        trainer.world.say(
            f"These parts do not fit {path}, and start from their initial weights: {', '.join(new_parts)}."
        )
    return own | taken


def warn_about_leaks(run: Run, trainer: "Trainer") -> None:
    """Only a warning, since the fine-tuned run may be meant for other data. Scoring refuses the leak."""
    if not run.inherited:
        return
    dataset, task = trainer.dataset, trainer.settings.task
    try:
        refuse_leaks_by_id(
            run, "A run that it learns from", dataset.info, Scoring(task, "test", dataset.members(task, "test"))
        )
    except UserError as error:
        say(f"This run cannot be scored on this dataset's {task} test set. {str(error).splitlines()[0]}")


def _as_ancestor(run: Run, folder: Path, label: str, weights_sha256: str) -> Ancestor:
    return Ancestor(
        start=run.as_start(label, weights_sha256),
        folder=folder.as_posix(),
        settings=run.settings,
        train_ids=run.train_ids,
        val_ids=run.val_ids,
        seen_views=run.seen_views,
    )
