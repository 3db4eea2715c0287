"""Making the network that a run's settings describe."""

import torch
from torch import nn

from mpc_bench.baselines import network_class
from mpc_bench.baselines.network import Network
from mpc_bench.errors import UserError
from mpc_bench.models.adapter import UserModel
from mpc_bench.models.normalising import PartialNormalised
from mpc_bench.models.user_code import call_named
from mpc_bench.records.names import names_code
from mpc_bench.records.settings import TrainSettings
from mpc_bench.runtime.seeding import seeded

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
