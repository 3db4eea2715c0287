"""Released checkpoints. The fixtures have mock weights, and the outputs that the authors' code gave from them."""

import inspect
import json
import pickle
import re
import runpy
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from mpc_bench.baselines import network_class
from mpc_bench.errors import UserError
from mpc_bench.importing import convert
from mpc_bench.importing.checkpoint_files import Checkpoint

FIXTURES = {
    "pointr-pcn": (16384, "zeros"),
    "pointr-shapenet55": (8192, None),
    "adapointr-pcn": (16384, "zeros"),
    "snowflakenet-pcn": (16384, "resampled"),
    "seedformer-pcn": (16384, "repeat"),
    "grnet-pcn": (16384, "zeros"),
    "xmfnet-vipc": (2048, "vipc_kernel"),
    "egiinet-vipc": (2048, "vipc_kernel"),
}


@pytest.fixture(scope="module")
def fixtures(reference_files):
    return reference_files / "checkpoints"


def network_of(converted, model):
    kind = network_class(model)
    sizes = {"points": converted.points, "partial_points": converted.partial_points}
    network = kind(
        **{key: sizes[key] for key in sizes.keys() & inspect.signature(kind).parameters}, **converted.settings
    )
    network.load_state_dict(converted.weights)
    return network.eval()


def hausdorff(a, b):
    return max(KDTree(a).query(b)[0].max(), KDTree(b).query(a)[0].max())


def draw_that_picks(rows):
    """GRNet's, from the authors' rows: the input's 2,048, and then a cube for each upper corner."""
    x, y, z = np.array(np.unravel_index((rows - 2048).clip(0), (64, 64, 64))) - 1
    draw = torch.zeros(1, 63**3 + 2048)
    draw[0, np.where(rows < 2048, 63**3 + rows, (x * 63 + y) * 63 + z)] = 1
    return draw


@pytest.mark.slow
@pytest.mark.parametrize("name", FIXTURES)
def test_a_converted_network_gives_its_authors_outputs(name, fixtures):
    model, trained_on = name.split("-")
    torch.save(runpy.run_path(fixtures / "weights.py")["checkpoint"](fixtures / f"{name}.json"), "released.pth")
    converted = convert("released.pth", model, trained_on)
    assert (converted.points, converted.padding) == FIXTURES[name]
    network, arrays = network_of(converted, model), np.load(fixtures / f"{name}.npz")
    for case in "", "2":
        inputs = [torch.from_numpy(arrays[f"partial{case}"])]
        if trained_on == "vipc":
            inputs.append(torch.from_numpy(arrays[f"image{case}"]).permute(2, 0, 1)[None] / 255)
        if model == "grnet":
            network.fixed_draw = draw_that_picks(arrays[f"draw{case}"].astype(int))
        with torch.no_grad():
            output = network(*inputs).numpy()
        assert output.shape == arrays[f"output{case}"].shape
        assert hausdorff(output[0], arrays[f"output{case}"][0]) < 2e-4


@pytest.fixture(scope="module")
def zeros(fixtures):
    """A fixture's state dict, with other `sizes` in place of those, and without the keys that match `without`."""

    def make(name, sizes=(), without="^$"):
        entries = json.loads((fixtures / f"{name}.json").read_text())["entries"]
        return {
            entry["key"]: torch.zeros(()).expand([dict(sizes).get(size, size) for size in entry["shape"]])
            for entry in entries
            if not re.search(without, entry["key"])
        }

    return make


def converted_from(content, model, trained_on):
    torch.save(content, "released.pth")
    return convert("released.pth", model, trained_on)


NARROW_POINTR = {384: 24, 768: 48, 1152: 72, 1024: 40, 1027: 43, 1411: 67, 386: 26, 387: 27}
NARROW_SNOWFLAKE = {32: 2, 64: 4, 128: 8, 131: 11, 256: 16, 259: 19, 384: 24, 512: 32, 640: 40, 768: 48, 8: 4}


