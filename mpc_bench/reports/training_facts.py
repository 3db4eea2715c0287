"""How a model was trained, as names and values for a page."""

from typing import Any, NamedTuple

from mpc_bench.documents import flattened
from mpc_bench.protocol.training_sets import TRAINING_SETS
from mpc_bench.records.settings import EXECUTION, TrainSettings
from mpc_bench.reports.commands import setting_text


class TrainingFacts(NamedTuple):
    summary: str
    recipe: dict[str, str]
    network: dict[str, str]


def training_facts(settings: TrainSettings) -> TrainingFacts:
    """The seed is left out, since the pages show a model's seeds together."""
    if settings.authors_dataset:
        trained_on = TRAINING_SETS[settings.authors_dataset].title
        summary = f"{settings.model} with the weights that its authors released for {trained_on}."
        return TrainingFacts(summary, _as_text({"padding": settings.padding}), _as_text(settings.network))
    summary = (
        f"{settings.model} with the {settings.preset} preset, trained on {settings.task} for "
        f"{settings.budget_text()}, in batches of {settings.batch_size}."
    )
    recipe = settings.model_dump(exclude={"model", "task", "preset", "name", "seed", "network", *EXECUTION})
    return TrainingFacts(summary, _as_text(recipe), _as_text(settings.network))


def _as_text(settings: dict[str, Any]) -> dict[str, str]:
    return {key: setting_text(value) for key, value in flattened(settings) if value not in (None, ())}
