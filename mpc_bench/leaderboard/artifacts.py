"""The file from which others can check a result: which it is, and that it really is that model's."""

from pathlib import Path

import numpy as np

from mpc_bench.errors import UserError
from mpc_bench.files import file_digest
from mpc_bench.leaderboard.entries import Artifact
from mpc_bench.records.leaks import Scoring, refuse_leaks_by_id
from mpc_bench.records.results import Result
from mpc_bench.records.runs import WEIGHTS, Run, is_run, read_run
from mpc_bench.records.sample_keys import sample_key
from mpc_bench.records.tensor_files import digest_of_tensors

_TOLERANCE = 1e-3  # on one sample's CD


def make_artifact(result: Result, link: str | None, file: Path | None) -> Artifact:
    categories = None if result.whole_test_set else list(result.categories)
    if result.builtin and not link:
        return Artifact(kind="builtin", link=result.builtin, sha256=None, categories=categories)
    kind, sha256 = _identify(result, file)
    if not link:
        raise UserError("Give --artifact URL: where others can download the predictions or weights.")
    return Artifact.from_settings(
        {
            "kind": kind,
            "link": link,
            "sha256": sha256,
            "categories": categories,
            "training": result.training,
            "model_arguments": result.model_arguments,
            "best_step": result.training_steps,
            "stopped_at": result.stopped_at,
            "evaluation_seed": result.evaluation_seed,
            "batch_size": result.batch_size or 32,
        }
    )


def run_beside(file: Path | None) -> Run | None:
    """The run whose weights these are, if they still lie in its folder."""
    if file is None:
        return None
    folder = file.resolve().parent
    if is_run(folder) and (folder / WEIGHTS).is_file() and file.samefile(folder / WEIGHTS):
        return read_run(folder)
    return None


def _identify(result: Result, file: Path | None) -> tuple[str, str]:
    """The artifact's kind and SHA-256."""
    if file is None:
        if result.predictions_sha256:
            return "predictions", result.predictions_sha256
        if result.training and result.weights_sha256:
            return "weights", result.weights_sha256
        raise UserError(
            f"Others need a file to check {result.title()} with. Write one with `mpc-bench predict`, "
            "and give it as --artifact-file."
        )
    sha256 = file_digest(file)
    if sha256 == result.predictions_sha256:
        return "predictions", sha256
    if sha256 == result.weights_sha256 or file.suffix == ".safetensors":
        _check_weights(result, file, sha256)
        return "weights", sha256
    _check_predictions(result, file)
    return "predictions", sha256


def _check_weights(result: Result, file: Path, sha256: str) -> None:
    run = run_beside(file)
    if run:
        members: dict[str, list[int]] = {}
        for object_id, view in zip(result.arrays["id"].tolist(), result.arrays["view"].tolist(), strict=True):
            members.setdefault(object_id, []).append(view)
        refuse_leaks_by_id(run, str(file.parent), result.dataset, Scoring(result.task, result.split, members))
    if sha256 == result.weights_sha256:
        return
    if not result.tensors_sha256:
        raise UserError(
            f"{result.title()} does not record which weights it had, so {file} cannot be matched with it.\n"
            "Evaluate the Module again, or give a file from `mpc-bench predict`."
        )
    if digest_of_tensors(file) != result.tensors_sha256:
        raise UserError(f"{file} does not hold the weights that {result.title()} was scored with.")


def _check_predictions(result: Result, file: Path) -> None:
    """The file must have every sample, and give the result's scores on the three whose clouds the result keeps."""
    from mpc_bench.kernels.scores import score_pair
    from mpc_bench.shards.row_files import open_predictions

    arrays = result.arrays
    with open_predictions(file) as predictions:
        row_of = {key: row for row, key in enumerate(predictions.keys(sum(result.test_set.values())))}
        rows = []
        for object_id, view in zip(arrays["id"].tolist(), arrays["view"].tolist(), strict=True):
            names = [sample_key(key, result.task, object_id, view) for key in result.dataset.known_keys]
            row = next((row_of[name] for name in [*names, f"{object_id}/{view}"] if name in row_of), None)
            if row is None:
                raise UserError(f"{file} has no {result.task} prediction for {object_id}/{view}, which was scored.")
            rows.append(row)
        for label in "best", "median", "worst":
            position, kept = int(arrays[f"{label}/row"]), arrays[f"{label}/prediction"]
            points = predictions.rows([rows[position]])[0]
            against = arrays.get(f"{label}/complete", arrays[f"{label}/partial"])
            is_cloud = points.shape == kept.shape and np.isfinite(points).all()
            if not is_cloud or not np.isclose(score_pair(points, against)[0], score_pair(kept, against)[0], _TOLERANCE):
                raise UserError(
                    f"{file} does not hold the predictions of {result.title()}: it scores differently on "
                    f"{arrays['id'][position]}.\nScore the file itself, with `mpc-bench evaluate --predictions`."
                )
