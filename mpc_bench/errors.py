"""Problems that the user can fix. The command line prints them without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(ValueError):
    """A problem with the arguments or files that you gave. The message says what is wrong and how to fix it.

    It is a `ValueError`. The command line prints its message without a traceback. An exception inside your own network
    keeps its type and its traceback. Ctrl-C or SIGTERM saves the work and raises `KeyboardInterrupt` instead.

    Example:
        >>> import mpc_bench
        >>> try:
        ...     mpc_bench.evaluate("mirror", "data/modelnet-mpc", "zeroshoot")
        ... except mpc_bench.UserError as error:
        ...     print(error)
        Unknown task 'zeroshoot'. Did you mean 'zeroshot'?
    """


class ContentError(UserError):
    """A file's content cannot be used. The message gives only the reason, and the caller adds the file's name."""


class NewerFormatError(UserError):
    """A later release wrote the file, which may be perfectly good. No option replaces it."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a mistyped name, with the nearest match or else the choices."""
    choices = sorted(known)
    near = get_close_matches(name, choices, n=1)
    advice = f"Did you mean {near[0]!r}?" if near else f"Choose from {some_of(choices, 12)}."
    return UserError(f"Unknown {kind} {name!r}. {advice}")


def some_of(names: Sequence[object], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


class Stopped(KeyboardInterrupt):
    """A signal stopped the work, after it was saved. This is not an Exception, so it also ends a caller's loop."""
