import pytest

from ablations import catalogue
from ablations.errors import HarnessError
from ablations.study import read_study

HEAD = 'title = "Mine"\n'


def read(tmp_path, text):
    path = tmp_path / "mine.toml"
    path.write_text(HEAD + text)
    return read_study(path, {"convnext-tiny": catalogue.variant("convnext-tiny")})


def entry(name, parent, *lines):
    return "\n".join([f"[variants.{name}]", 'title = "A"', f'parent = "{parent}"', *lines, ""])


def test_tables_merge_lists_replace_and_figures_are_not_inherited(tmp_path):
    text = entry("b", "a", "model.depths = [1, 1]", "recipe.flip = true")
    text += entry("a", "convnext-tiny", "model.width = 8", "recipe.drop_path = 0.1")
    b, a = read(tmp_path, text).variants
    assert (b.model.width, b.model.depths, b.model.kernel_size) == (8, (1, 1), 7)
    assert b.recipe == {"base": "modern", "drop_path": 0.1, "flip": True}
    assert (a.parent, a.published, a.aliases) == ("convnext-step8", (), ())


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
    ],
)
def test_a_fault_is_named_with_its_file_and_field(tmp_path, text, message):
    with pytest.raises(HarnessError, match=rf"mine\.toml: .*{message}"):
        read(tmp_path, text)
