"""Data as people keep it, and what `check-data` says about it."""

import io
import json
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import harness
from harness import HarnessError
from harness.data.inspection import load
from harness.data.sources import EMBEDDED, EMBEDDED_NAME
from tests.conftest import COLOURS, ROOT, SHARED, needs_shared, paint

DEBIAN = Path("/usr/share/datasets/fashion-mnist")
needs_debian = pytest.mark.skipif(
    not DEBIAN.exists(), reason="needs Debian's dataset-fashion-mnist"
)
SPLIT = {
    "train/red": 4,
    "train/green": 4,
    "train/blue": 4,
    "val/red": 2,
    "val/green": 2,
    "val/blue": 2,
}


def assert_labels_are_colours(data):
    for split in (data.train, data.test):
        for index, label in zip(split.indices, split.labels, strict=True):
            mean = np.asarray(split.images.open(index)).mean(axis=(0, 1))
            assert np.abs(mean - COLOURS[data.classes[label]]).max() < 10


def test_the_embedded_data_are_balanced_and_clean():
    check = harness.check_data(EMBEDDED_NAME)
    assert (list(check.train.values()), list(check.test.values())) == ([1000] * 10, [200] * 10)
    assert check.copies == check.notes == check.problems == []


@needs_debian
def test_the_script_makes_the_embedded_data():
    subprocess.run(
        [sys.executable, ROOT / "scripts/make_fashion_mnist.py", "--target", "made.npz"], check=True
    )
    np.testing.assert_equal(dict(np.load("made.npz")), dict(np.load(EMBEDDED)))


def test_a_class_missing_from_validation_shifts_no_label():
    paint("d", {name: count for name, count in SPLIT.items() if name != "val/blue"})
    assert_labels_are_colours(load("d"))
    assert harness.check_data("d").notes == ["No held-out images of: 'blue'."]


@pytest.mark.parametrize(
    ("train", "held_out"), [("Train", "VAL"), ("train", "valid"), ("TRAIN", "Test")]
)
def test_splits_go_by_several_names_in_any_case(train, held_out):
    paint(
        "d", {name.replace("train", train).replace("val", held_out): n for name, n in SPLIT.items()}
    )
    data = load("d")
    assert (len(data.train), len(data.test)) == (12, 6)


def test_folders_with_no_split_get_a_stratified_one_that_names_do_not_move():
    paint("d", {"red": 20, "green": 10, "train": 5})
    check = harness.check_data("d")
    assert (check.train, check.test) == (
        {"green": 8, "red": 16, "train": 4},
        {"green": 2, "red": 4, "train": 1},
    )
    assert "20% of each class is held out" in check.notes[0]
    before = set(load("d").test.facts["content"])
    for path in list(Path("d").rglob("*.png")):
        path.rename(path.with_stem(path.stem[::-1] + "x"))
    data = load("d")
    assert set(data.test.facts["content"]) == before
    assert not before & set(data.train.facts["content"])


def test_litter_suffixes_accents_spaces_and_links_change_nothing():
    clean = load(str(paint("clean", SPLIT))).info
    root = Path(shutil.copytree("clean", "my données/archive"))
    for litter in (
        ".DS_Store",
        "train/.DS_Store",
        "train/red/._0.png",
        "train/red/Thumbs.db",
        "val/desktop.ini",
    ):
        (root / litter).write_bytes(b"\0")
    paint(
        root, {"train/.ipynb_checkpoints": 1, "__MACOSX/train/red": 1, "train/red/.thumbnails": 1}
    )
    (root / "train/red/0.png").rename(root / "train/red/0 é (1).PNG")
    (root / "val/blue").rename("elsewhere")
    (root / "val/blue").symlink_to(Path("elsewhere").resolve())
    (root / "train/green/loop").symlink_to((root / "train/green").resolve())
    assert load("my données").info == clean
    assert harness.check_data("my données").notes == []


def test_an_accent_is_one_class_however_it_is_encoded():
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    paint("d", {f"train/{composed}": 2, f"val/{decomposed}": 1, "train/red": 2, "val/red": 1})
    assert load("d").classes == (composed, "red")


def test_the_fingerprint_survives_a_move_and_follows_an_edit():
    before = load(str(paint("d", SPLIT))).info
    Path("d").rename("moved")
    assert load("moved").info == before
    path = Path("moved/val/red/0.png")
    times = path.stat()
    Image.new("RGB", (40, 32)).save(path)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    edited = load("moved").info
    path.rename("moved/val/blue/9.png")
    assert len({before, edited, load("moved").info}) == 3


