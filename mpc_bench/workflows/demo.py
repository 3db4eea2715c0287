"""The whole pipeline on procedural shapes: build, train, score and draw."""

import math
from dataclasses import dataclass
from pathlib import Path

from mpc_bench.builder.shapes import DESIGNS, write_shapes
from mpc_bench.datasets.samples import load
from mpc_bench.errors import UserError
from mpc_bench.files import write_atomically
from mpc_bench.progress import say
from mpc_bench.protocol.catalogue import DEMO_PREFIX, UNSEEN
from mpc_bench.records.results import Result
from mpc_bench.reports.pages import report_page
from mpc_bench.runtime.world import alone
from mpc_bench.workflows.build import build
from mpc_bench.workflows.evaluate import evaluate
from mpc_bench.workflows.figure import Gallery
from mpc_bench.workflows.train import train

_TASK, _NAME = "zeroshot", "frustum-small"
_DRAWN = "airplane", "chair", "lamp", "table", "stool"


@dataclass(frozen=True)
class Demo:
    folder: Path
    shapes: int  # to train on, of each seen category
    steps: int
    views: str
    device: str | None
    overwrite: bool

    def run(self) -> list[Result]:
        """Returns the network's result, then its control's and the baselines'."""
        say("1/4 Making procedural meshes and building a dataset. The first build compiles its kernels.")
        data = build(self._write_meshes(), self.folder / "data", views=self.views, overwrite=self.overwrite)

        say("2/4 Training the small frustum network on the seen categories.")
        settings = {"preset": "small", "steps": self.steps, "name": _NAME, "out": self.folder / "run"}
        run = train("frustum", data, _TASK, device=self.device, overwrite=self.overwrite, **settings)  # type: ignore[arg-type]

        say("3/4 Scoring it on held-out shapes, beside the baselines.")
        results = [self._score(_NAME, run), self._score(f"{_NAME}-blank-image", run, "blank-image")]
        results += [self._score(name, name) for name in ("input", "mirror", "retrieval")]

        say("4/4 Drawing completions.")
        ids = load(data, _TASK).ids
        names = [next(name for name in ids if name.startswith(category)) for category in _DRAWN]
        with alone(self.device) as world:
            gallery = Gallery(["mirror", "retrieval", str(run)], data, _TASK, names)
            gallery.draw(self.folder / "completions.png", world, overwrite=True)
        write_atomically(self.folder / "report.html", report_page(results).encode())
        return results

    def _write_meshes(self) -> Path:
        meshes = self.folder / "meshes"
        if not (meshes / "airplane").is_dir() and any(self.folder.glob("[!.]*")):
            raise UserError(f"{self.folder} holds other files. Give the demo a new or empty folder.")
        earlier = list(meshes.glob(f"*/*/{DEMO_PREFIX}*.off"))
        trained_on = sum(path.parent == meshes / "airplane/train" for path in earlier)
        if (self.folder / "data").exists() and trained_on != self.shapes and not self.overwrite:
            raise UserError(f"{self.folder} holds a demo with --shapes {trained_on}. Pass --overwrite to replace it.")
        for path in earlier:  # the seed alone makes them again
            path.unlink()
        tests = math.ceil(self.shapes / 7)
        for category in DESIGNS:
            if category in UNSEEN:
                write_shapes(meshes, category, train=0, test=2 * tests)
            else:
                write_shapes(meshes, category, train=self.shapes, test=tests)
        return meshes

    def _score(self, name: str, model: str | Path, control: str | None = None) -> Result:
        out = self.folder / "results" / f"{name}.json"
        return evaluate(
            model, self.folder / "data", _TASK, control=control, device=self.device, out=out, overwrite=True
        )
