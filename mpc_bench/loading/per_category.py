"""A folder with a run for each category, as papers on ShapeNet-ViPC train them, as one model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from mpc_bench.datasets.batches import Batch
from mpc_bench.errors import UserError, some_of
from mpc_bench.loading.model import Model, check_prediction
from mpc_bench.loading.stored_runs import TrainedModel
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.records.models import ModelInfo


class PerCategory(Model):
    """Each sample goes to its category's run. A made-up sample, which has no id, goes to the first."""

    def __init__(self, models: Sequence[Model], name: str) -> None:
        super().__init__(_First(models))
        self.needs = models[0].needs
        self._by_category: Mapping[str, Model] = {
            category: model for model in models for category in _categories_of(model)
        }
        labels, seeds = {model.info.model for model in models}, {model.info.seed_of_weights for model in models}
        if len(self._by_category) < sum(len(_categories_of(model)) for model in models):
            raise UserError(f"Two runs in {name} are for one category. Name one of them, or keep one for each.")
        if len({(model.needs, model.info.padding, model.info.output_points) for model in models}) > 1:
            raise UserError(f"The runs in {name} take different inputs or make different numbers of points.")
        self.info = ModelInfo(
            model=labels.pop() if len(labels) == 1 else name,
            training_seed=seeds.pop() if len(seeds) == 1 else None,
            output_points=models[0].info.output_points,
            categories_with_runs=tuple(sorted(self._by_category)),
        )

    def complete(self, batch: Batch, ids: Sequence[str]) -> Any:
        rows_of: dict[str, list[int]] = {}
        for row, object_id in enumerate(ids):
            rows_of.setdefault(category_of(object_id), []).append(row)
        clouds: dict[int, torch.Tensor] = {}
        for category, rows in rows_of.items():
            output = self._by_category[category](batch.rows(rows))
            checked = check_prediction(output, [ids[row] for row in rows], batch.partial[rows], None)
            clouds |= dict(zip(rows, checked, strict=True))
        return torch.stack([clouds[row] for row in range(len(ids))])


def require_runs_for(info: ModelInfo, ids: Sequence[str]) -> None:
    known = info.categories_with_runs
    lacking = sorted(set(map(category_of, ids)) - set(known))
    if known and lacking:
        raise UserError(f"{info.model} has no run for {some_of(lacking, 8)}. Give --categories {','.join(known)}.")


def _categories_of(model: Model) -> tuple[str, ...]:
    assert model.run is not None
    return model.run.record.settings.categories


class _First(nn.Module):
    """It holds all the runs, so that each is checked for leaks."""

    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__()
        self.runs = nn.ModuleList(map(TrainedModel, models))

    def forward(self, partial: torch.Tensor, image: torch.Tensor | None, camera: torch.Tensor | None) -> torch.Tensor:
        return self.runs[0](partial, image, camera)
