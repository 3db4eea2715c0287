"""The report: its findings, and the page in headless Chromium."""

from pathlib import Path

import numpy as np
import pytest
from helpers import run_cli
from pages import HOSTILE_NAME, WIDTHS, chromium, watched_page

import mpc_bench
from mpc_bench.records.averaging import ObjectTotals, combine
from mpc_bench.records.results import Result
from mpc_bench.reports.comparison import Comparison
from mpc_bench.reports.findings import findings
from mpc_bench.reports.pages import report_page
from mpc_bench.reports.pooling import Pooled


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def result(run, data):
    return mpc_bench.evaluate(run, data, name=HOSTILE_NAME)


@pytest.fixture(scope="module")
def on_many(many_objects):
    return mpc_bench.evaluate("retrieval", many_objects)


def changed(result, added=0.0, **changes):
    """With `added` on each sample's CD, as tables show it."""
    arrays = result.arrays | {"cd_l2": result.arrays["cd_l2"] + added / 1000}
    values = np.stack([arrays[name] for name in ("cd_l2", "cd_l1", "fscore")], axis=1)
    averages = combine(ObjectTotals(arrays["id"], values).by_category(), result.unseen, "samples")
    unknown = {"weights_sha256": None, "tensors_sha256": None}
    return result.model_copy(update=dict(averages) | unknown | changes).with_arrays(arrays)


def found(*results):
    models = [Pooled(seeds) for seeds in Comparison(results).tasks[results[0].task].values()]
    return findings(models, {result.title(): result.title() for result in results})


def open_report(page, *results):
    Path("report.html").write_text(report_page(results))
    page.goto(Path("report.html").absolute().as_uri())


@pytest.mark.parametrize(
    ("rise", "headline"),
    [
        (2, "The image helps."),
        (-2, "It does better without its image."),
        (0, "The image makes no clear difference."),
    ],
)
def test_the_image_helps_only_if_the_interval_says_so(on_many, rise, headline):
    rows = np.unique(on_many.arrays["id"], return_inverse=True)[1]
    blank = changed(on_many, rise + np.where(rows % 2, 1, -1), control="blank-image")
    assert found(on_many, blank)[1].headline == found(blank, on_many)[1].headline == headline


def test_the_image_is_judged_on_like_results_alone(result):
    assert found(result, changed(result, control="other-image"))[1].headline == "It does not use the image."
    assert "may be chance" in found(result, changed(result, 1, control="blank-image"))[1].text
    for other in {"control": "blank-image", "model": "Another"}, {"control": "blank-image, noise=0.1"}:
        assert "not tested" in found(result, changed(result, 1, **other))[1].headline
    only_one_seed = found(result, changed(result, 10, seed=1), changed(result, 1, control="blank-image"))[1]
    assert "on 1 of its 2 seeds, a change of +1.000" in only_one_seed.text


@pytest.mark.parametrize("part", [{}, {"limit": 2}, {"categories": ["cup"], "limit": 9}, {"split": "val", "seed": 2}])
def test_the_command_that_a_report_gives_tests_the_image(data, part):
    result = mpc_bench.evaluate("retrieval", data, "zeroshot", name="It's $(mine)", out="a.json", **part)
    (command,) = found(result)[1].commands
    run_cli(command.removeprefix("mpc-bench ").replace("DATA", str(data)))
    run_cli("report a.json blank.json")
    assert "With a blank image" in found(result, Result.read(Path("blank.json")))[1].text


def test_the_findings_name_the_worst_category_and_the_rank(result):
    worst = max(result.categories, key=lambda name: result.categories[name].cd_l2)
    score, _, categories = found(result, changed(result, -1, model="Better"), changed(result, 1, model="Worse"))
    assert f"worst on {worst} (CD {1000 * result.categories[worst].cd_l2:.3f}" in categories.headline
    assert "number 2 of the 3 models here, led by Better" in score.text


@pytest.mark.parametrize("device", WIDTHS)
def test_the_report(browser, device, result):
    with watched_page(browser, device) as page:
        open_report(page, result, changed(result, 2, seed=1), changed(result, 5, control="blank-image"))
        assert page.locator("h1").inner_text() == HOSTILE_NAME
        first_seed, samples = 1000 * result.mean.cd_l2, 1000 * result.arrays["cd_l2"]
        score = f"{first_seed + 1:.3f} ± 1.414"
        assert score in page.locator(".findings b").first.inner_text()
        assert page.locator("tfoot td").nth(1).inner_text() == score
        assert f"{first_seed:.3f}" not in "".join(page.locator("table").all_inner_texts())
        text = page.locator("main").inner_text()
        for expected in "[blank-image]", "for 4 steps", "learning_rate", f"{1000 * result.resampled.mean.cd_l2:.3f}":
            assert expected in text
        assert all(f"CD {cd:.3f}" in text for cd in (samples.min(), samples.max()))

        def column(number):
            return page.locator("tbody").first.locator(f"td:nth-child({number})").all_inner_texts()

        assert (column(1), column(4)) == (["chair", "cup unseen", "table"], ["2", "6", "2"])
        by_cd = sorted(result.categories, key=lambda name: result.categories[name].cd_l2)
        for order in by_cd, by_cd[::-1]:
            page.get_by_role("button", name="Sort by CD", exact=True).click()
            assert [name.split()[0] for name in column(1)] == order


@pytest.mark.parametrize("device", WIDTHS)
def test_a_cloud_turns_without_scrolling_the_page_and_resets(browser, device, result):
    def pictures():
        return page.locator("canvas").evaluate_all("all => all.map(canvas => canvas.toDataURL())")

    with watched_page(browser, device) as page:
        open_report(page, result)
        before, canvas = pictures(), page.locator("canvas").first
        assert len(set(before[:3])) == 3
        canvas.scroll_into_view_if_needed()
        scrolled, box = page.evaluate("scrollY"), canvas.bounding_box()
        if device == "phone":
            touch = page.context.new_cdp_session(page)
            for kind, down in ("touchStart", 20), ("touchMove", 60), ("touchMove", 120):
                point = {"x": box["x"] + 50, "y": box["y"] + down}
                touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
            touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        else:
            canvas.drag_to(canvas, source_position={"x": 20, "y": 50}, target_position={"x": 90, "y": 70})
        assert [a != b for a, b in zip(before, pictures(), strict=True)] == [True] * 3 + [False] * 6
        assert page.evaluate("scrollY") == scrolled
        page.get_by_role("button", name="Reset the best completion").click()
        assert pictures() == before
