"""The leaderboard in headless Chromium."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_same_tensors, run_cli, train
from pages import HOSTILE_NAME, PHONE_HEIGHT, WIDTHS, chromium, watched_page

import mpc_bench
from mpc_bench.leaderboard.entries import Declarations, Verification, read_entry
from mpc_bench.leaderboard.submission import write_entry
from mpc_bench.records.averaging import combine
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run

SAMPLE, OTHER, REPOSITORY = "baf4e7a117cf", "0123456789ab", "https://example.org/lab/mpc-bench"
ZEROSHOT = f"#{SAMPLE}/zeroshot"
AUTHORS = ["</script>", *(f"Laboratory number {number}" for number in range(7))]
DECLARED = "--author A --extra-data none --pretraining none --models one"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(params=WIDTHS)
def page(browser, request):
    with watched_page(browser, request.param) as page:
        yield page


def address(page):
    """From the page itself. Playwright's `url` is a copy, which may lag behind."""
    return page.evaluate("location.href")


def add_variant(folder, source, name, factor=1, verified=False, **changes):
    """One of the sample board's entries, under another name and with its CD multiplied."""
    entry = read_entry(ROOT / f"leaderboard/entries/{SAMPLE}/{source}.json")
    run = entry.runs[0]
    categories = {key: row.model_copy(update={"cd_l2": factor * row.cd_l2}) for key, row in run.categories.items()}
    run = run.model_copy(update=dict(combine(categories, entry.unseen, "samples")))
    if "key" in changes:
        changes["dataset"] = entry.dataset.model_copy(update={"benchmark_key": changes.pop("key").ljust(64, "0")})
    variant = entry.model_copy(update={"name": name, "mean": run.mean, "runs": [run]} | changes)
    write_entry(variant, folder, overwrite=False)
    if verified:
        record = Verification.read(ROOT / "leaderboard/verified" / entry.place)
        record.model_copy(update={"entry_digest": variant.digest()}).write(folder / "verified" / variant.place)


def build_site(folder, networks):
    """On zeroshot the hostile name leads, with no parameter count. Then come the networks, each larger and worse."""
    add_variant(
        *(folder, "zeroshot/duinnet-small", HOSTILE_NAME, 0.5),
        authors=AUTHORS,
        parameters=None,
        links={"paper": "https://example.org/a_(b)", "code": "javascript:alert(1)"},
        declarations=Declarations(extra_data="<b>ShapeNet</b>", pretraining="none", models="one"),
    )
    for number in range(1, networks + 1):
        add_variant(folder, "zeroshot/pcn-small", f"Net {number}", 1 + number / 500, True, parameters=1000 * number**2)
    add_variant(folder, "zeroshot/mirror", "mirror", 2)
    add_variant(folder, "denoise/mirror", "mirror")
    add_variant(folder, "denoise/input", "input")
    add_variant(folder, "supervised/input", "input", key=OTHER)
    (folder / "boards.toml").write_bytes((ROOT / "leaderboard/boards.toml").read_bytes())
    run_cli("leaderboard site --leaderboard", folder, "--out", folder / "site", "--repository", REPOSITORY)
    return (folder / "site/index.html").as_uri()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return build_site(tmp_path_factory.mktemp("board"), networks=2)


@pytest.fixture(scope="module")
def crowded_site(tmp_path_factory):
    return build_site(tmp_path_factory.mktemp("crowded"), networks=198)


def names(page):
    return page.locator("tbody:visible .title").all_text_contents()


def state(page):
    """The selected tabs, the sort, the rows' order, and the entry that is open."""
    return page.evaluate("""() => {
        const shown = selector => [...document.querySelectorAll(selector)].filter(one => one.checkVisibility());
        return {
            tabs: shown("[aria-selected=true]").map(tab => tab.dataset.name).join("/"),
            sort: shown("[aria-sort]").map(head => `${head.innerText} ${head.getAttribute("aria-sort")}`).join(),
            rows: shown("tbody .title").map(name => name.textContent),
            entry: shown("dialog h2").map(name => name.textContent).join(),
        };
    }""")


