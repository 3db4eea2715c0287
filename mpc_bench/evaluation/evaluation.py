"""Scoring a model, or a file of predictions, on a selection of samples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from mpc_bench.datasets.controls import TurnedSamples
from mpc_bench.errors import UserError
from mpc_bench.evaluation.admission import admit, with_flops
from mpc_bench.evaluation.drafts import Draft, discarding_on_refusal, run_resumably
from mpc_bench.evaluation.metrics import Scorer
from mpc_bench.evaluation.prediction_files import PredictionReader
from mpc_bench.evaluation.predictor import Completed, Part, Predictor
from mpc_bench.evaluation.selection import Selection
from mpc_bench.evaluation.summary import summarise
from mpc_bench.evaluation.tally import Tally
from mpc_bench.files import file_digest
from mpc_bench.loading.model import Model
from mpc_bench.progress import Progress, say
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.protocol.extra_metrics import ExtraMetric, extra_metric
from mpc_bench.records.results import TURNING_ALONE, Result, Setup
from mpc_bench.runtime.world import World


def extra_metrics_on(rules: ScoringRules, names: Sequence[str]) -> list[ExtraMetric]:
    """Those of the names that the dataset does not have anyway. Raises UserError for one that it cannot have."""
    extras = list(dict.fromkeys(extra_metric(name) for name in names if name not in rules.metrics))
    for extra in extras:
        if not extra.is_from_the_input and not rules.has_ground_truth:
            raise UserError(f"{extra.name} needs the ground truth, and this dataset has none.")
    return extras


class Evaluation:
    """One model on one selection. Making it runs every check, so `setup` is known before the long work of `run`."""

    setup: Setup
    _plan: list[Part]
    _source: Predictor | PredictionReader
    _turning: Predictor | None = None  # for the best or worst view: the same plan, with only the clouds turned

    def __init__(self, selection: Selection, world: World, metrics: Sequence[str]) -> None:
        self._selection, self._world = selection, world
        self._check_again: Callable[[], None] = lambda: None
        self._extras = extra_metrics_on(selection.dataset.info, metrics)

    def run(self, drafts: Path | None = None) -> Result:
        """With a folder for `drafts`, the scores so far outlive a stop."""
        selection = self._selection
        if self.setup.output_points and any(extra.kind == "emd" for extra in self._extras):
            raise UserError(
                "emd pairs the points one to one, so the prediction needs as many points as the ground truth has."
            )
        duplicates = selection.duplicates()
        keep_worst = selection.control.control == "worst-view"
        # Each pass over the plan, by the prefix of its arrays in a draft.
        sources = {"": self._source}
        tallies = {"": Tally(selection.choices, Scorer(selection.samples, self._extras), keep_worst)}
        if self._turning:
            sources[TURNING_ALONE] = self._turning
            tallies[TURNING_ALONE] = Tally(selection.choices, Scorer(selection.samples), keep_worst)

        work = self.setup.model_dump(mode="json", exclude={"design"})  # whose last digits need not repeat
        draft = Draft(drafts, [work, self._extras], self._world) if drafts else None
        if draft:
            state = draft.load(self._source if isinstance(self._source, Predictor) else None, selection.choices)
            if state:
                _load_state(tallies, state)
        with self._progress(list(tallies.values())) as counted:
            for prefix, tally in tallies.items():
                with sources[prefix].running(self._plan[tally.batches :]) as stream:
                    if draft:
                        run_resumably(map(counted, stream), tally.add, lambda: draft.save(_state(tallies)))
                    else:
                        for completed in map(counted, stream):
                            tally.add(completed)
        with discarding_on_refusal(drafts):
            self._check_again()
        scored = {prefix: tally.joined(self._world) for prefix, tally in tallies.items()}
        turned, device = scored.get(TURNING_ALONE), self._world.device_name()
        return summarise(self.setup, selection.samples, scored[""], turned, duplicates, self._extras, device)

    @contextmanager
    def _progress(self, tallies: Sequence[Tally]) -> Iterator[Callable[[Completed], Completed]]:
        """Gives a function that counts a batch on the progress bar, and passes it on."""
        sizes = [len(part.positions) * self._world.size for part in self._plan]  # taking the processes to keep pace
        done = sum(sum(sizes[: tally.batches]) for tally in tallies)
        if done and self._world.leads:
            say(f"Resuming after {done:,} samples.")

        def counted(completed: Completed) -> Completed:
            bar.advance(len(completed.ground_truth) * self._world.size)
            return completed

        with Progress("Scoring samples", len(tallies) * sum(sizes), done, quiet=not self._world.leads) as bar:
            yield counted


def _state(tallies: Mapping[str, Tally]) -> dict[str, np.ndarray]:
    return {prefix + name: array for prefix, tally in tallies.items() for name, array in tally.state().items()}


def _load_state(tallies: Mapping[str, Tally], state: Mapping[str, np.ndarray]) -> None:
    for prefix, tally in tallies.items():
        tally.load_state({name: state[prefix + name] for name in tally.state()})


class ModelEvaluation(Evaluation):
    def __init__(
        self, model: Model, selection: Selection, world: World, batch_size: int, metrics: Sequence[str] = ()
    ) -> None:
        super().__init__(selection, world, metrics)
        control = selection.control
        if control.tries_every_view and not model.needs.image:
            raise UserError(
                f"{model.info.model} reads no image, so {control.control} would only choose a rotation of its clouds.\n"
                "Leave out --control, or use it on a model that reads an image."
            )
        predictor = Predictor(model, selection.samples, world, batch_size, selection.seed)
        info, self._source, self._check_again = admit(predictor, selection.choices)
        if selection.may_be_submitted:
            info = with_flops(info, self._source)
        self.setup = selection.setup(info).model_copy(update={"batch_size": batch_size})
        self._plan = [part for choices in selection.rounds() for part in self._source.plan(choices)]
        if control.tries_every_view:
            self._turning = replace(self._source, samples=TurnedSamples(self._source.samples, control))


class FileEvaluation(Evaluation):
    def __init__(self, reader: PredictionReader, selection: Selection, metrics: Sequence[str] = ()) -> None:
        super().__init__(selection, reader.world, metrics)
        if selection.control.label():
            raise UserError("A control changes a model's input, so it needs --model, not --predictions.")
        self._source, self._plan = reader, reader.plan(selection.choices)
        seed = selection.seed if reader.seed is None else reader.seed
        noted = {
            "seed": seed if reader.info.seed_of_weights is None else reader.info.seed_of_weights,
            "evaluation_seed": seed,
            "predictions_sha256": file_digest(reader.path),
        }
        self.setup = selection.setup(reader.info).model_copy(update=noted)
