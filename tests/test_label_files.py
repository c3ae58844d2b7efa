"""Labels in CSV, TSV, text and JSON-lines files."""

import json
import shutil
from pathlib import Path

import pytest

import harness
from harness import HarnessError
from harness.data.inspection import load
from tests.conftest import COLOURS, paint
from tests.test_sources import SPLIT, assert_labels_are_colours


def flatten(source, target, start=0):
    """Copies class folders into one folder. Returns each image's new name and its class."""
    Path(target).mkdir(parents=True, exist_ok=True)
    rows = []
    for number, path in enumerate(sorted(Path(source).glob("*/*.png")), start):
        shutil.copy(path, f"{target}/{number:02}.png")
        rows.append((f"{number:02}.png", path.parent.name))
    return rows


def write(path, rows, header="file,label\n", row="{0},{1}\n"):
    lines = [row.format(name, label, Path(name).stem, n) for n, (name, label) in enumerate(rows)]
    Path(path).write_text(header + "".join(lines), encoding="utf-8", newline="")


@pytest.fixture
def clean():
    return load(str(paint("clean", SPLIT))).info


@pytest.fixture
def rows(clean):
    """Flat train and val folders whose files have the same names, with the labels of val."""
    write("d/val.csv", flatten("clean/val", "d/val"))
    return flatten("clean/train", "d/train")


@pytest.mark.parametrize(
    ("file", "header", "row"),
    [
        ("train.csv", "file,label\n", "{0},{1}\n"),
        ("Train.CSV", "\ufeffFile Name;LABEL\r\n", "{0};{1}\r\n"),
        ("train.csv", "My labels,,\n2024\n,,\nimage,class,\n", "{0}, {1} ,\n,,\n\n"),
        ("train.csv", "sep=;\nDatei;Klasse\n", '"{0}";"{1}"\r'),
        ("trainLabels.csv", ",label,id\n", "{3},{1},{2}\n"),
        ("train.csv", "", "{1},C:\\pets\\train\\{0}\n"),
        ("train.tsv", "path\twidth\tlabel\n", "./train/{0}\t40\t{1}\n"),
        ("train.txt", "", "{0}   {1}\n"),
        ("train/boxes.txt", "", "{0}\t{1}\t0\t3\t20\t31\n"),
        ("train/metadata.jsonl", "", '{{"file_name": "{0}", "label": "{1}"}}\n'),
    ],
)
def test_a_label_file_as_people_save_it_equals_class_folders(clean, rows, file, header, row):
    write(f"d/{file}", rows[::-1], header, row)
    assert load("d").info == clean
    assert load("d").classes == ("blue", "green", "red")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (b"99.png,red", "line 14: there is no image '99.png'"),
        (b"00.png,red", "line 14: 00.png is 'red', but 'blue' on line 2"),
        (b"new.png,", "line 14: '' stands for no label"),
        (b"new.png,Red", "line 14: 'Red' is 'red' on line 10"),
        (b"new.png,0.5", "line 14: .* one whole number"),
        (b"new.png,red,blue", "line 14: it has more cells"),
        (b'new.png,"red', "bad quoting"),
        (b"new.png,ros\xe9", "not UTF-8"),
    ],
)
def test_a_bad_row_is_named(rows, extra, message):
    write("d/train.csv", rows)
    shutil.copy("d/train/00.png", "d/train/new.png")
    Path("d/train.csv").write_bytes(Path("d/train.csv").read_bytes() + extra)
    with pytest.raises(HarnessError, match=message):
        load("d")


def test_flat_splits_without_labels_are_never_the_classes(rows):
    with pytest.raises(HarnessError, match="no file gives their labels"):
        load("d")
    write("d/train.csv", rows, "file,colour,size\n", "{0},{1},3\n")
    with pytest.raises(HarnessError, match="Its columns are: file, colour, size"):
        load("d")


def test_class_folders_go_with_a_flat_validation_folder(clean):
    shutil.copytree("clean/train", "d/train")
    write("d/val.txt", flatten("clean/val", "d/val/images"), "", "{0} {1}\n")
    assert load("d").info == clean
    Path("d/val.txt").write_text(Path("d/val.txt").read_text(), encoding="utf-16")
    with pytest.raises(HarnessError, match="not UTF-8"):
        load("d")


