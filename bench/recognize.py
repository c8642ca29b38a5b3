"""Print what whisper-tiny hears in each array of an .npz file, one on a line. It needs torch."""

import argparse
from pathlib import Path

import oracle
import samples
import torch
import transformers
from speech import WHISPER

MOST_TOKENS = 128
BATCH = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sounds", type=Path, help="of up to 30 seconds each, at 16 kHz")
    parser.add_argument("-j", "--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    processor = transformers.WhisperProcessor.from_pretrained(WHISPER)
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER).eval()
    sounds = list(oracle.read_tensors(options.sounds).values())
    for start in range(0, len(sounds), BATCH):
        batch = sounds[start : start + BATCH]
        features = processor(batch, sampling_rate=samples.SPEECH_RATE, return_tensors="pt")
        tokens = whisper.generate(
            features.input_features, language="en", task="transcribe", max_new_tokens=MOST_TOKENS
        )
        for text in processor.batch_decode(tokens, skip_special_tokens=True):
            print(" ".join(text.split()))


if __name__ == "__main__":
    main()
