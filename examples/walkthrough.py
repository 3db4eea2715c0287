"""From meshes to a completed scan, in Python alone. It writes under walkthrough/.

python examples/walkthrough.py my-meshes 200
"""

import sys

import mpc_bench

if __name__ == "__main__":  # building starts other processes
    meshes, steps = sys.argv[1], int(sys.argv[2])
    data = mpc_bench.build(meshes, "walkthrough/data")

    def show(step, values):
        if "val/cd_l2" in values:
            print(f"Step {step}: validation CD {1000 * values['val/cd_l2']:.2f}")

    recipe = {"preset": "small", "steps": steps, "schedule": "cosine", "normalise": "partial"}
    run = mpc_bench.train("duinnet", data, out="walkthrough/run", callback=show, **recipe)
    model = mpc_bench.load_model(run)
    for scored in "mirror", model:
        result = mpc_bench.evaluate(scored, data, limit=128)
        print(f"{result.model}: CD {1000 * result.mean.cd_l2:.2f}, F-score {result.mean.fscore:.3f}")

    # A test sample stands in for a scan and its photo. Its camera looks from +z, with y up: that is azimuth -90.
    sample = mpc_bench.load(data)[0]
    whole = mpc_bench.complete(sample["partial"], sample["image"], model=model, camera=(-90, 0), up="y")
    figure = mpc_bench.plot(sample["partial"], whole, sample["complete"], labels=["Completed", "Ground truth"], up="y")
    figure.savefig("walkthrough/completed.png")
