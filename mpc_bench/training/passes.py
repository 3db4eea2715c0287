"""The forward and backward passes of a step: from this process's part of a batch to the whole batch's gradients."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from mpc_bench.baselines.network import Network, Share
from mpc_bench.datasets.batches import Labelled
from mpc_bench.errors import UserError
from mpc_bench.progress import say
from mpc_bench.records.settings import TrainSettings
from mpc_bench.runtime.precision import fastest_precision
from mpc_bench.runtime.world import World
from mpc_bench.training.budget import Budget
from mpc_bench.training.objective import Objective
from mpc_bench.training.replay import RecordingError, Replay, has_room_to_replay


class Passes:
    def __init__(self, network: Network, settings: TrainSettings, budget: Budget, world: World) -> None:
        self._network, self._batch_size, self._world = network, budget.batch_size, world
        self.precision = fastest_precision(world.device) if settings.precision == "auto" else settings.precision
        self.accumulate = settings.accumulate
        on_gpu = world.device.type == "cuda"
        compile = on_gpu and budget.repays_compiling() if settings.compile == "auto" else settings.compile
        self.objective = Objective(network, compile)
        self.replay: Replay | None = None
        self._may_replay = on_gpu and settings.compile is not False and not network.is_foreign()
        self._needs_rehearsal = compile or on_gpu
        self._distributed: nn.Module = self.objective
        if world.size > 1 and network.is_foreign():  # its first weights may differ by process, and some go unused
            devices = [world.device] if on_gpu else None
            self._distributed = DistributedDataParallel(self.objective, devices, find_unused_parameters=True)

    def prepare(self, labelled: Labelled, progress: float) -> None:
        """Before the first step: compile it, and cut the batch into more parts until one fits the GPU's memory."""
        if not self._needs_rehearsal:
            return
        world, asked = self._world, self.accumulate
        most = self._batch_size // (world.size * max(2, self._network.needs.smallest_batch))
        while not self._fits(labelled, progress):
            if self.accumulate >= most:
                size = math.ceil(self._batch_size / (world.size * self.accumulate))
                raise UserError(f"Out of GPU memory, even for {size} samples. Use a smaller network or a larger GPU.")
            self.accumulate = min(2 * self.accumulate, most)
        self.accumulate = max(world.gather(self.accumulate))
        self._needs_rehearsal = False
        if self.accumulate > asked and world.leads:
            say(f"To fit the GPU's memory, each batch is cut into parts, as with accumulate={self.accumulate}.")
        if self._may_replay and has_room_to_replay(world.device):
            self.replay = Replay(self._network.parameters())

    def __call__(self, labelled: Labelled, progress: float) -> dict[str, Tensor]:
        """Sets the gradients. Returns this process's part of each loss term, still on the device."""
        given = self._as_the_network_takes_it(progress)
        if self.replay:
            try:
                terms = self.replay(self._run, labelled, torch.as_tensor(given))
            except RecordingError as error:
                say(f"Training goes on without a CUDA graph, and more slowly ({error}).")
                self.replay = None
        if not self.replay:
            terms = self._run(labelled, given)
        if self._world.size > 1 and not self._network.is_foreign():
            self._average_gradients()
        return terms

    def _run(self, labelled: Labelled, progress: Share) -> dict[str, Tensor]:
        self._network.zero_grad()
        totals: dict[str, Tensor] = {}
        for count, (batch, truth) in enumerate(self._parts(labelled), 1):
            weight = len(truth) / self._batch_size
            with self._syncing_gradients(count == self.accumulate):
                terms = self._distributed(batch, truth, progress, self.precision)
                loss = torch.stack(list(terms.values())).sum()
                (loss * (weight * self._world.size)).backward()  # the processes' gradients are averaged
            for name, term in terms.items():
                totals[name] = totals.get(name, 0) + weight * term.detach()
        return totals

    def _fits(self, labelled: Labelled, progress: float) -> bool:
        try:
            self.objective.rehearse(*self._parts(labelled)[0], self._as_the_network_takes_it(progress), self.precision)
        except torch.cuda.OutOfMemoryError:
            return False
        return True

    def _parts(self, labelled: Labelled) -> list[Labelled]:
        batches, truths = labelled.batch.split(self.accumulate), labelled.complete.tensor_split(self.accumulate)
        return [Labelled(*pair) for pair in zip(batches, truths, strict=True)]

    def _as_the_network_takes_it(self, progress: float) -> Share:
        """A graph would be compiled anew for every value of a float. Users' losses are promised one."""
        return progress if self._network.is_foreign() else torch.full((), progress, device=self._world.device)

    def _average_gradients(self) -> None:
        """DistributedDataParallel does this from within the backward pass, which a replay does not run."""
        gradients = [weight.grad for weight in self._network.parameters() if weight.grad is not None]
        joined = torch.cat([gradient.flatten() for gradient in gradients]) / self._world.size
        distributed.all_reduce(joined)
        parts = joined.split([gradient.numel() for gradient in gradients])
        torch._foreach_copy_(gradients, [part.view_as(like) for part, like in zip(parts, gradients, strict=True)])

    def _syncing_gradients(self, now: bool) -> AbstractContextManager:
        if isinstance(self._distributed, DistributedDataParallel) and not now:
            return self._distributed.no_sync()
        return nullcontext()
