"""Audio, against the standard library's writer and sines from NumPy."""

import json

import numpy as np
import pytest
from support.builder import Builder
from support.feeds import Reading, echo, same
from support.media import streamed_flac, write_wave

ANY_LENGTH = echo(x=["batch", "samples"])
STEREO = np.random.default_rng(0).integers(-(2**15), 2**15, (100, 2)).astype(np.int16)
MONO = (STEREO.mean(axis=1) / 2**15).astype(np.float32)


@pytest.fixture
def clip(qtool, tmp_path):
    path = write_wave(tmp_path / "clip.WAV", STEREO)
    if Reading(qtool, ANY_LENGTH, path, status=None).says("built without audio"):
        pytest.skip("built without libsndfile")
    return path


def test_a_clip_is_mixed_down_and_cut_or_padded(qtool, clip):
    whole = Reading(qtool, ANY_LENGTH, clip)
    same(whole["x"], MONO[None])
    assert whole.says("8000 Hz", "data.audio.sample_rate")
    same(Reading(qtool, echo(x=[1, 60, 1]), clip)["x"], MONO[None, :60, None])
    model = echo(x=["batch", "samples"], attention_mask=(np.int64, ["batch", "samples"]))
    padded = Reading(qtool, model, clip, audio={"length": 128})
    same(padded["x"][0], np.pad(MONO, (0, 28)))
    assert padded["attention_mask"].tolist() == [[1] * 100 + [0] * 28]


def test_a_clip_is_normalized(qtool, clip):
    reading = Reading(qtool, ANY_LENGTH, clip, audio={"normalize": True})
    np.testing.assert_allclose(reading["x"][0], (MONO - MONO.mean()) / MONO.std(), atol=1e-5)


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
def test_resampling_keeps_low_tones_and_drops_high_ones(qtool, clip, rate):
    def tone(hertz, at_rate):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(at_rate // 10) / at_rate)

    sound = tone(440, rate) + (tone(9000, rate) if rate > 18000 else 0)
    write_wave(clip, (sound[:, None] * 2**31).astype(np.int32), rate)
    (found,) = Reading(qtool, ANY_LENGTH, clip, audio={"sample_rate": 16000})["x"]
    np.testing.assert_allclose(found[80:-80], tone(440, 16000)[80:-80], atol=1e-4)
    (start,) = Reading(qtool, echo(x=[1, 500]), clip, audio={"sample_rate": 16000})["x"]
    same(start, found[:500])


def test_with_state_a_clip_is_played_through(qtool, clip):
    net = Builder()
    net.output(net.Add(net.input("x", [1, 30]), net.input("h", [1, 30]), outputs=["sum"]), 2)
    net.input("rate", [], np.int64)
    reading = Reading(qtool, net.model(), clip, state={"h": "sum"}, fill={"rate": 8000})
    assert reading.stderr.count("filled in") == 1
    same(reading["sum"], np.pad(MONO, (0, 20)).reshape(4, 30).cumsum(axis=0))


def test_bad_audio_is_refused(qtool, clip):
    assert Reading(qtool, echo(x=[1, 80, 30]), clip, status=3).says("clip.WAV", "[1, 80, 30]")
    for size in (44, 20, 0):
        clip.write_bytes(clip.read_bytes()[:size])
        assert Reading(qtool, ANY_LENGTH, clip, status=3).says("clip.WAV")


def test_a_clip_that_is_cut_short_is_a_warning(qtool, clip):
    whole = clip.read_bytes()
    clip.write_bytes(whole[:-40])
    reading = Reading(qtool, ANY_LENGTH, clip, "-q")
    same(reading["x"], MONO[None, :90])
    assert reading.says("clip.WAV: is cut short")
    clip.write_bytes(whole[:40] + b"\xff" * 4 + whole[44:])  # as written to a pipe
    assert not Reading(qtool, ANY_LENGTH, clip).says("cut short")


def test_a_flac_need_not_state_its_length(qtool, clip):
    clip.with_suffix(".flac").write_bytes(streamed_flac(STEREO[:, 0]))
    reading = Reading(qtool, ANY_LENGTH, "clip.flac")
    same(reading["x"][0], np.float32(STEREO[:, 0] / 2**15))
    assert not reading.says("cut short")


WHISPER = {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 1}
FEATURES = echo(input_features=["batch", "mels", "frames"])


def beside(qtool, config):
    (qtool.folder / "preprocessor_config.json").write_text(json.dumps(config))


def log_mel(sound, mels):
    padded = np.pad(np.pad(sound, (0, 16000 - len(sound))), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 400)[::160][:-1]
    power = abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
    scale = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), mels + 2)
    hertz = np.where(scale < 15, scale * 200 / 3, 1000 * 6.4 ** ((scale - 15) / 27))
    filters = [
        np.interp(np.arange(201) * 40, corners, [0, 2 / (corners[2] - corners[0]), 0])
        for corners in np.lib.stride_tricks.sliding_window_view(hertz, 3)
    ]
    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    return (np.maximum(levels, levels.max() - 8) + 4) / 4


