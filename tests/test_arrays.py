"""The scale of pixels and the type of labels, in arrays and in parquet shards."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import harness
from harness import HarnessError
from harness.data.inspection import load
from tests.test_sources import LABELS, PIXELS, write_shard


def saved(pixels=PIXELS, labels=LABELS, **others):
    arrays = {"x_train": pixels[:15], "y_train": labels[:15]}
    np.savez("d.npz", **arrays | {"x_test": pixels[15:], "y_test": labels[15:]} | others)
    return load("d.npz")


def test_the_pixel_range_is_decided_for_the_whole_set():
    pixels = PIXELS / 255
    pixels[-1][PIXELS[-1] == PIXELS[-1].max()] = 1
    expected = saved(pixels).info
    pixels[pixels == 1] = 1.0000001
    pixels[pixels == 0] = -1e-8
    assert saved(pixels).info == expected
    masks = (PIXELS > 127).astype(np.uint8)
    assert saved(masks).info == saved(masks * 255).info == saved(masks > 0).info


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_test": PIXELS[15:] / 255}, "one scale"),
        ({"pixels": PIXELS / 200}, "run from 0 to 1.275"),
        ({"pixels": PIXELS * np.nan}, "from nan"),
        (
            {"y_train": np.eye(3)[np.arange(15) % 3], "y_test": np.eye(2)[LABELS[15:]]},
            "has 3.*has 2",
        ),
        ({"labels": np.array([b"ros\xe9", b"red"])[LABELS]}, "not UTF-8"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(arrays, message):
    with pytest.raises(HarnessError, match=message):
        saved(**arrays)


def test_class_names_are_plain_text():
    assert saved(labels=np.array(["rosé".encode(), b"red"])[LABELS]).classes == ("red", "rosé")
    assert saved(classes=[0.0, 11.0]).classes == saved(labels=LABELS * 11.0).classes == ("0", "11")


def relabel(path, labels, names=None):
    table = pq.read_table(path).set_column(1, "label", pa.array(labels))
    features = {"label": {"names": names}} if names else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), path)


def test_parquet_labels_of_odd_types_give_a_result_or_a_message():
    write_shard("d.parquet", ["red", "blue"] * 2)
    relabel("d.parquet", [0.0, 1.0] * 2, ["rosé", "blue"])
    assert load("d.parquet").classes == ("rosé", "blue")
    relabel("d.parquet", [0.0, 11.0] * 2)
    assert load("d.parquet").classes == ("0", "11")
    for labels in ([[0], [0, 1]] * 2, [0.0, 0.5] * 2):
        relabel("d.parquet", labels)
        with pytest.raises(HarnessError, match="row 1: the label"):
            load("d.parquet")


def test_an_unlabelled_test_split_is_left_out():
    assert len(saved(y_test=np.full(5, -1)).test) == 3
    write_shard("d/train.parquet", ["red", "blue"] * 5)
    write_shard("d/test.parquet", ["red"] * 3)
    relabel("d/test.parquet", [-1] * 3, ["red", "blue"])
    assert harness.check_data("d").test == {"blue": 1, "red": 1}


@pytest.mark.parametrize(("form", "lost"), [("{:05}-of-00003", 2), ("{}", 1)])
def test_a_missing_shard_is_refused(form, lost):
    for number in range(3):
        write_shard(f"d/train-{form.format(number)}.parquet", ["red", "blue"] * 2)
    assert harness.check_data("d").problems == []
    Path(f"d/train-{form.format(lost)}.parquet").unlink()
    with pytest.raises(HarnessError, match="series of 3 shards, but 2 are there"):
        load("d")
