"""The two passes of a step as one CUDA graph.

Python takes longer to launch the thousand kernels of a step than a fast GPU takes to run them.
"""

import gc
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from mpc_bench.datasets.batches import Labelled

RunPasses = Callable[[Labelled, Tensor], dict[str, Tensor]]  # sets the gradients, and gives the loss terms


class RecordingError(Exception):
    """The step cannot be a CUDA graph. None of it has run."""


def has_room_to_replay(device: torch.device) -> bool:
    """After a rehearsal. A graph keeps its memory, so validation needs as much again."""
    free, _ = torch.cuda.mem_get_info(device)
    return free > torch.cuda.memory_reserved(device)


class Replay:
    """For passes that launch the same kernels every time, and never wait for the GPU."""

    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        self._weights = list(weights)
        self._stream = torch.cuda.Stream()
        self._is_warm = False
        self._graph: torch.cuda.CUDAGraph | None = None
        # The very tensors that the graph reads and writes.
        self._inputs: list[Tensor] = []
        self._terms: dict[str, Tensor] = {}
        self._gradients: list[Tensor | None] = []

    def __call__(self, passes: RunPasses, labelled: Labelled, progress: Tensor) -> dict[str, Tensor]:
        if not self._is_warm:
            return self._warm_up(passes, labelled, progress)
        graph = self._graph or self._record(passes, labelled, progress)
        for own, given in zip(self._inputs, _tensors(labelled, progress), strict=True):
            own.copy_(given)
        graph.replay()
        for weight, gradient in zip(self._weights, self._gradients, strict=True):
            weight.grad = gradient
        return {name: term.clone() for name, term in self._terms.items()}

    def _warm_up(self, passes: RunPasses, labelled: Labelled, progress: Tensor) -> dict[str, Tensor]:
        """An ordinary step, in which torch sets up for the stream all that it cannot while recording."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            terms = passes(labelled, progress)
        torch.cuda.current_stream().wait_stream(self._stream)
        self._is_warm = True
        return terms

    def _record(self, passes: RunPasses, labelled: Labelled, progress: Tensor) -> torch.cuda.CUDAGraph:
        """The kernels are noted, and not run."""
        labelled, progress = Labelled(labelled.batch.rows(slice(None)), labelled.complete.clone()), progress.clone()
        self._inputs = _tensors(labelled, progress)
        gc.collect()  # or an earlier run's graph might be freed in the middle, which spoils a recording
        self._graph = torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        unrecorded = generator.clone_state()
        try:
            # A failed recording leaves torch on its stream, so the outer context is there to bring it back.
            # The loader's own thread pins memory meanwhile, which the default mode forbids.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                self._terms = passes(labelled, progress)
        except RuntimeError as error:  # also for want of memory
            generator.graphsafe_set_state(unrecorded)  # it would take itself to be recording still
            raise RecordingError(" ".join(str(error).split())[:160]) from None
        self._gradients = [weight.grad for weight in self._weights]
        return self._graph


def _tensors(labelled: Labelled, progress: Tensor) -> list[Tensor]:
    return [value for value in (*labelled.batch, labelled.complete, progress) if isinstance(value, Tensor)]
