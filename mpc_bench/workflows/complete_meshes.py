"""Completing scans from files into meshes."""

from pathlib import Path

from mpc_bench.errors import UserError, some_of
from mpc_bench.files import write_atomically
from mpc_bench.geometry.mesh import Mesh, join
from mpc_bench.ops.library import using_twins
from mpc_bench.readers.cloud_files import encode_mesh
from mpc_bench.workflows.complete import Completion
from mpc_bench.workflows.complete_files import FileJob


class MeshFileJob(FileJob):
    def into_file(self, scan: Path, out: Path) -> None:
        picture, job = out.with_name(f"{out.name}.png"), self._for(scan)
        self._require_free(out, picture)
        failed: list[int] = []
        with using_twins():
            if job.capture.label == "all":
                scene = job.run_scene(scan, self.completer)
                meshes = {out.with_stem(f"{out.stem}-{label}"): _mesh(one) for label, one in scene.objects.items()}
                self._require_free(*meshes)
                meshes[out] = join(meshes.values())
                drawn, failed = job.picture_of_a_scene(scene), scene.failed
            else:
                completion = job.run(job.capture.read(scan), self.completer)
                meshes, drawn = {out: _mesh(completion)}, job.picture(completion, self.completer)
        for path, mesh in meshes.items():
            write_atomically(path, encode_mesh(mesh))
            self._taken.add(path.resolve())
            if path != out:
                self.report(f"Wrote {len(mesh.faces):,} triangles to {path}.")
        write_atomically(picture, drawn)
        self.report(f"Wrote {len(meshes[out].faces):,} triangles to {out}, and a picture to {picture}.")
        if failed:
            raise UserError(f"These labels could not be completed: {some_of(failed, 30)}. The others are written.")


def _mesh(completion: Completion) -> Mesh:
    assert completion.faces is not None
    return Mesh(completion.points, completion.faces)
