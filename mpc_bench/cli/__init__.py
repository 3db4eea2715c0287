"""The command line: a thin file for each command. Each imports what it needs when it runs, so help is instant."""

import atexit
import gc
import io
import sys
from typing import Any

import click

from mpc_bench import __version__
from mpc_bench.cli import (
    benchmark,
    build,
    compare,
    complete,
    demo,
    evaluate,
    export,
    figure,
    import_,
    import_checkpoint,
    inspect,
    leaderboard,
    models,
    predict,
    report,
    robustness,
    share,
    show,
    submit,
    train,
    verify,
)
from mpc_bench.cli.failures import explain


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def invoke(self, ctx: click.Context) -> Any:
        for stream in sys.stdout, sys.stderr:  # a name that the terminal cannot show must not end a command
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BaseException as error:
            message = explain(error, ctx.invoked_subcommand)
            if message is None:
                raise
            raise click.ClickException(message) from None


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


def run() -> None:
    """The entry point of the `mpc-bench` program."""
    gc.set_threshold(100_000)  # importing torch creates half a million objects, and none of them is garbage
    atexit.register(_skip_the_last_collection)
    main(prog_name="mpc-bench")


def _skip_the_last_collection() -> None:
    if "triton" not in sys.modules:  # which since 3.9 would print a page about the objects that are left
        gc.freeze()


for _module in (
    *(demo, build, inspect, verify, show, models, train, evaluate, predict, benchmark, compare, figure, report),
    *(robustness, share, submit, leaderboard, complete, import_checkpoint, import_, export),
):
    main.add_command(_module.command)
