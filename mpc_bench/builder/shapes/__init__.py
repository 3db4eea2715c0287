"""Seeded procedural meshes under some of ModelNet's category names, for the demo, tests and benchmarks."""

import random
from pathlib import Path

from mpc_bench.builder.shapes.designs import DESIGNS
from mpc_bench.files import write_new
from mpc_bench.geometry.mesh import Mesh, join
from mpc_bench.protocol.catalogue import DEMO_PREFIX
from mpc_bench.protocol.draws import draw


def make_shape(category: str, number: int, seed: int = 0) -> Mesh:
    return join(DESIGNS[category](random.Random(draw("shape", seed, category, number))))


def to_off(mesh: Mesh) -> bytes:
    lines = ["OFF", "# A procedural shape made by mpc-bench. It is not part of ModelNet."]
    lines.append(f"{len(mesh.vertices)} {len(mesh.faces)} 0")
    lines += [f"{x:.5f} {y:.5f} {z:.5f}" for x, y, z in (mesh.vertices.round(5) + 0.0).tolist()]
    lines += [f"3 {a} {b} {c}" for a, b, c in mesh.faces.tolist()]
    return "\n".join([*lines, ""]).encode()


def write_shapes(folder: Path, category: str, train: int, test: int, seed: int = 0) -> None:
    """In Princeton's layout, `<category>/<train|test>/<name>.off`, under names that are not ModelNet's."""
    for number in range(1, train + test + 1):
        path = (
            folder / category / ("train" if number <= train else "test") / f"{DEMO_PREFIX}{category}_{number:03d}.off"
        )
        write_new(path, to_off(make_shape(category, number, seed)), overwrite=False)
