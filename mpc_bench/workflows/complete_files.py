"""Completing scans from files into files, with one model for them all."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from mpc_bench.errors import UserError, some_of
from mpc_bench.files import refuse_existing, require_writable, write_atomically
from mpc_bench.geometry.mesh import Mesh, join
from mpc_bench.ops.library import using_reference
from mpc_bench.progress import say
from mpc_bench.readers.cloud_files import READERS, encode_cloud, encode_mesh
from mpc_bench.scans.completion import Completer
from mpc_bench.scans.depth_images import DEPTH_SUFFIXES
from mpc_bench.scans.scan_files import companion, find_scans, output_names
from mpc_bench.workflows.complete import ScanJob


@dataclass
class FileJob:
    job: ScanJob
    device: torch.device
    overwrite: bool
    report: Callable[[str], None]  # told what was written, as soon as it is
    _taken: set[Path] = field(default_factory=set)  # this call's scans and results, which not even --overwrite replaces

    @cached_property
    def completer(self) -> Completer:
        completer = self.job.completer(self.device)
        if completer.reads_image and self.job.image is None:
            raise UserError("This model needs a picture of the object. Give --image, or leave out --model.")
        return completer

    def into_folder(self, paths: Sequence[Path], folder: Path, suffix: str) -> None:
        """A scan that cannot be completed is reported, and the others continue."""
        capture = self.job.capture
        suffixes = READERS if capture.intrinsics is None else DEPTH_SUFFIXES
        scans = find_scans(paths, suffixes, (capture.mask, self.job.image))
        self._taken = {scan.resolve() for scan in scans}
        _ = self.completer  # load the model now, so that its errors are not reported once for each scan
        failed = []
        for scan, name in zip(scans, output_names(scans, suffix), strict=True):
            say(f"Completing {scan}")
            try:
                self.into_file(scan, folder / name, is_one_of_many=True)
            except (OSError, UserError) as error:
                say(f"Error in {scan}: {error}")
                failed.append(scan)
        if failed:
            rest = " The others are written." if len(failed) < len(scans) else ""
            raise UserError(f"{len(failed):,} of {len(scans):,} scans failed: {some_of(failed, 10)}.{rest}")

    def into_file(self, scan: Path, out: Path, is_one_of_many: bool = False) -> None:
        """With the label "all", `out` gets the whole scene, and each object also a file of its own."""
        picture, job = out.with_name(f"{out.name}.png"), self._for(scan)
        self._require_free(out, picture)
        failed: list[int] = []
        with nullcontext() if is_one_of_many or job.capture.label == "all" else using_reference():
            if job.capture.label == "all":
                scene = job.run_scene(scan, self.completer)
                results = {out.with_stem(f"{out.stem}-{label}"): one.result for label, one in scene.objects.items()}
                self._require_free(*results)
                results[out] = _together(list(results.values()))
                drawn, failed = job.picture_of_a_scene(scene), scene.failed
            else:
                completion = job.run(job.capture.read(scan), self.completer)
                results, drawn = {out: completion.result}, job.picture(completion, self.completer)
        for path, result in results.items():
            write_atomically(
                path, encode_mesh(result) if isinstance(result, Mesh) else encode_cloud(result, out.suffix)
            )
            self._taken.add(path.resolve())
            if path != out:
                self.report(f"Wrote {_size_of(result)} to {path}.")
        write_atomically(picture, drawn)
        self.report(f"Wrote {_size_of(results[out])} to {out}, and a picture to {picture}.")
        if failed:
            raise UserError(f"These labels could not be completed: {some_of(failed, 30)}. The others are written.")

    def _for(self, scan: Path) -> ScanJob:
        """With that scan's own mask, intrinsics and photo, where a folder of them was given."""
        capture = self.job.capture
        capture = replace(capture, mask=companion(capture.mask, scan), intrinsics=companion(capture.intrinsics, scan))
        return replace(self.job, capture=capture, image=companion(self.job.image, scan))

    def _require_free(self, *paths: Path) -> None:
        for path in paths:
            if path.resolve() in self._taken:
                raise UserError(f"{path} is one of the scans, or the result of another. Write somewhere else.")
            refuse_existing(path, self.overwrite)
            require_writable(path)


def _together(results: Sequence[np.ndarray | Mesh]) -> np.ndarray | Mesh:
    """They are all clouds, or all meshes."""
    meshes = [result for result in results if isinstance(result, Mesh)]
    return join(meshes) if meshes else np.concatenate(results)


def _size_of(result: np.ndarray | Mesh) -> str:
    return f"{len(result.faces):,} triangles" if isinstance(result, Mesh) else f"{len(result):,} points"
