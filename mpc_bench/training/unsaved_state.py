"""A network whose output depends on values that its weights file would not hold is refused before it trains."""

import numpy as np
from torch import Tensor, nn

from mpc_bench.baselines.network import Network
from mpc_bench.datasets.batches import Batch
from mpc_bench.errors import UserError, some_of
from mpc_bench.models.designs import fixed_weights
from mpc_bench.models.running import LONE_NORM
from mpc_bench.models.signatures import Verdict, compare, sign

_PLAIN = Tensor | np.ndarray | np.generic | int | float | str
_NOT_THE_USERS = {*vars(nn.Module()), LONE_NORM}


def refuse_unsaved_state(used: Network, new: Network, batch: Batch) -> None:
    """Both are spare. `used` has been through its forward pass and its loss, and `new` loads its weights."""
    with fixed_weights([used.bare()]):  # its first ones may be zeros, which hide what comes before them
        unexpected = new.bare().load_state_dict(used.bare().state_dict(), strict=False).unexpected_keys
        before = _plain_attributes(new.bare())
        if not unexpected and compare(sign(used, batch), new, batch) is not Verdict.OTHER:
            return
    names = [name for name, text in _plain_attributes(used.bare()).items() if text != before.get(name)]
    which = (
        f" These differ in a network that is made anew: {some_of(unexpected or names)}." if unexpected or names else ""
    )
    raise UserError(
        "The network's output depends on state that is not in its state_dict when it is made, so its saved weights "
        f"would not give the trained network back.{which}\n"
        "Make each such value a buffer, with self.register_buffer(name, tensor) in __init__, and change it in place."
    )


def _plain_attributes(root: nn.Module) -> dict[str, str]:
    known = root.state_dict().keys()
    found = {
        f"{path}.{name}".lstrip("."): repr(value)
        for path, module in root.named_modules()
        for name, value in (vars(module) | dict(module.named_buffers(recurse=False))).items()
        if isinstance(value, _PLAIN) and name not in _NOT_THE_USERS
    }
    return {name: text for name, text in found.items() if name not in known}
