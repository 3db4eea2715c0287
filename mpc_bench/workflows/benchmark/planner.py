"""What each job of a benchmark needs next. The plan and the work both ask here, so they agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import NamedTuple

import torch

from mpc_bench.errors import some_of
from mpc_bench.evaluation.admission import identify
from mpc_bench.evaluation.selection import Selection
from mpc_bench.files import file_digest
from mpc_bench.loading.code_check import CodeChangedError
from mpc_bench.loading.designs import measure_run
from mpc_bench.loading.model import Model
from mpc_bench.loading.named_models import open_model
from mpc_bench.loading.networks import make_model, sources_of
from mpc_bench.loading.presets import changed_settings
from mpc_bench.loading.weights import MisfitError
from mpc_bench.records.code import Design, Source
from mpc_bench.records.names import TRAINING_FREE
from mpc_bench.records.results import Result, samples_path
from mpc_bench.records.runs import WEIGHTS, Run
from mpc_bench.records.settings import TrainSettings
from mpc_bench.training.run_folder import refuse_other_training
from mpc_bench.workflows.benchmark.folder import BenchmarkFolder
from mpc_bench.workflows.benchmark.jobs import Job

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
    metrics: Sequence[str] = ()  # the optional ones that a result must have

    def state(self, job: Job) -> State:
        if job.settings and job.maker is None:
            return State(Stage.TRAIN)
        record, result = self.folder.record(job), self._result(job)
        state = self._by_the_records(job, record, result)
        has_work_to_keep = state.stage is Stage.DONE or (record is not None and state.stage is not Stage.RETRAIN)
        if not has_work_to_keep:
            return state
        try:
            if result and job.settings is None and job.model not in TRAINING_FREE:
                return self._by_the_model(job, result)
            model = self._make_model(job, record) if job.code else None  # its layers show which files define it
            source = sources_of(job.model, [model.bare()] if model else []).record()
            if result and state.stage is Stage.DONE:
                state = self._by_the_source(job, result, source, has_run=record is not None)
            if record and state.stage is not Stage.DONE and not source.is_same(record.source):
                model = model or self._make_model(job, record)
                measure = partial(measure_run, model, record, source)
                refuse_other_training(self.folder.run(job), record, model, source, measure)
        except CodeChangedError as error:
            if not self.accept_code_change:
                return State(Stage.RETRAIN, f"{str(error).splitlines()[0]} {_ACCEPT}")
        except MisfitError as error:
            return State(Stage.RETRAIN, str(error))
        except (Exception, SystemExit):  # noqa: BLE001 - a user's code fails again in its own job, and the others go on
            return State(Stage.RESCORE) if state.stage is Stage.DONE else state
        return state

    def _result(self, job: Job) -> Result | None:
        path = self.folder.result(job)
        return Result.read(path) if path.exists() and samples_path(path).exists() else None

    def _by_the_records(self, job: Job, record: Run | None, result: Result | None) -> State:
        selection = self.selections[job.task]
        fingerprint, stage = selection.dataset.info.fingerprint, Stage.TRAIN if job.settings else Stage.SCORE
        if record:
            conflict = _conflict(job, record.settings, record.fingerprint == fingerprint)
            if conflict:
                return State(Stage.RETRAIN, f"{self.folder.run(job)}: {conflict}")
            stage = Stage.SCORE if record.is_whole else Stage.RESUME
        if not result:
            return State(stage)
        conflict = _conflict(job, result.training, result.fingerprint == fingerprint)
        if not conflict and result.selection != selection.digest():
            conflict = "it was scored on other samples"
        if conflict:
            again = Stage.RESCORE if stage is Stage.SCORE else Stage.RETRAIN
            return State(again, f"{self.folder.result(job)}: {conflict}")
        if stage is Stage.RESUME:
            return State(stage)
        lacking = [name for name in self.metrics if name not in result.extra]
        if lacking and stage is Stage.TRAIN:
            return State(Stage.RETRAIN, f"{self.folder.result(job)}: it has no {lacking[0]}, and its run is gone")
        return State(Stage.RESCORE if lacking else Stage.DONE)

    def metrics_for(self, job: Job) -> list[str]:
        """With those of its earlier result, so that scoring again loses none."""
        earlier = self._result(job)
        return list(dict.fromkeys([*(earlier.extra if earlier else ()), *self.metrics]))

    def _by_the_model(self, job: Job, result: Result) -> State:
        """For a stored run or a user's function. Its score is stale once its weights, name or code have changed."""
        samples = self.selections[job.task].samples
        now = identify(open_model(self.folder.model(job), self.device, samples), samples, self.device)
        has_same_weights = now.weights_sha256 == result.weights_sha256 and now.tensors_sha256 == result.tensors_sha256
        has_same_label = job.row is not None or now.model == result.model
        has_same_code = now.source is not None and now.source.is_same(result.source)
        if isinstance(now.design, Design) and isinstance(result.design, Design):  # it may read a file of data
            has_same_code &= now.design.is_same(result.design)
        return State(Stage.DONE if has_same_weights and has_same_label and has_same_code else Stage.RESCORE)

    def _by_the_source(self, job: Job, result: Result, source: Source, has_run: bool) -> State:
        """For a network that the benchmark trains, or a baseline. `source` is its code as it is now."""
        weights = self.folder.run(job) / WEIGHTS
        if has_run and weights.exists() and file_digest(weights) != result.weights_sha256:
            return State(Stage.RESCORE)
        if source.is_same(result.source):
            return State(Stage.DONE)
        if has_run or job.settings is None:
            return State(Stage.RESCORE)
        files = source.changed_files(result.source)
        if not files or self.accept_code_change:  # nothing is known to have changed, or the user vouches for it
            return State(Stage.DONE)
        cause = f"{some_of(files)} changed since, and its run is gone, so it cannot be scored again"
        return State(Stage.RETRAIN, f"{self.folder.result(job)}: {cause}. {_ACCEPT}")

    def _make_model(self, job: Job, record: Run | None) -> Model:
        if record:
            return make_model(record.settings, record.format, job.code, self.device)
        assert job.settings is not None
        return make_model(job.settings, self.selections[job.task].dataset.format, job.code)


def _conflict(job: Job, stored: TrainSettings | None, has_same_data: bool) -> str:
    if not has_same_data:
        return "it was made with other data"
    if job.settings is None or job.maker is None:
        return ""
    if stored is None:
        return "it belongs to a model that was not trained"
    renamed = stored.model_copy(update={"name": job.settings.name})  # a config's name may change
    return some_of(changed_settings(renamed, job.settings, job.maker))