def choose(page, name):
    page.locator(f"[role=tab][data-name='{name}']:visible").click()


def sort(page, name):
    page.locator(f"[aria-label='Sort by {name}']:visible").click()


def test_links_reload_back_and_forward_show_the_same_view(page, site):
    page.goto(site)
    visited = [(address(page), state(page))]
    for step in (
        lambda: sort(page, "CD unseen"),
        lambda: sort(page, "CD unseen"),
        lambda: choose(page, "fs"),
        lambda: sort(page, "FS in bowl (unseen)"),
        lambda: page.locator("[data-entry=net-2]:visible").click(),
    ):
        step()
        visited.append((address(page), state(page)))
    assert len({url for url, _ in visited}) == len(visited)
    assert visited[0][1]["tabs"] == f"{SAMPLE}/zeroshot/means"
    assert visited[2][0].endswith(f"{ZEROSHOT}/means?sort=cd-unseen&reversed")
    assert visited[2][1]["rows"] == ["mirror", "Net 2", "Net 1", HOSTILE_NAME]
    assert visited[-1][1]["entry"] == "Net 2"

    for move, order in (page.go_back, visited[-2::-1]), (page.go_forward, visited[1:]):
        for expected in order:
            move()
            assert (address(page), state(page)) == expected
    page.reload()
    assert state(page) == visited[-1][1]
    page.goto(visited[2][0])  # pasted into the open tab, which loads nothing
    assert state(page) == visited[2][1]
    page.reload()
    assert state(page) == visited[2][1]


def test_changing_task_or_board_keeps_the_rest_where_it_can(page, site):
    page.goto(f"{site}{ZEROSHOT}/cd?sort=in-chair&reversed")
    choose(page, "denoise")
    assert (state(page)["sort"], names(page)) == ("chair descending", ["input", "mirror"])
    page.locator(".datasets button").first.click()  # the full dataset, which has no table
    assert "No entries yet" in page.locator("main").inner_text()
    choose(page, "duinnet-modelnet-mpc")
    assert address(page).endswith("#duinnet-modelnet-mpc/denoise/cd?sort=in-chair&reversed")
    choose(page, OTHER)
    choose(page, "means")
    assert address(page).endswith(f"#{OTHER}/supervised/means?sort=in-chair&reversed")
    assert page.locator("#notice").is_hidden()


def test_a_link_to_what_is_not_there_says_so(page, site):
    for link, message in [
        ("#<img src=x onerror=alert(1)>%/denoise", "names the board “<img"),
        (f"#{SAMPLE}/supervised", "names the task “supervised”"),
        (f"{ZEROSHOT}/means?sort=size", "names the column “size”"),
        (f"{ZEROSHOT}/means?entry=gone", "names the entry “gone”"),
    ]:
        page.goto(site + link.replace(">%", ">%25"))
        assert message in page.locator("#notice").inner_text()
        assert names(page)
    page.goto(f"{site}#%E0%A4")
    assert "names the board" in page.locator("#notice").inner_text()
    choose(page, "cd")
    assert page.locator("#notice").is_hidden()


