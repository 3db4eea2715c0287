"""The GPU tests and benchmarks, with no download, as one Markdown report."""

import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import torch
from common import add_networks, arguments, best_seconds, chosen_networks, head, procedural_dataset, row
from training_speed import report

import mpc_bench
from mpc_bench import ops
from mpc_bench.ops import cuda, reference
from mpc_bench.runtime.world import World, join_world


def kernels(world: World, quick: bool) -> bool:
    """Whether these equal their reference implementations at full size. The tests check the other kernels."""
    a, b = torch.rand(2, *((2, 64) if quick else (32, 2048)), 3, device=world.device)
    count, agreed = a.shape[1], True

    def milliseconds(function, *values) -> float:
        return 1000 * best_seconds(lambda: (function(*values), world.synchronize()), 3)

    head("Op, batch of 32", "Equal to the reference implementation", "Milliseconds")
    for name, *values in [
        ("nearest", a, b),
        ("knn", a[:, : count // 4].contiguous(), b, 16),
        ("fps", torch.cat([a, b], dim=1), count),
        ("fps", torch.rand(len(a), 9 * count, 3, device=world.device), count),
        ("within", a[:, : count // 4].contiguous(), b, 0.2, 32),
        ("spanning_tree", a.view(-1, count // 8, 3)),
        ("match", a, b, 0.005, 50),
    ]:
        pair = getattr(ops, name), getattr(reference, name)
        ours, theirs = (torch.cat(list(function(*values))) for function in pair)
        equal = (ours == theirs).float().mean().item()
        agreed &= equal > 0.999  # exact ties may be ordered differently
        row(f"{name}, {values[0].shape[1]:,} points", f"{equal:.3%}", milliseconds(pair[0], *values))
    row("chamfer", "", milliseconds(mpc_bench.chamfer, a, b))
    return agreed


def tests() -> bool:
    torch.cuda.empty_cache()
    options = ["-q", "--disable-warnings", "--tb=line", "-n", "logical", "--maxprocesses=8"]
    options += ["-m", "gpu and not slow and not slowest"]
    command = [sys.executable, "-m", "pytest", *options, Path(__file__).parent.parent / "tests"]
    done = subprocess.run(command, capture_output=True, text=True)
    print(f"\n```\n{done.stdout[-3000:].strip()}\n```")
    return done.returncode == 0


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    add_networks(parser)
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
        settings = {"preset": "small", "batch_size": 2} if given.quick else {"preset": "paper", "compile": True}
        report(
            procedural_dataset(Path(folder), given.quick),
            world,
            chosen_networks(given, usual=["duinnet", "cdpnet", "pcn", "frustum"]),
            settings,
            0 if given.quick else 6,
        )
        print(f"\nKernels that fell back to plain torch: {', '.join(cuda.failures) or 'none'}.")
        sound &= given.quick or tests()
    print(given.out.read_text())
    sys.exit(0 if sound and not cuda.failures else 1)
