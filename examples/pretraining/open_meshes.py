"""Downloading the open meshes that `pretrained` trains on. A file that is already there is not fetched again."""

import csv
import hashlib
import io
import os
import posixpath
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

import requests

from mpc_bench.errors import ContentError, UserError
from mpc_bench.files import file_digest, write_atomically
from mpc_bench.geometry.formats import read_mesh
from mpc_bench.geometry.mesh import Mesh, y_up_to_z_up
from mpc_bench.progress import Progress

GITHUB = os.environ.get("MPC_BENCH_GITHUB_URL", "https://raw.githubusercontent.com")
DEBIAN = os.environ.get("MPC_BENCH_DEBIAN_URL", "https://deb.debian.org/debian")
FURNITURE = "pool/main/s/sweethome3d-furniture/sweethome3d-furniture_1.8-1_all.deb"
FURNITURE_SHA256 = "3ccb90c63f9525e887a767b9cd5c8b6933b8b6b2973a615a5359ee68a2118668"
HERE = Path(__file__).parent
DIGITS = 16  # of each mesh's SHA-256 in household_files.csv


class Listed(NamedTuple):
    collection: str
    path: str  # in its repository
    sha256: str  # of the glTF file followed by its buffers
    repository: str
    commit: str
    creator: str
    licence: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name.partition(".")[0].lower()


def listed_meshes() -> list[Listed]:
    with (HERE / "household_collections.csv").open(encoding="utf-8") as table:
        collections = {row["collection"]: row for row in csv.DictReader(table)}
    with (HERE / "household_files.csv").open(encoding="utf-8") as table:
        return [Listed(**collections[row["collection"]] | row) for row in csv.DictReader(table)]


def household_meshes(downloads: Path) -> Iterator[tuple[Listed, Mesh]]:
    """Each with z up."""
    listed = listed_meshes()
    pool = ThreadPoolExecutor(8)
    try:
        with Progress("Household meshes", len(listed)) as progress:
            for entry, mesh in zip(listed, pool.map(lambda entry: _mesh(entry, downloads), listed), strict=True):
                progress.advance()
                yield entry, mesh
    finally:
        pool.shutdown(cancel_futures=True)


def _mesh(entry: Listed, downloads: Path) -> Mesh:
    files = {}

    def content(relative: str) -> bytes:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(entry.path), relative))
        if path.startswith(("../", "/")):
            raise UserError(f"{entry.path} names {relative}, which lies outside {entry.repository}.")
        file = downloads / entry.collection / path
        _fetch(f"{GITHUB}/{entry.repository}/{entry.commit}/{quote(path)}", file)
        return files.setdefault(file, file.read_bytes())

    own = PurePosixPath(entry.path)
    try:
        mesh = read_mesh(content(own.name), own.suffix, content)
    except ContentError:
        mesh = None
    if mesh is None or hashlib.sha256(b"".join(files.values())).hexdigest()[:DIGITS] != entry.sha256:
        raise UserError(f"{' or '.join(map(str, files))} has the wrong checksum. Remove it, and run this again.")
    return y_up_to_z_up(mesh)


def unpack_furniture(downloads: Path, out: Path) -> None:
    """The libraries in Debian's package, which is an `ar` archive that ends with a tar file."""
    package = downloads / PurePosixPath(FURNITURE).name
    _fetch(f"{DEBIAN}/{FURNITURE}", package)
    if file_digest(package) != FURNITURE_SHA256:
        raise UserError(f"{package} has the wrong checksum. Remove it, and run this again.")
    content = package.read_bytes()
    start = content.index(b"data.tar.xz") + 60  # the length of a member's header
    out.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=io.BytesIO(content[start:])) as archive:
        for member in archive:
            if member.isfile() and member.name.endswith(".sh3f"):
                (out / PurePosixPath(member.name).name).write_bytes(archive.extractfile(member).read())


def _fetch(url: str, file: Path) -> None:
    if file.is_file():
        return
    try:
        response = requests.get(url, timeout=60)
        response.raise_for_status()
    except requests.RequestException as error:
        raise UserError(f"Cannot download {url}: {error}.\nRun this again, or save that file as {file}.") from error
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, response.content)