def test_an_entry_opens_and_is_marked_in_every_view(page, site):
    page.goto(site)
    for view in "means", "cd", "fs":
        choose(page, view)
        marks = dict(zip(names(page), page.locator("tbody:visible .marks").all_inner_texts(), strict=True))
        assert marks[HOSTILE_NAME] == "best unverified extra data"
        assert (marks["Net 1"], marks["mirror"]) == ("✓ verified", "unverified")
    choose(page, "chart")
    points = page.locator(".chart:visible .point")
    points.first.wait_for()
    looks = points.evaluate_all("all => all.map(point => point.tagName + getComputedStyle(point).fill)")
    assert len(set(looks)) == 3
    unknown, first, second, mirror = (point.bounding_box() for point in points.all())
    assert mirror["x"] < first["x"] < second["x"] < unknown["x"]
    assert mirror["y"] < first["y"] < unknown["y"]

    points.first.click()
    dialog = page.locator("dialog")
    facts = dict(zip(*(dialog.locator(tag).all_text_contents() for tag in ("dt", "dd")), strict=True))
    assert dialog.locator("h2").inner_text() == HOSTILE_NAME
    expected = {"Authors": ", ".join(AUTHORS), "Extra data": "<b>ShapeNet</b>", "Pre-training": "none", "Seed": "0"}
    expected |= {"Parameters": "unknown", "Verified": "no", "steps": "600", "width": "64"}
    assert {name: facts[name] for name in expected} == expected
    assert "javascript:alert(1)" in facts["Code"]
    addresses = [link.get_attribute("href") for link in dialog.locator("a").all()]
    assert addresses == ["https://arxiv.org/abs/2407.07374", "https://example.org/a_(b)"]
    assert (facts["Origin"], facts["Inputs"], facts["GFLOPs"]) == ("re-implementation", "unknown", "unknown")
    assert all(facts[group].startswith("CD ") for group in ("Scores", "Seen", "Unseen"))
    assert dialog.evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")
    page.keyboard.press("Escape")
    page.wait_for_url(f"{site}{ZEROSHOT}/chart")


def test_200_entries_sort_and_fit_the_screen(page, crowded_site):
    page.goto(crowded_site)
    score = page.locator("tbody:visible td").nth(1).bounding_box()
    assert score["y"] + 44 < PHONE_HEIGHT
    assert score["x"] + score["width"] < page.viewport_size["width"]
    networks = [f"Net {number}" for number in range(1, 199)]
    sort(page, "Parameters")
    assert names(page) == ["mirror", *networks, HOSTILE_NAME]
    sort(page, "Parameters")
    assert names(page) == [*networks[::-1], "mirror", HOSTILE_NAME]


def test_a_phone_hints_at_hidden_columns_and_has_room_for_a_finger(browser, site):
    with watched_page(browser, "phone") as page:
        page.goto(site)
        hint = page.locator(".more:visible")
        assert re.fullmatch(r"\d+ more columns →", hint.inner_text())
        page.locator(".scroll:visible").evaluate("scroller => scroller.scrollLeft = 9999")
        page.locator(".more:visible", has_text="earlier columns").wait_for()
        page.locator("[data-entry=net-1]:visible").tap()
        sizes = page.locator("button:visible, td a:visible, dd a:visible").evaluate_all(
            "all => all.map(target => Math.min(target.offsetWidth, target.offsetHeight))"
        )
        assert min(sizes) >= 44


def test_the_keyboard(page, site):
    page.goto(f"{site}{ZEROSHOT}/means")
    page.locator("[data-name=means]:visible").focus()
    for key, view in ("ArrowLeft", "more"), ("ArrowRight", "means"), ("End", "more"), ("ArrowLeft", "fs"):
        page.keyboard.press(key)
        assert address(page).endswith(f"{ZEROSHOT}/{view}")
        assert page.locator(":focus").get_attribute("data-name") == view

    page.locator("th:visible button").last.focus()
    for _ in range(page.locator("th:visible").count() - 2):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate("""async () => {
            await new Promise(requestAnimationFrame);
            const head = document.activeElement.parentElement;
            return head.getBoundingClientRect().left + 1 >= head.parentElement.cells[0].getBoundingClientRect().right;
        }""")
    labels = page.locator(".table table").evaluate_all(
        "all => all.map(table => [...table.querySelectorAll('th button')].map(button => button.ariaLabel))"
    )
    assert all(len(set(own)) == len(own) for own in labels)