def test_one_folder_is_split_by_files_or_by_a_column(clean):
    train, val = flatten("clean/train", "d/images"), flatten("clean/val", "d/images", 50)
    write("d/train.csv", train)
    write("d/val.csv", val)
    assert load("d").info == clean
    both = [(n, f"{c},Train") for n, c in train] + [(n, f"{c},valid") for n, c in val]
    write("all.csv", both, "file,label,split\n")
    assert load("d", labels="all.csv").info == clean


def test_one_file_with_no_split_gets_a_made_up_one(clean):
    records = [
        {"file_name": f"images/{n}", "label": c} for n, c in flatten("clean/train", "d/images")
    ]
    Path("d/metadata.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert load("d").info == load("clean/train").info


def test_a_competitions_test_split_is_left_out(clean):
    write("d/train.csv", flatten("clean/train", "d/train"), "id,age,label\n", "{2},1,{1}\n")
    unlabelled = flatten("clean/val", "d/test")
    write("d/test.csv", unlabelled, "id,age\n", "{2},{3}\n")
    write("d/sample_submission_test.csv", unlabelled, "id,label\n", "{2},red\n")
    assert load("d").info == load("clean/train").info
    write("d/test.csv", unlabelled, "id,label\n", "{2},red\n")
    with pytest.raises(HarnessError, match="placeholder"):
        load("d")


def test_two_files_that_disagree_need_the_option(clean, rows):
    write("d/train.csv", rows)
    write("d/train_noisy.csv", [(rows[0][0], "red"), *rows[1:]])
    with pytest.raises(HarnessError, match="Name one with --labels"):
        load("d")
    assert load("d", labels="d/train.csv").info == clean
    assert harness.check_data("d", "train_noisy.csv").train == {"blue": 3, "green": 4, "red": 5}


def test_a_name_that_fits_two_images_is_refused(rows):
    write("labels.csv", rows)
    with pytest.raises(HarnessError, match=r"may be d/train/00\.png or d/val/00\.png"):
        load("d", labels="labels.csv")


def test_class_folders_win_over_a_file_that_repeats_them_but_not_over_one_that_differs(clean):
    names = [f"{colour}/{n}.png" for colour in COLOURS for n in range(4)]
    write("clean/train.txt", [(name, n // 4) for n, name in enumerate(names)], "", "{0} {1}\n")
    assert load("clean").info == clean
    write("clean/train.txt", [(name, n % 2) for n, name in enumerate(names)], "", "{0} {1}\n")
    with pytest.raises(HarnessError, match="give different classes"):
        load("clean")


def test_whole_numbers_are_plain_class_names(clean):
    rows = flatten("clean/train", "d")
    write(
        "d/labels.csv", [(name, n % 3 * 5.0) for n, (name, _) in enumerate(rows)], row="{2},{1}\n"
    )
    assert load("d").classes == ("0", "10", "5")


def test_numbers_are_read_however_they_are_spelled_and_a_stray_word_is_not(clean):
    names = [name for name, _ in flatten("clean/train", "d")]
    labels = ["1", "1.0e+00", "\N{FULLWIDTH DIGIT ONE}", "10", "1.0E+01", "10.00"] * 2
    write("d/labels.csv", zip(names, labels, strict=True))
    assert load("d").classes == ("1", "10")
    for stray in ("about 1", "#DIV/0!"):
        write("d/labels.csv", zip(names, [stray, *labels[1:]], strict=True))
        with pytest.raises(HarnessError, match=f"line 2: .*{stray}"):
            load("d")


def test_images_that_no_row_lists_get_a_note(rows):
    write("d/train.csv", rows[1:])
    assert "No label file lists 1 image, such as d/train/00.png." in harness.check_data("d").notes
    assert_labels_are_colours(load("d"))


def test_paths_that_lead_nowhere_give_a_message(clean):
    with pytest.raises(HarnessError, match="Unknown data '~nobody-here/x'"):
        load("~nobody-here/x")
    with pytest.raises(HarnessError, match="no file '~nobody-here/x'"):
        load("clean", labels="~nobody-here/x")
    with pytest.raises(HarnessError, match="has its own labels"):
        load("cifar10", labels="labels.csv")
