"""Torch's global switches that trade digits for speed. They belong to the user, so each is put back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch import backends

_AMD_WITHOUT_BFLOAT16 = "gfx8", "gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c", "gfx10"  # GCN, RDNA 1 and 2


def fastest_precision(device: torch.device) -> Literal["bfloat16", "float32"]:
    """bfloat16 where the hardware has it. Where torch only emulates it, it is far slower than float32."""
    is_native = False
    if device.type == "cuda" and torch.version.hip:
        # Every AMD card has a capability of 9 or more, and torch says that all support bfloat16.
        architecture = torch.cuda.get_device_properties(device).gcnArchName
        is_native = not architecture.startswith(_AMD_WITHOUT_BFLOAT16)
    elif device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device)[0] >= 8
    elif device.type == "cpu":
        is_native = backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if is_native else "float32"


@contextmanager
def exact_arithmetic(device: torch.device) -> Iterator[None]:
    """Whole float32 and repeatable convolutions, whatever TF32 or mixed precision the caller has switched on."""
    with ExitStack() as stack:
        stack.enter_context(_switched(backends.cudnn, "benchmark", False))
        stack.enter_context(_switched(backends.cudnn, "deterministic", True))
        if device.type in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if hasattr(backends, "fp32_precision"):  # since torch 2.9, where reading the older switches may raise
            library: Any = backends
            operations = [library.cuda.matmul, library.cudnn.conv, library.cudnn.rnn]
            operations += [library.mkldnn.matmul, library.mkldnn.conv, library.mkldnn.rnn]
            for operation in operations:
                stack.enter_context(_switched(operation, "fp32_precision", "ieee"))
        else:
            stack.enter_context(_switched(backends.cudnn, "allow_tf32", False))
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def fastest_convolutions() -> Iterator[None]:
    with _switched(backends.cudnn, "benchmark", True):
        yield


@contextmanager
def _switched(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
