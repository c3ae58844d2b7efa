import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision.transforms import RandomResizedCrop

from ablations import protocols
from harness.data.batches import Batches
from harness.data.crops import apply_crops, draw_crops, whole_images
from harness.data.dataset import Split
from harness.data.embedded import fashion_mnist_subset
from tests.conftest import ROOT

CPU = torch.device("cpu")
RECIPE = protocols.protocol("quick").recipes["modern"]


def test_the_embedded_data_are_balanced_and_share_no_image_across_the_split():
    data = fashion_mnist_subset()
    assert np.bincount(data.train.labels).tolist() == [1000] * 10
    assert np.bincount(data.test.labels).tolist() == [200] * 10
    assert not {i.tobytes() for i in data.train.images} & {i.tobytes() for i in data.test.images}


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").exists(),
    reason="needs Debian's dataset-fashion-mnist",
)
def test_the_script_makes_the_embedded_data(tmp_path):
    script = ROOT / "scripts" / "make_fashion_mnist.py"
    subprocess.run([sys.executable, script, "--target", tmp_path / "made.npz"], check=True)
    shipped = np.load(ROOT / "harness" / "data" / "fashion_mnist" / "subset.npz")
    np.testing.assert_equal(dict(np.load(tmp_path / "made.npz")), dict(shipped))


def test_the_fingerprint_follows_the_content(little_data):
    images, labels = little_data.test.images, little_data.test.labels
    one_pixel = images.copy()
    one_pixel[0, 0, 0] += 1
    splits = [Split(images.copy(), labels), Split(one_pixel, labels), Split(images, labels[::-1])]
    prints = [replace(little_data, test=split).info.fingerprint for split in splits]
    assert prints[0] == little_data.info.fingerprint
    assert len(set(prints)) == 3


def test_channel_statistics_are_numpys(little_data):
    mean, deviation = little_data.channel_statistics
    assert mean == pytest.approx([little_data.train.images.mean()])
    assert deviation == pytest.approx([little_data.train.images.std()])


def test_crops_are_drawn_for_each_image_and_distributed_as_torchvisions():
    recipe = RECIPE.model_copy(
        update={"crop_min_area": 0.08, "crop_max_aspect": 4 / 3, "flip": True}
    )
    maps = draw_crops(np.random.default_rng(0), 4000, recipe)
    widths, heights = np.abs(maps[:, 0, 0]), maps[:, 1, 1]
    torch.manual_seed(0)
    image = torch.empty(1, 1000, 1000)
    boxes = [RandomResizedCrop.get_params(image, [0.08, 1], [3 / 4, 4 / 3]) for _ in range(4000)]
    top, _, height, width = np.array(boxes).T / 1000
    deciles = np.linspace(0.1, 0.9, 9)
    for ours, theirs in [
        (widths * heights, width * height),
        (widths / heights, width / height),
        ((maps[:, 1, 2] - heights + 1) / 2, top),
    ]:
        np.testing.assert_allclose(
            np.quantile(ours, deciles), np.quantile(theirs, deciles), atol=0.03
        )
    assert len(np.unique(maps[:128], axis=0)) == 128
    assert (np.abs(maps[:, 0, 2]) + widths <= 1 + 1e-6).all()
    assert 0.47 < (maps[:, 0, 0] < 0).mean() < 0.53


def test_a_map_cuts_and_flips_exactly_its_box():
    images = torch.rand(1, 3, 8, 8)
    right_top_flipped = torch.tensor([[[-0.5, 0, 0.5], [0, 0.5, -0.5]]])
    cut = apply_crops(images, right_top_flipped, 4)
    torch.testing.assert_close(cut, images[..., :4, 4:].flip(-1))


def test_a_whole_image_is_resized_as_by_interpolate():
    images = torch.rand(2, 1, 28, 28)
    expected = functional.interpolate(images, 32, mode="bilinear")
    torch.testing.assert_close(apply_crops(images, whole_images(2, CPU), 32), expected)


def test_batches_depend_on_the_seed_and_the_epoch_only(little_data):
    batches = Batches(little_data, 32, 100, CPU)

    def images(seed, epoch):
        torch.manual_seed(len(seen))
        return torch.cat([batch.images for batch in batches.train(RECIPE, seed, epoch)])

    seen = []
    for seed, epoch in [(0, 0), (0, 0), (0, 1), (1, 0)]:
        seen.append(images(seed, epoch))
    assert seen[0].shape == (200, 3, 32, 32)
    assert [torch.equal(seen[0], other) for other in seen[1:]] == [True, False, False]
    assert not torch.equal(seen[2], seen[3])


def test_every_test_image_is_seen_once_and_in_channels_last(little_data):
    batches = list(Batches(little_data, 32, 50, CPU).test())
    assert torch.cat([b.labels for b in batches]).tolist() == little_data.test.labels.tolist()
    assert batches[0].images.is_contiguous(memory_format=torch.channels_last)
