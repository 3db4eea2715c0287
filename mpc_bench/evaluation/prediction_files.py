"""Scoring a model from any framework: test inputs go out in one file, and predictions come back in another."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from mpc_bench.datasets.batches import stack
from mpc_bench.datasets.dataset import Choice, Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError, some_of
from mpc_bench.evaluation.drafts import Draft, run_resumably
from mpc_bench.evaluation.predictor import Completed, Part, Predictor
from mpc_bench.evaluation.selection import Selection
from mpc_bench.loading.model import check_prediction
from mpc_bench.progress import Progress, say
from mpc_bench.protocol.tasks import TASKS
from mpc_bench.records.models import ModelInfo
from mpc_bench.records.sample_keys import sample_key
from mpc_bench.runtime.world import World
from mpc_bench.shards.row_files import Predictions, RowWriter

_BLOCK = 32
_ROWS = "rows.h5"


def write_inputs(drafts: Path, selection: Selection) -> Path:
    """Partials, images and cameras, without the ground truth. Returns the finished file, within `drafts`."""
    samples, choices = selection.samples, selection.choices
    keys = _keys(samples, choices)
    draft = Draft(drafts, ["inputs", keys, selection.dataset.info.fingerprint], World(torch.device("cpu")))
    done, notes = _rows_done(draft.load()), {"task": samples.task, "output_points": samples.format.output_points}

    def blocks() -> Iterator[dict[str, np.ndarray]]:
        for start in range(done, len(choices), _BLOCK):
            stacked = stack([samples.read(choice) for choice in choices[start : start + _BLOCK]])
            block = {"partial": stacked["partial"]}
            if "pixels" in stacked:
                block["image"] = stacked["pixels"].transpose(0, 2, 3, 1)
            yield block | {name: stacked[name] for name in ("camera", "depth_image") if name in stacked}

    with RowWriter(drafts / _ROWS, keys, notes, done, compress=True) as writer:
        _write(blocks(), writer, draft, "Writing inputs")
    return drafts / _ROWS


def write_predictions(drafts: Path, predictor: Predictor, choices: Sequence[Choice], info: ModelInfo) -> Path:
    """Returns the finished file, within `drafts`."""
    samples, keys = predictor.samples, _keys(predictor.samples, choices)
    notes = {"model": info.model_dump(mode="json"), "seed": predictor.seed, "task": samples.task}
    model = info.model_dump(mode="json", exclude={"design"})  # whose last digits need not repeat
    work = [model, predictor.seed, keys, predictor.batch_size, samples.dataset.info.fingerprint]
    draft = Draft(drafts, work, predictor.world)
    done = _rows_done(draft.load(predictor, choices))
    plan = [part for part in predictor.plan(choices) if part.positions[0] >= done]
    with RowWriter(drafts / _ROWS, keys, notes, done, compress=False) as writer, predictor.running(plan) as stream:
        _write(({"points": completed.prediction.cpu().numpy()} for completed in stream), writer, draft, "Predicting")
    return drafts / _ROWS


def _rows_done(state: dict[str, np.ndarray] | None) -> int:
    done = int(state["rows"]) if state else 0
    if done:
        say(f"Resuming after {done:,} samples.")
    return done


def _write(blocks: Iterable[dict[str, np.ndarray]], writer: RowWriter, draft: Draft, label: str) -> None:
    def append(block: dict[str, np.ndarray]) -> None:
        if writer.compresses:  # HDF5 rewrites the index of its chunks, so a kill from here on may spoil earlier rows
            draft.forget()
        writer.append(block)
        progress.reach(writer.rows)

    def save() -> None:
        writer.flush()
        draft.save({"rows": np.array(writer.rows)})

    with Progress(label, writer.total, writer.rows) as progress:
        run_resumably(blocks, append, save)


def stated_task(file: Predictions, dataset: Dataset) -> str | None:
    """A file states its task in its notes, or by its keys. Rows named as `<id>/<view>` do not."""
    if file.notes.get("task") in TASKS:
        return str(file.notes["task"])
    first, key, tasks = file.keys(1), dataset.info.benchmark_key, dataset.tasks()
    for task in tasks:
        members = dataset.members(task, "test") | dataset.members(task, "trainval")
        if any([sample_key(key, task, item, view)] == first for item, views in members.items() for view in views):
            return task
    return tasks[0] if len(tasks) == 1 else None


class PredictionReader:
    """Has the interface of a Predictor, but reads the predictions from a file."""

    def __init__(self, file: Predictions, samples: Samples, world: World) -> None:
        self._file, self._samples, self.world, self.path = file, samples, world, file.path
        self.info = ModelInfo.from_settings(file.notes.get("model") or {"model": file.path.stem})
        self.seed: int | None = file.notes.get("seed")
        self._rows = self._match_rows()

    def plan(self, choices: Sequence[Choice]) -> list[Part]:
        """This process's blocks, in the file's order."""
        missing = [choice for choice in choices if choice not in self._rows]
        if missing:
            raise UserError(
                f"{self.path} is missing {len(missing):,} of the {len(choices):,} samples: {some_of(missing)}."
            )
        shape, points = self._file.shape[1:], self.info.output_points or self._samples.format.output_points
        if shape != (points, 3):
            advice = " To score it anyway, give --output-points." if shape[1:] == (3,) else ""
            raise UserError(f"The prediction for {choices[0]} in {self.path} is {shape}, not ({points}, 3).{advice}")
        order = sorted(range(len(choices)), key=lambda position: self._rows[choices[position]])
        blocks = [order[start : start + _BLOCK] for start in range(0, len(order), _BLOCK)]
        own = blocks[self.world.rank :: self.world.size]
        return [Part(block, [choices[position] for position in block]) for block in own]

    @contextmanager
    def running(self, plan: Sequence[Part]) -> Iterator[Iterator[Completed]]:
        yield map(self._read, plan)

    def clouds(self, choices: Sequence[Choice]) -> np.ndarray:
        """(S, N, 3), for a few samples."""
        return np.concatenate([self._read(self.plan([choice])[0]).prediction.cpu().numpy() for choice in choices])

    def _read(self, part: Part) -> Completed:
        clouds = [self._samples.geometry(choice).complete for choice in part.choices]
        ground_truth = torch.from_numpy(np.stack(clouds)).to(self.world.device)
        points = self._file.rows([self._rows[choice] for choice in part.choices])
        return Completed(part, check_prediction(points, part.choices, ground_truth, None), ground_truth)

    def _match_rows(self) -> dict[Choice, int]:
        """The file's row for each sample that it has. A row is named by its key, or as `<id>/<view>`."""
        samples = self._samples
        whole = Samples(samples.dataset, samples.task, samples.split).interleaved()
        known = {str(choice): choice for choice in whole}
        for key in samples.dataset.info.known_keys:
            known |= {sample_key(key, samples.task, choice.id, choice.view): choice for choice in whole}
        keys = self._file.keys(len(whole) + 1)  # one too many shows as an error
        foreign = [repr(key[:80]) for key in keys if key not in known]
        if foreign:
            raise UserError(
                f"{self.path} has {len(foreign):,} samples that are not in this dataset's {samples.task} "
                f"{samples.split} set: {some_of(foreign)}.\nCheck --data, --task and --split."
            )
        rows: dict[Choice, int] = {}
        for row, key in enumerate(keys):
            choice = known[key]
            if choice in rows:
                raise UserError(f"{self.path} has the sample {choice} ({key}) twice, in rows {rows[choice]} and {row}.")
            rows[choice] = row
        return rows


def _keys(samples: Samples, choices: Sequence[Choice]) -> list[str]:
    return [sample_key(samples.dataset.info.benchmark_key, samples.task, choice.id, choice.view) for choice in choices]
