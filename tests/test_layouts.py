"""Folders that may be splits, classes or groups, and the archives that they come in."""

import os
import shutil
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import harness
from harness import HarnessError
from harness.core.files import cache_folder
from harness.data.inspection import load
from harness.data.sources import archive
from harness.data.splitting import validation_split
from tests.conftest import paint
from tests.test_label_files import flatten, write
from tests.test_sources import SPLIT, assert_labels_are_colours


@pytest.mark.parametrize(
    ("train", "held_out", "inside"),
    [
        ("pets_training_data/train", "pets_training_data/val", ""),
        ("TrainData", "TestData", ""),
        ("trainimages", "valimages", ""),
        ("train", "val", "/images"),
    ],
)
def test_splits_are_found_however_they_are_wrapped(train, held_out, inside):
    renamed = {
        n.replace("train", train).replace("val", held_out) + inside: c for n, c in SPLIT.items()
    }
    check = harness.check_data(paint("d", renamed))
    assert (check.train, check.test) == tuple(
        dict.fromkeys(["blue", "green", "red"], count) for count in (4, 2)
    )


@pytest.mark.parametrize("inside", ["", "/images"])
def test_classes_with_a_splits_word_stay_classes(inside):
    classes = ["bus", "test_tube", "train"]
    check = harness.check_data(paint("d", {name + inside: 5 for name in classes}))
    assert check.test == dict.fromkeys(classes, 1)


@pytest.mark.parametrize("test", ["test", "test/images", "test/unknown", "test/test"])
def test_an_unlabelled_test_split_is_no_class(test):
    check = harness.check_data(paint("d", {"train/red": 5, "train/blue": 5, test: 3}))
    assert (check.test, check.problems) == ({"blue": 1, "red": 1}, [])


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("train val", "no file gives their labels"),
        ("red blue test", "d/test may be a split, or a class"),
        ("bus/a bus/b train/c train/d", "d/train may be a split, or a class"),
        ("red/train red/val blue/train", "unclear which are the classes"),
        ("one/red one/blue one/green two/red two/blue", "unclear which are the classes"),
        ("images masks", "d/images does not look like a class"),
        ("ill/anna well/bert", "too few groups"),
    ],
)
def test_an_ambiguous_layout_is_refused(folders, message):
    with pytest.raises(HarnessError, match=message):
        load(str(paint("d", dict.fromkeys(folders.split(), 3))))


def folders_of(split):
    return {Path(split.name(position)).parent.name for position in range(len(split))}


@pytest.mark.parametrize("form", ["{label}/patient{n}", "train/{label}/images/{n}"])
def test_made_up_splits_keep_each_patient_on_one_side(form):
    data = load(str(paint("d", {form.format(label=n % 2, n=n): 3 for n in range(20)})))
    assert np.bincount(data.test.labels).tolist() == [6, 6]
    inner = validation_split(data)
    sides = [folders_of(split) for split in (inner.train, inner.test, data.test)]
    assert (list(map(len, sides)), len(set.union(*sides))) == ([12, 4, 4], 20)


def test_a_patient_in_two_classes_stays_on_one_side():
    data = load(str(paint("d", {f"{c}/patient{n}": 2 for c in "ab" for n in range(10)})))
    assert len(folders_of(data.test)) == 2
    assert not folders_of(data.test) & folders_of(data.train)


def test_a_label_files_groups_come_from_its_column_or_its_folders():
    paint("d", {f"images/p{n}": 2 for n in range(10)})
    rows = [(f"images/p{n}/{i}.png", n % 2) for n in range(10) for i in range(2)]
    write("d/labels.csv", rows)
    with pytest.raises(HarnessError, match="give different classes"):
        load("d")
    by_folder = load("d", labels="d/labels.csv")
    assert (len(by_folder.test), len(folders_of(by_folder.test))) == (4, 2)
    rows = flatten("d/images", "flat")
    write("flat/labels.csv", [(n, f"{int(p[1]) % 2},{p}") for n, p in rows], "file,label,patient\n")
    assert load("flat").info == by_folder.info


def test_a_validation_split_is_stratified_and_keeps_copies_together():
    paint("d", {"train/red": 10, "train/blue": 5, "val/red": 1, "val/blue": 1})
    for path in list(Path("d/train").rglob("*.png")):
        shutil.copy(path, path.with_stem(f"copy{path.stem}"))
    data = load("d")
    inner = validation_split(data)
    assert [np.bincount(s.labels).tolist() for s in (inner.train, inner.test)] == [[8, 16], [2, 4]]
    assert sorted([*inner.train.indices, *inner.test.indices]) == list(data.train.indices)
    assert not set(inner.train.facts["pixels"]) & set(inner.test.facts["pixels"])
    assert validation_split(replace(data, test=data.test.take(slice(1)))).info == inner.info
    for count in (0, 1):
        with pytest.raises(HarnessError, match="too few training images"):
            validation_split(replace(data, train=data.train.take(slice(count))))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_equals_its_folder(kind):
    paint("d", SPLIT | {"__MACOSX/train/red": 1})
    write("d/val.csv", flatten("d/val", "flat"))
    shutil.rmtree("d/val")
    Path("flat").rename("d/val")
    packed = load(shutil.make_archive("packed", kind, ".", "d"))
    assert packed.info == load("d").info
    assert_labels_are_colours(packed)


def test_the_cache_is_plain_files_that_are_marked_when_used_and_made_again_when_lost():
    path = shutil.make_archive("packed", "zip", paint("d", SPLIT))
    load(path)
    for file in cache_folder("data").iterdir():
        os.utime(file, (0, 0))
    data = load(path)
    assert all(f.is_file() and f.stat().st_mtime > 0 for f in cache_folder("data").iterdir())
    shutil.rmtree(cache_folder("data"))
    assert_labels_are_colours(data)


@pytest.mark.parametrize(("kind", "kept"), [("zip", 0.9), ("gztar", 0.9), ("tar", None)])
def test_an_archive_that_is_cut_short_is_refused(kind, kept):
    path = Path(shutil.make_archive("packed", kind, paint("d", SPLIT)))
    if kept:
        end = int(kept * path.stat().st_size)
    else:
        with tarfile.open(path) as file:
            end = file.getmembers()[-1].offset  # between two members
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(HarnessError, match="Cannot read the archive"):
        load(str(path))


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("../red/0.png", "outside its own folder"),
        ("train.zip", "another archive"),
        ("red/0.png", "past the limit of 100 times"),
    ],
)
def test_an_archive_past_a_limit_is_refused_and_leaves_nothing(monkeypatch, member, message):
    monkeypatch.setattr(archive, "ALWAYS_ALLOWED_BYTES", 1000)
    with zipfile.ZipFile("d.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(member, bytes(10**6 if "limit" in message else 1))
    with pytest.raises(HarnessError, match=message):
        load("d.zip")
    assert [path for path in Path().rglob("*") if path.is_file()] == [Path("d.zip")]