@pytest.mark.parametrize("mels", [80, 128])
def test_whisper_gets_log_mel_features_of_all_the_sound(qtool, clip, mels):
    sound = np.random.default_rng(mels).integers(-9000, 9000, (20000, 1)).astype(np.int16)
    write_wave(clip, sound, 16000)
    config = WHISPER | {"feature_size": mels}
    named = {"preprocessor": str(qtool.save_text(json.dumps(config), ".json"))}
    by_name = Reading(qtool, echo(x=[1, mels, 100]), clip, audio=named)["x"]
    expected = [log_mel(piece / 2**15, mels) for piece in np.split(sound[:, 0], [16000])]
    np.testing.assert_allclose(by_name, expected, atol=1e-5)
    beside(qtool, config)
    same(Reading(qtool, FEATURES, clip)["input_features"], by_name)


@pytest.mark.parametrize(
    "config, message",
    [
        (None, "data.audio.preprocessor"),
        ({"feature_extractor_type": "ASTFeatureExtractor"}, "ASTFeatureExtractor"),
        (WHISPER | {"dither": 0.1}, "dither"),
        (WHISPER | {"padding_side": "left"}, "padding_side"),
        (WHISPER | {"hop_length": 0}, "hop_length"),
        (WHISPER | {"n_fft": 8000}, "n_fft"),
    ],
)
def test_features_that_qtool_cannot_compute_are_refused(qtool, clip, config, message):
    if config:
        beside(qtool, config)
    reading = Reading(qtool, FEATURES, clip, status=None)
    assert reading.status in (3, 4) and reading.says(message)


def test_wav2vec2_s_extractor_is_followed_unless_the_qconfig_speaks(qtool, clip):
    expected = Reading(qtool, ANY_LENGTH, clip, audio={"sample_rate": 16000, "normalize": True})
    beside(qtool, {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "do_normalize": True})
    same(Reading(qtool, ANY_LENGTH, clip)["x"], expected["x"])
    same(Reading(qtool, ANY_LENGTH, clip, audio={"sample_rate": 8000})["x"], MONO[None])
    beside(qtool, ["damaged"])
    same(Reading(qtool, ANY_LENGTH, clip)["x"], MONO[None])


def test_the_fingerprint_covers_the_extractor(qtool, clip):
    """The statistics' header has it, and --resume compares it."""
    qtool("prepare", qtool.save_model(FEATURES), "-o", "p.onnx")
    found = set()
    for version in (1, 1, 2):
        beside(qtool, WHISPER | {"version": version})
        qtool("calibrate", "p.onnx", "-d", clip, "-o", "stats")
        found.add((qtool.folder / "stats").read_bytes())
    assert len(found) == 2
