import csv
import hashlib
import lzma
import math
from collections import Counter

import numpy as np
import pytest
from helpers import turn

from mpc_bench.errors import UserError
from mpc_bench.protocol.cameras import PROTOCOL_ANGLES, authors_rotation_at, even_rotations, protocol_rotations
from mpc_bench.protocol.catalogue import CATEGORY_SIZES, UNSEEN, category_of
from mpc_bench.protocol.draws import fixed_image_view
from mpc_bench.protocol.keys import full_lists
from mpc_bench.protocol.published import reported
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.splits import assign_side, catalogue_split
from mpc_bench.records.averaging import CountedScores, combine


def test_the_catalogue_splits_into_the_papers_counts():
    assert list(catalogue_split())[:3] == ["airplane_0241", "airplane_0452", "airplane_0273"]
    counts = {task: (len(lists.ids("trainval")), len(lists.test)) for task, lists in full_lists().items()}
    assert counts == {"supervised": (6156, 6155), "denoise": (6156, 6155), "zeroshot": (5495, 5494 + 1322)}
    for lists in full_lists().values():
        assert len(lists.val) == round(0.05 * len(lists.ids("trainval")))
        assert len({*lists.train, *lists.val, *lists.test}) == len(lists.train + lists.val + lists.test)
    assert not {category_of(name) for name in full_lists()["zeroshot"].ids("trainval")} & set(UNSEEN)


def test_the_unseen_test_set_is_the_authors_list(reference_files):
    theirs = lzma.decompress((reference_files / "authors-unseen-test-list.txt.xz").read_bytes()).decode().split()
    unseen = [name for name in full_lists()["zeroshot"].test if category_of(name) in UNSEEN]
    assert sorted(theirs) == sorted(f"{i}/{i.split('/')[1]}_{view:03d}.xyz" for i in unseen for view in range(1, 33))
    rows = list(csv.DictReader((reference_files / "categories.csv").read_text().splitlines()))
    assert {row["category"]: int(row["objects"]) for row in rows} == CATEGORY_SIZES


def averaged_like_ours(row):
    sizes = Counter(map(category_of, full_lists()[row.task].test))
    rows = {
        c: CountedScores(
            cd_l2=row.scores[f"categories/{c}"][0], cd_l1=0, fscore=row.scores[f"categories/{c}"][1], samples=32 * n
        )
        for c, n in sizes.items()
    }
    return combine(rows, UNSEEN if row.task == "zeroshot" else None, "samples")


@pytest.mark.parametrize(
    ("task", "mean", "plain"), [("supervised", 2.428, 2.529), ("denoise", 3.122, 3.384), ("zeroshot", 2.925, 3.074)]
)
def test_our_averaging_gives_the_papers_printed_means(task, mean, plain):
    row = next(r for r in reported() if (r.dataset, r.task, r.method) == ("ModelNet-MPC", task, "DuInNet"))
    ours = averaged_like_ours(row)
    assert (ours.mean.cd_l2, ours.category_mean.cd_l2) == pytest.approx((mean, plain), abs=1.5e-3)
    assert ours.mean.fscore == pytest.approx(row.scores["mean"][1], abs=1e-3)
    if task == "zeroshot":
        assert [group.cd_l2 for group in ours.groups.values()] == pytest.approx([2.703, 3.847], abs=1e-3)


def test_only_the_printed_means_that_do_not_follow_have_a_note():
    for row in reported():
        if row.dataset == "ModelNet-MPC":
            ours, (cd, fs) = averaged_like_ours(row).mean, row.scores["mean"]
            assert (abs(ours.cd_l2 / cd - 1) > 0.01 or abs(ours.fscore - fs) > 0.002) == bool(row.note), row.method


def test_cameras_follow_the_formula():
    for (azimuth, elevation), rotation in zip(PROTOCOL_ANGLES, protocol_rotations(), strict=True):
        a, e = math.radians(azimuth), math.radians(elevation)
        right, back = (
            (-math.sin(a), math.cos(a), 0),
            (math.cos(e) * math.cos(a), math.cos(e) * math.sin(a), math.sin(e)),
        )
        np.testing.assert_allclose(rotation, [right, np.cross(back, right), back], atol=1e-15)
    assert Recipe().rig().focal_length(224) == pytest.approx(112 / math.tan(math.radians(20)), rel=1e-14)


def test_the_authors_rotation_is_upright_on_14_views():
    theirs = [turn("y", -a) @ turn("x", e) @ turn("y", -90) @ turn("x", -90) for a, e in PROTOCOL_ANGLES]
    np.testing.assert_allclose([authors_rotation_at(*angles) for angles in PROTOCOL_ANGLES], theirs, atol=1e-14)
    assert np.isclose(theirs, protocol_rotations(), atol=1e-9).all(axis=(1, 2)).sum() == 32 - 18


def test_even_cameras_are_rotations_that_cover_the_sphere():
    rotations = even_rotations(50)
    np.testing.assert_allclose(rotations @ rotations.transpose(0, 2, 1), np.tile(np.eye(3), (50, 1, 1)), atol=1e-14)
    assert np.linalg.det(rotations).min() > 0
    assert np.abs(rotations[:, 2].mean(axis=0)).max() < 0.01


def test_the_test_image_is_a_hash_of_id_and_view():
    assert fixed_image_view("a/b", 7, 32) == int(hashlib.sha256(b"a/b/7").hexdigest()[:16], 16) % 32


def test_split_rules_apply_in_order():
    assert assign_side("x/airplane_0241", "test", "auto") == ("train", "catalogue")
    assert assign_side("x/airplane_0241", "test", "folders") == ("test", "folders")
    assert assign_side("x/airplane_0727", "test", "auto") == ("test", "folders")
    assert 430 < sum(assign_side(f"x/{n}", None, "auto") == ("test", "hash") for n in range(1000)) < 570
    with pytest.raises(UserError, match="not a ModelNet40 name"):
        assign_side("x/mine", "test", "catalogue")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"pionts": 3}, "Did you mean 'points'"),
        ({"views": 0}, "1 to 256"),
        ({"noise": math.nan}, "noise"),
        ({"min_share": 0.5}, "min_share"),
    ],
)
def test_a_bad_recipe_names_its_field(fields, message):
    assert Recipe().partial_sizes == (205, 819)
    with pytest.raises(UserError, match=message):
        Recipe.from_settings(fields)
