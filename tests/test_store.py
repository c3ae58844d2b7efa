import os
import shutil

import pytest

from ablations.errors import HarnessError
from ablations.specs.recipe import Recipe
from harness.core.inputs import InitialWeights
from harness.store.folder import Store
from harness.store.records import TrainingRecord
from tests import made_up

MADE = made_up.training("convnext-step4", 80.0)
RUN = MADE.record


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "results")
    store.save(RUN)
    return store


def only_file(store):
    (path,) = (store.root / "training").iterdir()
    return path


def test_a_record_comes_back_as_it_went_in(store):
    assert store.finder(TrainingRecord)(RUN.key)[0].model_dump() == RUN.model_dump()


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
@pytest.mark.parametrize("record", [RUN, made_up.cost(MADE), made_up.speed(MADE)], ids=type)
def test_changing_any_input_but_a_name_changes_the_key(record):
    fields = [path for path, _ in leaves(record.inputs.model_dump())]
    keys = {
        path: with_field(record.inputs, path, "other").key
        for path in fields
        if path[0] != "initial_weights"
    }
    names = {path for path in keys if path in (("conditions", "name"), ("conditions", "base"))}
    assert {path for path in keys if keys[path] == record.key} == names
    assert len({*keys.values(), record.key}) == len(keys) - len(names) + 1


def test_starting_weights_count_by_content_and_normalisation_but_not_by_name():
    start = InitialWeights(source="a", digest="1", mean=(0.5,) * 3, std=(0.5,) * 3)
    edits = [{}, {"source": "b"}, {"digest": "2"}, {"mean": (0.4,) * 3}, {"std": (0.4,) * 3}]
    keys = [
        with_field(RUN.inputs, ["initial_weights"], start.model_copy(update=e)).key for e in edits
    ]
    assert keys[0] == keys[1]
    assert len({RUN.key, *keys}) == 5


def test_a_new_field_with_a_neutral_default_keeps_the_key():
    class Later(Recipe):
        novelty: float = 0.0

    assert RUN.inputs.model_copy(update={"recipe": Later(**dict(RUN.inputs.recipe))}).key == RUN.key


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "damaged .not JSON"),
        (lambda text: "", "damaged .not JSON"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"top1": 80.0', '"top1": 800'), "top1: .* less than"),
        (lambda text: text.replace('"top1": 80.0', '"top1": NaN'), "top1"),
        (lambda text: text.replace('"seed": 0', '"seed": 1'), "do not match its name"),
        (lambda text: text.replace('"schema_version": 2', '"schema_version": 9'), "Upgrade"),
    ],
)
def test_a_damaged_record_is_named_and_kept(store, caplog, damage, message):
    path = only_file(store)
    path.write_text(damage(path.read_text()))
    with pytest.raises(HarnessError, match=f"{path.name} .*{message}"):
        store.finder(TrainingRecord)(RUN.key)
    assert store.scan(TrainingRecord) == []
    assert path.name in caplog.text
    assert path.exists()


def test_a_record_that_passed_through_windows_or_macos_still_opens(store):
    path = only_file(store)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    path.with_name(f"._{path.name}").write_bytes(b"\x00\x05\x16\x07")
    assert [record.result for record in store.finder(TrainingRecord)(RUN.key)] == [RUN.result]


def test_an_interrupted_write_leaves_the_old_record(store, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    before = only_file(store).read_bytes()
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.save(
            RUN.model_copy(update={"result": made_up.training("resnet50", 10.0).record.result})
        )
    assert only_file(store).read_bytes() == before


def test_folders_merge_by_copying(store, tmp_path):
    other = Store(tmp_path / "other")
    other.save(made_up.training("convnext-step4", 82.0, seed=1).record)
    shutil.copytree(other.root, store.root, dirs_exist_ok=True)
    assert sorted(record.result.top1 for record in store.scan(TrainingRecord)) == [80, 82]
