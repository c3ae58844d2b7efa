import os

import pytest

from ablations import catalogue
from ablations.errors import HarnessError
from ablations.paths import user_path

HEAD = 'title = "Mine"\n'


def read(tmp_path, text):
    path = tmp_path / "mine.toml"
    path.write_text(HEAD + text)
    return catalogue.study(str(path))


def entry(name, parent, *lines):
    return "\n".join([f"[variants.{name}]", 'title = "A"', f'parent = "{parent}"', *lines, ""])


def test_tables_merge_lists_replace_and_figures_are_not_inherited(tmp_path):
    text = entry("b", "a", "model.depths = [1, 1]", "recipe.flip = true")
    text += entry("a", "convnext-tiny", "model.width = 8", "recipe.drop_path = 0.1")
    b, a = read(tmp_path, text).variants
    assert (b.model.width, b.model.depths, b.model.kernel_size) == (8, (1, 1), 7)
    assert b.recipe == {"base": "modern", "drop_path": 0.1, "flip": True}
    assert (a.parent.name, a.published, a.aliases) == ("convnext-step8", (), ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (entry("a", "convnext-tiny", "model.kernal_size = 3"), r"a\.model.*kernal_size: unknown"),
        (entry("a", "convnext-tiny", "colour = 3"), r"a\.colour: unknown key"),
        (entry("a", "convnext-tiny", "model.kernel_size = 4"), "kernel_size: must be odd"),
        (entry("a", "convnext-tiny", 'model.width = "96"'), "width: .*integer"),
        (entry("a", "convnext-tiny", "model.depths = [true]"), "depths.0: .*integer"),
        (entry("a", "convnext-tiny", 'model.layers = ["norm"]'), "exactly once"),
        (entry("a", "convnext-tyni"), r"a\.parent: .*Did you mean convnext-tiny"),
        (entry("a", "b") + entry("b", "a"), "cycle: a -> b -> a"),
        (entry("convnext-tiny", "convnext-tiny"), "already taken"),
        ("[variants.a\n", "line 2"),
        (entry("a", "convnext-tiny", "recipe.lr = 1"), r"variants\.a\.recipe\.lr: unknown key"),
        (entry("a", "convnext-tiny", "recipe.paper.drop_path = 2"), "drop_path: .*less than 1"),
        (
            entry("a", "swin-tiny", "model.width = 100"),
            r"variants\.a\.model: heads: 3 heads do not",
        ),
        (entry("a", "swin-tiny", "model.heads = [3]"), "heads: needs one entry for each"),
        (entry("a", "swin-tiny", 'model.window = "big"'), r"a\.model\.window: "),
        (entry("a", "cvt-13", "model.kv_strides = [1]"), "kv_strides: needs one entry"),
        (entry("a", "vit-tiny", "model.heads = 5"), "5 heads do not divide the width 192"),
        (entry("a", "vit-tiny", "model.width = 1000000000"), "width: .*less than or equal"),
        (entry("a", "gone.py:build"), r"a\.parent: Cannot read .*gone\.py"),
        (entry('"a/b"', "vit-tiny"), "a/b"),
    ],
)
def test_a_fault_is_named_with_its_file_and_field(tmp_path, text, message):
    with pytest.raises(HarnessError, match=rf"mine\.toml: .*{message}"):
        read(tmp_path, text)


def test_a_file_as_windows_saves_it_reads_like_a_clean_one(tmp_path):
    text = entry('"größer"', "convnext-tiny", "model.width = 8 # très étroit")
    clean = read(tmp_path, text)
    (tmp_path / "mine.toml").write_bytes((HEAD + text).replace("\n", "\r\n").encode("utf-8-sig"))
    assert catalogue.study(str(tmp_path / "mine.toml")) == clean
    assert catalogue.variant("mine.toml:größer").model.width == 8
    (tmp_path / "mine.toml").write_bytes((HEAD + text).encode("cp1252"))
    with pytest.raises(HarnessError, match="Save it as UTF-8"):
        catalogue.study("mine.toml")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["kernel_size=3,5"], ["kernel_size=3", "kernel_size=5"]),
        (["model.kernel_size=3", "model.kernel_size = 5, 3"], ["kernel_size=3", "kernel_size=5"]),
        (["depths=[1,1],[2, 2]"], ["depths=[1,1]", "depths=[2,2]"]),
        (["norm=batch,'layer'"], ["norm=batch", "norm=layer"]),
        (["layers=[spatial,to_hidden,to_output]"], ["layers=[spatial,to_hidden,to_output]"]),
        (["learning_rate=1e-3", "depthwise=False"], ["depthwise=false,learning_rate=0.001"]),
    ],
)
def test_set_makes_a_grid_of_children(settings, expected):
    made = catalogue.select(["convnext-tiny"], settings)
    assert [variant.name for variant in made] == [f"convnext-step8[{each}]" for each in expected]
    for variant in made:
        assert (variant.parent.name, variant.published) == ("convnext-step8", ())
        (again,) = catalogue.select(variant.target[:1], variant.target[2::2])
        assert (again.name, again.model, again.recipe) == (
            variant.name,
            variant.model,
            variant.recipe,
        )


def test_set_on_a_study_keeps_its_steps():
    first, second = catalogue.select(["convnext"], ["drop_path=0.2"])[:2]
    assert (first.parent.name, second.parent.name) == ("resnet50", first.name)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["kernel=3"], "Did you mean kernel_size"),
        (["kernel_size"], "expected KEY=VALUE"),
        (["depths=[1,"], "expected KEY=VALUE"),
        (["kernel_size=4"], "--set on convnext-step8: model.kernel_size: must be odd"),
        (["image_size=64"], "belongs to the protocol"),
        (["width=8", "model.width=9"], "in two ways"),
        ([f"{k}={','.join(map(str, range(1, 99)))}" for k in "abcde"], "the limit is 1,000"),
    ],
)
def test_a_bad_set_is_refused(settings, message):
    with pytest.raises(HarnessError, match=message):
        catalogue.select(["convnext-tiny"], settings)


def test_a_nul_in_a_path_is_named(tmp_path):
    with pytest.raises(HarnessError, match="NUL character"):
        read(tmp_path, entry("a", "convnext-tiny", r'weights = "a\u0000b.pt"'))


def test_any_path_like_object_is_a_path(tmp_path):
    (tmp_path / "a").touch()
    (found,) = os.scandir(tmp_path)
    assert user_path(found) == tmp_path / "a"
