"""`mpc_bench.emd` beside SciPy's exact assignment and MSN's auction, on one core. The ground truth is a sphere."""

import torch
from common import arguments, head, row, timed

import mpc_bench
from mpc_bench.evaluation.metrics import exact_emd
from mpc_bench.ops.distances import auction_emd

MOST_FOR_SCIPY = 2048  # points; its time grows with their cube


def sphere(count: int) -> torch.Tensor:
    return torch.nn.functional.normalize(torch.randn(count, 3), dim=1) / 2


def value_and_milliseconds(distance, a: torch.Tensor, b: torch.Tensor) -> tuple[str, str]:
    value, seconds = timed(distance, a, b)
    return f"{float(value):.5f}", f"{1000 * seconds:,.0f}"


if __name__ == "__main__":
    given = arguments(__doc__).parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    mpc_bench.emd(sphere(9), sphere(9))
    exact_emd(sphere(9), sphere(9))
    head("Prediction", "Points", "`emd`", "ms", "Exact", "ms", "`auction_emd`")
    for count in [64] if given.quick else [2048, 16384]:
        ground_truth = sphere(count)
        predictions = {
            "Another sampling": sphere(count),
            "A small blob": 0.05 * torch.randn(count, 3),
            "One side, 8 times over": ground_truth[ground_truth[:, 0].topk(count // 8).indices].repeat(8, 1),
        }
        for name, cloud in predictions.items():
            exact = value_and_milliseconds(exact_emd, cloud, ground_truth) if count <= MOST_FOR_SCIPY else ("", "")
            cut_short = float(auction_emd(cloud[None], ground_truth[None]))
            ours = value_and_milliseconds(mpc_bench.emd, cloud, ground_truth)
            row(name, f"{count:,}", *ours, *exact, f"{cut_short:.5f}")