def test_every_board_says_how_to_get_its_data_and_to_submit(browser, site):
    with watched_page(browser, "desktop") as page:
        page.goto(site)
        data = ["mpc-bench build\n", "modelnet40-sample.zip", "build MESHES", "import ModelNetMPC.zip"]
        for tab, words in zip(
            page.locator(".datasets button").all(), [*data, "ViPC archive", "ViPC archive"], strict=True
        ):
            tab.click()
            text = page.locator("main").inner_text()
            assert all(part in text for part in (words, "mpc-bench submit", "Open a pull request", REPOSITORY))
        page.get_by_role("link", name="Terms").click()
        assert page.locator(":focus").inner_text() == "Terms"
        explained = set(page.locator(".terms dt").all_inner_texts())
        assert {"CD", "FS", "Bold", "supervised", "denoise", "zeroshot", "input", "mirror", "retrieval"} <= explained
        choose(page, "duinnet-modelnet-mpc")
        assert names(page)[0] == "DuInNet"
        assert "2.428" in page.locator("tbody:visible").inner_text()


def test_the_sorted_column_shows_and_the_sort_outlives_a_change_of_tab(page, site):
    def is_in_view():
        return page.locator("[aria-sort]:visible").evaluate("""head => {
            const box = head.getBoundingClientRect(), names = head.parentElement.cells[0].getBoundingClientRect();
            return box.left >= names.right - 1 && box.right <= innerWidth;
        }""")

    page.goto(f"{site}{ZEROSHOT}/cd?sort=in-vase")
    assert is_in_view()
    choose(page, "denoise")
    assert is_in_view()
    page.goto(f"{site}{ZEROSHOT}/means?sort=parameters&reversed")
    assert is_in_view()
    order = names(page)
    choose(page, "fs")
    assert (names(page), page.locator(".sorted-by:visible").inner_text()[:20]) == (order, "Sorted by Parameters")
    choose(page, "means")
    assert (names(page), state(page)["sort"]) == (order, "Parameters descending")


def test_back_after_a_jump_or_a_closed_entry(page, site):
    page.goto(f"{site}{ZEROSHOT}/means")
    page.get_by_role("link", name="Submit").click()
    assert page.locator(":focus").inner_text() == "Submit an entry"
    page.go_back()
    page.wait_for_function("scrollY === 0")
    assert address(page) == f"{site}{ZEROSHOT}/means"

    choose(page, "cd")
    page.locator("[data-entry=net-1]:visible").click()
    page.get_by_role("button", name="Close").click()
    page.wait_for_url(f"{site}{ZEROSHOT}/cd")
    page.go_back()
    assert (state(page)["entry"], address(page)) == ("", f"{site}{ZEROSHOT}/means")
    page.goto(f"{site}#submit")
    page.reload()
    assert page.locator(":focus").inner_text() == "Submit an entry"
    assert page.locator("#notice").is_hidden()


def test_the_heads_stay_in_view(page, crowded_site):
    page.goto(crowded_site)
    page.evaluate("scrollTo(0, 2000)")
    head = "[...document.querySelectorAll('thead')].find(one => one.offsetParent)"
    page.wait_for_function(f"Math.abs({head}.getBoundingClientRect().top) < 2")


