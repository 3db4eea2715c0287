"""A network's loss as one compiled graph, or uncompiled where that cannot be had."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from mpc_bench.baselines.network import Network, Share
from mpc_bench.datasets.batches import Batch
from mpc_bench.models.running import leaving_no_trace
from mpc_bench.progress import say

# A maximum over a point's 16 or 20 neighbours is written out, so that adjacent threads read adjacent channels.
_ON_A_GPU: dict[str, Any] = {"unroll_reductions_threshold": 21}
_Loss = Callable[[Batch, Tensor, Share, str], dict[str, Tensor]]


class Objective(nn.Module):
    """Makes the loss the forward pass, which is the only call that DistributedDataParallel follows.

    Only the function is compiled, and never the network, so its weights keep their names.
    """

    def __init__(self, network: Network, compile: bool) -> None:
        super().__init__()
        self.network, self.is_compiled = network, compile
        self._loss: _Loss = self._mixed_loss
        if compile:
            torch.compiler.reset()  # or this process's earlier runs would count towards torch's limit on recompiling

    def forward(self, batch: Batch, complete: Tensor, progress: Share, precision: str) -> dict[str, Tensor]:
        return self._loss(batch, complete, progress, precision)

    def rehearse(self, batch: Batch, complete: Tensor, progress: Share, precision: str) -> None:
        """Both passes with no update, so that a failure to compile or to fit does not come in the middle of a step."""
        if self.is_compiled:
            try:
                self._loss = self._compiled_loss()
                with warnings.catch_warnings():  # its advice, such as to round coordinates to TF32, is not for users
                    warnings.filterwarnings("ignore", module="torch._inductor")
                    return self._both_passes(batch, complete, progress, precision)
            except torch.cuda.OutOfMemoryError:
                raise
            except Exception as error:  # noqa: BLE001 - no compiler, no Triton, an old GPU, an odd layer: all differ
                cause = next((line for line in str(error).splitlines() if line.strip()), "")
                say(f"Training goes on uncompiled, and more slowly ({type(error).__name__}: {cause[:160]}).")
                self._loss, self.is_compiled = self._mixed_loss, False
        return self._both_passes(batch, complete, progress, precision)

    def _mixed_loss(self, batch: Batch, complete: Tensor, progress: Share, precision: str) -> dict[str, Tensor]:
        """Mixed precision is turned on within the graph. Around it, torch would compile the backward pass in it too."""
        if precision == "float32":
            return self.network.loss(batch, complete, progress)
        with torch.autocast(complete.device.type, torch.bfloat16):
            return self.network.loss(batch, complete, progress)

    def _compiled_loss(self) -> _Loss:
        if not self.network.is_foreign():
            options = _ON_A_GPU if next(self.network.parameters()).is_cuda else {}
            return torch.compile(self._mixed_loss, fullgraph=True, dynamic=False, options=options)
        # Its shapes and floats may vary, and its graph may break, which leaves the pieces inside the mixed precision.
        compiled, config = torch.compile(self._mixed_loss), import_module("torch._functorch.config")
        if hasattr(config, "backward_pass_autocast"):  # since torch 2.9
            return config.patch(backward_pass_autocast="off")(compiled)
        return compiled

    def _both_passes(self, batch: Batch, complete: Tensor, progress: Share, precision: str) -> None:
        with leaving_no_trace(self.network):
            terms = self(batch.rows(slice(None)), complete.clone(), progress, precision)
            torch.stack(list(terms.values())).sum().backward()
