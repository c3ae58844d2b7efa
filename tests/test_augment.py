"""Each augmentation against timm's or torchvision's, and the batches that they end up in."""

import random as python_random
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import Mixup, auto_augment
from timm.data.random_erasing import RandomErasing
from torchvision.transforms import RandomResizedCrop

from ablations import catalogue, protocols
from harness.core.preprocessing import Preprocessing
from harness.data import feeds
from harness.data.augment import crops, patches, randaugment
from harness.data.batches import Batches, Shard
from harness.data.inspection import load
from harness.sweep import plan
from tests.conftest import paint

CPU = torch.device("cpu")
PAPER = protocols.protocol("paper").recipes["modern"]
DECILES = np.linspace(0.1, 0.9, 9)


def random(seed=0):
    return np.random.default_rng(seed)


def smooth_image(seed, size=(48, 48)):
    coarse = random(seed).integers(20, 230, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def as_batch(*images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def assert_same_distribution(ours, theirs, tolerance):
    np.testing.assert_allclose(
        np.quantile(ours, DECILES), np.quantile(theirs, DECILES), atol=tolerance
    )


@pytest.mark.parametrize("width", [1000, 1500, 300])
def test_crops_are_distributed_as_torchvisions(width):
    maps = crops.draw_crops(random(), np.full(3000, width / 1000), PAPER)
    torch.manual_seed(0)
    image = torch.empty(1, 1000, width)
    boxes = [RandomResizedCrop.get_params(image, [0.08, 1], [3 / 4, 4 / 3]) for _ in range(3000)]
    top, left, tall, wide = np.array(boxes).T
    widths, heights = np.abs(maps[:, 0, 0]), maps[:, 1, 1]
    assert_same_distribution(widths, wide / width, 0.03)
    assert_same_distribution(heights, tall / 1000, 0.03)
    assert_same_distribution((maps[:, 0, 2] - widths + 1) / 2, left / width, 0.03)
    assert_same_distribution((maps[:, 1, 2] - heights + 1) / 2, top / 1000, 0.03)
    assert 0.47 < (maps[:, 0, 0] < 0).mean() < 0.53


def test_a_map_cuts_and_flips_exactly_its_box_on_the_device_and_in_a_worker():
    image, right_top_flipped = (
        smooth_image(0),
        np.array([[-0.5, 0, 0.5], [0, 0.5, -0.5]], np.float32),
    )
    expected = np.asarray(image)[:24, :23:-1]
    cut = crops.apply_crops(
        as_batch(image).float(), torch.from_numpy(right_top_flipped)[None], 24, "bicubic"
    )
    np.testing.assert_allclose(cut[0].permute(1, 2, 0), expected, atol=1e-2)
    in_worker = crops.apply_crop(image, right_top_flipped, 24, Image.Resampling.BICUBIC)
    np.testing.assert_equal(np.asarray(in_worker), expected)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    list(
        zip(
            randaugment.OPERATIONS,
            [
                "AutoContrast",
                "Equalize",
                "Invert",
                "PosterizeIncreasing",
                "SolarizeIncreasing",
                "SolarizeAdd",
                "ColorIncreasing",
                "ContrastIncreasing",
                "BrightnessIncreasing",
                "SharpnessIncreasing",
                "Rotate",
                "ShearX",
                "ShearY",
                "TranslateXRel",
                "TranslateYRel",
            ],
            strict=True,
        )
    ),
)
def test_each_randaugment_operation_is_timms(ours, theirs, monkeypatch):
    assert theirs in auto_augment._RAND_INCREASING_TRANSFORMS
    levels, images = [9.0, -4.3, 9.9, -9.0], [smooth_image(seed) for seed in range(4)]
    number = randaugment.OPERATIONS.index(ours)
    batch = as_batch(*images, images[0]).clone()
    operations = np.array([number] * 4 + [randaugment.SKIP])
    result = randaugment.apply_operations(
        batch, operations, np.array([*levels, 9]) / 10, "bilinear"
    )
    assert torch.equal(result[4:], as_batch(images[0]))
    for image, level, got in zip(images, levels, result, strict=False):
        monkeypatch.setattr(auto_augment, "_randomly_negate", partial(np.multiply, np.sign(level)))
        settings = {"img_mean": (124, 116, 104), "interpolation": Image.Resampling.BILINEAR}
        expected = auto_augment.AugmentOp(theirs, 1.0, abs(level), settings)(image)
        difference = (got.int() - as_batch(expected)[0]).abs()
        assert (difference > 2).float().mean() < 0.002  # a pixel on an edge may fall either way


def test_randaugment_draws_for_each_image_as_timm_does():
    operations, strengths = randaugment.draw_operations(random(), 30_000, PAPER)
    shares = np.bincount(operations.ravel() + 1) / operations.size
    np.testing.assert_allclose(shares, [0.5] + [0.5 / 15] * 15, atol=0.005)
    assert (np.abs(strengths).mean(), np.abs(strengths).std()) == pytest.approx(
        (0.9, 0.049), abs=0.002
    )
    assert abs(np.sign(strengths).mean()) < 0.02


def test_erasing_is_distributed_as_timms():
    python_random.seed(0)
    blank = torch.zeros(4000, 1, 32, 32)
    ours = patches.erase(blank.clone(), patches.draw_erasing(random(), 4000, 32, PAPER), random())
    theirs = RandomErasing(0.25, mode="pixel", device="cpu")(blank.clone())
    areas = [(each != 0).float().mean((1, 2, 3)) for each in (ours, theirs)]
    assert [(area > 0).float().mean() for area in areas] == pytest.approx([0.25, 0.25], abs=0.02)
    assert_same_distribution(*(area[area > 0] for area in areas), 0.025)
    assert ours[ours != 0].std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("count", [2000, 7])
def test_mixed_labels_say_how_much_of_each_image_is_there(count):
    labels = torch.arange(count) % 3
    images = torch.eye(3)[labels][..., None, None].expand(-1, -1, 16, 16)  # a class is a channel
    mixed, targets = patches.mix(
        images, labels, *patches.draw_mixing(random(), count, 16, PAPER), 3
    )
    torch.testing.assert_close(mixed.mean((2, 3)), targets)
    torch.testing.assert_close(targets.sum(1), torch.ones(count))


def test_mixing_is_distributed_as_timms():
    np.random.seed(0)
    labels = torch.arange(4000) % 2
    images = torch.zeros(4000, 1, 32, 32)
    _, theirs = Mixup(0.8, 1.0, mode="elem", label_smoothing=0, num_classes=2)(
        images.clone(), labels
    )
    weights, boxes = patches.draw_mixing(random(), 4000, 32, PAPER)
    _, ours = patches.mix(images, labels, weights, boxes, 2)
    assert_same_distribution(*(each.gather(1, labels[:, None]) for each in (ours, theirs)), 0.04)
    assert (weights > 0).mean() == pytest.approx(0.5, abs=0.03)


def shuffled(data, seed=0, epoch=0, share=(0, 1), protocol="paper", **conditions):
    chosen = protocols.protocol(protocol, **{"image_size": 32, "batch_size": 16} | conditions)
    inputs = plan.training_inputs(catalogue.variant("convnext-tiny"), chosen, data, "fp32", seed)
    batches = Batches(data.train, True, Preprocessing().under(chosen.conditions, data.info), CPU)
    return list(batches.shuffled(inputs, epoch, 0, Shard(*share)))


def test_batches_depend_on_the_seed_and_the_epoch_only(little_data):
    seen = []
    for seed, epoch in [(0, 0), (0, 0), (0, 1), (1, 0)]:
        torch.manual_seed(len(seen))
        seen.append(torch.cat([batch.images for batch in shuffled(little_data, seed, epoch)]))
    assert [torch.equal(seen[0], other) for other in seen[1:]] == [True, False, False]
    assert not torch.equal(seen[2], seen[3])
    assert seen[0].is_contiguous(memory_format=torch.channels_last)


def test_processes_share_out_the_very_same_batch(little_data):
    whole = shuffled(little_data)[3]
    halves = [shuffled(little_data, share=(rank, 2), device_batch=8)[3] for rank in (0, 1)]
    torch.testing.assert_close(
        [torch.cat(parts) for parts in zip(*halves, strict=True)], list(whole)
    )


def test_streamed_and_resident_data_give_the_same_batches(tmp_path, monkeypatch):
    for number in range(40):
        folder = paint("d", {f"c{number % 2}": 0}) / f"c{number % 2}"
        smooth_image(number, (150 + 9 * number, 200)).save(folder / f"{number}.jpg", quality=95)
    data, view = load("d"), Preprocessing(image_size=32)

    def both():
        scored = list(Batches(data.test, False, view, CPU).in_order(3, Shard()))
        return shuffled(data, protocol="quick"), scored

    resident = both()
    monkeypatch.setattr(feeds, "RESIDENT_BYTES", 0)
    streamed = both()
    torch.testing.assert_close(streamed[1], resident[1])
    assert sum(len(batch.labels) for batch in streamed[1]) == len(data.test) == 8
    for one, other in zip(resident[0], streamed[0], strict=True):
        assert torch.equal(one.labels, other.labels)
        assert (one.images - other.images).abs().mean() < 0.03
