import json
import os
import shutil
from pathlib import Path

import pytest

from ablations.errors import HarnessError
from harness.core.inputs import TrainingInputs
from harness.store.folder import Store
from harness.store.records import CostRecord, SpeedRecord, TrainingRecord
from tests import made_up

RUN = made_up.training("convnext-step4", 80.0)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "results")
    store.save(RUN)
    return store


def only_file(store):
    (path,) = (store.root / "training").iterdir()
    return path


def test_a_record_comes_back_as_it_went_in(store):
    assert store.find(TrainingRecord, RUN.inputs)[0].model_dump() == RUN.model_dump()


def leaves(fields, path=()):
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from leaves(value, (*path, name))
        else:
            yield (*path, name), value


def with_field(model, path, value):
    inner = with_field(getattr(model, path[0]), path[1:], value) if path[1:] else value
    return model.model_copy(update={path[0]: inner})


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize("record", [RUN, made_up.cost(RUN), made_up.speed(RUN)], ids=type)
def test_changing_any_input_changes_the_key(record):
    keys = {record.key, record.key_of(record.inputs, record.revision + 1)}
    fields = list(leaves(record.inputs.model_dump()))
    for path, _ in fields:
        keys.add(record.key_of(with_field(record.inputs, path, "other"), record.revision))
    assert len(keys) == len(fields) + 2


def test_a_new_field_with_a_neutral_default_keeps_the_key():
    class Later(TrainingInputs):
        novelty: float = 0.0

    assert TrainingRecord.key_of(Later(**dict(RUN.inputs)), RUN.revision) == RUN.key


@pytest.mark.parametrize("kind", [CostRecord, SpeedRecord, TrainingRecord])
def test_records_of_format_1_open_whole(kind):
    folder = Path(__file__).parent / "format1"
    (path,) = (folder / kind.KIND).iterdir()
    (record,) = Store(folder).scan(kind)
    stored = dict(leaves(json.loads(path.read_text())))
    assert dict(leaves(record.model_dump(mode="json"))).items() >= stored.items()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "damaged .not JSON"),
        (lambda text: "", "damaged .not JSON"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"top1": 80.0', '"top1": 800'), "top1: .* less than"),
        (lambda text: text.replace('"top1": 80.0', '"top1": NaN'), "top1"),
        (lambda text: text.replace('"seed": 0', '"seed": 1'), "do not match its name"),
        (lambda text: text.replace('"schema_version": 1', '"schema_version": 9'), "Upgrade"),
    ],
)
def test_a_damaged_record_is_named_and_kept(store, caplog, damage, message):
    path = only_file(store)
    path.write_text(damage(path.read_text()))
    with pytest.raises(HarnessError, match=f"{path.name} .*{message}"):
        store.find(TrainingRecord, RUN.inputs)
    assert store.scan(TrainingRecord) == []
    assert path.name in caplog.text
    assert path.exists()


def test_a_record_that_passed_through_windows_or_macos_still_opens(store):
    path = only_file(store)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    path.with_name(f"._{path.name}").write_bytes(b"\x00\x05\x16\x07")
    assert [record.result for record in store.find(TrainingRecord, RUN.inputs)] == [RUN.result]


def test_an_interrupted_write_leaves_the_old_record(store, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    before = only_file(store).read_bytes()
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.save(made_up.training("convnext-step4", 10.0))
    assert only_file(store).read_bytes() == before


def test_folders_merge_by_copying(store, tmp_path):
    other = Store(tmp_path / "other")
    other.save(made_up.training("convnext-step4", 82.0, seed=1))
    shutil.copytree(other.root, store.root, dirs_exist_ok=True)
    assert [record.result.top1 for record in store.scan(TrainingRecord)] == [80, 82]
