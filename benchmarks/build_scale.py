"""How the build grows with workers, meshes and faces. With --full, a stand-in for all of ModelNet40 instead."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from itertools import cycle
from multiprocessing import Process
from pathlib import Path

from common import arguments, head, mpc_bench, row

from mpc_bench.protocol.catalogue import id_in_catalogue
from mpc_bench.protocol.splits import catalogue_split


def repeat(originals: Sequence[Path], folder: Path, count: int) -> Path:
    """Links under the catalogue's names."""
    for name, original in zip(list(catalogue_split())[:count], cycle(originals)):
        path = folder / f"{id_in_catalogue(name)}.off"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.hardlink_to(original)
    return folder


FORMATS = {  # a suffix, and how trimesh is asked to write it
    "OFF": ("off", {}),
    "OBJ": ("obj", {}),
    "Binary PLY": ("ply", {}),
    "Text PLY": ("ply", {"encoding": "ascii"}),
    "Binary STL": ("stl", {}),
    "Text STL": ("stl", {"file_type": "stl_ascii"}),
    "GLB": ("glb", {}),
    "glTF": ("gltf", {"embed_buffers": True}),
}


def write_torus(folder: Path, form: str, faces: int) -> None:
    import trimesh

    folder.mkdir()
    side = round((faces / 2) ** 0.5)
    torus = trimesh.creation.torus(1, 0.4, side, side, process=False)
    if form == "Text STL":  # with all 17 digits, two million faces would be past the limit on a file's size
        torus.vertices = torus.vertices.round(9)
    suffix, options = FORMATS[form]
    torus.export(folder / f"torus.{suffix}", **options)


def write_procedural(folder: Path) -> None:
    from mpc_bench.builder.shapes import DESIGNS, write_shapes

    for category in DESIGNS:
        write_shapes(folder, category, 4, 0)


def apart(function, *values) -> None:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    process = Process(target=function, args=values)
    process.start()
    process.join()


def scaling(originals: list[Path], work: Path, quick: bool) -> None:
    mpc_bench("build", originals[0].parent, "--limit", 1, "--out", work / "warm")
    head("Meshes", "Workers", "Seconds", "Peak MB of a process")
    costs = []
    for count, workers in ((2, 1), (2, 2)) if quick else ((128, 1), (1280, 1), (1280, 2)):
        meshes = repeat(originals, work / f"{count}-{workers}", count)
        costs.append(mpc_bench("build", meshes, "--workers", workers, "--out", meshes / ".data", cores=workers))
        row(count, workers, *costs[-1])
    print(f"\nTwo workers are {costs[-2].seconds / costs[-1].seconds:.2f} times as fast as one.")


def formats(work: Path, quick: bool) -> None:
    head("Format", "Faces", "MB of file", "Seconds, whole process", "Peak MB")
    for form in ["OFF"] if quick else FORMATS:
        for faces in [2000] if quick else [2000, 200_000, 2_000_000]:  # the first may compile a reader
            folder = work / f"{form}-{faces}"
            apart(write_torus, folder, form, faces)
            megabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
            row(form, f"{faces:,}", megabytes, *mpc_bench("build", folder, "--out", folder / ".data", cores=1))
            shutil.rmtree(folder)


def stand_in(originals: list[Path], work: Path, quick: bool) -> None:
    apart(write_procedural, work / "procedural")
    meshes = repeat([*originals, *sorted((work / "procedural").rglob("*.off"))], work / "all", 4 if quick else 12_311)
    head("Step", "Seconds", "Peak MB of a process")
    row("build", *mpc_bench("build", meshes, "--out", work / "data"))
    row("verify", *mpc_bench("verify", work / "data"))
    task = "supervised" if quick else "zeroshot"  # so few objects have no unseen category
    scoring = "evaluate", "--task", task, "--model", "retrieval", "--data", work / "data", "--out", work / "result.json"
    row("evaluate retrieval on zeroshot", *mpc_bench(*scoring))
    result = json.loads((work / "result.json").read_text())
    size = sum(path.stat().st_size for path in (work / "data").iterdir())
    print(
        f"\n{size / 1e9:.2f} GB. {result['samples']:,} samples, "
        f"at {1000 * result['seconds_per_sample']:.2f} ms each in the model."
    )


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("meshes", type=Path, help="a zip of OFF files")
    parser.add_argument("--full", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.unpack_archive(given.meshes, Path(folder, "meshes"))
        originals = sorted(Path(folder).rglob("*.off"))
        if given.full:
            stand_in(originals, Path(folder), given.quick)
        else:
            scaling(originals, Path(folder), given.quick)
            formats(Path(folder), given.quick)
