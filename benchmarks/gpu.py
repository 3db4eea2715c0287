"""The GPU tests and benchmarks, with no download, as one Markdown report. Each part has a share of 8 minutes."""

import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path
from statistics import median

import torch
from common import arguments, best_seconds, head, procedural_dataset, row

import mpc_bench
from mpc_bench import ops
from mpc_bench.ops import cuda, twins
from mpc_bench.records.runs import read_run
from mpc_bench.records.tensor_files import read_curves
from mpc_bench.runtime.world import World, join_world


def cdist_chamfer(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    distances = torch.cdist(a, b)
    return distances.amin(dim=2).square().mean(dim=1) + distances.amin(dim=1).square().mean(dim=1)


def kernels(world: World, quick: bool) -> bool:
    """Whether every kernel gave its twin's values."""
    a, b = torch.rand(2, *((2, 64) if quick else (32, 2048)), 3, device=world.device)
    count, agreed = a.shape[1], True

    def milliseconds(function, *values) -> float:
        return 1000 * best_seconds(lambda: (function(*values), world.synchronize()), 2)

    head("Op, batch of 32", "Equal to its twin", "Ours, ms", "Twin, ms", "Times as fast")
    for name, *values in [
        ("nearest", a, b),
        ("knn", a[:, : count // 4].contiguous(), b, 16),
        ("fps", torch.cat([a, b], dim=1), count),
        ("spanning_tree", a.view(-1, count // 8, 3)),
        ("match", a, b, 0.005, 50),
    ]:
        pair = getattr(ops, name), getattr(twins, name)
        ours, theirs = (torch.cat(list(function(*values))) for function in pair)
        equal = (ours == theirs).float().mean().item()
        agreed &= equal > 0.999  # exact ties may be ordered differently
        ours, theirs = (milliseconds(function, *values) for function in pair)
        row(name, f"{equal:.3%}", ours, theirs, theirs / ours)
    ours, theirs = milliseconds(mpc_bench.chamfer, a, b), milliseconds(cdist_chamfer, a, b)
    row("chamfer, against torch.cdist", "", ours, theirs, theirs / ours)
    return agreed


def networks(world: World, work: Path, quick: bool) -> None:
    data = procedural_dataset(work, quick)
    on_gpu = world.device.type == "cuda"
    head(
        "Network",
        "Steps",
        "First loss",
        "Last loss",
        "Held-out CD",
        "Training samples/s",
        "Evaluation samples/s",
        "Peak GB",
    )
    for model in "duinnet", "cdpnet":
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        budget = {"preset": "small", "minutes": 0.01} if quick else {"preset": "paper", "minutes": 1}
        run = read_run(mpc_bench.train(model, data, out=work / model, device=world.device, **budget))
        settings, steps = run.settings, run.steps
        curves = read_curves(work / model)
        # The median between logged steps has loading in it, but not compiling, nor this tiny epoch's validation.
        rates = [(b - a) * settings.batch_size / (end - start) for (a, start), (b, end) in pairwise(curves["seconds"])]
        rate = median(rates or [float("nan")])
        began = time.monotonic()
        result = mpc_bench.evaluate(work / model, data, batch_size=settings.batch_size, device=world.device)
        speed, peak = (
            result.samples / (time.monotonic() - began),
            torch.cuda.max_memory_allocated() / 1e9 if on_gpu else 0.0,
        )
        losses = (f"{curves['loss/total'][at][1]:.3f}" for at in (0, -1))
        row(model, steps, *losses, 1000 * result.mean.cd_l2, f"{rate:,.0f}", f"{speed:,.0f}", peak)


def tests() -> bool:
    torch.cuda.empty_cache()
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", str(Path(__file__).parent.parent / "tests")]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=170)
    except subprocess.TimeoutExpired:
        print("\nThe GPU tests did not end within 170 seconds.")
        return False
    print(f"\n```\n{done.stdout[-3000:].strip()}\n```")
    return done.returncode == 0


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    given = parser.parse_args()
    if not torch.cuda.is_available() and not given.quick:
        sys.exit("There is no CUDA device. With --quick this runs on the CPU, to check the script itself.")
    with (
        join_world(None) as world,
        tempfile.TemporaryDirectory() as folder,
        given.out.open("w", buffering=1) as file,
        redirect_stdout(file),
    ):
        print(f"# {world.device_name()}, torch {torch.__version__}")
        sound = kernels(world, given.quick)
        networks(world, Path(folder), given.quick)
        print(f"\nKernels that fell back to their twins: {', '.join(cuda.failures) or 'none'}.")
        sound &= given.quick or tests()
    print(given.out.read_text())
    sys.exit(0 if sound and not cuda.failures else 1)
