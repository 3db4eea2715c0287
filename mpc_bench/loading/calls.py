"""Which arguments a model's `forward` or `loss` gets. That follows from the names of its parameters."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from types import MethodType
from typing import Any

import torch

from mpc_bench.errors import UserError


class Call:
    """A function that uses other names than the `usual` ones gets those by position. `extras` go only by name."""

    def __init__(
        self, methods: Sequence[Callable[..., Any]], usual: Sequence[str], extras: Sequence[str], least: int
    ) -> None:
        """`methods` are the function, then those that it overrides.

        By position, it may leave out all of the usual arguments but the first `least`.
        """
        parameters, *inherited = map(_parameters_of, methods)
        self._annotations = [(each.name, str(each.annotation)) for own in (parameters, *inherited) for each in own]
        for parents in inherited:
            parameters = _passing_on(parameters, parents, [*usual, *extras])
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
                f"The model is called with ({', '.join(usual)}), or by name with any of those and of "
                f"{', '.join(extras)}. But its signature is {inspect.Signature(parameters)}."
            )

    def gets(self, name: str) -> bool:
        return name in self._by_position or name in self._by_keyword

    def requires(self, name: str) -> bool:
        return name in self._parameters and self._parameters[name].default is Parameter.empty

    def may_omit(self, name: str) -> bool:
        return name in self._parameters and self._parameters[name].default is not Parameter.empty

    def wants_a_tensor(self, name: str) -> bool:
        """Also if only a method that it overrides says so, since it may pass the argument on."""
        return any(own == name and "Tensor" in annotation for own, annotation in self._annotations)

    def __call__(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        if self._problem:
            raise UserError(self._problem)
        keywords = {name: values[name] for name in self._by_keyword}
        return function(*[values[name] for name in self._by_position], **keywords)


def methods_of(owner: Any, name: str) -> list[Callable[..., Any]]:
    """Its method of that name, then those of its parents that this overrides."""
    defined = [vars(kind)[name] for kind in type(owner).__mro__ if inspect.isfunction(vars(kind).get(name))]
    return [getattr(owner, name), *(MethodType(function, owner) for function in defined[1:])]


def _passing_on(own: list[Parameter], parents: list[Parameter], known: Sequence[str]) -> list[Parameter]:
    """An override's `**keywords` stands for what its parent names."""
    variable = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    kinds = {each.kind for each in own}
    if Parameter.VAR_KEYWORD not in kinds or not parents or any(each.name not in known for each in parents):
        return own
    named = [each for each in own if each.kind not in variable]
    passed = [each for each in parents if each.name not in {parameter.name for parameter in named}]
    if named or Parameter.VAR_POSITIONAL not in kinds:
        passed = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in passed]
    return named + passed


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
