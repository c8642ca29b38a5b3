"""Word errors of a Piper voice: it speaks in ONNX Runtime, and whisper-tiny listens."""

import re
import tempfile
from pathlib import Path

import numpy as np
import oracle
from commands import call
from oracle import Array
from samples import SPEECH_RATE
from tasks import Figures, edit_distance

VOICE_RATE = 22_050
SEED = 1
PAUSE = np.zeros(VOICE_RATE // 3, np.float32)
# Whisper's encoder takes as long for one sentence as for 30 seconds.
SENTENCES_IN_PASSAGE = 8


def passage(sentences: list[Array]) -> Array:
    """Each sentence at full scale, as Piper plays it, and resampled by cutting the spectrum."""
    parts = [np.r_[sound / np.abs(sound).max(initial=1e-8), PAUSE] for sound in sentences]
    sound = np.nan_to_num(np.concatenate(parts))
    length = len(sound) * SPEECH_RATE // VOICE_RATE
    resampled: Array = np.fft.irfft(np.fft.rfft(sound), length) * length / len(sound)
    return resampled.astype(np.float32)


def hear(model: Path, folder: Path, python: Path) -> Array:
    """The text of each passage. `python` must have torch."""
    import onnxruntime  # only after oracle, which turns its telemetry off

    onnxruntime.set_seed(SEED)  # the voice draws noise; a new session starts from this seed
    session = oracle.open_session(model)
    sounds = [session.run(None, feed)[0].ravel() for feed in oracle.read_feeds(folder / "eval")]
    starts = range(0, len(sounds), SENTENCES_IN_PASSAGE)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, *(passage(sounds[i : i + SENTENCES_IN_PASSAGE]) for i in starts))
        texts = call(python, Path(__file__).with_name("recognize.py"), file.name)
    return np.array(texts.splitlines())


def words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())


def count_errors(texts: Array, folder: Path) -> tuple[Array, int]:
    """Those of each passage, and how many words were said. A passage is wholly wrong at worst,
    since Whisper may repeat itself without end."""
    lines = (folder / "labels.txt").read_text(encoding="utf-8").splitlines()
    starts = range(0, len(lines), SENTENCES_IN_PASSAGE)
    said = [words(" ".join(lines[i : i + SENTENCES_IN_PASSAGE])) for i in starts]
    errors = [min(edit_distance(s, words(t)), len(s)) for s, t in zip(said, texts, strict=True)]
    return np.array(errors), sum(map(len, said))


def score_speech(texts: Array, expected: Array, folder: Path) -> Figures:
    """The standard error is that of the difference from float, over the passages."""
    errors, count = count_errors(texts, folder)
    changes = errors - count_errors(expected, folder)[0]
    spread = float(changes.std(ddof=1) * np.sqrt(len(changes)))
    return {
        "metric": 100 * int(errors.sum()) / count,
        "standard_error": 100 * spread / count,
        "words": count,
    }
