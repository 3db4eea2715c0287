"""The model that a command means when it is not told."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from mpc_bench.datasets.samples import Samples
from mpc_bench.documents import read_settings
from mpc_bench.harness.models import OpenModel, open_model
from mpc_bench.harness.runs import finished_runs
from mpc_bench.progress import say


def choose_model(
    model: str | None, samples: Samples, data: Path, arguments: Sequence[str], network: str | None
) -> OpenModel:
    if model is None:
        fits = samples.task, samples.dataset.info.fingerprint
        model = next(
            (str(folder) for folder, run in finished_runs() if (run.settings.task, run.fingerprint) == fits), None
        )
        if model:
            say(f"Using {model}, the newest finished run for this task and data.")
        else:
            model = "retrieval"
            say(
                "Using retrieval, since runs/ has no finished run for this task and data. To train a network:\n"
                f"  mpc-bench train --task {samples.task} --data {shlex.quote(str(data))} --preset small"
            )
    return open_model(model, samples, read_settings(None, arguments), network)
