"""Writing a model's predictions, or a test set's inputs, to a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.evaluation import prediction_files
from mpc_bench.evaluation.admission import admit, with_flops
from mpc_bench.evaluation.drafts import discarding_on_refusal, drafting_beside
from mpc_bench.evaluation.predictor import Predictor
from mpc_bench.evaluation.selection import Selection
from mpc_bench.files import refuse_existing, require_writable
from mpc_bench.runtime.world import World
from mpc_bench.workflows.evaluate import ScoringJob


def predict(job: ScoringJob, out: Path, overwrite: bool, world: World) -> Selection:
    with _new_file(out, overwrite, world) as drafts:
        selection, model = job.open(world)
        predictor = Predictor(model, selection.samples, world, job.batch_size, selection.seed)
        info, predictor, check_again = admit(predictor, selection.choices)
        if selection.may_be_submitted:
            info = with_flops(info, predictor)
        finished = prediction_files.write_predictions(drafts, predictor, selection.choices, info)
        with discarding_on_refusal(drafts):
            check_again()
        _publish(finished, out, overwrite)
    return selection


def write_inputs(job: ScoringJob, out: Path, overwrite: bool, world: World) -> Selection:
    with _new_file(out, overwrite, world) as drafts:
        dataset = open_dataset(job.data)
        selection = Selection(dataset, job.task or dataset.default_task(), job.subset)
        _publish(prediction_files.write_inputs(drafts, selection), out, overwrite)
    return selection


@contextmanager
def _new_file(out: Path, overwrite: bool, world: World) -> Iterator[Path]:
    require_writable(out)
    with drafting_beside(out, "`predict`", world) as drafts:
        refuse_existing(out, overwrite)
        yield drafts


def _publish(finished: Path, out: Path, overwrite: bool) -> None:
    refuse_existing(out, overwrite)  # again, since the work may have taken hours
    finished.replace(out)
