"""Copies the authors' tensors to our state dict, and checks that every key is used.

Our layers have no bias where a batch norm or a softmax cancels it. The authors' bias before a batch norm is subtracted
from that norm's running mean.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mpc_bench.baselines import network_class
from mpc_bench.errors import ContentError, UserError, some_of

PARTIAL_POINTS = 2048  # in every config of these authors


class Sizes(NamedTuple):
    points: int
    settings: dict[str, Any]


class Converter(NamedTuple):
    sizes: Callable[["Transfer", int], Sizes]  # from the file, and the points of the dataset that it was trained on
    weights: Callable[["Transfer"], None]


class Transfer:
    """One conversion. Its methods take our layer's name first, and then the authors'.

    Reading a tensor marks its key as used, so a converter also reads the biases that it drops.
    """

    def __init__(self, theirs: Mapping[str, Tensor]) -> None:
        self.theirs = theirs
        self.ours: dict[str, Tensor] = {}
        self.wanted: dict[str, Tensor] = {}  # our network's state dict, with no values
        self.dead: set[str] = set()
        self._used: set[str] = set()
        self._layer = ""  # the last of theirs that was read, for messages

    def run(self, converter: Converter, model: str, points: int, known: Mapping[str, Any]) -> Sizes:
        try:
            points, settings = converter.sizes(self, points)
            settings = {**known, **settings}
            kind = network_class(model)
            sizes = {"partial_points": PARTIAL_POINTS} if "partial_points" in inspect.signature(kind).parameters else {}
            with torch.device("meta"):
                self.wanted = kind(points=points, **sizes, **settings).state_dict()
            converter.weights(self)
        except ContentError:
            raise
        except UserError as error:
            raise ContentError(f"our network cannot have its sizes. {error}") from None
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
            raise self._shape_error() from None
        unused = sorted(self.theirs.keys() - self._used - self.dead)
        if unused:
            raise ContentError(f"our network has no place for {some_of(unused)}. Is it from changed code?")
        assert self.ours.keys() == self.wanted.keys(), self.wanted.keys() - self.ours.keys()
        return Sizes(points, settings)

    def take(self, key: str) -> Tensor:
        if key not in self.theirs:
            raise ContentError(f"it lacks the key {key}. Is it from changed code?")
        self._used.add(key)
        self._layer = key.rpartition(".")[0]
        return self.theirs[key].float() if self.theirs[key].is_floating_point() else self.theirs[key]

    def put(self, name: str, tensor: Tensor) -> None:
        if name not in self.wanted or tensor.shape != self.wanted[name].shape:
            raise self._shape_error()
        self.ours[name] = tensor.to(self.wanted[name].dtype).clone(memory_format=torch.contiguous_format)

    def mark_dead(self, *patterns: str) -> None:
        self.dead |= {key for key in self.theirs for pattern in patterns if fnmatchcase(key, pattern)}

    def size(self, layer: str, axis: int = 0) -> int:
        return self.take(f"{layer}.weight").shape[axis]

    def count(self, layers: str) -> int:
        """The length of a ModuleList."""
        numbers = [key.removeprefix(f"{layers}.").partition(".")[0] for key in self.theirs if key.startswith(layers)]
        return 1 + max((int(number) for number in numbers if number.isdigit()), default=0)

    def matrix(self, layer: str) -> Tensor:
        """The (outputs, inputs) weights of a linear layer, or of a convolution of size 1."""
        return self.take(f"{layer}.weight").flatten(1)

    def bias(self, layer: str) -> Tensor:
        return self.take(f"{layer}.bias")

    def same(self, ours: str, theirs: str) -> None:
        """A layer of the same kind. The count of a batch norm's steps, which old files lack, is never used."""
        for name in "weight", "bias", "running_mean", "running_var":
            if f"{ours}.{name}" in self.wanted:
                self.put(f"{ours}.{name}", self.take(f"{theirs}.{name}"))
        if f"{ours}.num_batches_tracked" in self.wanted:
            key = f"{theirs}.num_batches_tracked"
            self.put(f"{ours}.num_batches_tracked", self.take(key) if key in self.theirs else torch.tensor(0))

    def norm(self, ours: str, theirs: str, bias: Tensor) -> None:
        """A batch norm, whose input here lacks that `bias`."""
        self.same(ours, theirs)
        self.ours[f"{ours}.running_mean"] -= bias

    def linear(self, ours: str, theirs: str, rotate: int = 0) -> None:
        """Their first `rotate` input channels are our last. If our layer has no bias, the caller must handle theirs."""
        self.put(f"{ours}.weight", self.matrix(theirs).roll(-rotate, dims=1))
        if f"{ours}.bias" in self.wanted:
            self.put(f"{ours}.bias", self.bias(theirs))

    def mlp(self, ours: str, theirs: str | Sequence[str], rotate: int = 0) -> None:
        """A `blocks.mlp`, from a Sequential with the same layers or, if it has no norms, from a list of layers."""
        numbers = sorted({int(name.split(".")[-2]) for name in self.wanted if name.startswith(f"{ours}.")})
        layers = [f"{theirs}.{number}" for number in numbers] if isinstance(theirs, str) else theirs
        for place, (number, layer) in enumerate(zip(numbers, layers, strict=True)):
            if f"{ours}.{number}.running_mean" in self.wanted:
                self.norm(f"{ours}.{number}", layer, self.bias(layers[place - 1]))
            else:
                self.linear(f"{ours}.{number}", layer, rotate if place == 0 else 0)

    def edge_linear(self, ours: str, theirs: str) -> None:
        """Theirs is one layer on [x_j - x_i | x_i]."""
        edge, center = self.matrix(theirs).chunk(2, dim=1)
        self.put(f"{ours}.edge.weight", edge)
        self.put(f"{ours}.center.weight", center)
        if f"{ours}.center.bias" in self.wanted:
            self.put(f"{ours}.center.bias", self.bias(theirs))

    def attention(self, ours: str, projections: Sequence[str], out: str) -> None:
        """`projections` are the key prefixes of the query, key and value layers, or of one layer for all three."""
        weights = torch.cat([self.take(f"{start}weight") for start in projections])
        for name, weight in zip(("query", "key", "value"), weights.chunk(3), strict=True):
            self.put(f"{ours}.{name}.weight", weight)
        if f"{ours}.query.bias" in self.wanted:
            query, _, value = torch.cat([self.take(f"{start}bias") for start in projections]).chunk(3)
            self.put(f"{ours}.query.bias", query)
            self.put(f"{ours}.value.bias", value)
        self.linear(f"{ours}.out", out)

    def transformer_block(self, ours: str, theirs: str, attention: str = "attn") -> None:
        """An `EncoderBlock` without its graph layer, from one under timm's names."""
        self.same(f"{ours}.norm1", f"{theirs}.norm1")
        self.same(f"{ours}.norm2", f"{theirs}.norm2")
        self.attention(f"{ours}.mixer.attention", [f"{theirs}.{attention}.qkv."], f"{theirs}.{attention}.proj")
        self.mlp(f"{ours}.feed_forward", [f"{theirs}.mlp.fc1", f"{theirs}.mlp.fc2"])

    def _shape_error(self) -> ContentError:
        shapes = [
            f"{key} {tuple(tensor.shape)}" for key, tensor in self.theirs.items() if key.startswith(f"{self._layer}.")
        ]
        return ContentError(
            f"{some_of(shapes, 2)} does not fit its other sizes in our network. Is it from changed code?"
        )
