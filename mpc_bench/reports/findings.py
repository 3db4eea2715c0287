"""What a report's numbers say, in sentences."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mpc_bench.protocol import LEVELS, METRICS
from mpc_bench.records.averaging import WITHOUT_DUPLICATES, ObjectTotals
from mpc_bench.records.intervals import FEWEST_OBJECTS
from mpc_bench.records.names import names_code
from mpc_bench.records.results import Named, Result
from mpc_bench.records.seeds import seeds_text
from mpc_bench.reports.commands import command, option, set_options
from mpc_bench.reports.pooling import Pooled
from mpc_bench.reports.tables import Cell

_IMAGE_CONTROLS = {"blank-image": "a blank image", "other-image": "another object's image"}
_WORST = 3


class Finding(NamedTuple):
    headline: str
    text: str = ""
    commands: Sequence[str] = ()


def findings(models: Sequence[Pooled], names: Mapping[str, str]) -> list[Finding]:
    """Of the first model. `names` are what tables call each title."""
    main = models[0]
    return [_score(models, names), *_duplicates(main), *_image(main, models), *_worst_categories(main)]


def _score(models: Sequence[Pooled], names: Mapping[str, str]) -> Finding:
    main = models[0]
    ranking, sentences = main.ranking, []
    if len(main.seeds) > 1:
        sentences.append(f"These are the means of {seeds_text(main.seeds)}, with their standard deviations.")
    if main.turning_cells():
        turned = " and ".join(cell.text for cell in main.turning_cells())
        sentences.append(f"Turning the clouds alone, with no other image, gives {turned}.")
    if "mean" in main.intervals:
        low, high = (ranking.factor * bound for bound in main.intervals["mean"][ranking.key])
        sentences.append(f"The {ranking.name}'s 95% interval over objects is {low:.3f} to {high:.3f}.")
    if len(main.first.groups or ()) == 2:
        seen, unseen = main.ranked("groups/seen"), main.ranked("groups/unseen")
        sentences.append(f"Its {ranking.name} is {seen:.3f} on the seen categories and {unseen:.3f} on the unseen.")
    rivals = [model for model in models[1:] if not model.first.control]
    if rivals and not main.first.control:
        best = min(rivals, key=Pooled.ranked)
        rival = f"{names[best.first.title()]}, at {best.ranked():.3f}"
        ahead = sum(model.ranked() < main.ranked() for model in rivals)
        if ahead:
            sentences.append(
                f"By {ranking.name} it is number {ahead + 1} of the {len(rivals) + 1} models here, led by {rival}."
            )
        else:
            sentences.append(f"No other model here has a lower {ranking.name}. The nearest is {rival}.")
    return Finding(f"It scores {_in_words(main, main.cells())}.", " ".join(sentences))


def _in_words(main: Pooled, cells: Sequence[Cell]) -> str:
    """Such as "a CD of 4.120 and an F-score of 0.651"."""
    parts = []
    for shown, cell in zip(main.shown, cells, strict=True):
        if shown.key not in LEVELS:
            name = "F-score" if shown.name == "FS" else shown.name
            parts.append(f"{'an' if name.startswith(('F-', 'MMD')) else 'a'} {name} of {cell.text}")
    return " and ".join(parts)


def _duplicates(main: Pooled) -> list[Finding]:
    count, objects = main.first.duplicate_objects, main.objects["mean"]
    if not count:
        return []
    if count == objects:
        return [
            Finding("Every scored object duplicates a training object.", "So the score says nothing of new shapes.")
        ]
    cells = main.cells(f"{WITHOUT_DUPLICATES}mean")
    if not any(cell.values for cell in cells):
        return []
    headline = f"Without duplicates, it scores {_in_words(main, cells)}."
    return [
        Finding(
            headline, f"That leaves out {count:,} of the {objects:,} objects, for having a training object's shape."
        )
    ]


def _image(main: Pooled, models: Sequence[Pooled]) -> list[Finding]:
    if not main.first.dataset.has_images:
        return []
    # A pair may share a further control, such as noise, but must differ in the image alone.
    shared = [part for part in _controls(main.first) if part not in _IMAGE_CONTROLS]
    label = main.first.label_on(main.first.task)
    own = {_controls(model.first): model for model in models if model.first.label_on(model.first.task) == label}
    plain = own.get(tuple(shared))
    found = []
    for control, words in _IMAGE_CONTROLS.items():
        changed = own.get((control, *shared))
        if plain and changed:
            found.append(_image_effect(plain, changed, words))
    if found:
        return found
    inputs = main.first.inputs
    if main.first.builtin in ("input", "mirror") or (inputs and "image" not in inputs):
        return [Finding("It does not use the image.", "The model has no image input.")]
    return [_untested(main.first)]


def _controls(result: Result) -> tuple[str, ...]:
    return tuple(result.control.split(", ")) if result.control else ()


def _image_effect(plain: Pooled, changed: Pooled, words: str) -> Finding:
    # Like with like: a control of one seed against the mean of all would measure the seeds, and not the image.
    all_seeds = len(plain.seeds)
    common = set(map(_seeds_of, plain.seeds)) & set(map(_seeds_of, changed.seeds))
    if common:
        plain = Pooled([seed for seed in plain.seeds if _seeds_of(seed) in common])
        changed = Pooled([seed for seed in changed.seeds if _seeds_of(seed) in common])

    ranking = plain.ranking
    column = METRICS.index(ranking.key)
    rises = ranking.factor * (changed.per_sample - plain.per_sample)[:, [column]]
    if not rises.any():
        return Finding("It does not use the image.", f"With {words}, every sample has the same {ranking.name}.")
    (rise,), intervals = ObjectTotals(plain.first.arrays["id"], rises).headline(plain.first.dataset)
    text = f"With {words}, its {ranking.name} goes from {plain.ranked():.3f} to {changed.ranked():.3f}"
    if len(plain.seeds) < all_seeds:
        text += f" on {len(plain.seeds)} of its {all_seeds} seeds"
    text += f", a change of {rise:+.3f}"
    if not intervals:
        headline = "The image seems to help." if rise > 0 else "The image does not seem to help."
        return Finding(headline, f"{text}. With fewer than {FEWEST_OBJECTS} objects, that may be chance.")
    low, high = intervals[0]
    text += f" (95% interval {low:+.3f} to {high:+.3f})."
    if low > 0:
        return Finding("The image helps.", text)
    if high < 0:
        return Finding("It does better without its image.", text)
    return Finding("The image makes no clear difference.", text)


def _seeds_of(result: Result) -> tuple[int, int]:
    return result.seed, result.evaluation_seed


def _untested(result: Result) -> Finding:
    headline = "Whether the image helps was not tested."
    if result.control:
        return Finding(headline, "That takes two results which differ only in --control blank-image or other-image.")
    named = result.named
    if result.predictions_sha256 or (named and not named.model):
        return Finding(
            headline, 'Score the model itself with control="blank-image", and give that result to the report too.'
        )
    text = "Run this, and give blank.json to the report too."
    if named is None:
        stands_for = "RUN" if result.training else "MODEL"
        needs_code = result.training and names_code(result.training.model)
        network = "FILE.py:NAME" if needs_code else None
        named = Named(
            data="DATA", model=result.builtin or stands_for, network=network, arguments=result.model_arguments
        )
        text += " This result does not record its paths, so put yours in place of the words in capitals."
    words = ["--task", result.task, "--data", named.data, "--model", named.model]
    words += set_options(named.arguments, "--model-arg") + option("--network", named.network)
    if not result.training:
        words += option("--training-seed", result.training_seed)
    # The report pairs results by their name, and only on the same samples.
    words += ["--name", result.model, *_same_samples(result), *option("--seed", result.evaluation_seed)]
    return Finding(headline, text, [command("evaluate", *words, "--control", "blank-image", "--out", "blank.json")])


def _same_samples(result: Result) -> list[str]:
    if result.whole_test_set:
        return []
    words = ["--split", result.split, "--limit", str(result.samples)]
    if result.categories.keys() != result.test_set.keys():  # harmless if the limit left them out
        words += ["--categories", ",".join(result.categories)]
    return words


def _worst_categories(main: Pooled) -> list[Finding]:
    ranked = sorted(main.first.categories, key=lambda name: main.ranked(f"categories/{name}"), reverse=True)
    if len(ranked) < 2:
        return []

    def described(name: str) -> str:
        objects = main.objects[f"categories/{name}"]
        facts = [
            f"{main.ranking.name} {main.ranked(f'categories/{name}'):.3f}",
            "1 object" if objects == 1 else f"{objects:,} objects",
        ]
        if main.is_unseen(name):
            facts.append("unseen")
        return f"{name} ({', '.join(facts)})"

    worst, *next_worst = ranked[: min(_WORST, len(ranked) - 1)]
    text = f"It does best on {described(ranked[-1])}."
    if next_worst:
        text = f"Next worst: {' and '.join(map(described, next_worst))}. {text}"
    return [Finding(f"It does worst on {described(worst)}.", text)]
