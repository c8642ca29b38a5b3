"""Recipes for the text models."""

import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import oracle
import samples
import torch
import transformers
import writing
from oracle import Array, Tensors


def minilm(data: Path, folder: Path) -> None:
    """Published as ONNX. Each feed is three sentences, so that the mask hides some padding."""
    repository = "Xenova/all-MiniLM-L6-v2"
    model = folder / "model.onnx"
    shutil.copyfile(huggingface_hub.hf_hub_download(repository, "onnx/model.onnx"), model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    sentences = samples.read_sentences(data, "train")[: 3 * writing.CALIBRATION_FEEDS]
    sentences += samples.read_sentences(data, "dev")[: 3 * writing.EVALUATION_FEEDS]
    feeds = [
        dict(tokenizer(sentences[start : start + 3], padding=True, return_tensors="np"))
        for start in range(0, len(sentences), 3)
    ]
    writing.write_parts(folder, feeds)
    oracle.run(model, feeds)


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
    repository = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    model = transformers.AutoModelForCausalLM.from_pretrained(repository).eval()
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
