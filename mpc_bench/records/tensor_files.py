"""What can be read from a safetensors file without torch."""

import json
from pathlib import Path
from typing import Any

import safetensors

from mpc_bench.errors import NewerFormatError, UserError
from mpc_bench.records.models import tensors_digest
from mpc_bench.records.runs import RESUME, Curves

FORMAT_VERSION = 3


def read_notes(path: Path) -> dict[str, Any]:
    """What mpc-bench wrote beside the tensors. Empty for anyone else's file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            notes = json.loads((file.metadata() or {}).get("mpc_bench", "{}"))
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged, or is not a safetensors file ({error}).") from None
    if notes.get("format_version", 1) > FORMAT_VERSION:
        raise NewerFormatError(f"{path} is from a newer mpc-bench. Upgrade mpc-bench.")
    return notes


def read_curves(run: Path) -> Curves:
    return read_notes(run / RESUME)["curves"]


def digest_of_tensors(path: Path) -> str:
    read_notes(path)
    return tensors_digest(tensor["data"] for _, tensor in safetensors.deserialize(path.read_bytes()))
