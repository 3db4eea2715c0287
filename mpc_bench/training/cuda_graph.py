"""The two passes of a step as one CUDA graph.

Python takes longer to launch the thousand kernels of a step than a fast GPU takes to run them.
"""

import gc
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from mpc_bench.baselines import NETWORKS
from mpc_bench.datasets.batches import Labelled
from mpc_bench.errors import UserError
from mpc_bench.loading.model import Model
from mpc_bench.progress import say
from mpc_bench.records.settings import TrainSettings

Passes = Callable[[Labelled, Tensor], dict[str, Tensor]]  # sets the gradients, and gives the loss terms


def is_static(settings: TrainSettings, model: Model) -> bool:
    """Whether every step launches the same kernels. Ours are tested for that, and a user vouches with `cuda_graph`."""
    if settings.cuda_graph is True and model.needs.ids:
        raise UserError(
            "A CUDA graph cannot read `id` or `category`, which the loss takes as an argument. "
            "Leave out cuda_graph=true."
        )
    return settings.cuda_graph is True or settings.model in NETWORKS


def is_wanted(settings: TrainSettings, model: Model) -> bool:
    if settings.cuda_graph == "auto":
        return is_static(settings, model) and settings.compile is not False
    return settings.cuda_graph


def has_room(device: torch.device) -> bool:
    """After a dry run. A graph keeps its memory, so validation needs as much again."""
    free, _ = torch.cuda.mem_get_info(device)
    return free > torch.cuda.memory_reserved(device)


class CudaGraph:
    """Its first call warms up, the second records, and each later one replays. If recording fails, all are ordinary."""

    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        self._weights = list(weights)
        self._stream = torch.cuda.Stream()
        self._calls = 0
        self.recorded: torch.cuda.CUDAGraph | None = None
        # The very tensors that the graph reads and writes.
        self._inputs: list[Tensor] = []
        self._terms: dict[str, Tensor] = {}
        self._gradients: list[Tensor | None] = []

    def __call__(self, passes: Passes, labelled: Labelled, progress: Tensor | float) -> dict[str, Tensor]:
        progress = torch.as_tensor(progress)
        self._calls += 1
        if self._calls == 1:
            return self._warm_up(passes, labelled, progress)
        if self._calls == 2:
            self._record(passes, labelled.copy(), progress.clone())
        if self.recorded is None:
            return passes(labelled, progress)
        for own, given in zip(self._inputs, _tensors(labelled, progress), strict=True):
            own.copy_(given)
        self.recorded.replay()
        for weight, gradient in zip(self._weights, self._gradients, strict=True):
            weight.grad = gradient
        return {name: term.clone() for name, term in self._terms.items()}

    def _warm_up(self, passes: Passes, labelled: Labelled, progress: Tensor) -> dict[str, Tensor]:
        """An ordinary step, in which torch sets up for the stream all that it cannot while recording."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            terms = passes(labelled, progress)
        torch.cuda.current_stream().wait_stream(self._stream)
        return terms

    def _record(self, passes: Passes, labelled: Labelled, progress: Tensor) -> None:
        """The kernels are captured, and not run."""
        gc.collect()  # or an earlier run's graph might be freed in the middle, which spoils a recording
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[torch.cuda.current_device()]
        unrecorded = generator.clone_state()
        try:
            # A failed recording leaves torch on its stream, so the outer context is there to bring it back.
            # The loader's own thread pins memory meanwhile, which the default mode forbids.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                self._terms = passes(labelled, progress)
        except RuntimeError as error:  # also when memory runs out
            generator.graphsafe_set_state(unrecorded)  # or it would stay in capture mode
            say(f"Training goes on without a CUDA graph, and more slowly ({' '.join(str(error).split())[:160]}).")
            return
        self.recorded, self._inputs = graph, _tensors(labelled, progress)
        self._gradients = [weight.grad for weight in self._weights]


def _tensors(labelled: Labelled, progress: Tensor) -> list[Tensor]:
    values = *labelled.batch, labelled.complete, labelled.transform, progress
    return [value for value in values if isinstance(value, Tensor)]
