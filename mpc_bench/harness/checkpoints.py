"""Weights and resume state as safetensors, which hold no code. Each is written atomically."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mpc_bench.errors import UserError
from mpc_bench.files import write_atomically


def save_tensors(path: Path, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies, {"mpc_bench": json.dumps({"format_version": 1, **notes})}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = json.loads((file.metadata() or {}).get("mpc_bench", "{}"))
            return {name: file.get_tensor(name) for name in file.keys()}, notes  # noqa: SIM118 - not a dict
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged, or is not a safetensors file ({error}).") from None


def load_into(network: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(f"{path} does not fit the network: {str(error).splitlines()[1].strip()[:200]}") from None


def save_state(path: Path, network: nn.Module, optimizer: Optimizer, notes: dict[str, Any]) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{number}/{name}": tensor for name, tensor in state.items()}
    save_tensors(path, tensors, notes)


def load_state(path: Path, network: nn.Module, optimizer: Optimizer) -> dict[str, Any]:
    tensors, notes = load_tensors(path)
    weights, state = {}, optimizer.state_dict()
    for key, tensor in tensors.items():
        owner, _, name = key.partition("/")
        if owner == "network":
            weights[name] = tensor
        else:
            number, _, name = name.partition("/")
            state["state"].setdefault(int(number), {})[name] = tensor
    load_into(network, weights, path)
    optimizer.load_state_dict(state)
    return notes
