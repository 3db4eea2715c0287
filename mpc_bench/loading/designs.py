"""A model's output and loss with fixed pseudo-random weights. Seeds of one model agree in them, and others do not."""

import math
import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle, islice

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from mpc_bench import __version__
from mpc_bench.datasets.batches import Labelled
from mpc_bench.datasets.specimen import specimens
from mpc_bench.documents import json_digest
from mpc_bench.loading.model import Model, check_prediction
from mpc_bench.loading.modes import evaluating, freeze, training
from mpc_bench.loading.weight_hashes import shapes_of, unsaved_tensors
from mpc_bench.ops.distances import chamfer_l1
from mpc_bench.protocol.draws import draw, uniform
from mpc_bench.records.code import OUR_FILES, Design, Source
from mpc_bench.records.datasets import SampleFormat
from mpc_bench.records.runs import Run
from mpc_bench.runtime.precision import exact_arithmetic
from mpc_bench.runtime.seeding import seeded

_SEED = 1  # not that of signatures, so that a random value which a network keeps from this call shows there
_PROGRESS = 0.0, 1.0, 0.75, 0.25, 0.5  # ending midway, where a value that the loss anneals is not at its first


def trial_samples(model: Model, ids: Iterable[str], sample_format: SampleFormat, device: torch.device) -> Labelled:
    """Made-up clouds under the first of the training objects' `ids`, which a loss may look up."""
    count = max(2, model.needs.smallest_batch)
    transform = torch.eye(4, device=device).repeat(count, 1, 1)
    return specimens(count, sample_format, device)._replace(ids=tuple(islice(cycle(ids), count)), transform=transform)


def measure_design(model: Model, source: Source, labelled: Labelled, of_training: bool = False) -> Design:
    """`of_training` adds the loss and the frozen layers. Calling a loss may change a network, so give one to spare."""
    device, modules = labelled.complete.device, [model.bare(), *([] if of_training else model.outside_modules)]
    numbers = _measure(model, modules, labelled, of_training)
    # A run's arguments are in its settings, if it was made by name. Unsaved tensors may differ from seed to seed.
    lacks_arguments = source.name is None or not of_training
    can_tell = lacks_arguments and not any(map(unsaved_tensors, modules))
    frozen = [name for name, weight in model.bare().named_parameters() if of_training and not weight.requires_grad]
    # The user's own files where there are any, so that a new release of mpc-bench does not make theirs another model.
    files = {name: digest for name, digest in source.files.items() if not name.startswith(OUR_FILES)}
    if not files and source.name:
        files = source.files
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else _describe_cpu()
    return Design(
        layers=json_digest([[shapes_of(module) for module in modules], sorted(frozen)])[:16],
        files=json_digest(files)[:16] if files else None,
        device=device.type,
        platform=f"{hardware}, torch {torch.__version__}, mpc-bench {__version__}",
        output=numbers[0],
        losses=numbers[1],
        tells_arguments=can_tell and numbers == _measure(model, modules, labelled, of_training),
    )


def measure_run(spare: Model, run: Run, source: Source) -> Design:
    """The design that the run would record if it began with today's code."""
    freeze(spare.bare(), run.settings.freeze)
    labelled = trial_samples(spare, run.train_ids, run.format, next(spare.parameters()).device)
    return measure_design(spare, source, labelled, of_training=True)


def _describe_cpu() -> str:
    """Libraries choose their kernels by its instructions and its caches, so its host stands for it."""
    return json_digest([platform.node(), torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()])[:8]


def _measure(
    model: Model, modules: Sequence[nn.Module], labelled: Labelled, with_loss: bool
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    output: list[float] = []
    losses: list[float] = []
    # A user's code may fail on a made-up sample. A real fault shows again on real ones, with its traceback.
    with suppress(Exception), fixed_weights(modules):
        output = _distances_of_the_output(model, labelled)
        if with_loss:
            losses = [term for progress in _PROGRESS for term in _loss_terms(model, labelled, progress)]
    return _if_finite(output), _if_finite(losses)


@contextmanager
def fixed_weights(modules: Sequence[nn.Module]) -> Iterator[None]:
    """The real ones are put aside for the block, and never written to."""
    real: dict[Tensor, Tensor] = {}
    try:
        for module in modules:
            for name, tensor in sorted(module.state_dict(keep_vars=True).items()):
                if isinstance(tensor, Tensor) and tensor not in real and _holds_plain_floats(tensor):
                    real[tensor] = tensor.data
                    tensor.data = _fixed_values(name, tensor)
        yield
    finally:
        for tensor, data in real.items():
            tensor.data = data


def _holds_plain_floats(tensor: Tensor) -> bool:
    return not is_lazy(tensor) and tensor.is_floating_point() and tensor.layout == torch.strided and tensor.numel() > 0


def _fixed_values(name: str, like: Tensor) -> Tensor:
    """Matrices keep their input's scale. Vectors are positive, since some are variances."""
    shares = torch.from_numpy(uniform(draw("fixed weights", name), like.numel())).view(like.shape)
    values = (2 * shares - 1) / math.sqrt(like[0].numel()) if like.ndim > 1 else 0.1 + shares / 2
    return torch.empty_like(like).copy_(values)


def _distances_of_the_output(model: Model, labelled: Labelled) -> list[float]:
    """From the first sample's ground truth, and from that moved along each axis."""
    batch, ground_truth = labelled.batch.rows([0]), labelled.complete[:1]
    with evaluating(model, ground_truth.device), seeded(_SEED, ground_truth.device):
        output = check_prediction(model(batch), ["a trial sample"], ground_truth, None)
    return [float(chamfer_l1(output, ground_truth + offset)) for offset in torch.eye(4, 3, device=ground_truth.device)]


def _loss_terms(model: Model, labelled: Labelled, progress: float) -> list[float]:
    device = labelled.complete.device
    given = torch.full((), progress, device=device) if model.needs.progress_as_tensor else progress
    with torch.no_grad(), exact_arithmetic(device), seeded(_SEED, device):
        terms = training(model).loss(labelled.copy(), given)
    return sorted(float(term) for term in terms.values())


def _if_finite(values: list[float]) -> tuple[float, ...]:
    return tuple(values) if all(map(math.isfinite, values)) else ()
