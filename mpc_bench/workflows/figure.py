"""The papers' qualitative figure: chosen samples, completed by several models."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from mpc_bench import defaults
from mpc_bench.datasets.dataset import Choice, Dataset
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError, unknown
from mpc_bench.evaluation.admission import admit
from mpc_bench.evaluation.metrics import counted_points, score_clouds
from mpc_bench.evaluation.prediction_files import PredictionReader
from mpc_bench.evaluation.predictor import Predictor
from mpc_bench.files import require_writable, slug, write_new
from mpc_bench.loading.named_models import NamedModel, codes_by_run, open_model
from mpc_bench.protocol import METRICS
from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.protocol.catalogue import category_of, name_of
from mpc_bench.readers.cloud_files import encode_cloud
from mpc_bench.records.models import ModelInfo
from mpc_bench.records.names import Kind, kind_of
from mpc_bench.reports.figures import FigureRow, completions_figure, encode_figure
from mpc_bench.runtime.world import World
from mpc_bench.shards.row_files import open_predictions
from mpc_bench.workflows.default_model import default_task, task_of_predictions

_MOST_ROWS = 40


@dataclass(frozen=True)
class Gallery:
    models: Sequence[str]  # what `evaluate --model` takes, or files of predictions
    data: Path
    task: str | None = None
    names: Sequence[str] = ()  # of samples, as `<object>` or `<object>/<view>`
    rows: int = defaults.FIGURE_ROWS  # without names
    labels: Sequence[str] = ()
    networks: Sequence[str] = ()  # the code of the users' own networks among the runs
    camera: tuple[float, float] = defaults.FIGURE_CAMERA  # the azimuth and elevation about the upright object
    accept_code_change: bool = False

    def draw(self, out: Path, world: World, ply: Path | None = None, overwrite: bool = False) -> None:
        """`out` ends in .pdf or .png. With `ply`, every cloud is also written under that folder."""
        require_writable(out)
        dataset = open_dataset(self.data)
        samples = Samples(dataset, self.task or self._task(dataset), "test")
        samples.require(())
        choices = choose_samples(samples, self.names, self.rows)
        rows = figure_rows(samples, choices, self._columns(samples, choices, world), self.camera)
        write_new(out, encode_figure(completions_figure(rows), out.suffix[1:].lower()), overwrite)
        if ply:
            for name, content in _ply_files(choices, rows):
                write_new(ply / name, content, overwrite)

    def _task(self, dataset: Dataset) -> str:
        files = [model for model in self.models if kind_of(model) is Kind.PREDICTIONS]
        if not files or any(kind_of(model) is Kind.RUN for model in self.models):
            return default_task(dataset, map(NamedModel, self.models))
        with open_predictions(Path(files[0])) as file:
            return task_of_predictions(file, dataset)

    def _columns(self, samples: Samples, choices: Sequence[Choice], world: World) -> dict[str, np.ndarray]:
        """Each model's completions, by its heading."""
        codes, columns = codes_by_run(self.models, self.networks), {}
        for number, model in enumerate(self.models):
            if kind_of(model) is Kind.PREDICTIONS:
                with open_predictions(Path(model)) as file:
                    reader = PredictionReader(file, samples, world)
                    info, clouds = reader.info, reader.clouds(choices)
            else:
                named = NamedModel(model, network=codes.get(model), accept_code_change=self.accept_code_change)
                info, clouds = completions_of(named, samples, choices, world)
            name = self.labels[number] if self.labels else info.label_on(samples.task)
            columns[f"{name} ({number + 1})" if name in columns else name] = clouds
        return columns


def completions_of(
    named: NamedModel, samples: Samples, choices: Sequence[Choice], world: World
) -> tuple[ModelInfo, np.ndarray]:
    model = open_model(named, world.device, samples)
    admitted = admit(Predictor(model, samples, world, 1), choices)
    return admitted.info, admitted.predictor.clouds(choices)


def figure_rows(
    samples: Samples,
    choices: Sequence[Choice],
    columns: Mapping[str, np.ndarray],
    camera: tuple[float, float] = defaults.FIGURE_CAMERA,
) -> list[FigureRow]:
    rows, rules = [], samples.dataset.info
    for position, choice in enumerate(choices):
        partial, pixels, truth, *_ = samples.read(choice)
        predictions = {name: clouds[position] for name, clouds in columns.items()}
        view = rotation_at(*camera) @ samples.dataset.upright(choice)
        label = f"{name_of(choice.id)[:26]}\nview {choice.view}"
        if not rules.has_ground_truth:
            rows.append(
                FigureRow(
                    label, pixels, counted_points(torch.from_numpy(partial), rules).numpy(), predictions, None, view
                )
            )
            continue
        captions = {}
        for name, cloud in predictions.items():
            scores = score_clouds(torch.from_numpy(cloud[None]), torch.from_numpy(truth[None]), rules)[0]
            captions[name] = f"{rules.headings[rules.ranking]} {rules.scale * scores[METRICS.index(rules.ranking)]:.2f}"
        rows.append(FigureRow(label, pixels, partial, predictions, truth, view, captions))
    return rows


def choose_samples(samples: Samples, names: Sequence[str], count: int) -> list[Choice]:
    """Those named as `<object>` or `<object>/<view>`, or else `count` objects, of as many categories as there are."""
    if max(len(names), count) > _MOST_ROWS:
        raise UserError(f"A figure holds at most {_MOST_ROWS} samples.")
    if not names:
        met: Counter[str] = Counter()
        turns = {}
        for choice in samples.interleaved(len(samples.ids)):
            turns[choice] = met[category_of(choice.id)]
            met[category_of(choice.id)] += 1
        return sorted(sorted(turns, key=turns.__getitem__)[:count])
    known: dict[str, Choice] = {}
    for choice in samples.interleaved():
        for name in str(choice), choice.id, name_of(choice.id), f"{name_of(choice.id)}/{choice.view}":
            known.setdefault(name, choice)
    for name in names:
        if name not in known:
            raise unknown(f"{samples.task} {samples.split} sample", name, samples.ids)
    return [known[name] for name in names]


def _ply_files(choices: Sequence[Choice], rows: Sequence[FigureRow]) -> Iterator[tuple[Path, bytes]]:
    """Every cloud of the figure, as its camera sees it."""
    for choice, row in zip(choices, rows, strict=True):
        clouds = {f"{number}-{name}": cloud for number, (name, cloud) in enumerate(row.predictions.items(), 1)}
        if row.truth is not None:
            clouds["truth"] = row.truth
        for name, cloud in {"input": np.unique(row.partial, axis=0), **clouds}.items():
            yield Path(slug(str(choice)), f"{slug(name)}.ply"), encode_cloud(cloud @ row.camera.T, ".ply")