def test_a_copy_of_a_held_out_image_is_not_trained_on():
    clean = load(str(paint("d", SPLIT))).info
    Image.open("d/val/red/0.png").save("d/train/red/copy.bmp")
    assert harness.check_data("d").copies == [("d/train/red/copy.bmp", "d/val/red/0.png")]
    assert load("d").info == clean


def test_other_files_are_not_skipped_in_silence():
    paint("d", SPLIT)
    Path("d/train/red/notes.txt").touch()
    assert "d/train/red/notes.txt" in harness.check_data("d").notes[0]


def truncated():
    paint("d", SPLIT)
    Path("d/train/red/1.png").write_bytes(Path("d/train/red/1.png").read_bytes()[:200])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, "Unknown data 'd'"),
        (lambda: Path("d").mkdir(), "holds no folders of images"),
        (lambda: paint("d", {".": 3}), "holds no folders of images"),
        (lambda: paint("d", {"red": 5}), "only the class 'red'"),
        (lambda: paint("d", {"red": 1, "blue": 1}), "too few images"),
        (lambda: paint("d", {"val/red": 2, "val/blue": 2}), "no training split"),
        (lambda: paint("d", SPLIT | {"val/Red": 1}), "no training images: 'Red'"),
        (lambda: paint("d", SPLIT | {"valid/red": 1}), "name one split"),
        (lambda: (paint("d", SPLIT) / "train/gone").symlink_to("nowhere"), "link to nothing"),
        (lambda: (paint("d", SPLIT) / "val/red/a.HEIC").touch(), "a.HEIC: not an image"),
        (truncated, "d/train/red/1.png: .*truncated"),
    ],
)
def test_unusable_data_stop_the_run_and_fail_the_check(cli, make, message):
    make()
    with pytest.raises(HarnessError, match=message):
        harness.run("resnet50", data="d")
    assert cli("check-data", "d")[0] == 1


def write_shard(path, colours, names=None, column="label"):
    images = []
    for number, colour in enumerate(colours):
        content = io.BytesIO()
        Image.new("RGB", (8 + number, 8 + len(str(path))), COLOURS[colour]).save(content, "PNG")
        images.append({"bytes": content.getvalue(), "path": None})
    table = pa.table(
        {"image": images, column: [names.index(c) for c in colours] if names else colours}
    )
    if names:
        features = {column: {"_type": "ClassLabel", "names": names}}
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


@pytest.mark.parametrize("orders", [(None, None), (["red", "green", "blue"], ["blue", "red"])])
def test_parquet_labels_are_matched_by_name(orders):
    write_shard("d/data/train-00000-of-00002.parquet", ["red", "green"], orders[0])
    write_shard("d/data/train-00001-of-00002.parquet", ["blue", "blue", "red"], orders[1])
    write_shard("d/data/validation-00000-of-00001.parquet", ["red", "blue"], orders[1])
    assert_labels_are_colours(load("d"))
    assert harness.check_data("d").train == {"red": 2, "green": 1, "blue": 2}


def test_bad_parquet_is_explained():
    write_shard("a/train.parquet", ["red"], column="colour")
    write_shard("b/train.parquet", ["red"])
    Path("b/train.parquet").write_bytes(Path("b/train.parquet").read_bytes()[:-9])
    write_shard("c/small/train.parquet", ["red"])
    write_shard("c/large/train.parquet", ["red"])
    for folder, message in {
        "a": "no label column.*image, colour",
        "b": "not a whole",
        "c": "Name one",
    }.items():
        with pytest.raises(HarnessError, match=message):
            load(folder)


def test_the_hub_is_asked_for_parquet_shards_only(monkeypatch):
    def download(repository, repo_type, allow_patterns):
        assert (repository, repo_type, allow_patterns) == ("lab/colours", "dataset", "v2*.parquet")
        write_shard("snapshot/v2/train-0.parquet", ["red", "blue"] * 5)
        return "snapshot"

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert_labels_are_colours(load("hf:lab/colours/v2"))


@needs_debian
def test_a_named_data_set_comes_through_torchvision(monkeypatch):
    def download(url, root, filename, md5):
        Path(root).mkdir(parents=True, exist_ok=True)
        shutil.copy(DEBIAN / filename, root)

    monkeypatch.setattr("torchvision.datasets.utils.download_url", download)
    check = harness.check_data("fashion-mnist")
    assert (sum(check.train.values()) + len(check.copies), check.test["Sandal"]) == (60_000, 1000)


