"""The README of a shared run, as the Hugging Face Hub shows it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mpc_bench.protocol.keys import full_key
from mpc_bench.protocol.training_sets import TRAINING_SETS
from mpc_bench.records.methods import METHODS, method_name
from mpc_bench.records.names import names_code
from mpc_bench.records.results import Result
from mpc_bench.records.runs import CURVES, SHAPES, SOURCE, Run
from mpc_bench.reports.commands import command
from mpc_bench.reports.comparison import Comparison
from mpc_bench.reports.tables import markdown_text, to_markdown
from mpc_bench.reports.training_facts import training_facts


class ModelCard(NamedTuple):
    run: Run
    best_step: int | None
    results: Sequence[Result]
    repository: str | None
    licence: str | None
    files: Sequence[Path]  # that lie beside it

    def text(self) -> str:
        front = ["library_name: mpc-bench", "tags: [point-cloud, point-cloud-completion]"]
        if self.licence:
            front.append(f"license: {self.licence}")
        blocks = ["\n".join(["---", *front, "---"]), *self._what_it_is(), *self._use()]
        if self.results:
            blocks += ["## Scores", *(to_markdown([Comparison([result]).summary()]).strip() for result in self.results)]
        return "\n\n".join([*blocks, *self._training(), *self._terms()]) + "\n"

    def _what_it_is(self) -> list[str]:
        run, model = self.run, self.run.settings.model
        paper = f" ({METHODS[model].paper})" if model in METHODS else ""
        points = f"It makes {run.points:,} points from a partial cloud of {run.format.partial_points:,}."
        name = method_name(model)
        about = f"{name}{paper} is a point cloud completion network, and this is a run of it for mpc-bench. {points}"
        return [f"# {markdown_text(run.label_at(self.best_step))}", markdown_text(about)]

    def _use(self) -> list[str]:
        model, repository = self.run.settings.model, self.repository or "OWNER/NAME"
        words = ["evaluate", "--model", f"hf:{repository}"]
        if not names_code(model):
            return [
                "## Use",
                "With mpc-bench and its `hub` extra, on your copy of the dataset:",
                _indented(command(*words)),
            ]
        warning = (
            f"The network's code is under `{SOURCE}/`. mpc-bench never runs it unless you name it, so read it first. "
            "Then, with mpc-bench and its `hub` extra, on your copy of the dataset:"
        )
        scoring = command(*words, "--network", f"downloaded/{SOURCE}/{model}")
        return ["## Use", warning, _indented(f"hf download {repository} --local-dir downloaded", scoring)]

    def _training(self) -> list[str]:
        run, facts = self.run, training_facts(self.run.settings)
        sentences = [facts.summary]
        if run.train_ids:
            sentences.append(
                f"It trained on {len(run.train_ids):,} objects and validated on {len(run.val_ids):,}, "
                f"of the dataset whose benchmark key starts with {run.benchmark_key[:12]}."
            )
        if run.train_ids and self.best_step is not None:
            sentences.append(f"These are the weights of step {self.best_step:,}.")
        starts = [*(ancestor.start.model for ancestor in run.inherited), *filter(None, [run.pretrained])]
        if starts:
            sentences.append(f"It started from {', '.join(starts)}.")
        settings = facts.recipe | {f"network.{key}": value for key, value in facts.network.items()}
        rows = [f"| {markdown_text(key)} | {markdown_text(value)} |" for key, value in settings.items()]
        blocks = [
            "## Training",
            markdown_text(" ".join(sentences)),
            "\n".join(["| Setting | Value |", "|:--|:--|", *rows]),
        ]
        return [*blocks, f"![The training curves]({CURVES})"] if Path(CURVES) in self.files else blocks

    def _terms(self) -> list[str]:
        sentences = ["The weights fall under the terms of the data that they were trained on."]
        if self.run.benchmark_key == full_key():
            sentences.append("That is made from ModelNet40, which is for academic research only.")
        if trained_on := self.run.settings.authors_dataset:
            sentences.append(
                f"The network's authors released them for {TRAINING_SETS[trained_on].title}, under their terms."
            )
        if Path(SHAPES) in self.files:
            sentences.append(
                f"The same terms apply to `{SHAPES}`, which has 256 points of each training object. "
                "mpc-bench uses them to detect data leaks."
            )
        return ["## Terms", " ".join(sentences)]


def _indented(*lines: str) -> str:
    """As code that no text within it can end."""
    return "\n".join(f"    {line}" for line in lines)
