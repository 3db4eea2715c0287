"""Making a network from its class or function, and its settings."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mpc_bench.baselines import network_class, training_free
from mpc_bench.errors import UserError, unknown
from mpc_bench.loading.model import Model
from mpc_bench.loading.sources import SourceFiles, read_sources
from mpc_bench.loading.user_code import entry_of, import_named
from mpc_bench.records.datasets import SampleFormat
from mpc_bench.records.names import TRAINING_FREE, names_code, short_name
from mpc_bench.records.settings import TrainSettings
from mpc_bench.runtime.seeding import seeded

_Copied = TypeVar("_Copied")
OF_THE_DATA = "points", "partial_points", "has_camera", "has_depth_image"  # keywords that are not settings
_CPU = torch.device("cpu")
Maker = Callable[..., Any]  # a network's class, or a function that returns a model


def find_maker(name: str) -> Maker:
    """A `file.py:name` must come from the user. One in stored settings is never run."""
    return import_named(name) if names_code(name) else network_class(name)


def make_model(
    settings: TrainSettings,
    sample_format: SampleFormat,
    code: str | nn.Module | None = None,
    device: torch.device = _CPU,
) -> Model:
    """The network that a run's settings describe. A user's own needs their `code`: its name, or the Module itself."""
    code = code_for(settings, code)
    with seeded(settings.seed, device):  # also when weights will be loaded, since a random constant is not among them
        network = construct(code, find_maker(code), settings, sample_format) if isinstance(code, str) else code
    if not isinstance(network, nn.Module) or not list(network.parameters()):
        raise UserError(f"{settings.model} must return a torch.nn.Module that has parameters to be trained.")
    return Model(network, settings.normalise).to(device)


def construct(name: str, maker: Maker, settings: TrainSettings, sample_format: SampleFormat) -> Any:
    """Call a network's class or function with its settings, and with the facts about the data that it asks for."""
    facts = told_to(maker, sample_format.with_choices(settings.output_points, None)) if settings.tells_points else {}
    return call_maker(name, maker, facts | settings.network)


def told_to(maker: Maker, sample_format: SampleFormat) -> dict[str, Any]:
    """What a constructor is told of the data, as far as it names those keywords."""
    images = sample_format.images
    facts = sample_format.output_points, sample_format.partial_points, images.lens is not None, images.has_depth
    return {name: fact for name, fact in zip(OF_THE_DATA, facts, strict=True) if name in keywords_of(maker)}


def code_for(settings: TrainSettings, code: str | nn.Module | None) -> str | nn.Module:
    if not names_code(settings.model) and code in (None, settings.model):
        return settings.model
    refuse_class(code)
    if code is None:
        raise UserError(
            f"These weights are for the network {settings.model!r}, and stored files never choose code to run.\n"
            "If you trust that code, name it with --network. From Python, `network=` also takes the Module."
        )
    if isinstance(code, str) and not names_code(code):
        raise UserError(f"Name a network's code as file.py:name or package.module:name, not {code!r}.")
    return code


def call_maker(name: str, maker: Maker, arguments: Mapping[str, Any]) -> Any:
    """An error inside the user's own code keeps its traceback."""
    for key in unknown_settings(maker, arguments) if keywords_of(maker) else ():
        raise unknown("setting", key, keywords_of(maker))
    try:
        inspect.signature(maker).bind(**arguments)
    except TypeError as error:
        raise UserError(f"{name} must be a function that returns a model, given each --model-arg: {error}.") from None
    model = maker(**arguments)
    if not callable(model):
        raise UserError(f"{name} returned a {type(model).__name__}. It must return a model(partial, image).")
    return model


def unknown_settings(maker: Maker, settings: Iterable[str]) -> list[str]:
    """A `**settings` takes any, unless they end in a checked constructor."""
    if _passes_on(maker) and not any(hasattr(constructor, "is_checked") for constructor in _constructors(maker)):
        return []
    return [key for key in settings if key not in keywords_of(maker)]


def keywords_of(maker: Maker) -> list[str]:
    """With those of its parents, as far as `**settings` passes them on."""
    names: list[str] = []
    for constructor in _constructors(maker):
        parameters = inspect.signature(constructor).parameters.values()
        names += [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        if not _passes_on(constructor):
            break
    return [name for name in names if name != "self"]


def is_checked(maker: Maker) -> bool:
    """Whether its own constructor has `@blocks.checked`."""
    return getattr(next(_constructors(maker)), "is_checked", False)


def _constructors(maker: Maker) -> Iterator[Callable[..., Any]]:
    if not isinstance(maker, type):
        return iter([maker])
    return (vars(kind)["__init__"] for kind in maker.__mro__ if "__init__" in vars(kind))


def _passes_on(function: Callable[..., Any]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in inspect.signature(function).parameters.values())


def sources_of(code: object, definitions: Sequence[Any] = ()) -> SourceFiles:
    """Of a built-in model's name, a user's `file.py:name` that has been imported, or an object from Python.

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


def spare_copy(code: _Copied) -> _Copied | None:
    """For a trial that must leave a Module itself alone. None if it holds something that cannot be copied."""
    try:
        return copy_of(code)
    except (TypeError, RuntimeError):
        return None


def refuse_class(model: object) -> None:
    if isinstance(model, type):
        raise UserError(f"{model.__name__} is a class. Pass an instance of it, such as {model.__name__}().")
