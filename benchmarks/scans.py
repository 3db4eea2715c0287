"""What is lost when a cloud must be placed without its truth, as a real scan must? On learning.py's shapes."""

from pathlib import Path

import numpy as np
import torch
from common import arguments, head, procedural_dataset, row
from learning import small_run

import mpc_bench
from mpc_bench.kernels.scores import score_pair
from mpc_bench.models.normalising import partial_frame
from mpc_bench.protocol.cameras import PROTOCOL_ANGLES
from mpc_bench.runtime.world import join_world
from mpc_bench.scans.completion import Viewpoint
from mpc_bench.workflows.completing import Job

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs/learning"))
    given = parser.parse_args()
    torch.set_num_threads(1)
    data = procedural_dataset(given.work, given.quick)
    with join_world("cpu") as world:
        by_partial = small_run(given.work, given.quick, "duinnet", normalise="partial")
        by_truth = small_run(given.work, given.quick, "duinnet")
        training, samples = mpc_bench.load(data, split="train"), mpc_bench.load(data)
        radii = [partial_frame(training[index]["partial"][None])[1].item() for index in range(0, len(training), 7)]
        print(f"The median radius of a training partial is {np.median(radii):.2f}.")

        head("Placed by", "CD", "FS")
        mean = mpc_bench.evaluate(by_truth, data, device="cpu").mean
        row("the truth, as in the benchmark", 1000 * mean.cd_l2, f"{mean.fscore:.3f}")
        ways = [("an estimate", by_truth, 0), ("the partial, in training too", by_partial, 0)]
        for name, run, error in [*ways, ("the same, with the camera 20 degrees off", by_partial, 20)]:
            completer, scores = Job(run).completer(world.device), []
            for choice in samples.interleaved():
                store = samples.dataset.store
                azimuth, elevation = PROTOCOL_ANGLES[choice.image_view]
                viewpoint = Viewpoint(azimuth + error, elevation)
                scan = store.partial(choice.id, choice.view).astype(float) * 250 + 1000
                whole = completer.complete(scan, samples.dataset.image(choice.id, choice.image_view), viewpoint)
                scores.append(score_pair((whole - 1000) / 250, store.complete(choice.id)))
            row(name, 1000 * np.mean(scores, axis=0)[0], f"{np.mean(scores, axis=0)[2]:.3f}")
