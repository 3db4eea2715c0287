"""Which samples are scored."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from mpc_bench import defaults
from mpc_bench.datasets.controls import Control, ControlledSamples
from mpc_bench.datasets.dataset import Choice, Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.documents import json_digest
from mpc_bench.errors import UserError
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.records.models import ModelInfo
from mpc_bench.records.results import Setup


@dataclass(frozen=True)
class Subset:
    """What a user may choose within a task."""

    split: str = defaults.SPLIT
    categories: Collection[str] = ()
    limit: int | None = None
    control: Control = field(default_factory=Control)
    seed: int = defaults.SEED  # for the controls, and for a model that draws random numbers


class Selection:
    def __init__(self, dataset: Dataset, task: str, subset: Subset) -> None:
        if subset.limit is not None and subset.limit < 1:
            raise UserError(f"limit must be at least 1, not {subset.limit}.")
        self.dataset, self.control, self.seed = dataset, subset.control, subset.seed
        self.samples = Samples(dataset, task, subset.split, subset.seed, subset.categories)
        self.samples.require(subset.categories)
        if self.control.label():
            self.samples = ControlledSamples(self.samples, self.control)
        self.choices = self.samples.interleaved(subset.limit)
        self.may_be_submitted = subset.split == "test" and subset.limit is None and not self.control.label()

    def rounds(self) -> list[list[Choice]]:
        """The samples once, or for the best or worst view once with every image of their objects."""
        if not self.control.tries_every_view:
            return [self.choices]
        views = [self.dataset.image_views(choice.id) for choice in self.choices]
        return [
            [choice._replace(image_view=own[turn % len(own)]) for choice, own in zip(self.choices, views, strict=True)]
            for turn in range(max(map(len, views)))
        ]

    def duplicates(self) -> dict[str, str] | None:
        """The scored test objects that repeat a training object's shape, each with that object. None if unknown."""
        if self.samples.split != "test":
            return None
        return self.dataset.duplicates(self.samples.task, {choice.id for choice in self.choices})

    def digest(self) -> str:
        return json_digest(list(map(str, self.choices)))

    def setup(self, info: ModelInfo) -> Setup:
        task, split, dataset = self.samples.task, self.samples.split, self.dataset
        test_set: Counter[str] = Counter()
        for object_id, views in dataset.members(task, "test").items():
            test_set[category_of(object_id)] += len(views)
        ids, shared = {choice.id for choice in self.choices}, dataset.shared_ids(task)
        if info.output_points == dataset.format.output_points:
            info = info.model_copy(update={"output_points": None})
        return Setup(
            **dict(info),
            task=task,
            split=split,
            control=self.control.label(),
            seed=self.seed if info.seed_of_weights is None else info.seed_of_weights,
            evaluation_seed=self.seed,
            samples=len(self.choices),
            whole_test_set=split == "test" and len(self.choices) == test_set.total(),
            selection=self.digest(),
            benchmark_key=dataset.info.benchmark_key,
            fingerprint=dataset.info.fingerprint,
            dataset=dataset.info,
            test_set=test_set,
            copied_objects=len(dataset.copies(task).keys() & ids) if split == "test" else None,
            shared_ids=len(shared & ids) if split == "test" and shared is not None else None,
        )
