"""The task and the model that a command means when it is not told."""

import shlex
from collections.abc import Iterable

from mpc_bench.datasets.dataset import Dataset
from mpc_bench.errors import UserError
from mpc_bench.evaluation.prediction_files import stated_task
from mpc_bench.loading.named_models import NamedModel
from mpc_bench.progress import say
from mpc_bench.records.runs import finished_runs
from mpc_bench.shards.row_files import Predictions


def default_task(dataset: Dataset, models: Iterable[NamedModel]) -> str:
    """That of the first run among the models, or else supervised, unless the dataset has only one."""
    for named in models:
        task = named.own_task()
        if task:
            return dataset.default_task(task)
    return dataset.default_task()


def task_of_predictions(file: Predictions, dataset: Dataset) -> str:
    """Never a guess: supervised and denoise have the same samples, and differ only in what the model was given."""
    task = stated_task(file, dataset)
    if task is None:
        raise UserError(f"{file.path} does not say which of this dataset's tasks it is for. Give --task.")
    return task


def model_to_score(dataset: Dataset, task: str, data: object) -> str:
    for folder, run in finished_runs():
        if run.settings.task == task and run.fingerprint == dataset.info.fingerprint:
            say(f"Using {folder}, the newest finished run for this task and data.")
            return str(folder)
    baseline = "retrieval" if dataset.format.images.channels else "input"
    if not dataset.info.has_ground_truth:
        say(f"Using {baseline}. To score a network that trained on PCN, give its run as --model.")
        return baseline
    network = "" if dataset.format.images.channels else " --model snowflakenet"
    say(
        f"Using {baseline}, since runs/ has no finished run for this task and data. To train a network:\n"
        f"  mpc-bench train{network} --task {task} --data {shlex.quote(str(data))} --preset small"
    )
    return baseline
