import csv
from pathlib import Path

import numpy as np
import pytest
import trimesh
from helpers import SMALL_OPTIONS, own_network, run_cli, train, true_scores
from markdown_it import MarkdownIt
from PIL import Image

import mpc_bench

HOSTILE = r'=1+1 | <b>x</b> [a](javascript:b) \input{c} $_&% "'


def save(path, *arguments, **options):
    result = mpc_bench.evaluate(*arguments, **options)
    result.save(path)
    return result


def jitter(partial, image):
    return partial + 0.05 * partial.clone().normal_()


def test_compare_groups_seeds_and_pairs_differences(many_objects):
    data = many_objects
    base = save("base.json", "input", data, "zeroshot")
    seeds = [save(f"{seed}.json", jitter, data, "zeroshot", seed=seed) for seed in (0, 1)]
    other = save("other.json", "input", data, "denoise")
    rows = list(csv.DictReader(run_cli("compare base.json 0.json 1.json other.json --format csv").splitlines()))
    scores = [1000 * result.mean.cd_l2 for result in seeds]
    assert [row["Model"] for row in rows] == ["input", "jitter"]
    assert (float(rows[0]["denoise CD"]), rows[1]["denoise CD"]) == (pytest.approx(1000 * other.mean.cd_l2), "")
    assert float(rows[1]["zeroshot CD"]) == pytest.approx(np.mean(scores))
    assert float(rows[1]["zeroshot CD sd"]) == pytest.approx(np.std(scores, ddof=1))
    low, gap, high = (float(rows[1][f"zeroshot CD difference{part}"]) for part in (" low", "", " high"))
    assert gap == pytest.approx(np.mean(scores) - 1000 * base.mean.cd_l2)
    assert low < gap < high < 0
    assert high - low < 1000 * np.ptp(base.intervals["mean"]["cd_l2"])  # pairing removes what the objects share


def test_the_papers_rows_stand_apart(data):
    save("a.json", "input", data, "denoise")
    output = run_cli("compare a.json --paper")
    assert all(text in output for text in ("DuInNet (reported)", "3.122", "not ranked", "PCN's mean CD"))
    chair = next(
        line for line in run_cli("compare a.json --paper --by-category").splitlines() if line.startswith("chair")
    )
    assert chair.split()[-2:] == ["3.030", "0.668"]


def test_unlike_results_are_not_ranked(data, meshes):
    run_cli("build", meshes, "--out other --noise 0.01", SMALL_OPTIONS)
    save("a.json", "input", data)
    save("b.json", "mirror", "other")
    save("c.json", "mirror", data, limit=5)
    save("d.json", "mirror", data)
    assert "different benchmark keys" in run_cli("compare a.json b.json", fails=True)
    assert "different supervised samples" in run_cli("compare a.json c.json", fails=True)
    assert "one seed" in run_cli("compare a.json a.json", fails=True)
    Path("b.samples.npz").replace("d.samples.npz")
    assert "Keep the two together" in run_cli("compare a.json d.json", fails=True)


def test_names_stay_text(data):
    save("a.json", "input", data, name=HOSTILE)
    assert HOSTILE in run_cli("compare a.json")
    assert list(csv.reader(run_cli("compare a.json --format csv").splitlines()))[1][0] == f"'{HOSTILE}"
    tokens = MarkdownIt("js-default", {"html": True}).parse(run_cli("compare a.json --format markdown"))
    assert [HOSTILE] in [[child.content for child in token.children] for token in tokens if token.children]
    run_cli("compare a.json --out table.tex")
    assert r"\textbackslash{}input\{c\} \$\_\&\%" in Path("table.tex").read_text()
    run_cli("report a.json")
    assert "<b>x</b>" not in Path("report.html").read_text()


