"""Recipes for text models as ONNX Runtime's own tools and optimum write them for deployment."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import oracle
import samples
import torch
import transformers
import writing
from commands import Word, call
from oracle import Array, Tensors

OPTIMUM = Path(sys.base_prefix, "optimum/bin/optimum-cli")  # bench.mk installs it there
PAIRS_IN_BATCH = 4
# Feeds for calibration and for evaluation. The decoders' take an empty and a filled cache in turn.
FEEDS = (8, 4)


def call_module(name: str, *words: Word) -> None:
    """These load ONNX Runtime before torch, and with it a system libstdc++ that may be too old."""
    call("env", f"LD_LIBRARY_PATH={sys.prefix}/lib", sys.executable, "-m", name, *words)


def export_with_optimum(repository: str, task: str, folder: Path, *options: Word) -> None:
    call(OPTIMUM, "export", "onnx", "--model", repository, "--task", task, *options, folder)


def write_and_verify(folder: Path, feeds: list[Tensors], logits: list[torch.Tensor]) -> None:
    """`logits` are PyTorch's for each feed."""
    writing.write_parts(folder, feeds, FEEDS[0])
    writing.require_match(folder, feeds, [{"logits": each.detach().numpy()} for each in logits])


def paragraphs(data: Path) -> list[str]:
    parts = zip(("valid", "test"), FEEDS, strict=True)
    return [t for part, n in parts for t in samples.spread(samples.read_paragraphs(data, part), n)]


def empty_cache(session: Any, heads: int, width: int) -> Tensors:
    names = [put.name for put in session.get_inputs() if put.name.startswith("past_key_values.")]
    return {name: np.zeros((1, heads, 0, width), np.float32) for name in names}


def cache_after(session: Any, feed: Tensors) -> Tensors:
    names = [name for name in feed if name.startswith("past_key_values.")]
    present = session.run([name.replace("past_key_values", "present") for name in names], feed)
    return dict(zip(names, present, strict=True))


def minilm_optimized(data: Path, folder: Path) -> None:
    """A cross-encoder: each row holds two sentences, and the rows of a batch are padded."""
    repository = "cross-encoder/ms-marco-MiniLM-L6-v2"
    module = transformers.AutoModelForSequenceClassification.from_pretrained(repository)
    with tempfile.TemporaryDirectory() as scratch:
        export_with_optimum(repository, "text-classification", Path(scratch))
        files = ("--input", f"{scratch}/model.onnx", "--output", f"{folder}/model.onnx")
        call_module("onnxruntime.transformers.optimizer", "--model_type", "bert", *files)
    writing.require_operators(folder, "Attention", "EmbedLayerNormalization")
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    feeds = []
    for part, count in zip(("dev", "test"), FEEDS, strict=True):
        rows = samples.spread(samples.read_pairs(data, part), count * PAIRS_IN_BATCH)
        for start in range(count):
            pairs = [pair for pair, _ in rows[start::count]]
            feeds.append(dict(tokenizer(pairs, padding=True, return_tensors="np")))
    logits = [module(**{k: torch.from_numpy(v) for k, v in feed.items()}).logits for feed in feeds]
    write_and_verify(folder, feeds, logits)


def smollm2_genai(data: Path, folder: Path) -> None:
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    source = huggingface_hub.snapshot_download(
        repository, allow_patterns=["*.json", "*.txt", "*.safetensors"]
    )
    with tempfile.TemporaryDirectory() as scratch:
        folders = ("-i", source, "-o", scratch, "-c", f"{scratch}/cache")
        call_module("onnxruntime_genai.models.builder", "-p", "fp32", "-e", "cpu", *folders)
        for file in Path(scratch).glob("model.onnx*"):
            shutil.move(file, folder)
    writing.require_operators(folder, "GroupQueryAttention")
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    module = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    session = oracle.open_session(folder / "model.onnx")
    empty = empty_cache(session, module.config.num_key_value_heads, module.config.head_dim)

    def prompt(tokens: Array) -> Tensors:
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), **empty}

    feeds, logits = [], []
    for index, text in enumerate(paragraphs(data)):
        tokens = tokenizer(text, return_tensors="np")["input_ids"][:, : 64 - 2 * index]
        feed = prompt(tokens)
        if index % 2:
            feed |= cache_after(session, prompt(tokens[:, :-1])) | {"input_ids": tokens[:, -1:]}
        feeds.append(feed)
        with torch.no_grad():
            logits.append(module(torch.from_numpy(tokens)).logits[:, -feed["input_ids"].size :])
    write_and_verify(folder, feeds, logits)


def t5_decoder_merged(data: Path, folder: Path) -> None:
    """The decoder reads T5's own translation of the start of a paragraph."""
    repository = "google-t5/t5-small"
    with tempfile.TemporaryDirectory() as scratch:
        export_with_optimum(repository, "text2text-generation-with-past", Path(scratch))
        shutil.move(Path(scratch, "decoder_model_merged.onnx"), folder / "model.onnx")
        encoder = oracle.open_session(Path(scratch, "encoder_model.onnx"))
    writing.require_operators(folder, "If")
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    module = transformers.AutoModelForSeq2SeqLM.from_pretrained(repository)
    session = oracle.open_session(folder / "model.onnx")
    empty = empty_cache(session, module.config.num_heads, module.config.d_kv)

    feeds, logits = [], []
    for index, text in enumerate(paragraphs(data)):
        request = "translate English to German: " + " ".join(text.split()[:24])
        source = tokenizer(request, return_tensors="pt")
        translation = module.generate(**source, max_new_tokens=32 - index)
        tokens = translation.numpy()
        mask = source["attention_mask"].numpy()
        encoded = {"input_ids": source["input_ids"].numpy(), "attention_mask": mask}
        feed = {
            "input_ids": tokens,
            "encoder_hidden_states": encoder.run(None, encoded)[0],
            "encoder_attention_mask": mask,
            "use_cache_branch": np.array([False]),
            **empty,
        }
        if index % 2:
            feed |= cache_after(session, feed | {"input_ids": tokens[:, :-1]})
            feed |= {"input_ids": tokens[:, -1:], "use_cache_branch": np.array([True])}
        feeds.append(feed)
        with torch.no_grad():
            result = module(**source, decoder_input_ids=translation)
        logits.append(result.logits[:, -feed["input_ids"].size :])
    write_and_verify(folder, feeds, logits)
