"""Running a network in the right mode: for predictions in eval mode, exactly, and with its output checked."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mpc_bench.baselines.network import Network
from mpc_bench.errors import UserError
from mpc_bench.runtime.precision import exact_arithmetic

LONE_NORM = "_mpc_bench_keeps_statistics"


class NonFinitePredictionError(UserError):
    pass


@contextmanager
def evaluating(network: Network, device: torch.device) -> Iterator[None]:
    """Eval mode and no gradients, for every Module that runs. Each gets its own mode back."""
    modes: dict[nn.Module, bool] = {}

    def set_eval(root: nn.Module) -> None:
        # A frozen TorchScript module has no mode.
        new = [module for module in root.modules() if module not in modes and hasattr(module, "training")]
        modes.update({module: module.training for module in new})
        _set_mode(root, False)

    with ExitStack() as stack:
        stack.callback(_restore_modes, modes)
        for module in network.to(device), *network.outside_modules, *_named_by(getattr(network, "model", None)):
            set_eval(module)
        if network.is_foreign():
            stack.enter_context(watching(network, set_eval))
        stack.enter_context(torch.no_grad())
        stack.enter_context(exact_arithmetic(device))
        yield


@contextmanager
def watching(network: Network, on_finding: Callable[[nn.Module], object] = id) -> Iterator[None]:
    """Adds to the network's `outside_modules` each Module that it turns out to call, and that is no part of it."""
    known = {module for root in (network, *network.outside_modules) for module in root.modules()}

    def before_call(called: nn.Module, arguments: object) -> None:
        if called in known:
            return
        for module in *_running_methods(network), called:
            if module not in known:
                parts = set(module.modules())
                network.outside_modules = (*(old for old in network.outside_modules if old not in parts), module)
                known.update(parts)
                on_finding(module)

    # A compiled model must not trace the hook. Saying so imports the compiler, which takes a second.
    hook = torch.compiler.disable(before_call) if "torch._dynamo" in sys.modules else before_call
    with nn.modules.module.register_module_forward_pre_hook(hook):
        yield


def _named_by(function: object) -> list[nn.Module]:
    """No hook sees `net.forward()`, if that calls no other Module."""
    values = [getattr(function, "__self__", None)]
    if inspect.isfunction(function):
        with suppress(ValueError):  # a variable of its closure is not set yet
            variables = inspect.getclosurevars(function)
            values += [*variables.nonlocals.values(), *variables.globals.values()]
    return [value for value in values if isinstance(value, nn.Module)]


def _running_methods(network: Network) -> list[nn.Module]:
    """The Modules whose methods led here from the network, outermost first. No hook sees `net.generate()` itself."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    within = takewhile(lambda owner: owner is not network, owners)
    return [owner for owner in within if isinstance(owner, nn.Module)][::-1]


def training(network: Network) -> Network:
    """In training mode, but for what the user has fixed: a frozen part in eval mode, or a norm put in it on its own."""
    fixed = []
    for parent in network.bare().modules():
        for part in parent.children():
            weights = list(part.parameters())
            is_frozen = bool(weights) and not any(weight.requires_grad for weight in weights)
            if parent.training and not is_frozen and getattr(part, "track_running_stats", False):
                vars(part)[LONE_NORM] = not part.training  # noted, since training leaves all of a Module in eval mode
            if not getattr(part, "training", True) and (is_frozen or vars(part).get(LONE_NORM)):
                fixed += [module for module in part.modules() if not module.training]
    network.train()
    for module in fixed:
        module.training = False
    return network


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
