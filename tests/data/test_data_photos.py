"""Photos, against Pillow."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.feeds import Reading, echo, same
from support.media import middle, noise, png

ANY_SIZE = echo(x=[1, 3, "height", "width"])
FILTERS = {
    name: Image.Resampling[name.upper()] for name in ["bilinear", "bicubic", "nearest", "lanczos"]
}
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def planes(image):
    return np.asarray(image.convert("RGB"), np.float32).transpose(2, 0, 1)[None]


@pytest.fixture
def photo(tmp_path):
    noise().save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


KINDS = {
    "plain.jpg": ("RGB", {}),
    "full chroma.JPEG": ("RGB", {"subsampling": 0}),
    "progressive.jpeg": ("RGB", {"progressive": True}),
    "grey.Jpg": ("L", {}),
    "cmyk.jpg": ("CMYK", {}),
    "really png.jpg": ("RGB", {"format": "PNG"}),
    "alpha.PNG": ("RGBA", {}),
    "grey alpha.png": ("LA", {}),
    "palette.png": ("P", {"transparency": 3}),
    "bits.png": ("1", {}),
}


def test_each_kind_decodes_as_in_pillow_from_class_folders(qtool, tmp_path):
    paths = [tmp_path / "data" / f"class{index}" / name for index, name in enumerate(KINDS)]
    for path, (mode, options) in zip(paths, KINDS.values(), strict=True):
        path.parent.mkdir(parents=True)
        four = noise(channels=4)
        image = Image.frombytes(mode, four.size, four.tobytes()) if mode == "CMYK" else four
        image.convert(mode).save(path, **options)
    (tmp_path / "data/labels.tsv").write_text("file\tlabel\n")
    reading = Reading(qtool, ANY_SIZE, tmp_path / "data", image={"scale": 1})
    same(reading["x"], np.concatenate([planes(Image.open(path)) for path in paths]))


def need_decoder(qtool, ending):
    noise(2, 2).save(qtool.folder / f"probe{ending}")
    if Reading(qtool, ANY_SIZE, f"probe{ending}", status=None).says("built without"):
        pytest.skip(f"built without a decoder for {ending}")


MORE_FRAMES = {"save_all": True, "append_images": [noise().rotate(180)]}
OTHER_KINDS = {
    ".webp": [("RGB", {}), ("RGBA", {"lossless": True}), ("RGB", MORE_FRAMES)],
    ".gif": [("P", {"interlace": False}), ("L", {}), ("RGB", MORE_FRAMES)],
    ".bmp": [(mode, {}) for mode in ("RGB", "RGBA", "P", "L", "1")],
    ".ppm": [("RGB", {}), ("L", {})],
    ".tif": [(mode, {}) for mode in ("RGBA", "LA", "P", "1")]
    + [("RGB", {"compression": "tiff_lzw", "strip_size": 1000}), ("RGB", MORE_FRAMES)],
}


@pytest.mark.parametrize("ending", OTHER_KINDS)
def test_other_formats_decode_as_in_pillow(qtool, tmp_path, ending):
    need_decoder(qtool, ending)
    (tmp_path / "data").mkdir()
    paths = [tmp_path / f"data/{index}{ending}" for index in range(len(OTHER_KINDS[ending]))]
    for path, (mode, options) in zip(paths, OTHER_KINDS[ending], strict=True):
        noise(channels=4).convert("RGBA" if "A" in mode else "RGB").convert(mode).save(
            path, **options
        )
    reading = Reading(qtool, ANY_SIZE, "data", image={"scale": 1})
    same(reading["x"], np.concatenate([planes(Image.open(path)) for path in paths]))
    assert reading.says("only the first") == (ending not in (".bmp", ".ppm"))


def test_a_ppm_in_text_is_scaled_by_its_white(qtool):
    photo = qtool.save_text("P2 # a comment\r\n3 1\n15\n0 5\n15", ".pgm")
    assert Reading(qtool, ANY_SIZE, photo, image={"scale": 1})["x"][0, 0].tolist() == [[0, 85, 255]]


def test_a_tiff_of_floats_is_refused(qtool):
    need_decoder(qtool, ".tif")
    noise().convert("F").save(qtool.folder / "a.tif")
    assert Reading(qtool, ANY_SIZE, "a.tif", status=4).says("a.tif", ".npy")


DEEP = np.random.default_rng(0).integers(0, 2**16, (9, 11, 3)).astype(">u2")


def test_sixteen_bits_are_kept_for_floats_and_cut_for_integers(qtool, photo):
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    parts = [DEEP[y::down, x::across] for y, x, down, across in [*passes, (1, 0, 2, 1)]]
    photo.write_bytes(png(11, 9, 16, 2, 1, [row.tobytes() for part in parts for row in part]))
    same(Reading(qtool, echo(x=[9, 11, 3]), photo, image={"scale": 257})["x"], np.float32(DEEP))
    same(Reading(qtool, echo(x=(np.uint8, [9, 11, 3])), photo)["x"], np.uint8(DEEP >> 8))


@pytest.mark.parametrize("ending", [".png", ".tif", ".pgm"])
def test_sixteen_bits_are_resized_as_in_pillow(qtool, ending):
    need_decoder(qtool, ending)
    image = Image.fromarray(DEEP[..., 0].astype(np.uint16))
    image.save(qtool.folder / f"deep{ending}")
    reading = Reading(qtool, echo(x=[1, 1, 7, 15]), f"deep{ending}", image={"scale": 257})
    np.testing.assert_allclose(
        reading["x"][0, 0], image.resize((15, 7), FILTERS["bilinear"]), atol=1
    )


def test_photos_that_are_passed_over_are_a_warning(qtool, photo):
    (qtool.folder / "data").mkdir()
    for name in "ab":
        (qtool.folder / f"data/{name}.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert Reading(qtool, ANY_SIZE, "data", status=3).says("a.HEIC", "convert")
    photo.rename(qtool.folder / "data/c.png")
    assert Reading(qtool, ANY_SIZE, "data", "-q").says("warning", "passed over 2 photos")


def test_tensors_are_read_beside_the_pictures_that_they_were_made_from(qtool):
    tensor = np.ones((1, 3, 2, 2), np.float32)
    folder = qtool.save_feeds([{"x": tensor}])
    for name in "ab":
        noise().save(folder / f"{name}.ppm")
    same(Reading(qtool, ANY_SIZE, folder)["x"], tensor)


@pytest.mark.parametrize("ending", [".jpg", ".png", ".webp", ".tif"])
def test_exif_turns_photos_upright(qtool, tmp_path, ending):
    need_decoder(qtool, ending)
    (tmp_path / "data").mkdir()
    paths = [tmp_path / f"data/{code}{ending}" for code in range(1, 9)]
    for code, path in enumerate(paths, 1):
        exif = Image.Exif()
        exif.endian = "<>"[code % 2]
        exif[0x112] = code
        noise().save(path, exif=exif)
    reading = Reading(qtool, ANY_SIZE, tmp_path / "data", image={"scale": 1})
    for feed, path in zip(reading.feeds, paths, strict=True):
        same(feed["x"], planes(ImageOps.exif_transpose(Image.open(path))))


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize(
    ("resize", "size"),
    [
        (20, (27, 20)),
        (100, (135, 100)),
        (45, (61, 45)),
        ([90, 17], (17, 90)),
        ([15, 47], (47, 15)),
        ([15, 46], (46, 15)),
        ([16, 70], (70, 16)),
    ],
)
def test_resize_and_crop_match_pillow(qtool, photo, interpolation, resize, size):
    options = {"resize": resize, "crop": [15, 16], "interpolation": interpolation, "scale": 1}
    expected = middle(noise().resize(size, FILTERS[interpolation]), 16, 15)
    same(Reading(qtool, ANY_SIZE, photo, image=options)["x"], planes(expected))


def test_letterbox_pads_around_the_whole_photo(qtool, photo):
    options = {"letterbox": True, "pad_color": [1, 2, 3], "scale": 1}
    expected = Image.new("RGB", (32, 32), (1, 2, 3))
    expected.paste(noise().resize((32, 24), FILTERS["bilinear"]), (0, 4))
    same(Reading(qtool, echo(x=[1, 3, 32, 32]), photo, image=options)["x"], planes(expected))


def test_size_layout_and_channels_come_from_the_model(qtool, photo):
    colour = np.asarray(noise().resize((10, 8), FILTERS["bilinear"]))
    grey = np.asarray(noise().convert("L").resize((10, 8), FILTERS["bilinear"]))
    for shape, expected in [
        (["batch", 8, 10, 3], colour[None]),
        ([3, 8, 10], colour.transpose(2, 0, 1)),
        ([1, 1, 8, 10], grey[None, None]),
        (["batch", 8, 10], grey[None]),
        ([2, 8, 10, 3], np.stack([colour, colour])),
    ]:
        same(Reading(qtool, echo(x=(np.uint8, shape)), photo)["x"], expected)
    assert Reading(qtool, echo(x=[1, 5, 8, 8]), photo, status=3).says("photo.png", "[1, 5, 8, 8]")


def test_normalization_follows_the_order_of_channels(qtool, photo):
    options = {"channels": "bgr", "scale": 1 / 255, "mean": MEAN, "std": STD}
    reading = Reading(qtool, ANY_SIZE, photo, image=options)
    expected = (np.asarray(noise())[..., ::-1] / 255 - MEAN) / STD
    np.testing.assert_allclose(reading["x"][0], expected.transpose(2, 0, 1), atol=1e-6)
    assert not reading.stderr


def test_normalization_is_never_guessed_silently(qtool, photo):
    reading = Reading(qtool, ANY_SIZE, photo, "--quiet")
    np.testing.assert_allclose(reading["x"], planes(noise()) / 255, atol=1e-6)
    assert reading.says("warning", "normalization", "data.image.scale")
    assert Reading(qtool, ANY_SIZE, photo, image={"mean": MEAN}).says("warning", "1/255")


@pytest.mark.parametrize(
    "name", [f"bad.{end}" for end in ["jpg", "png", "webp", "tif", "bmp", "gif", "ppm"]]
)
def test_a_photo_that_is_cut_short_is_refused(qtool, tmp_path, name):
    path = tmp_path / name
    need_decoder(qtool, path.suffix)
    noise().save(path)
    whole = path.read_bytes()
    for size in (0, 3, 30, len(whole) // 2, len(whole) - 40):
        path.write_bytes(whole[:size])
        assert Reading(qtool, ANY_SIZE, path, status=3).says(name)
