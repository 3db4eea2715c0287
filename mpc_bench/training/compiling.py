"""Compiling a network's loss. The network itself is never wrapped, so its weights keep their names."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from mpc_bench.datasets.batches import Labelled
from mpc_bench.loading.model import Model
from mpc_bench.progress import say
from mpc_bench.records.settings import TrainSettings
from mpc_bench.training.budget import Budget

Loss = Callable[[Labelled, Tensor | float], dict[str, Tensor]]
# A maximum over a point's 16 or 20 neighbours is written out, so that adjacent threads read adjacent channels.
_ON_A_GPU: dict[str, Any] = {"unroll_reductions_threshold": 21}


def is_wanted(settings: TrainSettings, model: Model, budget: Budget, device: torch.device) -> bool:
    if settings.compile != "auto":
        return settings.compile
    # A loss that reads the samples' ids would be compiled anew for every batch.
    return device.type == "cuda" and budget.repays_compiling() and not model.needs.ids


def compiled(loss: Loss, dry_run: Callable[[Loss], None], is_static: bool, device: torch.device) -> Loss | None:
    """None if compiling fails. `dry_run` runs both passes, which is when torch really compiles them."""
    torch.compiler.reset()  # or this process's earlier runs would count towards torch's limit on recompiling
    try:
        options = _ON_A_GPU if device.type == "cuda" else {}
        fast = torch.compile(loss, dynamic=False if is_static else None, options=options)
        # After a break in the graph, the rest is compiled inside the autocast, and would get bfloat16 gradients.
        config = import_module("torch._functorch.config")
        if hasattr(config, "backward_pass_autocast"):  # since torch 2.9
            fast = config.patch(backward_pass_autocast="off")(fast)
        with warnings.catch_warnings():  # its advice, such as to round coordinates to TF32, is not for users
            warnings.filterwarnings("ignore", module="torch._inductor")
            dry_run(fast)
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception as error:  # noqa: BLE001 - no compiler, no Triton, an old GPU, an odd layer: all differ
        cause = next((line for line in str(error).splitlines() if line.strip()), "")
        say(
            f"Training goes on uncompiled, and more slowly, because torch.compile failed ({type(error).__name__}: "
            f"{cause[:160]})."
        )
        return None
    return fast
