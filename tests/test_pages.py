"""The leaderboard and the report in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from helpers import run_cli

import mpc_bench

NAME = "<img src=x onerror=alert(1)> | *a* " + "long" * 10


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


@pytest.fixture(params=[1280, 375], ids=["desktop", "phone"])
def page(browser, request):
    page, trouble = browser.new_page(viewport={"width": request.param, "height": 800}, offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda sent: trouble.append(sent.url) if not sent.url.endswith(".html") else None)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param
    page.close()
    assert not trouble


def test_the_leaderboard(page, data):
    for number, (model, name, task) in enumerate(
        [("input", NAME, "zeroshot"), ("mirror", "Mirror", "zeroshot"), ("input", "Input", "denoise")]
    ):
        mpc_bench.evaluate(model, data, task).save(f"{number}.json")
        links = "--paper https://example.org/a_(b) --code javascript:alert(1) --author '</script>'"
        run_cli(f"submit {number}.json --extra-data none --pretraining none --models one --name", Path(name), links)
    run_cli("leaderboard site")
    markdown = Path("site/leaderboard.md").read_text()
    assert r"\<img src=x onerror=alert(1)\> \| \*a\*" in markdown
    assert r"code: javascript\:alert(1), [paper](https://example.org/a_%28b%29)" in markdown

    def names():
        return [text.split("\n")[0] for text in page.locator("td.name:visible").all_inner_texts()]

    page.goto(Path("site/index.html").absolute().as_uri())
    assert "Not the full dataset" in page.locator(".datasets [aria-selected=true]").inner_text()
    assert names() == ["Input"]
    page.get_by_role("tab", name="zeroshot").click()
    assert names() == ["Mirror", NAME]
    assert page.locator("th[colspan]:visible").all_inner_texts()[:3] == ["all", "seen", "unseen"]
    page.locator("th[aria-sort]:visible").click()
    assert names() == [NAME, "Mirror"]
    assert {link.get_attribute("href") for link in page.locator("a:visible").all()} == {"https://example.org/a_(b)"}
    page.get_by_role("tab", name="FS by category").click()
    page.reload()
    assert "cup (unseen)" in page.locator("thead:visible").inner_text()
    page.get_by_role("tab", name="DuInNet paper: ModelNet-MPC").click()
    assert names()[0] == "DuInNet"
    assert "0.671" in page.locator("tbody:visible").inner_text()


def test_the_report(page, data):
    result = mpc_bench.evaluate("retrieval", data, "zeroshot", name=NAME)
    result.save("a.json")
    mpc_bench.evaluate("retrieval", data, "zeroshot", name=NAME, control="blank-image").save("b.json")
    run_cli("report a.json b.json")
    page.goto(Path("report.html").absolute().as_uri())
    assert page.locator("h1").inner_text() == NAME
    text, scores = page.locator("main").inner_text(), 1000 * result.arrays["cd_l2"]
    for expected in (
        "[blank-image]",
        f"{1000 * result.resampled.mean.cd_l2:.3f}",
        f"CD {scores.min():.3f}",
        f"CD {scores.max():.3f}",
    ):
        assert expected in text

    def pictures():
        return page.locator("canvas").evaluate_all("all => all.map(canvas => canvas.toDataURL())")

    before, canvas = pictures(), page.locator("canvas").first
    assert len(set(before)) == 9
    canvas.drag_to(canvas, source_position={"x": 20, "y": 50}, target_position={"x": 90, "y": 70})
    assert [a != b for a, b in zip(before, pictures(), strict=True)] == [True] * 3 + [False] * 6
