"""The command line: a thin file for each command. Each imports what it needs when it runs, so help is instant."""

import errno
from typing import Any

import click

from mpc_bench import __version__
from mpc_bench.cli import (
    build,
    compare,
    complete,
    demo,
    evaluate,
    export,
    figure,
    import_,
    inspect,
    leaderboard,
    predict,
    report,
    show,
    submit,
    train,
    verify,
)
from mpc_bench.errors import UserError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            if not (error.filename or full):
                raise
            cure = "Make room, then run the same command again." if full else "Check the path and its rights."
            raise click.ClickException(f"{error.filename or 'Cannot write'}: {error.strerror}. {cure}") from None


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True},
)
@click.version_option(__version__, prog_name="mpc-bench")
def main() -> None:
    """Build ModelNet-MPC, then train and score image-guided point cloud completion on it.

    \b
    Example:
      mpc-bench demo
    """


for _module in (
    *(demo, build, inspect, verify, show, train, evaluate, predict, compare, figure, report),
    *(submit, leaderboard, complete, import_, export),
):
    main.add_command(_module.command)
