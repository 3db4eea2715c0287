"""Scoring a model, or a file of predictions, on a selection of samples."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mpc_bench.errors import UserError
from mpc_bench.evaluation.admission import admit
from mpc_bench.evaluation.metrics import parse_extra
from mpc_bench.evaluation.predicting import Completed, Part, Predictor
from mpc_bench.evaluation.prediction_files import PredictionReader
from mpc_bench.evaluation.resuming import Draft, discarding_on_refusal, run_resumably
from mpc_bench.evaluation.selection import Selection
from mpc_bench.evaluation.summary import summarise
from mpc_bench.evaluation.tally import Tally
from mpc_bench.files import file_digest
from mpc_bench.models.opening import OpenModel
from mpc_bench.progress import Progress, say
from mpc_bench.records.results import Result, Setup
from mpc_bench.runtime.world import World


class Evaluation:
    """One model on one selection. Making it runs every check, so `setup` is known before the long work of `run`."""

    setup: Setup
    _plan: list[Part]
    _source: Predictor | PredictionReader

    def __init__(self, selection: Selection, world: World, metrics: Sequence[str]) -> None:
        self._selection, self._world = selection, world
        self._check_again: Callable[[], None] = lambda: None
        self._extras = list(dict.fromkeys(map(parse_extra, metrics)))

    def run(self, drafts: Path | None = None) -> Result:
        """With a folder for `drafts`, the scores so far outlive a stop."""
        selection = self._selection
        duplicates = selection.duplicates()
        tally = Tally(selection.choices, self._extras, keep_worst=selection.control.control == "worst-view")
        if drafts:
            draft = Draft(drafts, [self.setup.model_dump(mode="json"), self._extras], self._world)
            state = draft.load(self._source if isinstance(self._source, Predictor) else None, selection.choices)
            if state:
                tally.load_state(state)
            with self._remaining(tally) as stream:
                run_resumably(stream, tally.add, lambda: draft.save(tally.state()))
        else:
            with self._remaining(tally) as stream:
                for completed in stream:
                    tally.add(completed)
        with discarding_on_refusal(drafts):
            self._check_again()
        scored = tally.joined(self._world)
        return summarise(self.setup, selection.samples, scored, duplicates, self._extras, self._world.device_name())

    @contextmanager
    def _remaining(self, tally: Tally) -> Iterator[Iterator[Completed]]:
        """The batches that the tally does not hold yet, counted on a progress bar."""
        sizes = [len(part.positions) * self._world.size for part in self._plan]  # taking the processes to keep pace
        done = sum(sizes[: tally.batches])
        if done and self._world.leads:
            say(f"Resuming after {done:,} samples.")

        def counted(completed: Completed) -> Completed:
            bar.advance(len(completed.truth) * self._world.size)
            return completed

        with (
            Progress("Scoring samples", sum(sizes), done, quiet=not self._world.leads) as bar,
            self._source.running(self._plan[tally.batches :]) as stream,
        ):
            yield map(counted, stream)


class ModelEvaluation(Evaluation):
    def __init__(
        self, opened: OpenModel, selection: Selection, world: World, batch_size: int, metrics: Sequence[str] = ()
    ) -> None:
        super().__init__(selection, world, metrics)
        self._source = Predictor(opened.network, selection.samples, world, batch_size, selection.seed)
        info, self._check_again = admit(opened, self._source, selection.choices)
        self.setup = selection.setup(info).model_copy(update={"batch_size": batch_size})
        self._plan = [part for choices in selection.rounds() for part in self._source.plan(choices)]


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
