"""Eval mode for every Module that a model calls, and training mode for all but its frozen parts."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile

import torch
from torch import nn

from mpc_bench.errors import unknown
from mpc_bench.loading.model import Model
from mpc_bench.runtime.precision import exact_arithmetic

LONE_NORM = "_mpc_bench_keeps_statistics"


@contextmanager
def evaluating(model: Model, device: torch.device) -> Iterator[None]:
    """Eval mode and no gradients, for every Module that runs. Each gets its own mode back."""
    modes: dict[nn.Module, bool] = {}

    def set_eval(root: nn.Module) -> None:
        # A frozen TorchScript module has no mode.
        new = [module for module in root.modules() if module not in modes and hasattr(module, "training")]
        modes.update({module: module.training for module in new})
        _set_mode(root, False)

    with ExitStack() as stack:
        stack.callback(_restore_modes, modes)
        for module in model.to(device), *model.outside_modules, *_named_by(model.network):
            set_eval(module)
        stack.enter_context(watching(model, set_eval))
        stack.enter_context(torch.no_grad())
        stack.enter_context(exact_arithmetic(device))
        yield


@contextmanager
def watching(model: Model, on_finding: Callable[[nn.Module], object] = id) -> Iterator[None]:
    """Adds to the network's `outside_modules` each Module that it turns out to call, and that is no part of it."""
    known = {module for root in (model, *model.outside_modules) for module in root.modules()}

    def before_call(called: nn.Module, arguments: object) -> None:
        if called in known:
            return
        for module in *_running_methods(model), called:
            if module not in known:
                parts = set(module.modules())
                model.outside_modules = (*(old for old in model.outside_modules if old not in parts), module)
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


def _running_methods(model: Model) -> list[nn.Module]:
    """The Modules whose methods led here from the network, outermost first. No hook sees `net.generate()` itself."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    within = takewhile(lambda owner: owner is not model, owners)
    return [owner for owner in within if isinstance(owner, nn.Module)][::-1]


def training(model: Model) -> Model:
    """In training mode, but for what the user has fixed: a frozen part in eval mode, or a norm put in it on its own."""
    fixed = []
    for parent in model.bare().modules():
        for part in parent.children():
            weights = list(part.parameters())
            is_frozen = bool(weights) and not any(weight.requires_grad for weight in weights)
            if parent.training and not is_frozen and getattr(part, "track_running_stats", False):
                vars(part)[LONE_NORM] = not part.training  # noted, since training leaves all of a Module in eval mode
            if not getattr(part, "training", True) and (is_frozen or vars(part).get(LONE_NORM)):
                fixed += [module for module in part.modules() if not module.training]
    model.train()
    for module in fixed:
        module.training = False
    return model


def weights_at(network: nn.Module, path: str, setting: str) -> list[nn.Parameter]:
    """Of the submodule or the parameter with that dotted path. `setting` is where the user gave it."""
    named = dict(network.named_parameters(remove_duplicate=False))
    found = [weight for name, weight in named.items() if f"{name}.".startswith(f"{path}.")]
    if not found:
        paths = {name.rsplit(".", cut)[0] for name in named for cut in range(name.count(".") + 1)}
        alike = [other for other in paths if other.count(".") == path.count(".")]
        raise unknown(f"part with weights in `{setting}`:", path, alike or paths)
    return found


def freeze(network: nn.Module, paths: Sequence[str]) -> None:
    """Neither their weights nor their batch-norm statistics change."""
    parts = dict(network.named_modules(remove_duplicate=False))
    for path in paths:
        for weight in weights_at(network, path, "freeze"):
            weight.requires_grad_(False)
        if path in parts:
            parts[path].eval()


@contextmanager
def leaving_no_trace(model: Model) -> Iterator[None]:
    """For a trial in training mode: it works on copies of the running statistics, and leaves no gradient."""
    buffers = {module: dict(module._buffers) for module in model.modules() if isinstance(module._buffers, dict)}
    for module, own in buffers.items():
        module._buffers.update({name: buffer.clone() for name, buffer in own.items() if buffer is not None})
    try:
        yield
    finally:
        model.zero_grad()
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
