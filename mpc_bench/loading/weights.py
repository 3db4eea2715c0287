"""Weights as safetensors files, which hold no code, with our notes in their metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from mpc_bench.errors import UserError
from mpc_bench.files import write_atomically
from mpc_bench.records.migrations import weights_in_version_1
from mpc_bench.records.tensor_files import FORMAT_VERSION, read_notes


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    metadata = {"mpc_bench": json.dumps({"format_version": FORMAT_VERSION, **notes})}
    write_atomically(path, safetensors.torch.save(copies, metadata))


def load_tensors(path: Path, prefix: str = "") -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, named without it."""
    read_notes(path)  # which refuses a damaged file, or one from a newer release
    mapped = safetensors.torch.load_file(path)
    # They are copied, since Windows refuses to replace a file that is still mapped into memory.
    return {name.removeprefix(prefix): tensor.clone() for name, tensor in mapped.items() if name.startswith(prefix)}


def load_into(module: nn.Module, weights: dict[str, Tensor], path: Path, normalise: str = "truth") -> None:
    """`weights` are from the file at `path`, which a run with that `normalise` wrote."""
    if read_notes(path).get("format_version") == 1:
        weights = weights_in_version_1(weights, normalise)
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise MisfitError(f"{path} does not fit the network: {str(error).splitlines()[1].strip()[:200]}") from None


class MisfitError(UserError):
    """Stored weights are not for this code: they have other names or shapes, or computed something else."""
