"""Checking a network's settings, which are its constructor's keywords."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar, cast, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from mpc_bench.errors import UserError, unknown

Count = Annotated[int, Field(ge=1)]
_Constructor = TypeVar("_Constructor", bound=Callable[..., None])


def checked(constructor: _Constructor) -> _Constructor:
    """Decorates a network's `__init__`, so that each argument is checked against its annotation and converted to it.

    For example, a list from a config file becomes a tuple. A bad value or an unknown keyword raises `UserError`. A run
    of such a network also records the settings that are left at their defaults.

    Args:
        constructor: The `__init__` method, with type annotations.

    Returns:
        The same method, with the checks.

    Example:
        >>> import torch
        >>> import mpc_bench
        >>> from mpc_bench import blocks
        >>> class Network(torch.nn.Module):
        ...     @blocks.checked
        ...     def __init__(self, width: blocks.Count = 64):
        ...         super().__init__()
        >>> Network(width=0)
        Traceback (most recent call last):
        mpc_bench.errors.UserError: Bad setting: width: input should be greater than or equal to 1.
    """

    @functools.wraps(constructor)
    def checking(*arguments: Any, **keywords: Any) -> None:
        signature = inspect.signature(constructor)
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
            for name in sorted(keywords.keys() - signature.parameters.keys()):
                raise unknown("setting", name, list(signature.parameters)[1:])
        bound = signature.bind(*arguments, **keywords)
        bound.arguments.update(converted(constructor, bound.arguments))
        constructor(*bound.args, **bound.kwargs)

    vars(checking)["is_checked"] = True
    return cast("_Constructor", checking)


def require(holds: object, rule: str) -> None:
    """Checks a rule on a network's settings that their annotations cannot express.

    Args:
        holds: Whether the rule holds. If not, it raises `UserError`.
        rule: The rule in words, for the error message.

    Example:
        >>> import mpc_bench
        >>> from mpc_bench import blocks
        >>> width, heads = 30, 4
        >>> blocks.require(width % heads == 0, "heads must divide width")
        Traceback (most recent call last):
        mpc_bench.errors.UserError: Bad setting: heads must divide width.
    """
    if not holds:
        raise UserError(f"Bad setting: {rule}.")


def converted(constructor: Callable[..., None], settings: Mapping[str, Any]) -> dict[str, Any]:
    values, annotations = dict(settings), get_type_hints(constructor, include_extras=True)
    for name, parameter in inspect.signature(constructor).parameters.items():
        if name in values and name in annotations and parameter.kind is not parameter.VAR_KEYWORD:
            try:
                values[name] = _adapter(annotations[name]).validate_python(values[name])
            except ValidationError as error:
                problem = error.errors()[0]["msg"]
                raise UserError(f"Bad setting: {name}: {problem[0].lower()}{problem[1:]}.") from None
    return values


@functools.cache
def _adapter(annotation: Any) -> TypeAdapter:
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True)
    return TypeAdapter(annotation, config=config)