def test_the_figure_and_its_clouds(data, run):
    run_cli("predict --task zeroshot --model mirror --out mirror.h5 --data", data)
    labels = [word for label in ("$x_{", "ours") for word in ("--label", Path(label))]
    run_cli("figure mirror.h5", run, "--sample procedural_cup_001/2 --ply clouds --data", data, *labels)
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    _, mirrored, _, _, truth = [None] + [trimesh.load(path).vertices for path in sorted(Path("clouds").rglob("*.ply"))]
    arrays = mpc_bench.evaluate("mirror", data, "zeroshot").arrays
    row = (arrays["id"] == "cup/procedural_cup_001") & (arrays["view"] == 2)
    assert true_scores(mirrored, truth)[0] == pytest.approx(arrays["cd_l2"][row][0], rel=1e-5)
    assert "Unknown supervised test sample" in run_cli("figure input --sample nope --data", data, fails=True)


def test_the_contact_sheet_has_all_four_rows(data):
    run_cli("show", data, "--object procedural_cup_002")
    pixels = np.asarray(Image.open("procedural_cup_002.png")).astype(int)
    red, green, blue = pixels.transpose(2, 0, 1)
    colours = blue > red + 40, (red > green + 40) & (green > blue + 40), (red > blue + 40) & (blue > green + 10)
    heights = [np.nonzero(mask)[0].mean() for mask in colours]
    assert np.diff(heights) == pytest.approx([168, 168], abs=30)
    assert "already exists" in run_cli("show", data, "--out procedural_cup_002.png", fails=True)


def test_rows_keep_only_the_settings_that_tell_them_apart(data, no_curves):
    def rows(*names):
        return [row[0] for row in csv.reader(run_cli("compare --format csv", *names).splitlines())][1:]

    code = own_network()
    save("a", train(code, data, "run-a"), data)
    save("b", train(code, data, "run-b", network={"width": 4}, decay_at=(0.2, 0.4)), data)
    save("c", train("pcn", data, "run-c", steps=2), data, control="blank-image")
    save("d", "mirror", data, name="Net")
    save("e", train(code, data, "run-e", name="Mine", optimizer="muon"), data)
    assert "runs have optimizer=adam. Mine has optimizer=muon." in run_cli("compare a e")
    assert "Ours has optimizer=muon." in run_cli("compare a e --rename Mine=Ours")
    assert rows("a") == ["Net"]
    assert "Every run has the small preset, steps=4, batch_size=4." in run_cli("compare a b")
    assert rows("a b") == ["Net", "Net (decay_at=(0.2, 0.4), width=4)"]
    assert rows("a c") == ["Net (steps=4)", "PCN (steps=2) [blank-image]"]
    assert rows("a d") == ["net.py:Net-small (batch_size=4, steps=4)", "Net"]
    assert rows("a b --rename 'Net (decay_at=(0.2, 0.4), width=4)=Ours (k=4)'") == ["Net", "Ours (k=4)"]
    assert "Two rows would be called" in run_cli(
        "compare a c --rename 'Net (steps=4)=PCN (steps=2) [blank-image]'", fails=True
    )
    assert "Did you mean 'Net'" in run_cli("compare a --rename Nett=Ours", fails=True)


def test_a_table_for_a_paper(data):
    names = "input", "mirror", "retrieval"
    results = {name: save(f"{name}.json", name, data, "zeroshot") for name in names}
    save("other.json", "input", data, "denoise")
    files = [f"{name}.json" for name in (*names, "other")]
    options = "--columns zeroshot,unseen,FS,cd_l1 --decimals 2,1 --no-differences --label tab:mine --format latex"
    latex = run_cli("compare", *files, options)
    assert (latex.count(r"\begin{tabular}{lrr}"), latex.count(r"\begin{tabular}")) == (1, 1)
    assert all(
        text in latex
        for text in (r"\label{tab:mine}", "{Zero-shot (unseen)}", r"Method & F-Score $\uparrow$ & CD-$\ell_1$")
    )
    best, second, last = sorted(1000 * result.groups["unseen"].cd_l1 for result in results.values())
    assert all(text in latex for text in (rf"\textbf{{{best:.1f}}}", rf"\underline{{{second:.1f}}}", f"& {last:.1f} "))
    assert f"{results['mirror'].groups['unseen'].fscore:.2f}" in latex
    assert r"\begin{table*}" in run_cli("compare", *files, "--format latex")
    for words in "--decimals 1,2,3", "--label 'a}b'", "--columns supervised", "--rename Ours":
        run_cli("compare", *files, words, fails=True)
