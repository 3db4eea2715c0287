"""What an opened entry shows beyond its own fields: its files, and the commands that reproduce and verify it."""

from typing import NamedTuple

from mpc_bench.leaderboard.entries import Artifact, Entry
from mpc_bench.leaderboard.guides import Step
from mpc_bench.leaderboard.links import Link
from mpc_bench.records.names import names_code
from mpc_bench.records.settings import EXECUTION, TrainSettings
from mpc_bench.reports.commands import command, option, set_options
from mpc_bench.reports.training_facts import TrainingFacts, training_facts

# An entry never chooses code to run, not even through a command that the reader pastes.
_OWN_CODE = "FILE.py:NAME"
_OWN_CODE_NOTE = f"{_OWN_CODE} stands for the submitter's own network. Name that code only if you trust it."


class File(NamedTuple):
    name: str  # in the commands
    link: Link
    artifact: Artifact


class Profile(NamedTuple):
    training: TrainingFacts | None
    files: list[File]
    reproduce: Step
    verify: Step


def profile_of(entry: Entry, data: str) -> Profile:
    """`data` is the folder in which the board's commands leave its dataset."""
    settings = entry.artifacts[0].training
    files = _files(entry)
    return Profile(
        training=training_facts(settings) if settings else None,
        files=files,
        reproduce=_reproduce(entry, data, files),
        verify=_verify(entry, data, files),
    )


def _files(entry: Entry) -> list[File]:
    stored = {artifact.sha256: artifact for artifact in entry.artifacts if artifact.kind != "builtin"}
    files = []
    for number, artifact in enumerate(stored.values(), start=1):
        stem = artifact.kind if len(stored) == 1 else f"{artifact.kind}-{number}"
        suffix = ".safetensors" if artifact.kind == "weights" else ".h5"
        files.append(File(stem + suffix, Link(artifact.kind, artifact.link), artifact))
    return files


def _reproduce(entry: Entry, data: str, files: list[File]) -> Step:
    """For the first seed."""
    artifacts = entry.runs[0].artifacts
    names = {file.artifact.sha256: file.name for file in files}
    commands = []
    for number, artifact in enumerate(artifacts, start=1):
        evaluate = ["evaluate", "--task", entry.task, "--data", data]
        evaluate += option("--categories", ",".join(artifact.categories or ()))
        evaluate += option("--seed", artifact.evaluation_seed)
        if artifact.training:
            run = f"runs/{entry.place.stem}" if len(artifacts) == 1 else f"runs/{entry.place.stem}-{number}"
            commands.append(_train(artifact.training, artifact.stopped_at, data, run))
            evaluate += ["--model", run, "--batch-size", str(artifact.batch_size)]
            evaluate += set_options(artifact.model_arguments, "--model-arg")
            if _needs_own_code(artifact):
                evaluate += ["--network", _OWN_CODE]
            commands.append(command(*evaluate))
        elif artifact.kind == "builtin":
            commands.append(command(*evaluate, "--model", artifact.link))
        elif artifact.kind == "predictions":
            commands.append(command(*evaluate, "--predictions", names[artifact.sha256]))
    return Step(" ".join(_notes_on_reproducing(entry)), commands)


def _notes_on_reproducing(entry: Entry) -> list[str]:
    first = entry.artifacts[0]
    if first.kind == "builtin":
        return ["It needs no training."]
    if first.training is None:
        return ["It was not trained by mpc-bench train, so only its authors' code can make its files again."]
    if first.training.authors_dataset:
        return ["CHECKPOINT is the file that the network's authors released."]
    notes = ["Every setting is given, because presets can change."]
    if len(entry.runs) > 1:
        notes.append("Repeat this for each of its seeds, with another --seed and --out.")
    if first.training.minutes:
        notes.append("A budget in minutes gives more steps on a faster machine, so your scores will differ.")
    if entry.declarations.has_extra_data or entry.declarations.has_pretraining:
        notes.append("You must add the extra data or pre-training that it declares.")
    if _needs_own_code(first):
        notes.append(_OWN_CODE_NOTE)
    return notes


def _train(settings: TrainSettings, stopped_at: int | None, data: str, run: str) -> str:
    if settings.authors_dataset:
        words: list[object] = ["CHECKPOINT", "--model", settings.model, "--trained-on", settings.authors_dataset]
        words += option("--category", ",".join(settings.categories)) + option("--padding", settings.padding)
        return command("import-checkpoint", *words, "--out", run)
    model = _OWN_CODE if names_code(settings.model) else settings.model
    words = ["--model", model, "--task", settings.task, "--preset", settings.preset, "--seed", settings.seed]
    recipe = settings.model_dump(exclude={"model", "task", "preset", "seed", "name", *EXECUTION})
    for key in "clip", "ema", "validate_every":
        recipe[key] = recipe[key] or 0  # which switches off what a preset has on
    limit = option("--max-steps", stopped_at)
    return command("train", *words, "--data", data, "--out", run, *limit, *set_options(recipe))


def _verify(entry: Entry, data: str, files: list[File]) -> Step:
    words = ["leaderboard", "verify", f"leaderboard/entries/{entry.place.as_posix()}", "--data", data]
    for file in files:
        words += ["--file", file.name]
    notes = ["In a clone of mpc-bench, this scores the entry again and compares every category."]
    if not all(file.link.live for file in files):
        notes.append("It needs the very files listed above. They are not all hosted, so ask the entry's authors.")
    elif files:
        notes.append("First download the files listed above, under those names.")
    if any(file.artifact.kind == "weights" and _needs_own_code(file.artifact) for file in files):
        words += ["--network", _OWN_CODE]
        notes.append(_OWN_CODE_NOTE)
    return Step(" ".join(notes), [command(*words)])


def _needs_own_code(artifact: Artifact) -> bool:
    return artifact.training is None or names_code(artifact.training.model)
