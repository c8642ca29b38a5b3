"""preprocessor_config.json for photos. tests/optional has the same against transformers itself."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image
from support.feeds import Reading, echo, same
from support.media import middle, noise

ANY_SIZE = echo(pixel_values=[1, 3, "height", "width"])
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
COMMON = {"do_normalize": True, "image_mean": MEAN, "image_std": STD, "resample": 3}
SQUARE = {"height": 24, "width": 24}


def of(name, **settings):
    return {"image_processor_type": f"{name}ImageProcessor"} | settings


def read(qtool, settings, model=ANY_SIZE, status=0, **options):
    noise().save(qtool.folder / "photo.png")
    config = qtool.save_text(json.dumps(COMMON | settings, indent=2), ".json")
    image = {"preprocessor": str(config)} | options
    return Reading(qtool, model, "photo.png", image=image, status=status)


def assert_holds(reading, pixels):
    found = reading["pixel_values"][0].transpose(1, 2, 0)
    assert found.shape == pixels.shape
    np.testing.assert_allclose(found, pixels, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "size", "side"),
    [
        ({"size": 24}, (24, 24), None),
        ({"size": SQUARE, "do_center_crop": False}, (24, 24), None),
        ({"size": 24, "do_center_crop": True, "crop_size": 20}, (32, 24), 20),
        ({"size": {"shortest_edge": 24}, "crop_size": {"height": 20, "width": 20}}, (32, 24), 20),
        ({"size": {"shortest_edge": 21}, "crop_pct": 0.875}, (32, 24), 21),
        ({"size": 24, "max_size": 30}, (30, 22), None),
        (of("DeiT", size=24, crop_size=20), (24, 24), 20),
        (of("Levit", size=21, crop_size=20), (32, 24), 20),
        (of("PoolFormer", size=SQUARE, crop_size=20), (35, 26), 20),
        (of("Detr", size={"shortest_edge": 24, "longest_edge": 30}, do_pad=True), (30, 22), None),
        (of("Yolos", size={"shortest_edge": 40, "longest_edge": 50}), (48, 32), None),
        (of("DPT", size=SQUARE, keep_aspect_ratio=True, ensure_multiple_of=7), (35, 21), None),
        (of("GLPN", size_divisor=8), (56, 40), None),
        (of("Mask2Former", size=SQUARE), (32, 32), None),
    ],
)
def test_the_size_is_followed(qtool, settings, size, side):
    resized = noise().resize(size, Image.Resampling.BICUBIC)
    pixels = np.asarray(middle(resized, side, side) if side else resized)
    reading = read(qtool, settings)
    assert_holds(reading, (pixels / 255 - MEAN) / STD)
    assert not reading.stderr


def test_the_colours_are_followed(qtool):
    pixels = np.asarray(noise()) / 255
    assert_holds(read(qtool, of("MobileViT", do_resize=False, do_center_crop=0)), pixels[..., ::-1])
    settings = of("EfficientNet", do_resize=False, rescale_offset=True)
    assert_holds(read(qtool, settings), (pixels - 1 - MEAN) / STD / STD)


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        (of("Owlv2", do_pad=True), "do_pad"),
        (of("Donut", do_thumbnail=True), "do_thumbnail"),
        (of("Detr", do_pad=True, pad_size=SQUARE), "do_pad"),
        (of("New", do_sharpen=True), "do_sharpen"),
        ({"resample": 4}, "resample"),
    ],
)
def test_what_is_not_followed_is_refused_unless_the_qconfig_takes_over(qtool, settings, key):
    assert read(qtool, {"size": SQUARE} | settings, status=4).says(f"cannot follow '{key}'")
    assert read(qtool, {"size": SQUARE} | settings, resize=8).says("warning", f"'{key}' is not")


def test_an_unknown_class_or_key_is_a_warning(qtool):
    assert read(qtool, of("New", size=SQUARE)).says("warning", "NewImageProcessor")
    assert read(qtool, of("ViT", size=SQUARE, do_sharpen=True)).says("warning", "do_sharpen")


def test_a_model_of_fixed_size_overrules_the_aspect_ratio(qtool):
    settings = of("DPT", size=SQUARE, keep_aspect_ratio=True)
    fixed = read(qtool, settings, echo(pixel_values=[1, 3, 24, 24]))
    same(fixed["pixel_values"], read(qtool, {"size": SQUARE})["pixel_values"])


def test_the_file_beside_the_model_serves_unless_the_qconfig_speaks(qtool):
    named = read(qtool, {"size": SQUARE})["pixel_values"]
    beside = qtool.folder / "preprocessor_config.json"
    beside.write_text(json.dumps(COMMON | {"size": SQUARE}))
    same(Reading(qtool, ANY_SIZE, "photo.png")["pixel_values"], named)
    assert Reading(qtool, echo(pixel_values=[1, 3, 8, 8]), "photo.png").says("its size is not")
    assert_holds(Reading(qtool, ANY_SIZE, "photo.png", image={"scale": 1}), np.asarray(noise()))
    beside.write_text(json.dumps(of("Owlv2")))
    assert Reading(qtool, ANY_SIZE, "photo.png").says("warning", "cannot follow")


@pytest.mark.parametrize(("mode", "size"), [("center", (32, 24)), ("squash", (24, 24))])
def test_timm_s_config_is_followed(qtool, mode, size):
    noise().save(qtool.folder / "photo.png")
    settings = {"input_size": [3, 21, 21], "crop_mode": mode, "mean": [0.5] * 3, "std": STD}
    pixels = np.asarray(middle(noise().resize(size, Image.Resampling.BICUBIC), 21, 21))
    beside = qtool.folder / "config.json"
    for form in (settings, {"pretrained_cfg": settings}):  # optimum's, and the hub's
        beside.write_text(json.dumps({"architecture": "resnet18"} | form))
        assert_holds(Reading(qtool, ANY_SIZE, "photo.png"), (pixels / 255 - 0.5) / STD)
    beside.write_text(json.dumps({"architecture": "a"} | settings | {"crop_mode": "border"}))
    assert Reading(qtool, ANY_SIZE, "photo.png").says("warning", "cannot follow 'crop_mode'")


def test_a_prepared_model_keeps_the_rule_for_the_size(qtool):
    settings = of("DPT", size=SQUARE, keep_aspect_ratio=True, ensure_multiple_of=7)
    config = qtool.save_text(json.dumps(COMMON | settings), ".json")
    qconfig = qtool.save_text(f"data: {{image: {{preprocessor: {config.name}}}}}")
    qtool("prepare", qtool.save_model(ANY_SIZE), "-c", qconfig, "-o", "prepared.onnx")
    config.unlink()
    (stored,) = (
        p.value
        for p in onnx.load(qtool.folder / "prepared.onnx").metadata_props
        if p.key == "qtool.qconfig"
    )
    assert "keep_aspect_ratio: true, multiple_of: 7, rounding: nearest" in stored.replace('"', "")
    noise().save(qtool.folder / "photo.png")
    qtool("calibrate", "prepared.onnx", "-d", "photo.png", "-o", "stats")


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"size": 0}, "size"),
        ({"size": 24, "crop_pct": 1e-320}, "size"),
        ({"size": 24, "crop_size": [1, 2, 3]}, "crop_size"),
        ({"image_mean": [0.5] * 4}, "image_mean"),
        ({"size": 24, "rescale_factor": [1, 2]}, "rescale_factor"),
    ],
)
def test_a_preprocessor_config_is_checked_before_it_is_stored(qtool, settings, key):
    config = qtool.save_text(json.dumps(settings), ".json")
    qconfig = qtool.save_text(f"data: {{image: {{preprocessor: {config.name}}}}}")
    done = qtool("prepare", qtool.save_model(ANY_SIZE), "-c", qconfig, "-o", "out.onnx", status=3)
    assert f"{config.name}: '{key}' must" in done.stderr
