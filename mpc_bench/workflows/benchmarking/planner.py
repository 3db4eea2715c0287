"""What each job of a benchmark needs next. The plan and the work both ask here, so they agree."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import torch

from mpc_bench.datasets.specimen import specimens
from mpc_bench.errors import some_of
from mpc_bench.evaluation.admission import identify
from mpc_bench.evaluation.selection import Selection
from mpc_bench.models.code_check import CodeChangedError
from mpc_bench.models.designs import measure_training
from mpc_bench.models.networks import make_network, sources_of
from mpc_bench.models.opening import open_model
from mpc_bench.models.presets import with_defaults
from mpc_bench.models.weights import MisfitError
from mpc_bench.records.code import Source
from mpc_bench.records.names import TRAINING_FREE
from mpc_bench.records.results import Result, samples_path
from mpc_bench.records.runs import Run
from mpc_bench.records.settings import TrainSettings
from mpc_bench.training.folder import refuse_other_training
from mpc_bench.workflows.benchmarking.folder import BenchmarkFolder
from mpc_bench.workflows.benchmarking.grid import Item

_ACCEPT = "To keep it, pass --accept-code-change"


class Stage(Enum):
    """As the plan says it."""

    TRAIN = "train"
    RESUME = "resume"
    SCORE = "score"
    DONE = "done"
    RETRAIN = "retrain"
    RESCORE = "rescore"


class State(NamedTuple):
    stage: Stage
    conflict: str = ""  # how the work that is there differs from the job, if it takes --overwrite


@dataclass(frozen=True)
class Planner:
    folder: BenchmarkFolder
    selections: Mapping[str, Selection]  # by task
    device: torch.device
    accept_code_change: bool

    def state(self, item: Item) -> State:
        record, result = self.folder.record(item), self._result(item)
        state = self._by_the_records(item, record, result)
        if state.conflict and state.stage is Stage.RETRAIN:
            return state
        try:
            if result and state.stage is Stage.DONE:
                state = self._by_the_code(item, result, has_run=record is not None)
            if record and state.stage is not Stage.DONE:
                self._check_the_code(item, record)
        except CodeChangedError as error:
            if not self.accept_code_change:
                return State(Stage.RETRAIN, f"{str(error).splitlines()[0]} {_ACCEPT}")
        except MisfitError as error:
            return State(Stage.RETRAIN, str(error))
        except (Exception, SystemExit):  # noqa: BLE001 - a user's code fails again in its own job, and the others go on
            return State(Stage.RESCORE) if state.stage is Stage.DONE else state
        return state

    def _result(self, item: Item) -> Result | None:
        path = self.folder.result(item)
        return Result.read(path) if path.exists() and samples_path(path).exists() else None

    def _by_the_records(self, item: Item, record: Run | None, result: Result | None) -> State:
        selection = self.selections[item.task]
        fingerprint, stage = selection.dataset.info.fingerprint, Stage.TRAIN if item.settings else Stage.SCORE
        if record:
            conflict = _conflict(item, record.settings, record.fingerprint == fingerprint)
            if conflict:
                return State(Stage.RETRAIN, f"{self.folder.run(item)}: {conflict}")
            stage = Stage.SCORE if record.finished and not record.cut_short else Stage.RESUME
        if not result:
            return State(stage)
        conflict = _conflict(item, result.training, result.fingerprint == fingerprint)
        if not conflict and result.selection != selection.digest():
            conflict = "it was scored on other samples"
        if conflict:
            again = Stage.RESCORE if stage is Stage.SCORE else Stage.RETRAIN
            return State(again, f"{self.folder.result(item)}: {conflict}")
        return State(stage if stage is Stage.RESUME else Stage.DONE)

    def _by_the_code(self, item: Item, result: Result, has_run: bool) -> State:
        """A score is stale once any file that defines its model has changed, or the weights have."""
        if item.settings is None and item.model not in TRAINING_FREE:
            samples = self.selections[item.task].samples
            now = identify(open_model(self.folder.model(item), self.device), samples, self.device)
            has_same_weights = (now.weights_sha256, now.tensors_sha256) == (
                result.weights_sha256,
                result.tensors_sha256,
            )
            has_same_label = item.row is not None or now.model == result.model
            is_fresh = has_same_weights and has_same_label and now.source and now.source.is_same(result.source)
            return State(Stage.DONE if is_fresh else Stage.RESCORE)
        source = self._source(item)
        if source.is_same(result.source):
            return State(Stage.DONE)
        if has_run or item.settings is None:
            return State(Stage.RESCORE)
        files = source.changed_files(result.source)
        if not files or self.accept_code_change:  # nothing is known to have changed, or the user vouches for it
            return State(Stage.DONE)
        cause = f"{some_of(files)} changed since, and its run is gone, so it cannot be scored again"
        return State(Stage.RETRAIN, f"{self.folder.result(item)}: {cause}. {_ACCEPT}")

    def _source(self, item: Item) -> Source:
        if item.settings is None or item.code is None:
            return sources_of(item.model).record()
        network = make_network(item.settings, self.selections[item.task].dataset.points, item.code)
        return sources_of(item.code, [network.bare()]).record()

    def _check_the_code(self, item: Item, record: Run) -> None:
        source = self._source(item)
        if source.is_same(record.source):
            return
        network = make_network(record.settings, record.points, item.code, self.device)
        labelled = specimens(max(2, network.needs.smallest_batch), record.points, record.images, self.device)
        refuse_other_training(
            self.folder.run(item), record, network, source, lambda: measure_training(network, source, labelled)
        )


def _conflict(item: Item, stored: TrainSettings | None, has_same_data: bool) -> str:
    if not has_same_data:
        return "it is of other data"
    if item.settings is None:
        return ""
    if stored is None:
        return "it is of a model that was not trained"
    ignored = ("name", "model") if item.code else ("name",)  # a user's file may have moved
    return some_of(item.settings.changes_from(with_defaults(stored), ignored))
