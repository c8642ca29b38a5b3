"""Photos and sound against transformers' own processors, which need no download."""

import json
import re

import numpy as np
import pytest
from PIL import Image
from support.feeds import Reading, echo
from support.media import write_wave
from support.tool import ROOT

transformers = pytest.importorskip("transformers")

TABLE = (ROOT / "core/data/image/processors.c").read_text()
KNOWN = re.findall(r'^    \{"(\w+)", (?!\w+, QT_UNFOLLOWED)', TABLE, re.MULTILINE)
SMALL = {"size": {"height": 96, "width": 80}}
VARIANTS = [
    ("ConvNext", {"size": {"shortest_edge": 224}}),
    ("Detr", {"size": {"shortest_edge": 90, "longest_edge": 121}}),
    ("DPT", SMALL | {"keep_aspect_ratio": True, "ensure_multiple_of": 14}),
    ("DPT", SMALL | {"ensure_multiple_of": 14}),
    ("EfficientNet", SMALL | {"resample": 0, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ("EfficientNet", SMALL | {"include_top": False}),
    ("EfficientNet", SMALL | {"do_normalize": False}),
    ("GLPN", {"size_divisor": 20}),
    ("Levit", {"size": {"shortest_edge": 100}, "crop_size": {"height": 90, "width": 90}}),
    ("Mask2Former", SMALL),
    ("MobileViT", {"do_flip_channel_order": False, "size": {"shortest_edge": 288}}),
    ("PoolFormer", {"size": {"height": 400, "width": 400}}),
    ("RTDetr", SMALL | {"do_normalize": True}),
    ("ViT", {"resample": 1, "do_rescale": False}),
]
# What old files leave to the class.
UNSAID = {"resample", "do_resize", "do_rescale", "do_normalize", "do_center_crop", "crop_pct"}
UNSAID |= {"do_flip_channel_order", "include_top", "size_divisor", "rescale_factor", "do_pad"}
MODEL = echo(pixel_values=[1, 3, "height", "width"])


def class_of(name):
    """The one that resizes with Pillow, where there are two."""
    plain = f"{name}ImageProcessor"
    return getattr(transformers, f"{plain}Pil" if hasattr(transformers, f"{plain}Pil") else plain)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for index, shape in enumerate([(150, 211, 3), (301, 123, 3)]):
        pixels = np.random.default_rng(index).integers(64, 192, shape, np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"photos/{index}.png")
    return sorted((tmp_path / "photos").iterdir())


def assert_alike(qtool, photos, name, settings):
    path = qtool.save_text(json.dumps(settings), ".json")
    processor = class_of(name).from_json_file(path)
    reading = Reading(qtool, MODEL, "photos", image={"preprocessor": str(path)})
    assert not reading.stderr

    def tensor_of(image):
        extra = {"apply_ocr": False} if name == "LayoutLMv3" else {}
        return np.asarray(processor(image, **extra)["pixel_values"][0])

    black, white = (tensor_of(Image.new("RGB", (64, 64), colour)) for colour in ("black", "white"))
    level = (white - black).max(axis=(1, 2), keepdims=True) / 255
    for feed, photo in zip(reading.feeds, photos, strict=True):
        expected = tensor_of(Image.open(photo))
        assert feed["pixel_values"][0].shape == expected.shape
        # Pillow's releases differ in the order of two passes, between which they round.
        assert (abs(feed["pixel_values"][0] - expected) / level).max() < 2.01


@pytest.mark.parametrize("name, changes", [(name, {}) for name in KNOWN] + VARIANTS)
def test_a_saved_processor_is_followed(qtool, photos, name, changes):
    assert_alike(qtool, photos, name, json.loads(class_of(name)(**changes).to_json_string()))


@pytest.mark.parametrize("name", KNOWN)
def test_what_an_old_file_leaves_unsaid(qtool, photos, name):
    saved = json.loads(class_of(name)().to_json_string())
    settings = {key: value for key, value in saved.items() if key not in UNSAID}
    if "size" in settings and name != "RTDetr":  # which takes no bare number
        settings["size"] = 300
    if "longest_edge" in saved.get("size", {}):
        settings["max_size"] = 500
    assert_alike(qtool, photos, name, settings)


@pytest.mark.parametrize("name", ["Donut", "Nougat", "Owlv2", "Sam", "Swin2SR", "ZoeDepth"])
def test_the_others_are_refused(qtool, photos, name):
    path = qtool.save_text(class_of(name)().to_json_string(), ".json")
    reading = Reading(qtool, MODEL, "photos", image={"preprocessor": str(path)}, status=4)
    assert reading.says("cannot follow", name)


@pytest.mark.parametrize("name", ["mobilenetv2_100.ra_in1k", "convnext_base.fb_in22k_ft_in1k_384"])
def test_timm_s_config_is_followed(qtool, tmp_path, name):
    """The photo leaves an even margin, since torchvision rounds an odd one's half either way."""
    timm = pytest.importorskip("timm")
    settings = timm.get_pretrained_cfg(name).to_dict()
    (tmp_path / "config.json").write_text(json.dumps({"architecture": name} | settings))
    pixels = np.random.default_rng(0).integers(64, 192, (150, 150, 3), np.uint8)
    photo = Image.fromarray(pixels)
    photo.save(tmp_path / "photo.png")
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(settings))
    found = Reading(qtool, MODEL, "photo.png")["pixel_values"][0]
    np.testing.assert_allclose(found, prepare(photo), atol=0.02)


@pytest.mark.parametrize(
    "name, settings, shape",
    [
        ("Whisper", {}, [1, 80, 3000]),
        ("Whisper", {"feature_size": 128}, [1, 128, 3000]),
        ("Wav2Vec2", {}, [1, "samples"]),
    ],
)
def test_a_feature_extractor_is_followed(qtool, name, settings, shape):
    extractor = getattr(transformers, f"{name}FeatureExtractor")(**settings)
    extractor.save_pretrained(qtool.folder)
    sound = np.random.default_rng(0).integers(-9000, 9000, (40000, 1)).astype(np.int16)
    reading = Reading(qtool, echo(x=shape), write_wave(qtool.folder / "a.wav", sound, 16000))
    expected = extractor(sound[:, 0] / 2**15, sampling_rate=16000)[extractor.model_input_names[0]]
    np.testing.assert_allclose(reading["x"], expected, atol=1e-4)
