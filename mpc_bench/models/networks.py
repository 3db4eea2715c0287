"""Making the network that a run's settings describe."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mpc_bench.baselines import network_class, training_free
from mpc_bench.baselines.network import Network
from mpc_bench.errors import UserError
from mpc_bench.models.adapter import UserModel
from mpc_bench.models.normalising import PartialNormalised
from mpc_bench.models.sources import SourceFiles, read_sources
from mpc_bench.models.user_code import call_named, entry_of
from mpc_bench.records.names import TRAINING_FREE, names_code, short_name
from mpc_bench.records.settings import TrainSettings
from mpc_bench.runtime.seeding import seeded

_Copied = TypeVar("_Copied")
_CPU = torch.device("cpu")
Code = str | nn.Module  # a user's own network: `file.py:name`, or the Module itself


def make_network(
    settings: TrainSettings, points: int, code: Code | None = None, device: torch.device = _CPU
) -> Network:
    """For a user's own network, `code` must come from the user. A name in stored settings is never run."""
    network: Network
    # Also when weights will be loaded, since a random constant may not be among them.
    with seeded(settings.seed, device):
        if names_code(settings.model):
            network = UserModel(_own_module(settings, code))
        else:
            kind = network_class(settings.model)
            network = kind(kind.Settings.from_settings(settings.network), points)
    if settings.normalise == "partial":
        network = PartialNormalised(network)
    return network.to(device)


def sources_of(code: Any, definitions: Sequence[Any] = ()) -> SourceFiles:
    """Of a built-in model's name, a user's `file.py:name` that has been called, or an object from Python.

    `definitions` are what the user's code gave and runs. They may be from files that no `import` statement names.
    """
    parts = [part for item in definitions for part in (item.modules() if isinstance(item, nn.Module) else [item])]
    if not isinstance(code, str):
        return read_sources(None, parts)
    if not names_code(code):
        return read_sources(code, [training_free.Input if code in TRAINING_FREE else network_class(code)])
    if code.startswith("__main__:"):  # whose variables may come from anywhere
        return read_sources(None, parts, entry_of(code))
    return read_sources(short_name(code), parts, entry_of(code))


def copy_of(code: _Copied) -> _Copied:
    if not isinstance(code, nn.Module):
        return code
    # Some layers, such as those of `weight_norm`, keep a computed tensor, which torch refuses to copy.
    tensors = [value for module in code.modules() for value in vars(module).values() if isinstance(value, Tensor)]
    return copy.deepcopy(code, {id(tensor): tensor.detach().clone() for tensor in tensors if not tensor.is_leaf})


def spare_copy(module: _Copied) -> _Copied | None:
    """For a trial that must leave the module itself alone. None if it holds something that cannot be copied."""
    try:
        return copy_of(module)
    except (TypeError, RuntimeError):
        return None


def refuse_class(model: object) -> None:
    if isinstance(model, type):
        raise UserError(f"{model.__name__} is a class. Pass a model that is made from it, such as {model.__name__}().")


def _own_module(settings: TrainSettings, code: Code | None) -> nn.Module:
    refuse_class(code)
    if code is None:
        raise UserError(
            f"These weights are for the network {settings.model!r}, and stored files never choose code to run.\n"
            "If you trust that code, name it with --network. From Python, `network=` also takes the Module."
        )
    if isinstance(code, str) and not names_code(code):
        raise UserError(f"Name a network's code as file.py:name or package.module:name, not {code!r}.")
    module = call_named(code, settings.network) if isinstance(code, str) else code
    if not isinstance(module, nn.Module) or not list(module.parameters()):
        raise UserError(f"{settings.model} must give a torch.nn.Module with parameters to be trained.")
    return module
