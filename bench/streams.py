"""Models that take sound a frame at a time, and carry state from one frame to the next."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from oracle import Array, Tensors
from samples import SPEECH_RATE


@dataclass(frozen=True)
class Stream:
    input: str
    window: int
    hop: int
    state: dict[str, tuple[str, tuple[int, ...]]]  # an input's source among the outputs, and shape
    constants: Tensors = field(default_factory=dict)

    def frames(self, sound: Array) -> Tensors:
        """A stack of frames, each of which ends with `hop` new samples."""
        padded = np.pad(sound.astype(np.float32), (self.window - self.hop, 0))
        windows = np.lib.stride_tricks.sliding_window_view(padded, self.window)[:: self.hop]
        return {self.input: windows[:, None].copy(), **self.constants}

    def play(self, session: Any, stack: Tensors) -> Iterator[tuple[Tensors, Array]]:
        """Each frame's feed and first output, running on the model's own state."""
        names = [output.name for output in session.get_outputs()]
        state = {name: np.zeros(shape, np.float32) for name, (_, shape) in self.state.items()}
        for frame in stack[self.input]:
            feed = {self.input: frame, **self.constants, **state}
            outputs = dict(zip(names, session.run(names, feed), strict=True))
            state = {name: outputs[source] for name, (source, _) in self.state.items()}
            yield feed, outputs[names[0]]

    def qconfig(self) -> dict[str, Any]:
        return {"data": {"state": {name: source for name, (source, _) in self.state.items()}}}


CACHE_SHAPES = [(1, 256), (1, 36, 48), (1, 36, 48), (1, 36, 48)]
FASTENHANCER = Stream(
    "wav_in",
    512,
    256,
    {f"cache_in_{i}": (f"cache_out_{i}", shape) for i, shape in enumerate(CACHE_SHAPES)},
)
SILERO = Stream(
    "input", 576, 512, {"state": ("stateN", (2, 1, 128))}, {"sr": np.array(SPEECH_RATE, np.int64)}
)


def with_noise(sound: Array, random: np.random.Generator) -> Array:
    """Adds noise of a colour between white and brown, at an SNR of 0 to 15 dB."""
    spectrum = np.fft.rfft(random.standard_normal(len(sound)))
    hertz = np.fft.rfftfreq(len(sound), 1 / SPEECH_RATE).clip(100)
    noise = np.fft.irfft(spectrum / hertz ** random.uniform(0, 1), len(sound))
    noisy: Array = sound + noise * sound.std() / noise.std() / 10 ** random.uniform(0, 15 / 20)
    return noisy


def si_sdr(found: Array, clean: Array) -> float:
    target = clean * (found @ clean) / (clean @ clean)
    return float(
        10 * np.log10((target @ target + 1e-12) / (np.square(found - target).sum() + 1e-9))
    )
