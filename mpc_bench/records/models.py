"""What a result, or a file of predictions, says about its model."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, model_validator

from mpc_bench.documents import Record, json_digest
from mpc_bench.protocol import Padding
from mpc_bench.protocol.training_sets import AuthorsDataset
from mpc_bench.records.code import CodeChange, Design, Source
from mpc_bench.records.migrations import StoredSettings, stopped_at_in_version_1

ModelInput = Literal["partial", "image", "camera"]


class Start(Record):
    """Weights that a run was fine-tuned from."""

    model: str  # the label of the run that they come from
    task: str
    benchmark_key: str
    weights_sha256: str


class ModelInfo(Record):
    model: str
    builtin: str | None = None  # the name of a training-free baseline
    parameters: int | None = None
    flops: NonNegativeInt | None = None  # to complete one sample, where they were counted
    inputs: tuple[ModelInput, ...] | None = None  # those that it reads, where that is known
    weights_sha256: str | None = None
    tensors_sha256: str | None = None  # of the weights' values alone, in whatever file or Module they are
    source: Source | None = None  # as it was when the model ran
    design: Design | str | None = None  # in format version 2, a hash of its bytecode
    code_changes: tuple[CodeChange, ...] = ()
    model_arguments: dict[str, Any] = Field(default_factory=dict)  # that changed a run's network for scoring
    output_points: int | None = None  # None for as many as the dataset asks for
    padding: Padding | None = None  # of its inputs; None for the dataset's own
    authors_dataset: AuthorsDataset | None = None  # if the weights are those that a network's authors released
    categories_with_runs: tuple[str, ...] = ()  # if it is a folder with a run for each of these
    pretrained: str | None = None
    training: StoredSettings | None = None
    training_steps: int | None = None
    split_to_fit: int | None = None  # the `accumulate` that it came to, where the one that was set did not fit the GPU
    training_seed: NonNegativeInt | None = None  # as stated by someone who trained in a loop of their own
    stopped_at: int | None = None  # the step, if the run had not spent its budget
    trained_task: str | None = None  # known also of a run that lies within another model
    trained_on: str | None = None  # a benchmark key
    outside_objects: int = 0  # how many it saw in training that are not this task's training objects
    started_from: tuple[Start, ...] = ()  # its parent first, then that one's, then the runs that it holds

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("training") and "stopped_at" not in values:
            return values | {"stopped_at": stopped_at_in_version_1(str(values.get("model")))}
        return values

    @property
    def seed_of_weights(self) -> int | None:
        return self.training.seed if self.training else self.training_seed

    def other_task(self, task: str) -> str | None:
        """The task that it trained for, if that is not `task`."""
        own = self.training.task if self.training else self.trained_task
        return None if own == task else own

    def label_on(self, task: str) -> str:
        return with_trained_task(self.model, self.other_task(task))


def arguments_text(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in arguments.items())


def with_trained_task(name: str, other_task: str | None) -> str:
    return f"{name} [trained for {other_task}]" if other_task else name


def tensors_digest(contents: Iterable[Any]) -> str:
    """A hash of the tensors' bytes. Names, order and tied copies depend on how weights are saved, and do not count."""
    return json_digest(sorted({hashlib.sha256(content).hexdigest() for content in contents}))
