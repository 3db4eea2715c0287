"""Optional metrics as columns, LaTeX, and sweeps."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import own_network, run_cli
from scipy.spatial import KDTree
from scipy.spatial.distance import directed_hausdorff

import mpc_bench
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.records.results import Result
from mpc_bench.reports.curves import runs_figure
from mpc_bench.workflows.benchmark.sweeps import read_sweep, variants_of

pytestmark = pytest.mark.usefixtures("no_curves")
QUICK = "--preset small --set steps=4 --set batch_size=4 --tasks zeroshot --out b"


def shrunk(partial):
    return 0.8 * partial


def test_one_way_distances_are_scipys(data):
    names = "accuracy", "completeness", "hausdorff", "ucd", "uhd", "emd"
    result = mpc_bench.evaluate(shrunk, data, "zeroshot", metrics=names)
    samples = {(sample["id"], sample["view"]): sample for sample in mpc_bench.load(data, "zeroshot")}
    for row in 0, 7:
        sample = samples[result.arrays["id"][row], result.arrays["view"][row]]
        given, truth = np.unique(sample["partial"].numpy(), axis=0), sample["complete"].numpy()
        made = shrunk(sample["partial"]).numpy()
        due = {
            "accuracy": np.mean(KDTree(truth).query(made)[0] ** 2),
            "completeness": np.mean(KDTree(made).query(truth)[0] ** 2),
            "hausdorff": max(directed_hausdorff(made, truth)[0], directed_hausdorff(truth, made)[0]),
            "ucd": np.mean(KDTree(made).query(given)[0] ** 2),
            "uhd": directed_hausdorff(given, made)[0],
        }
        assert {name: result.arrays[name][row] for name in due} == pytest.approx(due, rel=1e-6)
    assert result.extra["emd"].samples == result.samples
    for scope in "mean", "groups/unseen", "categories/chair":
        halves = result.extra["accuracy"].means[scope] + result.extra["completeness"].means[scope]
        assert halves == pytest.approx(result.at(scope).cd_l2)


def test_benchmark_adds_a_metric_without_training_again_and_every_table_has_it(data):
    command = "benchmark --models", f"mirror,{own_network()}", QUICK, "--data", data
    assert "Unknown metric" in run_cli(*command, "--metric dcx", fails=True)
    run_cli(*command, "--metric dcd")
    output = run_cli(*command, "--metric hausdorff --latex-name", r"'Net=\textsc{Net}~\cite{a_b}' --rename mirror=a_b")
    assert "2 to rescore" in output
    assert "Training:" not in output
    result = Result.read(Path("b/results/mirror-zeroshot.json"))
    row = next(csv.DictReader(Path("b/table.csv").read_text().splitlines()))
    assert float(row["zeroshot unseen DCD"]) == result.extra["dcd"].means["groups/unseen"]
    assert float(row["zeroshot HD"]) == pytest.approx(1000 * result.arrays["hausdorff"].mean())
    report = Path("b/report.html").read_text()
    assert all(text in report for text in ("Sort by DCD", "Efficiency", "Training curves", "data:image/jpeg"))
    assert Path("b/curves.pdf").exists()

    latex = Path("b/table.tex").read_text()
    assert latex.count(r"\textsc{Net}~\cite{a_b} &") == 3
    assert r"a\_b &" in latex
    assert not any("\\_" in caption for caption in re.findall(r"\\caption\{.*", latex))
    assert "textsc" not in Path("b/table.md").read_text()
    if shutil.which("pdflatex"):
        Path("paper.tex").write_text(
            r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{b/table}\end{document}"
        )
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)

    assert "Score with --metric uhd" in run_cli("compare b/results/mirror-zeroshot.json --columns uhd", fails=True)
    by_category = run_cli("compare b/results/mirror-zeroshot.json --columns dcd --by-category")
    assert f"{result.extra['dcd'].means['categories/cup']:.3f}" in by_category


def test_a_loss_that_was_logged_only_once_is_visible():
    figure = runs_figure({"Net": [{"loss/total": [(20, 0.5)]}]}, "Supervised", ScoringRules())
    assert figure.axes[0].lines[0].get_marker() == "."


def test_a_sweep_chooses_on_validation_and_tests_only_the_chosen(data):
    sweep = "--sweep learning_rate=1e-9,1e-2 --sweep network.width=4,8"
    command = "benchmark --models", own_network(), QUICK, "--seeds 0,1 --data", data
    run_cli(*command, sweep)
    tried = {path.stem: Result.read(path) for path in Path("b/results-val").glob("*.json")}
    assert (len(tried), {result.split for result in tried.values()}) == (4, {"val"})
    best = min(tried, key=lambda name: tried[name].mean.cd_l2)
    assert sorted(path.stem for path in Path("b/results").glob("*.json")) == [best, best.replace("seed0", "seed1")]
    assert len(list(Path("b/runs").iterdir())) == 5
    assert Path("b/table.md").read_text().count("learning\\_rate=1e-09") == 2

    again = run_cli(*command, sweep)
    assert "4 jobs: 4 done" in again
    assert "Training:" not in again


def test_a_sweep_keeps_the_rows_of_namesakes_apart_and_renames_them(data, monkeypatch):
    monkeypatch.setattr("mpc_bench.workflows.benchmark.tables.Tabulator._draw", lambda *_: None)
    monkeypatch.setattr("mpc_bench.workflows.benchmark.tables.report_page", lambda *_: "")
    run_cli("models --copy pcn --out mine.py")
    for name, clip in ("a", 1), ("b", 2):
        Path(f"{name}.toml").write_text(f'model = "{own_network()}"\nclip = {clip}\n')
    command = "benchmark --models pcn,mine.py:PCN,a.toml,b.toml", QUICK, "--sweep learning_rate=0.01 --data", data

    def swept(*options):
        return re.findall(r"^(\S.*?) +learning_rate=0.01 +\d", run_cli(*command, *options), re.MULTILINE)

    assert swept() == ["PCN", "PCN (mine.py)", "a.toml", "b.toml"]
    assert swept("--rename 'PCN (mine.py)=Ours' --latex-name", r"'PCN=PCN~\cite{a}'")[:2] == ["PCN", "Ours"]
    assert r"PCN~\cite{a} & learning\_rate=0.01 &" in Path("b/table.tex").read_text()

    original, copy = (next(Path("b/runs").glob(f"{stem}*")) for stem in ("pcn", "mine"))
    run_cli("figure", original, copy, "--network mine.py:PCN --rows 1 --ply clouds --out f.png --data", data)
    assert any("PCN-mine.py" in path.name for path in Path("clouds").rglob("*.ply"))
    run_cli("share", copy, "--out shared")
    assert "PCN (mine.py) is a" in Path("shared/README.md").read_text()


def test_a_candidate_that_fails_costs_only_itself(data):
    network = own_network("\n    def loss(self, partial, complete):\n        assert self.first.out_features == 8\n"
                          "        return self(partial, None).square().mean()\n")  # fmt: skip
    output = run_cli("benchmark --models", network, QUICK, "--sweep network.width=4,8 --data", data, fails=True)
    assert "One job failed" in output
    assert [path.name[-12:] for path in Path("b/results").glob("*.json")] == ["width-8.json"]
    assert "failed" in Path("b/table.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sweep lerning_rate=1,2", "Did you mean 'learning_rate'"),
        ("--sweep network.widht=8,16", "Did you mean 'width'"),
        ("--sweep learning_rate=0.1,-1", "learning_rate"),
        ("--sweep steps=1,2", "both set and swept"),
        ("--sweep seed=1,2", "Use --seeds"),
        ("--sweep clip", "key=value,value"),
    ],
)
def test_a_mistyped_sweep_is_refused_before_any_training(data, options, message):
    assert message in run_cli("benchmark --models pcn", QUICK, options, "--data", data, fails=True)
    assert not Path("b").exists()


def test_a_sweeps_values_are_read_as_settings_and_name_files_apart():
    sweep = read_sweep(["decay_at=[0.5],[0.7, 0.9]", "optimizer=adam, muon", "network.shift=1,-1,1"])
    assert sweep == {"decay_at": [[0.5], [0.7, 0.9]], "optimizer": ["adam", "muon"], "network.shift": [1, -1, 1]}
    assert len({variant.file_name for variant in variants_of(sweep)}) == 8