@pytest.mark.parametrize(
    ("name", "sizes", "without", "trained_on", "points", "settings"),
    [
        (
            "pointr-shapenet55",
            NARROW_POINTR,
            r"coder\.[3-7]\.",
            "shapenet34",
            8192,
            {"width": 24, "code_width": 40, "position_width": 128, "queries": 96, "decoder_depth": 3},
        ),
        (
            "adapointr-pcn",
            NARROW_POINTR | {96: 48},
            r"blocks\.[2-7]\.",
            "projected-shapenet55",
            8192,
            {"centers": [256, 128], "queries": 512, "hidden_width": 512, "encoder_depth": 2},
        ),
        ("snowflakenet-pcn", NARROW_SNOWFLAKE, "^$", "shapenet34", 8192, {"factors": [1, 4, 4], "seeds": 16}),
        ("seedformer-pcn", NARROW_SNOWFLAKE, "^$", "shapenet55", 8192, {"factors": [1, 4, 4], "width": 8}),
        (
            "grnet-pcn",
            {32: 2, 64: 4, 128: 8, 256: 16, 16384: 1024, 2048: 10, 1792: 112, 448: 28, 112: 7, 24: 6},
            "num_batches_tracked",
            "pcn",
            4096,
            {"width": 2, "code_width": 10, "children": 2},
        ),
        ("xmfnet-vipc", {512: 20}, "^$", "vipc", 2048, {"hidden_width": 20, "raw_pixels": True}),
        ("egiinet-vipc", {512: 20}, r"blocks\.[3-5]\.", "vipc", 2048, {"hidden_width": 20, "depth": 3}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sizes_come_from_the_files_shapes(zeros, name, sizes, without, trained_on, points, settings):
    model = name.partition("-")[0]
    converted = converted_from(zeros(name, sizes, without), model, trained_on)
    assert converted.points == points
    assert converted.settings.items() >= settings.items()
    assert network_of(converted, model).points == points  # and it loads every weight


def test_layers_that_the_authors_never_call_are_dead_and_may_be_absent(zeros):
    state = zeros("pointr-pcn", NARROW_POINTR, r"coder\.[2-7]\.")
    dead = converted_from({"base_model": state}, "pointr", "pcn").dead
    assert dead == sorted(key for key in state if re.search(r"coder\.1\.(knn|merge)_map", key))
    assert len(dead) == 12
    assert converted_from({key: state[key] for key in state.keys() - dead}, "pointr", "pcn").dead == []


def test_a_file_that_does_not_fit_is_refused_by_name(zeros):
    state, key = zeros("seedformer-pcn", NARROW_SNOWFLAKE), "up_layers.1.uptrans2.conv_upfeat.bias"
    misshapen = {"up_layers.0.mlp_1.mlp.2.weight": torch.zeros(9, 4, 1)}
    for content, model, trained_on, message in [
        ({"model": state}, "snowflakenet", "pcn", "weights of seedformer"),
        ({"model": {"a.weight": torch.zeros(1)}}, "seedformer", "pcn", r"lacks the key seed_gen.* holds a\.weight"),
        ({name: state[name] for name in state.keys() - {key}}, "seedformer", "shapenet55", f"lacks the key {key}"),
        (state | {"head.weight": torch.zeros(1)}, "seedformer", "shapenet55", r"no place for head\.weight"),
        (state | misshapen, "seedformer", "shapenet55", r"up_layers.0.mlp_1.mlp.2.weight \(9, 4, 1\)"),
        ({"base_model": state}, "seedformer", "shapenet55", "under 'base_model', and the authors' under 'model'"),
        (state, "seedformer", "pcn", "8,192 points.* shapenet55 or shapenet34"),
        (zeros("pointr-pcn", NARROW_POINTR), "pointr", "shapenet55", "224 square patches"),
        (state, "seedformer", "vipc", "no config for 'vipc'"),
        (state, "pcn", "pcn", "no converter for 'pcn'"),
        ([1, 2], "grnet", "pcn", "no weights"),
    ]:
        with pytest.raises(UserError, match=message):
            converted_from(content, model, trained_on)


class Metrics:
    """Like the authors' own, which `torch.load` would import and call."""

    def __reduce__(self):
        return Path.touch, (Path("was-run"),), {"values": [np.float64(0.5), np.arange(3)]}, iter([1]), iter([(1, 2)])


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("is_zip", [True, False])
def test_tensors_are_read_and_nothing_in_the_file_is_run(is_zip, protocol):
    matrix = torch.arange(12.0).view(3, 4)
    state = OrderedDict(whole=matrix, view=matrix[1:, 1::2].T, half=matrix.half(), empty=torch.zeros(0))
    state |= torch.nn.BatchNorm1d(2).state_dict()
    state._metadata = {"": {"version": 1}}
    content = {
        "metrics": Metrics(),
        "optimizer": {"state": {0: {"step": torch.ones(5, dtype=torch.int64)}}, "kinds": {Metrics, np.float32(1)}},
        "loss": torch.nn.Parameter(torch.ones(())),
        "model": OrderedDict((f"module.{key}", tensor) for key, tensor in state.items()),
        "plain": state,
    }
    torch.save(content, "released.pth", pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    checkpoint = Checkpoint(Path("released.pth"))
    for container in "model", "plain":
        torch.testing.assert_close(checkpoint.read(checkpoint.state_dicts()[container]), dict(state), rtol=0, atol=0)
    assert not Path("was-run").exists()


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_download_that_was_cut_short_is_named(is_zip):
    torch.save({"weight": torch.zeros(1000)}, "cut.pth", _use_new_zipfile_serialization=is_zip)
    Path("cut.pth").write_bytes(Path("cut.pth").read_bytes()[:-500])
    with pytest.raises(UserError, match=r"cut\.pth as grnet: it is damaged"):
        convert("cut.pth", "grnet", "pcn")


def test_other_files_are_named():
    Path("page.pth").write_text("<html>Too many people have downloaded this file.</html>")
    Path("plain.pkl").write_bytes(pickle.dumps(Metrics()))
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("checkpoints/plane.pt", "")
    causes = {"page.pth": "damaged", "plain.pkl": "damaged", "all.zip": "Unpack it", "absent.pth": "cannot be read"}
    for name, cause in causes.items():
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            convert(name, "xmfnet", "vipc")
    assert not Path("was-run").exists()
