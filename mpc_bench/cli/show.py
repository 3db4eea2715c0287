from pathlib import Path

import click

from mpc_bench.cli import options


@click.command("show")
@options.data_argument
@click.option("--object", "--id", "name", help="The object's id or name.  [default: the first object]")
@click.option("--out", type=options.PATH, help="A PNG file.  [default: the object's name]")
@options.overwrite
def command(data: Path, name: str | None, out: Path | None, overwrite: bool) -> None:
    """Draw one object's images, partial clouds and noisy partial clouds in one picture.

    \b
    Example:
      mpc-bench show data/modelnet-mpc --object chair_0890
    """
    from mpc_bench.files import write_new
    from mpc_bench.protocol.catalogue import name_of
    from mpc_bench.reports.contact_sheet import contact_sheet
    from mpc_bench.reports.drawing import png_bytes
    from mpc_bench.shards.reader import Store

    store = Store(data)
    object_id = store.find(name) if name else store.ids[0]
    out = options.with_suffix(out or Path(f"{name_of(object_id)}.png"), ".png")
    write_new(out, png_bytes(contact_sheet(store, object_id)), overwrite)
    click.echo(f"Wrote {out}.")
