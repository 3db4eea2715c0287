"""The files that one mesh is made of: its own, and any buffers that a glTF file keeps beside it."""

import hashlib
import posixpath
from contextlib import suppress
from pathlib import Path, PurePosixPath

from mpc_bench.builder.trees import read_source
from mpc_bench.errors import ContentError
from mpc_bench.geometry.formats import GLTF_SUFFIXES, read_mesh
from mpc_bench.geometry.mesh import Mesh


class MeshFiles:
    """Reads a mesh at `path` within a folder or zip, and hashes each file that it takes."""

    def __init__(self, source: Path, path: str) -> None:
        self._source, self._path = source, path
        self._digests: dict[str, bytes] = {}

    @property
    def sha256(self) -> str | None:
        """A hash of the files read so far. For a single file, it is that file's SHA-256."""
        digests = list(self._digests.values())
        if not digests:
            return None
        if len(digests) == 1:
            return digests[0].hex()
        own, *buffers = digests
        return hashlib.sha256(b"".join([own, *sorted(buffers)])).hexdigest()

    def read(self) -> Mesh:
        """Raises ContentError."""
        return self._parse(self._read_file(self._path))

    def hash_only(self) -> str | None:
        """What `sha256` would be after `read`, without parsing a file that can name no other."""
        with suppress(ContentError):
            content = self._read_file(self._path)
            if self._path.lower().endswith(GLTF_SUFFIXES) and b'"uri"' in content:
                self._parse(content)
        return self.sha256

    def _parse(self, content: bytes) -> Mesh:
        return read_mesh(content, PurePosixPath(self._path).suffix, self._beside)

    def _beside(self, relative_path: str) -> bytes:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(self._path), relative_path))
        if path.split("/")[0] == ".." or Path(path).anchor:
            raise ContentError("it lies outside the source")
        return self._read_file(path)

    def _read_file(self, path: str) -> bytes:
        content = read_source(self._source, path)
        self._digests[path] = hashlib.sha256(content).digest()
        return content
