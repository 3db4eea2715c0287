"""Runs on the Hugging Face Hub, named as `hf:owner/name` or `hf:owner/name@revision`."""

import re
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from mpc_bench.errors import UserError

PREFIX = "hf:"
REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"
# What a shared run holds. Nothing else of a repository is fetched, and nothing of it is run unless the user names it.
_FILES = ["run.json", "weights.safetensors", "shapes.npz", "source/*"]


def names_the_hub(name: str) -> bool:
    return name.startswith(PREFIX) and "/" in name and not Path(name).exists()


@cache
def download_run(name: str) -> Path:
    """The run's folder in the user's cache. Without a network, that is the copy which was last fetched."""
    match = re.fullmatch(rf"{PREFIX}({REPOSITORY})(?:@(\w[\w./-]*))?", name, re.ASCII)
    if not match:
        raise UserError(f"Name a run on the Hugging Face Hub as hf:owner/name or hf:owner/name@revision, not {name!r}.")
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise UserError('A run from the Hub needs `pip install ".[hub]"` in the mpc-bench folder.') from None
    from platformdirs import user_cache_path

    repository, revision = match.groups()
    try:
        snapshot = Path(snapshot_download(repository, revision=revision, allow_patterns=_FILES))
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot get {name} from the Hugging Face Hub ({type(error).__name__}).\n"
            "Check its name and your network. For a private repository, run `hf auth login` first."
        ) from error
    if not (snapshot / _FILES[0]).is_file():
        raise UserError(f"{name} is not a run: it has no {_FILES[0]}. `mpc-bench share` writes the folder to upload.")

    # The Hub's cache holds links to files that are named by their hashes, where a source file has no neighbours.
    folder = user_cache_path("mpc-bench") / "hub" / snapshot.name[:12] / repository
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
            copy = Path(shutil.copytree(snapshot, Path(draft, "run")))
            with suppress(OSError):  # another process has just put the same there
                copy.rename(folder)
    return folder
