import numpy as np
import pytest
import trimesh
from helpers import TINY_NETWORK, run_cli, true_scores
from PIL import Image

import mpc_bench
from mpc_bench.protocol.cameras import PROTOCOL_ANGLES


@pytest.mark.parametrize("up", ["z", "y"])
def test_a_scan_anywhere_gets_the_benchmarks_completion(meshes, up):
    run_cli("build", meshes, "--out data --points 256 --image-size 32 --categories table")
    run_cli("train --data data --out runs/a --max-steps 3 --set normalise=partial", *TINY_NETWORK)
    samples = mpc_bench.load("data")
    sample, store = samples[9], samples.dataset.store
    expected = mpc_bench.load_model("runs/a")(sample["partial"][None], sample["image"][None])[0].detach().numpy()
    axes = np.eye(3) if up == "z" else np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
    np.savetxt("scan.xyz", store.partial(sample["id"], 9).astype(float) @ axes * 350 + 4e6)
    Image.fromarray(store.image(sample["id"], sample["image_view"])[..., 0]).save("photo.png")
    camera = "--camera {} {}".format(*PROTOCOL_ANGLES[sample["image_view"]])
    run_cli(f"complete scan.xyz --model runs/a --image photo.png {camera} --up {up} --out whole.npy")
    ours = (np.load("whole.npy") - 4e6) / 350 @ axes.T @ store.rig.rotations[sample["image_view"]].T
    assert true_scores(ours, expected)[1] < 2e-3
    assert Image.open("whole.npy.png").width > 400
    assert "already exists" in run_cli("complete scan.xyz --model mirror --out whole.npy", fails=True)
    assert "needs a picture" in run_cli("complete scan.xyz --model runs/a --out other.ply", fails=True)


def test_a_large_scan_and_a_model_without_images():
    points = np.random.default_rng(0).normal(size=(200_000, 3))
    np.save("big.npy", points)
    run_cli("complete big.npy --model input --out out.ply")
    kept = np.unique(trimesh.load("out.ply", process=False).vertices, axis=0)
    assert len(kept) == 819
    assert max(np.linalg.norm(points - point, axis=1).min() for point in kept[::80]) < 1e-5
    np.save("dot.npy", np.ones((50, 3)))
    assert "not all the same" in run_cli("complete dot.npy --model input --out dot.ply", fails=True)
