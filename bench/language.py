"""Recipes for the text models."""

import shutil
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import oracle
import samples
import torch
import transformers
import writing
from oracle import Array, Tensors

DISTILGPT2 = "distilbert/distilgpt2"
CALIBRATION_SENTENCES = 128
SENTENCES_IN_BATCH = 8
# Windows of WikiText-2: how many, and the tokens in each.
CALIBRATION_WINDOWS = (64, 128)
EVALUATION_WINDOWS = (32, 256)


def encode(tokenizer: Any, sentences: list[str]) -> Tensors:
    return dict(tokenizer(sentences, padding=True, return_tensors="np"))


def minilm(data: Path, folder: Path) -> None:
    """Published as ONNX. Each feed is a pair of sentences, the shorter one padded."""
    repository = "Xenova/all-MiniLM-L6-v2"
    model = folder / "model.onnx"
    shutil.copyfile(huggingface_hub.hf_hub_download(repository, "onnx/model.onnx"), model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    calibration = samples.spread(samples.read_pairs(data, "dev"), CALIBRATION_SENTENCES // 2)
    evaluation = samples.read_pairs(data, "test")
    feeds = [encode(tokenizer, pair) for pair, _ in calibration + evaluation]
    writing.write_parts(folder, feeds, len(calibration))
    writing.write_labels(folder, (score for _, score in evaluation))
    oracle.run(model, feeds[: writing.CALIBRATION_FEEDS])


def distilbert(data: Path, folder: Path) -> None:
    """Padded batches. The evaluation's are sorted by length, which saves time on padding."""
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    calibration = samples.spread(samples.read_sentences(data, "train"), CALIBRATION_SENTENCES)
    evaluation = sorted(samples.read_sentences(data, "dev"), key=lambda row: len(row[0]))
    sentences = [sentence for sentence, _ in calibration + evaluation]
    feeds = [
        encode(tokenizer, sentences[start : start + SENTENCES_IN_BATCH])
        for start in range(0, len(sentences), SENTENCES_IN_BATCH)
    ]
    writing.write_parts(folder, feeds, CALIBRATION_SENTENCES // SENTENCES_IN_BATCH)
    writing.write_labels(folder, (label for _, label in evaluation))
    module = transformers.AutoModelForSequenceClassification.from_pretrained(
        repository, attn_implementation="eager"
    )
    axes = {name: {0: "batch", 1: "sequence"} for name in feeds[0]} | {"logits": {0: "batch"}}
    writing.export_torchscript(writing.Network(module, feeds[0], ["logits"], axes), folder)


class PlainDecoder(torch.nn.Module):
    """A causal language model from tokens to logits, without a cache or padding."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        # The library's own way to make this mask does not survive tracing.
        places = torch.arange(input_ids.shape[1])
        mask = torch.where(places[None] > places[:, None], torch.finfo(torch.float32).min, 0.0)
        return self.model(input_ids, attention_mask=mask[None, None], use_cache=False).logits


def windows(tokenizer: Any, paragraphs: list[str], count: int, length: int) -> list[Tensors]:
    """Runs of tokens, spread over the whole text."""
    tokens = np.array(tokenizer("\n".join(paragraphs), verbose=False)["input_ids"], np.int64)
    starts = samples.spread(range(len(tokens) - length), count)
    return [{"input_ids": tokens[None, start : start + length]} for start in starts]


def plain_decoder(repository: str, data: Path, folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    calibration = windows(tokenizer, samples.read_paragraphs(data, "valid"), *CALIBRATION_WINDOWS)
    evaluation = windows(tokenizer, samples.read_paragraphs(data, "test"), *EVALUATION_WINDOWS)
    writing.write_parts(folder, calibration + evaluation, len(calibration))
    model = transformers.AutoModelForCausalLM.from_pretrained(
        repository, dtype=torch.float32, attn_implementation="eager"
    )
    example = {"input_ids": np.ones((2, 8), np.int64)}
    axes = {name: {0: "batch", 1: "sequence"} for name in ("input_ids", "logits")}
    network = writing.Network(PlainDecoder(model), example, ["logits"], axes)
    writing.export_torchscript(network, folder)


def distilgpt2_plain(data: Path, folder: Path) -> None:
    plain_decoder(DISTILGPT2, data, folder)


def smollm2(data: Path, folder: Path) -> None:
    plain_decoder("HuggingFaceTB/SmolLM2-135M-Instruct", data, folder)


def smollm2_360m(data: Path, folder: Path) -> None:
    plain_decoder("HuggingFaceTB/SmolLM2-360M-Instruct", data, folder)


class CachedDecoder(torch.nn.Module):
    """A causal language model with its key-value cache as plain inputs and outputs."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        input_ids, attention_mask, position_ids, *past = inputs
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        ).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def decoder_feed(tokens: Array, past: Tensors) -> Tensors:
    """The feed for those of `tokens` that the cache does not hold yet."""
    batch, total = tokens.shape
    cached = next(iter(past.values())).shape[2]
    return {
        "input_ids": tokens[:, cached:].copy(),
        "attention_mask": np.ones((batch, total), np.int64),
        "position_ids": np.tile(np.arange(cached, total, dtype=np.int64), (batch, 1)),
        **past,
    }


def distilgpt2(data: Path, folder: Path) -> None:
    """Feeds alternate between a prompt with an empty cache and a step with the model's own."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILGPT2)
    model = transformers.AutoModelForCausalLM.from_pretrained(DISTILGPT2).eval()
    heads, width = model.config.n_head, model.config.n_embd // model.config.n_head
    slots = [f"{i}.{kind}" for i in range(model.config.n_layer) for kind in ("key", "value")]

    def blank_cache(batch: int, length: int) -> Tensors:
        shape = (batch, heads, length, width)
        return {f"past_key_values.{slot}": np.zeros(shape, np.float32) for slot in slots}

    example = decoder_feed(np.ones((2, 8), np.int64), blank_cache(2, 5))
    axes = {name: {0: "batch", 2: "past"} for name in blank_cache(1, 0)}
    axes |= {name: {0: "batch", 1: "sequence"} for name in ("input_ids", "position_ids")}
    axes["attention_mask"] = {0: "batch", 1: "total"}
    outputs = ["logits", *(f"present.{slot}" for slot in slots)]
    network = writing.Network(CachedDecoder(model), example, outputs, axes)

    texts = samples.read_paragraphs(data, "valid")[: writing.CALIBRATION_FEEDS]
    texts += samples.read_paragraphs(data, "test")[: writing.EVALUATION_FEEDS]
    feeds = []
    for index, text in enumerate(texts):
        tokens = tokenizer(text, return_tensors="np")["input_ids"][:, : 32 + 4 * index]
        past = blank_cache(1, 0)
        if index % 2:
            present = network.run(decoder_feed(tokens[:, :-1], past))
            past = {f"past_key_values.{slot}": present[f"present.{slot}"] for slot in slots}
        feeds.append(decoder_feed(tokens, past))
    writing.write_parts(folder, feeds)
    writing.export_dynamo(network, folder)
