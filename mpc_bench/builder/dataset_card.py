"""The README of a built dataset: what it holds, how it was made, and its terms."""

import json
import re
from pathlib import Path

from mpc_bench.files import is_sealed, sealed, write_atomically
from mpc_bench.protocol.catalogue import CATEGORY_SIZES, category_of, name_of
from mpc_bench.shards.manifest import Manifest

CARD = "README.md"
_ACADEMIC = (
    "ModelNet40 (Wu et al. 2015) is for academic research only, and its meshes belong to their makers. "
    "The same holds for this dataset, and for weights that are trained on it."
)
_OF_THE_SOURCE = "It falls under the terms of the files that it was made from, which mpc-bench does not know."
_SOURCES = {
    "modelnet40": ("built from the ModelNet40 archive", _ACADEMIC),
    "authors": ("imported from ModelNet-MPC (Liu et al., arXiv 2407.07374)", _ACADEMIC),
    "demo": ("built from mpc-bench's procedural shapes", "The shapes are under the MIT licence, as mpc-bench is."),
    "meshes": ("built from meshes", _OF_THE_SOURCE),
    "derived": ("imported from files in the layout of ModelNet-MPC", _OF_THE_SOURCE),
}


def write_card(folder: Path, manifest: Manifest, source: Path) -> None:
    """Writes the card, quoting any licence file in `source`. A README that someone has edited is left alone."""
    path = folder / CARD
    old = path.read_bytes() if path.is_file() else None
    if old is not None and not is_sealed(old):
        return
    licence = next((file for file in sorted(source.glob("LICEN[CS]E*")) if file.is_file()), None)
    terms = licence.read_text(encoding="utf-8-sig", errors="replace") if licence else None
    content = sealed(_card(manifest, terms).encode())
    if content != old:
        write_atomically(path, content)


def _card(manifest: Manifest, terms: str | None) -> str:
    how, usual_terms = _SOURCES[manifest.origin]
    ids = [entry.id for entry in manifest.objects]
    is_named_as_there = any(
        category_of(i) in CATEGORY_SIZES and re.fullmatch(r"[a-z_]+_\d{4}", name_of(i)) for i in ids
    )
    if usual_terms == _OF_THE_SOURCE and is_named_as_there:
        usual_terms += f" Some of those files are named like ModelNet40's objects. {_ACADEMIC}"
    categories, views = len(set(map(category_of, ids))), len(manifest.recipe.rig().rotations)
    tasks = [
        f"| {task} | {len(lists.train):,} | {len(lists.val):,} | {len(lists.test):,} |"
        for task, lists in manifest.tasks.items()
    ]
    recipe = [
        f"{key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in manifest.recipe.model_dump(mode="json").items()
    ]
    use_of_the_recipe = "Save these lines as a file, and give it to `mpc-bench build --config` with the same meshes."
    if manifest.origin in ("authors", "derived"):
        use_of_the_recipe = "These describe the imported samples, and cannot make them again."
    blocks = [
        "---\ntags: [point-cloud, point-cloud-completion, mpc-bench]\n---",
        "# A dataset for point cloud completion",
        f"It was {how} by {manifest.written_by}, with protocol version {manifest.protocol_version}. "
        f"It has {len(ids):,} objects of {categories:,} categories. Each has a complete cloud, and a partial cloud "
        f"and an image from each of {views} views. Give this folder as `--data` to any command of mpc-bench, "
        "whose docs/formats.md describes it.",
        "\n".join(["| Task | Training objects | Validation | Test |", "|:--|--:|--:|--:|", *tasks]),
        "Scores are comparable only on datasets that have the same benchmark key.",
        _indented(f"benchmark key: {manifest.benchmark_key}", f"fingerprint:   {manifest.fingerprint}"),
        "## Recipe",
        use_of_the_recipe,
        _indented(*recipe),
        "## Terms",
        usual_terms if terms is None else "The licence file beside its meshes says:",
    ]
    if terms is not None:
        blocks += [_indented(*terms.strip().splitlines()), *([_ACADEMIC] if usual_terms == _ACADEMIC else [])]
    return "\n\n".join(blocks) + "\n"


def _indented(*lines: str) -> str:
    """A Markdown code block, so that a user's text is not read as markup."""
    return "\n".join(f"    {line}".rstrip() for line in lines)
