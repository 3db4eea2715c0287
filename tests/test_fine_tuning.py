import shutil
from pathlib import Path

import pytest
import torch
from helpers import TINY_NETWORK, own_module, own_network, run_cli, train
from safetensors.torch import load_file, save_file

import mpc_bench
from mpc_bench.blocks import ImageEncoder
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run

pytestmark = pytest.mark.usefixtures("no_curves")
DECLARED = "--name N --author A --artifact https://example.org/w --models one --extra-data none"


def test_a_child_starts_from_its_parent_and_outlives_it(run, data):
    shutil.copytree(run, "parent")
    command = (
        "train --init parent --task denoise --set steps=3 --set batch_size=4 --set learning_rate=1e-9 --data",
        data,
    )
    run_cli(*command, "--max-steps 1")
    shutil.rmtree("parent")
    assert "Resuming from step 1" in run_cli(*command)
    (child,) = Path("runs").iterdir()
    assert read_run(child).settings.network == read_run(run).settings.network  # not denoise's own blocks
    name = "image_encoder.conv1.weight"
    torch.testing.assert_close(
        load_file(child / "weights.safetensors")[name], load_file(run / "weights.safetensors")[name]
    )

    assert "Fine-tuned from duinnet-small" in run_cli("evaluate --out r.json --model", child, "--data", data)
    (start,) = Result.read(Path("r.json")).started_from
    assert (start.task, start.weights_sha256) == ("zeroshot", mpc_bench.evaluate(run, data, limit=1).weights_sha256)
    assert "--pretraining" in run_cli("submit r.json --pretraining none", DECLARED, fails=True)
    run_cli("submit r.json --pretraining 'a zeroshot run'", DECLARED)


def test_what_an_ancestor_saw_still_leaks(data, capsys):
    code = own_network()
    train(code, data, "all", task="supervised")
    train(code, data, "child", task="zeroshot", init="all")
    assert "cannot be scored" in capsys.readouterr().err
    train(code, data, "grandchild", init="child")
    shutil.rmtree("all")
    shutil.rmtree("child")
    with pytest.raises(mpc_bench.UserError, match="trained on cup"):
        mpc_bench.evaluate("grandchild", data, network=code)
    assert len(mpc_bench.evaluate("grandchild", data, "supervised", network=code).started_from) == 2


def test_a_module_that_is_trained_twice_is_fine_tuned(data):
    network = own_module()
    train(network, data, "all", task="supervised")
    assert not read_run(train(network, data, "all", task="supervised", overwrite=True)).ancestors
    train(network, data, "second", task="zeroshot")
    with pytest.raises(mpc_bench.UserError, match="trained on cup"):
        mpc_bench.evaluate(network, data)


def test_a_module_whose_training_fails_gets_its_first_weights_back(data):
    network = own_module()
    first = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    with pytest.raises(ZeroDivisionError):
        train(network, data, callback=lambda step, values: 1 / 0)
    torch.testing.assert_close(network.state_dict(), first, rtol=0, atol=0)


class WithHead(torch.nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone, self.head = backbone, torch.nn.Linear(3, 3)

    def forward(self, partial, image):
        return self.head(self.backbone(partial, image))


def test_a_run_leaks_from_under_a_new_head_and_after_more_training(data):
    run = train("pcn", data, "all", task="supervised")
    moved = mpc_bench.load_model(run)
    moved.network.coarse[0].bias.data += 1
    with_head = WithHead(mpc_bench.load_model(run))
    for model in moved, with_head, train(WithHead(mpc_bench.load_model(run)), data, "child", task="zeroshot"):
        with pytest.raises(mpc_bench.UserError, match="trained on cup"):
            mpc_bench.evaluate(model, data, "zeroshot")


def test_a_module_keeps_its_task_and_frame_when_it_is_trained_again(data):
    network = own_module()
    first = train(network, data, None, task="zeroshot", normalise="partial")
    assert not network.training
    second = train(network, data, None, steps=2)
    assert train(network, data, None, steps=2) == second != first
    assert (read_run(second).settings.task, read_run(second).settings.normalise) == ("zeroshot", "partial")
    assert read_run(train(None, data, "third", init=second)).ancestors[1].start.task == "zeroshot"


def test_a_child_resumes_after_its_parent_has_gone_on(data, capsys):
    code = own_network()
    train(code, data, "parent", max_steps=2)
    train(code, data, "child", init="parent", max_steps=1)
    train(code, data, "parent")
    train(code, data, "child", init="parent", overwrite=True)
    assert "Resuming from step 1" in capsys.readouterr().err
    with pytest.raises(mpc_bench.UserError, match="its own folder"):
        train(code, data, "parent", init="parent", overwrite=True)


def test_init_refuses_what_does_not_fit(run, data):
    assert "pcn cannot start" in run_cli("train --model pcn --init", run, "--data", data, fails=True)
    assert "parent's sizes" in run_cli("train --set network.width=16 --init", run, "--data", data, fails=True)
    train(own_network(), data)
    assert "never choose code" in run_cli("train --init run --data", data, fails=True)


def test_pre_training_must_be_declared(data):
    save_file(ImageEncoder(8, 32).state_dict(), "resnet.safetensors")
    run_cli("train --set steps=1 --set network.image_weights=resnet.safetensors --out run --data", data, *TINY_NETWORK)
    Path("resnet.safetensors").unlink()
    run_cli("evaluate --model run --out r.json --data", data)
    assert "'resnet.safetensors'. Say so" in run_cli("submit r.json --pretraining None", DECLARED, fails=True)
    run_cli("submit r.json --pretraining ImageNet", DECLARED)
    assert mpc_bench.evaluate(train(None, data, "child", init="run"), data, limit=1).pretrained == "resnet.safetensors"
