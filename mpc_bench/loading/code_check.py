"""Is this the code that trained a run? Equal source files are. Others must compute the same from its weights.

The answer only ever refuses. Nothing is deleted or trained again because of it.
"""

from collections.abc import Sequence
from pathlib import Path

from mpc_bench.datasets.batches import Batch
from mpc_bench.datasets.specimen import specimens
from mpc_bench.errors import UserError, some_of
from mpc_bench.loading.model import Model
from mpc_bench.loading.signatures import Noted, Verdict, compare
from mpc_bench.loading.weight_hashes import unsaved_tensors
from mpc_bench.progress import say
from mpc_bench.records.code import OUR_FILES, Source
from mpc_bench.records.runs import SOURCE, Run
from mpc_bench.records.tensor_files import read_notes


class CodeChangedError(UserError):
    def __init__(self, folder: Path, files: Sequence[str], effect: str, unsaved: Sequence[str] = ()) -> None:
        self.files = tuple(files)
        kept = f", which {folder / SOURCE} holds" if (folder / SOURCE).is_dir() else ""
        cause = f"The network's code has changed in {some_of(files)} since {folder} trained, and {effect}."
        advice = f"Go back to the code that it trained with{kept}"
        if not files:
            state = f" The weights file does not hold {some_of(unsaved)}." if unsaved else ""
            cause = f"The network's code, arguments or state have changed since {folder} trained: it {effect}.{state}"
            advice = "Construct it exactly as it was constructed for training"
        super().__init__(f"{cause}\n{advice}, or pass --accept-code-change.")


def refuse_other_code(weights: Path, run: Run, model: Model, source: Source) -> None:
    """`model` holds the weights of that file of the run, and `source` is its code of today."""
    verdict, files = verdict_on(model, signature_in(weights, run), run), changed_files(run, source)
    if verdict is Verdict.OTHER and source.is_same(run.source):
        say(
            f"The source of {run.settings.model} is unchanged, but its output is not the one saved in {weights}. "
            "Does it read a file that has changed, or keep a value outside its state_dict?"
        )
    elif verdict is Verdict.OTHER:
        effect = "computes something else from the saved weights"
        raise CodeChangedError(weights.parent, files, effect, unsaved_tensors(model.bare()))
    elif verdict is Verdict.UNKNOWN and any(not name.startswith(OUR_FILES) for name in files):
        effect = "may compute something else: its output is random, or there is none to compare with"
        raise CodeChangedError(weights.parent, files, effect)


def changed_files(run: Run, source: Source) -> list[str]:
    """The user's own first."""
    return sorted(source.changed_files(run.source), key=lambda name: name.startswith(OUR_FILES))


def signature_in(weights: Path, run: Run) -> Noted:
    notes = read_notes(weights)
    return None if run.is_from_before_a_code_change(notes.get("step")) else notes.get("signature")


def verdict_on(model: Model, signature: Noted, run: Run) -> Verdict:
    return compare(signature, model, specimen_of(run, model))


def specimen_of(run: Run, model: Model) -> Batch:
    return specimens(1, run.format, next(model.parameters()).device).batch
