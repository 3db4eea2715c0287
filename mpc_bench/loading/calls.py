"""Which arguments a model's `forward` or `loss` gets. That follows from the names of its parameters."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

import torch

from mpc_bench.errors import UserError


class Call:
    """A function that uses other names than the `usual` ones gets those by position. `extras` go only by name."""

    def __init__(self, function: Callable[..., Any], usual: Sequence[str], extras: Sequence[str], least: int) -> None:
        """By position, a function may leave out all of the usual arguments but the first `least`."""
        parameters = _parameters_of(function)
        self._parameters = {parameter.name: parameter for parameter in parameters}
        self._by_position: list[str] = []
        self._by_keyword: list[str] = []

        slots = [each for each in parameters if each.name not in extras and each.kind < Parameter.KEYWORD_ONLY]
        goes_by_name = all(each.name in usual for each in slots[: len(usual)])
        waiting, is_in_order, lacks_one = [] if goes_by_name else list(usual), True, False
        for parameter in parameters:
            is_in_order &= parameter.kind < Parameter.KEYWORD_ONLY
            if parameter.kind is Parameter.VAR_POSITIONAL:
                self._by_position += waiting
                waiting = []
            elif parameter.name in extras or (goes_by_name and parameter.name in usual):
                (self._by_position if is_in_order else self._by_keyword).append(parameter.name)
            elif waiting and is_in_order:
                self._by_position.append(waiting.pop(0))
            else:
                lacks_one |= parameter.default is Parameter.empty and parameter.kind is not Parameter.VAR_KEYWORD
                is_in_order = False

        # Raised only at a call, since a network that is merely scored may have a `loss` of any kind.
        self._problem = None
        if lacks_one or len(usual) - len(waiting) < least:
            self._problem = (
                f"The model is called with ({', '.join(usual)}), or with whichever it names of those and of "
                f"{', '.join(extras)}. It takes {inspect.Signature(parameters)}."
            )

    def gets(self, name: str) -> bool:
        return name in self._by_position or name in self._by_keyword

    def requires(self, name: str) -> bool:
        return name in self._parameters and self._parameters[name].default is Parameter.empty

    def annotation(self, name: str) -> str:
        return str(self._parameters[name].annotation) if name in self._parameters else ""

    def __call__(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        if self._problem:
            raise UserError(self._problem)
        keywords = {name: values[name] for name in self._by_keyword}
        return function(*[values[name] for name in self._by_position], **keywords)


def _parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    if isinstance(function, torch.ScriptMethod | torch.jit.ScriptFunction):
        arguments = [argument for argument in function.schema.arguments if argument.name != "self"]  # type: ignore[union-attr]
        defaults = [
            argument.default_value if argument.has_default_value() else Parameter.empty for argument in arguments
        ]
        return [
            Parameter(argument.name, Parameter.POSITIONAL_OR_KEYWORD, default=default)
            for argument, default in zip(arguments, defaults, strict=True)
        ]
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # written in C
        return [Parameter("arguments", Parameter.VAR_POSITIONAL)]
