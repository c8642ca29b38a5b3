"""Recipes for the speech recognizers."""

import json
from pathlib import Path

import numpy as np
import samples
import torch
import transformers
import writing
from oracle import Array

WHISPER = "openai/whisper-tiny"
WHISPER_CALIBRATION_CLIPS = 8
CLIPS = writing.CALIBRATION_FEEDS + writing.EVALUATION_FEEDS


def whisper_features(data: Path) -> list[Array]:
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    return [
        extractor(sound, sampling_rate=samples.SPEECH_RATE, return_tensors="np")["input_features"]
        for sound, _ in samples.read_speech(data)
    ]


def whisper_encoder(data: Path, folder: Path) -> None:
    feeds = [{"input_features": features} for features in whisper_features(data)]
    writing.write_parts(folder, feeds, WHISPER_CALIBRATION_CLIPS)
    encoder = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    network = writing.Network(encoder, feeds[0], ["last_hidden_state"], {})
    writing.export_torchscript(network, folder)


class WhisperDecoder(torch.nn.Module):
    """The decoder without a cache, and the output layer that is tied to its embedding."""

    def __init__(self, whisper: torch.nn.Module) -> None:
        super().__init__()
        self.decoder = whisper.model.decoder
        self.proj_out = whisper.proj_out

    def forward(self, input_ids: torch.Tensor, encoded: torch.Tensor) -> torch.Tensor:
        result = self.decoder(input_ids, encoder_hidden_states=encoded, use_cache=False)
        return self.proj_out(result.last_hidden_state)


def whisper_decoder(data: Path, folder: Path) -> None:
    """Each feed is a clip's encoding with its transcript. The vocabulary lists the text tokens."""
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(WHISPER)
    tokenizer.set_prefix_tokens(language="english", task="transcribe")
    texts = [text for _, text in samples.read_speech(data)]
    feeds = []
    for features, text in zip(whisper_features(data), texts, strict=True):
        with torch.no_grad():
            encoded = whisper.model.encoder(torch.from_numpy(features)).last_hidden_state
        tokens = tokenizer(" " + text, return_tensors="np")["input_ids"]
        states = np.ascontiguousarray(encoded.numpy())
        feeds.append({"input_ids": tokens, "encoder_hidden_states": states})
    writing.write_parts(folder, feeds, WHISPER_CALIBRATION_CLIPS)
    writing.write_labels(folder, texts[WHISPER_CALIBRATION_CLIPS:])
    pieces = [tokenizer.decode([token]) for token in range(tokenizer.eos_token_id)]
    (folder / "vocabulary.json").write_text(json.dumps(pieces))
    axes = {"input_ids": {1: "sequence"}}
    network = writing.Network(WhisperDecoder(whisper), feeds[0], ["logits"], axes)
    writing.export_dynamo(network, folder)


def wav2vec2(data: Path, folder: Path) -> None:
    repository = "facebook/wav2vec2-base-960h"
    extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(repository)
    rate = samples.SPEECH_RATE
    feeds = [
        dict(extractor(sound[: 4 * rate], sampling_rate=rate, return_tensors="np"))
        for sound, _ in samples.read_speech(data, CLIPS)
    ]
    writing.write_parts(folder, feeds)
    module = transformers.Wav2Vec2ForCTC.from_pretrained(repository)
    axes = {"input_values": {0: "batch", 1: "samples"}, "logits": {0: "batch", 1: "frames"}}
    writing.export_torchscript(writing.Network(module, feeds[0], ["logits"], axes), folder)
