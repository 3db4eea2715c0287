"""Does the cost of training and scoring grow linearly with the points? Each `small` network, at two sizes of cloud.

The input and the ground truth both grow 8 times, so a linear cost gives a ratio of at most 8.
"""

import tempfile
from pathlib import Path

import torch
from common import add_networks, arguments, chosen_networks, head, row
from training_speed import scoring_rate, training_rate

from mpc_bench.builder.build import build
from mpc_bench.builder.shapes import write_shapes
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.runtime.world import alone
from mpc_bench.training.trainer import Trainer

if __name__ == "__main__":
    parser = arguments(__doc__)
    add_networks(parser)
    parser.add_argument("--seconds", type=float, default=1, help="of each training that is timed")
    parser.add_argument("--device")
    given = parser.parse_args()
    torch.set_num_threads(1)
    sizes, seconds = ((256, 2048), 0) if given.quick else ((2048, 16384), given.seconds)
    with alone(given.device) as world, tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        write_shapes(work / "meshes", "chair", 12, 2)
        for points in sizes:
            build(work / "meshes", work / str(points), Recipe(points=points, views=8))
        head("Network", f"Training at {sizes[1]:,} points", "Times the cost", "Scoring", "Times the cost")
        for name in chosen_networks(given):
            settings = resolve_settings({"model": name, "preset": "small", "batch_size": 4})
            trainers = [Trainer(settings, open_dataset(work / str(points)), world) for points in sizes]
            sparse, dense = ((training_rate(each, seconds), scoring_rate(each, seconds / 2)) for each in trainers)
            row(name, dense[0], sparse[0] / dense[0], dense[1], sparse[1] / dense[1])
