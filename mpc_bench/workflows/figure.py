"""The papers' qualitative figure: chosen samples, completed by several models."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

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
from mpc_bench.records.methods import method_name
from mpc_bench.records.models import ModelInfo, with_trained_task
from mpc_bench.records.names import Kind, kind_of
from mpc_bench.reports.figures import FigureRow, Inset, completions_figure, encode_figure
from mpc_bench.runtime.world import World
from mpc_bench.shards.row_files import open_predictions
from mpc_bench.workflows.default_model import default_task, task_of_predictions

_MOST_ROWS, _MOST_ZOOM = 40, 20
_T = TypeVar("_T")


@dataclass(frozen=True)
class Gallery:
    models: Sequence[str]  # what `evaluate --model` takes, or files of predictions
    data: Path
    task: str | None = None
    names: Sequence[str] = ()  # of samples, as `<object>` or `<object>/<view>`
    rows: int = defaults.FIGURE_ROWS  # without names
    labels: Sequence[str] = ()
    networks: Sequence[str] = ()  # the code of the users' own networks among the runs
    # One for all rows, or one for each. A camera is an azimuth and an elevation about the upright object.
    cameras: Sequence[tuple[float, float]] = ()
    insets: Sequence[Inset | None] = ()
    by_error: bool = False
    most_error: float | None = None
    accept_code_change: bool = False

    def draw(self, out: Path, world: World, ply: Path | None = None, overwrite: bool = False) -> None:
        """`out` ends in .pdf or .png. With `ply`, every cloud is also written under that folder."""
        require_writable(out)
        dataset = open_dataset(self.data)
        samples = Samples(dataset, self.task or self._task(dataset), "test")
        samples.require(())
        choices = choose_samples(samples, self.names, self.rows)
        cameras = _for_each_row(self.cameras or [defaults.FIGURE_CAMERA], len(choices), "--camera")
        insets = _for_each_row(self.insets or [None], len(choices), "--inset")
        by_error = self.by_error or self.most_error is not None
        if by_error and not dataset.info.has_ground_truth:
            raise UserError("Colouring by error needs the ground truth, and this dataset has none.")
        if not np.isfinite(cameras).all():
            raise UserError("--camera takes two finite angles in degrees: an azimuth and an elevation.")

        rows = figure_rows(samples, choices, self._columns(samples, choices, world), cameras)
        rows = [row._replace(inset=inset) for row, inset in zip(rows, insets, strict=True)]
        figure = completions_figure(rows, by_error, self.most_error)
        write_new(out, encode_figure(figure, out.suffix[1:].lower()), overwrite)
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
        codes, infos, completions = codes_by_run(self.models, self.networks), [], []
        for model in self.models:
            if kind_of(model) is Kind.PREDICTIONS:
                with open_predictions(Path(model)) as file:
                    reader = PredictionReader(file, samples, world)
                    info, clouds = reader.info, reader.clouds(choices)
            else:
                named = NamedModel(model, network=codes.get(model), accept_code_change=self.accept_code_change)
                info, clouds = completions_of(named, samples, choices, world)
            infos.append(info)
            completions.append(clouds)
        columns = {}
        for number, name in enumerate(self.labels or _headings(infos, samples.task)):
            columns[f"{name} ({number + 1})" if name in columns else name] = completions[number]
        return columns


def _headings(infos: Sequence[ModelInfo], task: str) -> list[str]:
    """Each method's name, or a run's whole label where that is the user's own or tells two runs apart."""
    methods = [method_name(info.training.model) if info.training else None for info in infos]
    headings = []
    for info, method in zip(infos, methods, strict=True):
        if method and info.training and not info.training.name and methods.count(method) == 1:
            headings.append(with_trained_task(method, info.other_task(task)))
        else:
            headings.append(info.label_on(task))
    return headings


def read_inset(text: str) -> Inset | None:
    """From `none`, `auto`, `auto,ZOOM`, `X,Y` or `X,Y,ZOOM`."""
    if text == "none":
        return None
    number = r"(\d*\.?\d+)"
    match = re.fullmatch(rf"(?:auto|{number},{number})(?:,{number})?", text.replace(" ", ""))
    if match:
        place = (float(match[1]), float(match[2])) if match[1] else None
        inset = Inset(place, float(match[3] or defaults.INSET_ZOOM))
        if max(place or [0]) <= 1 and 1 < inset.zoom <= _MOST_ZOOM:
            return inset
    raise UserError(
        f"Write --inset as auto, none or X,Y, with X and Y from 0 to 1, not as {text[:40]!r}. "
        f"A zoom above 1 and up to {_MOST_ZOOM} may follow, as in 0.3,0.6,5."
    )


def _for_each_row(given: Sequence[_T], rows: int, option: str) -> list[_T]:
    if len(given) not in (1, rows):
        raise UserError(f"Give {option} once for all rows, or once for each of the {rows}.")
    return list(given) * (rows // len(given))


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
    cameras: Sequence[tuple[float, float]] = (),
) -> list[FigureRow]:
    rows, rules = [], samples.dataset.info
    for position, choice in enumerate(choices):
        partial, pixels, complete, *_ = samples.read(choice)
        predictions = {name: clouds[position] for name, clouds in columns.items()}
        camera = rotation_at(*(cameras[position] if cameras else defaults.FIGURE_CAMERA))
        view, up = camera @ samples.dataset.upright(choice), camera[:, 2]
        partial = counted_points(torch.from_numpy(partial), rules).numpy()
        label = f"{name_of(choice.id)[:26]}\nview {choice.view}"
        if not rules.has_ground_truth:
            rows.append(FigureRow(label, pixels, partial, predictions, None, view, up))
            continue
        captions = {}
        for name, cloud in predictions.items():
            scores = score_clouds(torch.from_numpy(cloud[None]), torch.from_numpy(complete[None]), rules)[0]
            captions[name] = f"{rules.headings[rules.ranking]} {rules.scale * scores[METRICS.index(rules.ranking)]:.2f}"
        rows.append(FigureRow(label, pixels, partial, predictions, complete, view, up, captions))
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
        if row.ground_truth is not None:
            clouds["truth"] = row.ground_truth
        for name, cloud in {"input": np.unique(row.partial, axis=0), **clouds}.items():
            yield Path(slug(str(choice)), f"{slug(name)}.ply"), encode_cloud(cloud @ row.camera.T, ".ply")
