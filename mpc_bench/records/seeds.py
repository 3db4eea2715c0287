"""Which results are seeds of one model, and so may be averaged."""

from collections.abc import Sequence
from itertools import combinations

from mpc_bench.errors import UserError
from mpc_bench.records.code import Design
from mpc_bench.records.names import short_name
from mpc_bench.records.results import Result
from mpc_bench.records.settings import FREE_AMONG_SEEDS


def check_seeds(results: Sequence[Result]) -> None:
    """Raises UserError unless these results, on the same samples, are one model with different seeds."""
    are_scorings = are_scoring_seeds(results)
    for one, other in combinations(results, 2):
        cause = _other_model(one, other)
        if cause:
            raise UserError(
                f"The results for {one.title()} are not seeds of one model: {cause}.\n"
                "Name them apart with `evaluate --name`."
            )
        cause = _same_scoring(one, other) if are_scorings else _same_seed(one, other)
        if cause:
            raise UserError(
                f"Two results for {one.title()} have one seed: {cause}.\nDrop one, or name them apart with "
                "`evaluate --name`. For weights from your own loop, state each one's --training-seed."
            )


def are_scoring_seeds(results: Sequence[Result]) -> bool:
    """Whether these are one random model scored with several seeds, and not several trainings."""
    first = results[0]
    if first.seed_of_weights is None and not first.tensors_sha256:  # it has no weights, or they are unknown
        is_alike = [not result.predictions_sha256 and not result.tensors_sha256 for result in results]
    else:
        is_alike = [_both_known_to_agree(first.tensors_sha256, result.tensors_sha256) for result in results]
    return len(results) > 1 and all(is_alike) and len({result.seed_of_weights for result in results}) == 1


def seeds_text(results: Sequence[Result]) -> str:
    return f"{len(results)} scoring seeds of one model" if are_scoring_seeds(results) else f"{len(results)} seeds"


def _other_model(one: Result, other: Result) -> str | None:
    if one.builtin != other.builtin or (one.training is None) != (other.training is None):
        return f"one is {one.builtin or one.model}, and the other {other.builtin or other.model}"
    if one.training and other.training:
        changes = one.training.changes_from(other.training, ignored=FREE_AMONG_SEEDS)
        if changes:
            return f"one trained with {changes[0].key}={changes[0].new}, and the other with {changes[0].old}"
        if short_name(one.training.model) != short_name(other.training.model):
            return "they are different networks"
    if one.model_arguments != other.model_arguments:
        return "they were scored with different --model-arg"
    if one.stopped_at != other.stopped_at:
        return f"one was stopped at step {one.stopped_at or other.stopped_at}"
    if [start.model for start in one.started_from] != [start.model for start in other.started_from]:
        return "they started from different runs"
    if _both_known_to_differ(one.trained_on, other.trained_on):
        return "they trained on different datasets"
    if _designs_differ(one, other) or _both_known_to_differ(one.parameters, other.parameters):
        return "their code, arguments or layers differ"
    if one.model != other.model and _is_named(one) and _is_named(other):
        return f"one is {one.model}, and the other {other.model}"
    return None


def _designs_differ(one: Result, other: Result) -> bool:
    if isinstance(one.design, Design) and isinstance(other.design, Design):
        return not one.design.is_same(other.design)
    if isinstance(one.design, str) and isinstance(other.design, str):  # of bytecode, which each Python has its own of
        pythons = {result.versions["python"].rpartition(".")[0] for result in (one, other)}
        return len(pythons) == 1 and one.design != other.design
    return False


def _same_scoring(one: Result, other: Result) -> str | None:
    if one.evaluation_seed == other.evaluation_seed:
        return f"both were scored with the seed {one.evaluation_seed}"
    if not _have_the_same_scores(one, other):
        return None
    if one.tensors_sha256:
        return "they are one checkpoint, scored twice, and the seed changed nothing"
    return "their scores are the same, so the seed changed nothing"


def _have_the_same_scores(one: Result, other: Result) -> bool:
    return one.mean.agrees_with(other.mean, 1e-9)


def _same_seed(one: Result, other: Result) -> str | None:
    # A function may keep some of its weights outside torch, so there the stated seeds are believed.
    are_stated = one.training_seed is not None and other.training_seed is not None
    if _both_known_to_agree(one.tensors_sha256, other.tensors_sha256) and not are_stated:
        return "they are one checkpoint, scored twice"
    if one.parameters and _both_known_to_agree(one.weights_sha256, other.weights_sha256):
        return "they are one checkpoint, scored twice"
    if one.seed == other.seed:
        return f"both have the seed {one.seed}"
    if _have_the_same_scores(one, other):
        return "their scores are the same, so the seed changed nothing"
    return None


def _is_named(result: Result) -> bool:
    """Predictions from another framework are known only by their file's name, which differs from seed to seed."""
    return not result.predictions_sha256 or bool(result.training or result.design or result.weights_sha256)


def _both_known_to_differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


def _both_known_to_agree(one: object, other: object) -> bool:
    return one is not None and one == other
