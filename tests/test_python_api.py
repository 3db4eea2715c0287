import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import own_module, own_network, run_cli, train
from matplotlib.figure import Figure
from safetensors.torch import load_file

import mpc_bench
from mpc_bench.shards.manifest import read_manifest

pytestmark = pytest.mark.usefixtures("no_curves")


def test_every_name_resolves_in_a_new_process():
    code = "import mpc_bench as m; m.ops.fps, m.blocks.mlp; [getattr(m, name) for name in m.__all__]"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_reading_comparing_and_checking_results_needs_no_torch(run, data):
    mpc_bench.evaluate(run, data, out="a.json")
    mpc_bench.evaluate("mirror", data, "zeroshot", out="b.json")
    submit = "submit a.json --name N --author A --artifact hf:a/b --extra-data none --pretraining none --models one"
    commands = [
        "compare a.json b.json --paper",
        "report a.json b.json",
        submit,
        "leaderboard check",
        "leaderboard site",
    ]
    code = (
        "import sys; from mpc_bench.cli import main\n"
        f"for command in {commands}: main(command.split(), standalone_mode=False)\n"
        "assert not {'torch', 'numba'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", code], stdout=subprocess.DEVNULL).returncode == 0


def test_from_meshes_to_a_picture(meshes, data):
    built = mpc_bench.build(meshes, "data/mine", points=256, views=4, image_size=32, workers=1)
    assert read_manifest(built).fingerprint == read_manifest(data).fingerprint
    run = train("duinnet", built, "runs/a", task="zeroshot", network={"width": 16, "image_size": 32})
    model = mpc_bench.load_model(run)
    assert not any(module.training for module in model.modules())
    by_folder, by_model = mpc_bench.evaluate(run, built), mpc_bench.evaluate(model, built)
    assert (by_model.identity(), by_model.mean) == (by_folder.identity(), by_folder.mean)

    points = mpc_bench.load(built)[0]["partial"].numpy().astype(float) * 100 + 5e6
    whole = mpc_bench.complete(points, model=model)
    assert (whole.shape, whole.dtype) == ((256, 3), np.float64)
    assert np.abs(whole - 5e6).max() < 500
    figure = mpc_bench.plot(points, whole)
    assert isinstance(figure, Figure)
    assert [axes.get_title() for axes in figure.axes[:2]] == ["Input", "Completed"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    for mistake, message in ({"upp": "y"}, "Did you mean 'up'"), ({"points": 1}, "points"):
        with pytest.raises(mpc_bench.UserError, match=message):
            mpc_bench.build(meshes, "other", **mistake)


@pytest.mark.parametrize("normalise", ["truth", "partial"])
def test_a_module_trains_in_place_and_its_weights_load_into_the_bare_network(data, normalise):
    network, state = own_module(), torch.get_rng_state()
    run = train(network, data, normalise=normalise)
    assert torch.equal(torch.get_rng_state(), state)
    bare = own_module()
    bare.load_state_dict(load_file(run / "weights.safetensors"))
    torch.testing.assert_close(bare.state_dict(), network.state_dict())
    torch.testing.assert_close(mpc_bench.load_model(run).network.state_dict(), network.state_dict())
    results = [mpc_bench.evaluate(model, data, network=own_module()) for model in (network, run, "run")]
    assert len({(result.model, result.mean) for result in results}) == 1
    assert results[0].model.startswith("Net-small")
    with pytest.raises(mpc_bench.UserError, match="never choose code"):
        mpc_bench.load_model("run")


def test_natural_mistakes_name_their_cure(data):
    for call, message in [
        (lambda: train(torch.nn.Identity, data), r"such as Identity\(\)"),
        (lambda: train(own_module(), data, network={"width": 3}), "Pass them to its class"),
        (lambda: mpc_bench.evaluate(lambda partial, image, mask: partial, data), r"called with \(partial, image\)"),
    ]:
        with pytest.raises(mpc_bench.UserError, match=message):
            call()


def test_stated_training_seeds_group(data):
    scores = []
    for seed in 3, 4:
        network = own_module()
        result = mpc_bench.evaluate(
            lambda p, i, net=network: net(p, i), data, name="Mine", training_seed=seed, out=f"{seed}.json"
        )
        assert (result.seed, result.evaluation_seed, result.parameters) == (seed, 0, 75)
        scores.append(1000 * result.mean.cd_l2)
    (row,) = csv.DictReader(run_cli("compare 3.json 4.json --format csv").splitlines())
    assert float(row["supervised CD sd"]) == pytest.approx(np.std(scores, ddof=1))


def test_a_figure_of_several_users_networks(data):
    first, second = (
        own_network(),
        own_network("    def forward(self, partial, image): return self.last(self.first(partial))\n", "other.py"),
    )
    train(first, data, "a")
    train(second, data, "b")
    command = "figure a mirror b --rows 1 --out f.png --data", data
    assert "--network" in run_cli(*command, "--network", first, fails=True)
    run_cli(*command, "--ply clouds --network", second, "--network", first)
    assert len(list(Path("clouds").rglob("*.ply"))) == 5


def test_results_are_compared_and_submitted_as_by_the_commands(data):
    mirror = mpc_bench.evaluate("mirror", data, out="mirror.json")
    mpc_bench.evaluate("input", data, out="input.json")
    assert repr(mirror).endswith(f"CD {1000 * mirror.mean.cd_l2:.3f}, FS {mirror.mean.fscore:.3f}>")
    tables = mpc_bench.compare([mirror, "input.json"], rename={"input": "Nothing"}, columns="cd", decimals=1)
    command = "compare mirror.json input.json --rename input=Nothing --columns cd --decimals 1"
    assert (str(tables), tables._repr_markdown_()) == (run_cli(command), run_cli(command, "--format markdown"))
    tables.save("table.tex")
    assert Path("table.tex").read_text() == run_cli(command, "--format latex")

    declared = {"extra_data": "none", "pretraining": "none", "models": "one"}
    entry = mpc_bench.submit(mirror, name="M", authors="My lab", leaderboard="ours", **declared)
    run_cli("submit mirror.json --name M --author 'My lab' --extra-data none --pretraining none --models one")
    assert entry.read_text() == Path("leaderboard", entry.relative_to("ours")).read_text()
    with pytest.raises(mpc_bench.UserError, match="at least one"):
        mpc_bench.compare([])


def test_making_a_table_shows_nothing_in_a_notebook(data, monkeypatch):
    shown = []
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr("rich.jupyter.display", lambda segments, text: shown.append(text))
    assert "mirror" in str(mpc_bench.compare(mpc_bench.evaluate("mirror", data, limit=2)))
    assert shown == []
