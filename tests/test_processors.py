"""A checkpoint's preprocessing, against timm's and transformers' own."""

import argparse
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from ablations import catalogue
from harness import HarnessError
from harness.model.weights import local


def folder_with(config):
    Path("pytorch_model.bin").touch()
    Path("preprocessor_config.json").write_text(json.dumps(config))
    return local(Path())


def square(side):
    return {"height": side, "width": side}


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("ViT", {}),
        ("ViT", {"size": 48, "crop_size": 32}),
        ("ViT", {"size": square(64), "do_center_crop": True, "crop_size": square(48)}),
        ("ViT", {"size": 48, "do_normalize": False, "image_mean": [0.4] * 3}),
        ("ViT", {"size": 48, "do_rescale": False, "image_mean": 120, "image_std": [50, 60, 70]}),
        ("ViT", {"size": 48, "rescale_factor": 1 / 127.5, "do_normalize": False}),
        ("DeiT", {}),
        ("DeiT", {"size": 64, "do_center_crop": False}),
        ("Beit", {"size": 64}),
        ("Siglip", {}),
        ("Bit", {"size": {"shortest_edge": 256}}),
        ("Bit", {"size": 100, "crop_size": 56}),
        ("CLIP", {"size": 64, "crop_size": 64}),
        ("MobileNetV1", {}),
        ("MobileNetV2", {}),
        ("ConvNext", {}),
        ("ConvNext", {"size": 224}),
        ("ConvNext", {"size": {"shortest_edge": 64}, "crop_pct": 0.8, "resample": 2}),
        ("ConvNext", {"size": 56, "do_center_crop": True, "crop_size": 48}),
    ],
)
def test_images_are_prepared_as_transformers_does(kind, config):
    noise = np.random.default_rng(0).integers(0, 256, (12, 24, 3), np.uint8)
    image = Image.fromarray(noise).resize((611, 300))
    oracle = getattr(transformers, f"{kind}ImageProcessorPil")(**config)
    expected = oracle(image)["pixel_values"][0].transpose(1, 2, 0)
    sparse = config | {"feature_extractor_type": f"{kind}FeatureExtractor"}  # as old files are
    for saved in (sparse, json.loads(oracle.to_json_string())):
        view = folder_with(saved).preprocessing
        pixels = (expected * view.std + view.mean) * 255
        assert np.abs(np.asarray(view.fit(image)) - pixels).max() <= 1.01


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"size": {"height": 32, "width": 64}}, "64 × 32 px"),
        ({"size": {"shortest_edge": 64}}, "not square"),
        ({"do_resize": False}, "keep their size"),
        ({"size": 32, "do_center_crop": True, "crop_size": 64}, "larger than the image"),
        ({"resample": 0}, "resampling filter 0"),
        ({"image_processor_type": "LevitImageProcessor"}, "as LevitImageProcessor does"),
        ({"image_mean": [0.5, 0.5]}, "cannot be read"),
    ],
)
def test_what_cannot_be_followed_is_refused(config, message):
    with pytest.raises(HarnessError, match=message):
        folder_with({"image_processor_type": "ViTImageProcessor"} | config)


def test_the_identity_of_weights_has_their_normalisation():
    config = {"image_processor_type": "ViTImageProcessor", "image_std": [0.25] * 3}
    identity = folder_with(config).identity()
    assert (identity.mean, identity.std) == ((0.5,) * 3, (0.25,) * 3)


@pytest.mark.parametrize(
    ("target", "model"), [("timm:vit_tiny_patch16_224", None), ("vit-tiny", "vit_tiny_patch16_224")]
)
def test_a_checkpoint_of_timms_script_has_its_models_preprocessing_and_arguments(target, model):
    arguments = argparse.Namespace(model=model, img_size=96, mean=None, std=[0.2] * 3)
    torch.save({"state_dict": {}, "args": arguments}, "last.pth.tar")
    view = local(Path("last.pth.tar")).for_variant(catalogue.variant(target)).preprocessing
    assert (view.image_size, view.std) == (96, (0.2,) * 3)
    assert (view.mean, view.crop) == ((0.5,) * 3, 0.9)
