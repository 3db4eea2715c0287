"""Turn the Sweet Home 3D furniture libraries into a folder of meshes for `mpc-bench build`.

    apt-get download sweethome3d-furniture && dpkg -x sweethome3d-furniture_*.deb furniture-package
    python examples/furniture.py furniture-package furniture
    mpc-bench build furniture --config furniture/recipe.toml --out data/furniture

docs/furniture.md describes the set, and gives its credits.
"""

import csv
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import click
import numpy as np

from mpc_bench.geometry.formats import read_mesh
from mpc_bench.geometry.mesh import Mesh, clean, y_up_to_z_up
from mpc_bench.geometry.sampling import normalisation, poisson_disk
from mpc_bench.protocol.draws import draw
from mpc_bench.records.shapes import Sketch, find_likenesses, sketch

TERMS = """\
The meshes are from Sweet Home 3D's furniture libraries, which Emmanuel Puybaret of eTeks collected.
They are by Scopia Visual Interfaces Systems (CC BY 3.0), contributors to Blend Swap (CC BY 3.0 or CC0 1.0),
Andrew Kator and Jennifer Legaz (CC BY 3.0 US), and Reallusion (CC BY 3.0 US).
Credit them in anything that you make from them. credits.csv, beside the meshes, names each one's creator.
"""
RECIPE = 'unseen = ["bathroom", "lights", "vehicles"]\nvalidation_share = 0.08\n'
ONE_TEST_OBJECT_IN = 8
LICENCES = {
    "BlendSwap-CC-0": "CC0 1.0",
    "BlendSwap-CC-BY": "CC BY 3.0",
    "KatorLegaz": "CC BY 3.0 US",
    "Reallusion": "CC BY 3.0 US",
    "Scopia": "CC BY 3.0",
}
_QUARTER_TURN, _MIRROR = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), np.diag([-1, 1, 1])
TURNS = [np.linalg.matrix_power(_QUARTER_TURN, n) @ flip for n in range(4) for flip in (np.eye(3), _MIRROR)]


class Piece(NamedTuple):
    category: str
    name: str
    creator: str
    licence: str
    mesh: Mesh


def read_library(path: Path) -> Iterator[Piece]:
    with zipfile.ZipFile(path) as library:
        entries: dict[str, dict[str, str]] = {}
        catalogue = library.read("PluginFurnitureCatalog.properties").decode("latin-1")
        for key, number, value in re.findall(r"^(\w+)#(\d+)=(.*?)\s*$", catalogue, re.MULTILINE):
            entries.setdefault(number, {})[key] = value
        for entry in entries.values():
            file = PurePosixPath(entry["model"].lstrip("/"))
            mesh = as_it_stands(read_mesh(library.read(str(file)), ".obj"), entry)
            category = entry["category"].lower().replace(" ", "-")
            yield Piece(category, f"{path.stem}-{file.stem}".lower(), entry["creator"], LICENCES[path.stem], mesh)


def as_it_stands(mesh: Mesh, entry: dict[str, str]) -> Mesh:
    """Turned and stretched as the catalogue says, and then with z up."""
    mesh = clean(mesh)
    rotation = np.array(entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float).reshape(3, 3)
    vertices = (mesh.vertices[:, None] * rotation).sum(axis=2)  # `@` would round differently on another CPU
    size = np.array([entry["width"], entry["height"], entry["depth"]], float)
    extent = np.ptp(vertices, axis=0)
    vertices = (vertices - vertices.min(axis=0)) * size / np.where(extent > 0, extent, 1)
    return y_up_to_z_up(Mesh(vertices, mesh.faces))


def cloud_of(mesh: Mesh) -> np.ndarray:
    points = poisson_disk(mesh, count=2048, candidates_per_point=8, seed=0)
    center, radius = normalisation(points)
    return ((points - center) / radius).astype(np.float32)


def write_ply(path: Path, mesh: Mesh) -> None:
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex {len(mesh.vertices)}\n"
        "property float x\nproperty float y\nproperty float z\n"
        f"element face {len(mesh.faces)}\nproperty list int int vertex_indices\nend_header\n"
    )
    faces = np.pad(mesh.faces, ((0, 0), (1, 0)), constant_values=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.encode() + mesh.vertices.astype("<f4").tobytes() + faces.astype("<i4").tobytes())


def write_furniture(package: Path, out: Path) -> None:
    libraries = [path for name in LICENCES for path in package.rglob(f"{name}.sh3f")]
    if not libraries:
        raise click.ClickException(f"{package} holds none of the furniture's .sh3f files.")
    kept: list[Sketch] = []
    credits, copies = [("file", "creator", "licence")], 0
    for library in libraries:
        for piece in read_library(library):
            cloud = cloud_of(piece.mesh)
            # Many pieces come again in another colour or the other way round. Only the first is kept.
            if any(find_likenesses(kept, [(piece.name, cloud)], TURNS)):
                copies += 1
                continue
            kept.append(sketch(cloud))
            side = "train" if draw("furniture", piece.name) % ONE_TEST_OBJECT_IN else "test"
            file = f"{piece.category}/{side}/{piece.name}.ply"
            write_ply(out / file, piece.mesh)
            credits.append((file, piece.creator, piece.licence))
    (out / "recipe.toml").write_text(RECIPE)
    (out / "LICENSE.txt").write_text(TERMS)
    with (out / "credits.csv").open("w", newline="", encoding="utf-8") as table:
        csv.writer(table).writerows(credits)
    click.echo(f"Wrote {len(kept)} meshes to {out}, and left out {copies} that repeat another.")


@click.command(help=__doc__.partition("\n")[0])
@click.argument("package", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
def main(package: Path, out: Path) -> None:
    write_furniture(package, out)


if __name__ == "__main__":
    main()