PIXELS = np.random.default_rng(0).integers(0, 256, (20, 6, 5, 3), np.uint8)
LABELS = np.arange(20) % 2


@pytest.mark.parametrize(
    ("pixels", "labels"),
    [
        (PIXELS.transpose(0, 3, 1, 2), LABELS),
        (PIXELS / 255, LABELS.astype(float)),
        (PIXELS.astype(np.int64), LABELS[:, None]),
        (PIXELS, np.eye(2)[LABELS]),
        (PIXELS, np.array(["a", "b"])[LABELS]),
    ],
)
def test_arrays_as_people_save_them_are_the_same_data(pixels, labels):
    np.savez(
        "clean.npz",
        train_images=PIXELS[:15],
        train_labels=LABELS[:15],
        test_images=PIXELS[15:],
        test_labels=LABELS[15:],
    )
    np.savez(
        "other.npz", X_train=pixels[:15], y_train=labels[:15], X_val=pixels[15:], y_val=labels[15:]
    )
    assert load("other.npz").info == load("clean.npz").info


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS, "fine_labels": LABELS, "coarse_labels": LABELS}, "could each be meant"),
        ({"images": PIXELS}, "needs the arrays .* It has: images"),
        ({"images": PIXELS, "labels": LABELS[1:]}, "exactly one label"),
        ({"images": PIXELS / 255 - 0.5, "labels": LABELS}, "from 0 to 255"),
        ({"images": PIXELS.reshape(20, -1), "labels": LABELS}, "rows and columns"),
        ({"images": PIXELS, "labels": LABELS / 3}, "whole number"),
        ({"images": PIXELS, "labels": LABELS.astype(object)}, "plain arrays"),
    ],
)
def test_arrays_that_are_ambiguous_are_refused(arrays, message):
    np.savez("d.npz", **arrays)
    with pytest.raises(HarnessError, match=message):
        load("d.npz")


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(
    ("name", "train", "test", "protocol"),
    [("cifar10", 50_000, 10_000, "cifar"), ("imagenette-1400", 1000, 400, "small")],
)
def test_real_data_sets_are_read_whole(name, train, test, protocol):
    check = harness.check_data(SHARED / name)
    assert (sum(check.train.values()), sum(check.test.values()), len(check.train)) == (
        train,
        test,
        10,
    )
    assert (check.protocol, check.problems) == (protocol, [])


@pytest.mark.parametrize(
    ("train", "held_out"),
    [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test")],
)
def test_splits_as_kaggle_names_them_are_not_taken_for_classes(train, held_out):
    paint(
        "d", {name.replace("train", train).replace("val", held_out): n for name, n in SPLIT.items()}
    )
    assert load("d").info == load(str(paint("plain", SPLIT))).info


def test_a_test_folder_without_labels_and_a_table_beside_the_images_are_left_out():
    paint("d", {"train/red": 5, "train/blue": 5, "test": 3})
    pq.write_table(pa.table({"file": ["0.png"]}), "d/labels.parquet")
    check = harness.check_data("d")
    assert (check.test, check.problems) == ({"blue": 1, "red": 1}, [])
    assert "d/test is not a split" in check.notes[0]


def test_two_levels_that_could_each_be_the_classes_are_refused():
    paint("d", {"apprendre/red": 2, "apprendre/blue": 2, "essayer/red": 2, "essayer/blue": 2})
    with pytest.raises(HarnessError, match="unclear which are the classes"):
        load("d")


def test_a_link_that_breaks_after_a_check_is_named():
    load(str(paint("d", SPLIT)))
    Path("d/val/red/z.png").symlink_to("gone.png")
    assert list(harness.check_data("d").unreadable) == ["d/val/red/z.png"]


def test_parquet_sets_are_neither_merged_nor_missed():
    write_shard("d/train.parquet", ["red", "blue"])
    write_shard("d/test/test-00000-of-00001-3fa2.parquet", ["red"])
    assert harness.check_data("d").test == {"blue": 0, "red": 1}
    write_shard("d/test/test_corrupted-00000-of-00001.parquet", ["red"])
    with pytest.raises(HarnessError, match="two sets of one split"):
        load("d")


def test_classes_that_share_a_name_stay_apart():
    np.savez("d.npz", images=PIXELS, labels=LABELS, classes=[b"crane", b"crane"])
    assert load("d.npz").classes == ("crane (0)", "crane (1)")
