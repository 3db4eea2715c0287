"""Running a network for its predictions: in eval mode, exactly, and with its output checked."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mpc_bench.baselines.network import Network
from mpc_bench.errors import UserError
from mpc_bench.models.holdings import held_modules
from mpc_bench.runtime.precision import exact_arithmetic


class NonFinitePredictionError(UserError):
    pass


@contextmanager
def evaluating(network: Network, device: torch.device) -> Iterator[list[nn.Module]]:
    """Eval mode and no gradients, for every Module that runs. Each gets its own mode back.

    Gives a list, which fills with the modules of a user's model as they are first called.
    """
    modes: dict[nn.Module, bool] = {}
    called: list[nn.Module] = []
    seen: set[nn.Module] = set()

    def set_eval(root: nn.Module) -> None:
        if root not in modes:
            # A frozen TorchScript module has no mode.
            new = [module for module in root.modules() if module not in modes and hasattr(module, "training")]
            modes.update({module: module.training for module in new})
            _set_mode(root, False)

    def before_call(module: nn.Module, arguments: object) -> None:
        if module not in seen:
            seen.add(module)
            called.append(module)
            set_eval(module)

    with ExitStack() as stack:
        stack.callback(_restore_modes, modes)
        set_eval(network.to(device))
        if network.is_foreign():
            # A function may call a module's own methods, which no hook sees, or a module that it does not hold.
            for module in held_modules(network):
                set_eval(module)
            # A compiled model must not trace the hook. Saying so imports the compiler, which takes a second.
            hook = torch.compiler.disable(before_call) if "torch._dynamo" in sys.modules else before_call
            stack.enter_context(nn.modules.module.register_module_forward_pre_hook(hook))
        stack.enter_context(torch.no_grad())
        stack.enter_context(exact_arithmetic(device))
        yield called


@contextmanager
def leaving_no_trace(network: Network) -> Iterator[None]:
    """For a trial in training mode: it works on copies of the running statistics, and leaves no gradient."""
    buffers = {module: dict(module._buffers) for module in network.modules() if isinstance(module._buffers, dict)}
    for module, own in buffers.items():
        module._buffers.update({name: buffer.clone() for name, buffer in own.items() if buffer is not None})
    try:
        yield
    finally:
        network.zero_grad()
        for module, own in buffers.items():
            module._buffers.update(own)


def _restore_modes(modes: dict[nn.Module, bool]) -> None:
    """Through `train`, which a module may override. Parents come first, so each child has the last word on itself."""
    for module, training in modes.items():
        if module.training != training:
            _set_mode(module, training)
    for module, training in modes.items():
        module.training = training


def _set_mode(root: nn.Module, training: bool) -> None:
    try:
        root.train(training)
    except NotImplementedError:  # it holds a module from torch.export, whose mode is fixed
        for module in root.modules():
            module.training = training


def check_prediction(output: Any, names: Sequence[object], like: Tensor) -> Tensor:
    """The output as float32 with the shape and device of `like`, or an error that names the sample."""
    where = f"for {names[0]}"
    if len(names) > 1:
        where += f" and the {len(names) - 1} others in its batch"
    if not isinstance(output, Tensor | np.ndarray):
        raise UserError(f"The model returned a {type(output).__name__} {where}. It must return one tensor of points.")
    if output.shape != like.shape:
        raise UserError(f"The prediction {where} has the shape {tuple(output.shape)}, not {tuple(like.shape)}.")
    points = output.detach() if isinstance(output, Tensor) else torch.from_numpy(output.copy())
    points = points.to(like.device, torch.float32, copy=True)  # the model may write to its own again
    sound = (points.abs() < 1e15).flatten(1).all(dim=1)  # anything larger overflows when squared
    if not sound.all():
        raise NonFinitePredictionError(f"The prediction for {names[int(sound.int().argmin())]} has NaN or infinity.")
    return points