def test_two_entries_compare_as_the_command_compares_them(browser, many_objects):
    Path("jitter.py").write_text(
        "def make(amount):\n    return lambda partial, image: partial + amount * (9 * partial).sin().flip(2)\n"
    )
    results = {}
    for name, amount in ("Close", 1e-3), ("Closer", -1e-3), ("Far", 0.2):
        run_cli(f"predict --model jitter.py:make --model-arg amount={amount} --out {name}.h5 --data", many_objects)
        run_cli(f"evaluate --predictions {name}.h5 --metric dcd --name {name} --out {name}.json --data", many_objects)
        results[name] = Result.read(Path(f"{name}.json"))
    first = results["Far"].arrays["id"][0]
    Path("leaderboard").mkdir()
    Path("leaderboard/boards.toml").write_text(
        f'[{results["Far"].benchmark_key}]\ntitle = "T"\ndescription = "D"\ncredits = {{"{first}" = "<b>By me</b>"}}'
    )
    for name in results:
        run_cli(f"submit {name}.json --name {name} --artifact 'not hosted' --gflops {len(name)}", DECLARED)
    run_cli("leaderboard site")

    def difference(one, other):
        return mpc_bench.compare([results[other], results[one]]).tables[1].rows[1][1].values

    best, second, last = sorted(results, key=lambda name: results[name].mean.cd_l2)
    for device in WIDTHS:
        with watched_page(browser, device) as page:
            page.goto(Path("site/index.html").absolute().as_uri())
            marks = dict(zip(names(page), page.locator("tbody:visible .marks").all_inner_texts(), strict=True))
            assert marks[best].startswith("best")
            for name in second, last:
                assert marks[name].startswith("≈ best") == (difference(name, best)[1] <= 0)

            page.locator(f"[data-entry={last.lower()}]:visible").click()
            page.get_by_role("button", name="Compare with another").click()
            page.locator("[data-side=b]:visible").select_option(second.lower())
            page.reload()
            rows = {row.split("\t")[0]: row for row in page.locator(".compare tbody tr:visible").all_inner_texts()}
            mean, low, high = (
                float(text.replace("\u2212", "-")) for text in re.findall(r"[+\u2212][\d.]+", rows["CD"])
            )
            assert (mean, low, high) == pytest.approx(difference(last, second), abs=0.1 * (high - low) + 1e-3)
            assert f"{len(last)}.00" in rows["GFLOPs"]
            assert "DCD" in rows
            assert page.locator(".example:visible header p").all_inner_texts() == ["<b>By me</b>"]
            assert page.locator(".example:visible figcaption").all_inner_texts() == [
                "Input",
                last,
                second,
                "Ground truth",
            ]


def test_names_and_links_stay_text_in_markdown(tmp_path):
    build_site(tmp_path, networks=0)
    markdown = Path("site/leaderboard.md").read_text()
    assert r"\<img src=x onerror=alert(1)\> \| \*a\*" in markdown
    assert r"[paper](https://example.org/a_%28b%29), code: javascript\:alert(1)" in markdown


@pytest.mark.usefixtures("no_curves")
def test_the_commands_on_the_page_submit_reproduce_and_verify(browser, data):
    def commands(page, selector):
        lines = page.locator(f"{selector} code:visible").all_text_contents()
        return [line.removeprefix("mpc-bench ") for line in lines if line.startswith("mpc-bench ")]

    run = train("pcn", data, task="zeroshot", seed=3, max_steps=2, augment="flip", clip=0.5, network={"width": 8})
    result = mpc_bench.evaluate(run, data, out="r.json")
    run_cli("submit r.json --name Mine --artifact 'not hosted'", DECLARED)
    run_cli("leaderboard site")
    Path("data").mkdir()
    Path("data", result.benchmark_key[:12]).symlink_to(data)
    with watched_page(browser, "desktop") as page:
        page.goto(Path("site/index.html").absolute().as_uri())
        assert "repository is" not in page.locator("main").inner_text()
        submitting = commands(page, "ol")
        page.locator("[data-entry=mine]:visible").click()
        assert "not all hosted" in page.locator("dialog").inner_text()
        training, scoring, verifying = commands(page, "dialog")

    run_cli(training, "--device cpu")
    assert read_run(Path("runs/mine")).settings == read_run(run).settings
    assert_same_tensors(run / "weights.safetensors", "runs/mine/weights.safetensors")
    assert f"{1000 * result.mean.cd_l2:.3f}" in run_cli(scoring)
    Path("weights.safetensors").write_bytes((run / "weights.safetensors").read_bytes())
    assert "Verified" in run_cli(verifying)

    assert "takes a whole address" in run_cli(submitting[2].replace("mine.json", "r.json"), fails=True)
    for line in submitting:
        output = run_cli(line.replace("MODEL", shlex.quote(str(run))).replace("URL", "https://example.org/mine.h5"))
    assert "2 valid, of which 1 verified" in output
    (from_predictions,) = map(read_entry, Path("leaderboard/entries").rglob("my-model.json"))
    assert from_predictions.artifacts[0].training == result.training
    assert np.isclose(from_predictions.mean.cd_l2, result.mean.cd_l2)
