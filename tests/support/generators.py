"""Folders of small models that generate, as optimum lays them out, and generating in the oracle."""

import json

import numpy as np
import onnx

from support import oracle, tokenizing
from support.builder import Builder, declare

WIDTH, POSITIONS, START, END = 32, 24, 3, 2
TOKENIZER = tokenizing.t5() | {"decoder": tokenizing.METASPACE}
VOCABULARY = len(TOKENIZER["model"]["vocab"])
SELF = ["0.decoder.key", "0.decoder.value"]
CROSS = ["0.encoder.key", "0.encoder.value"]


def ints(*numbers):
    return np.array(numbers, np.int64)


def weight(name, *shape):
    random = np.random.default_rng(list(name.encode()))
    return (random.standard_normal(shape) / np.sqrt(WIDTH)).astype(np.float32)


def linear(net, x, name, outputs=WIDTH):
    return net.MatMul(x, weight(name, WIDTH, outputs), name=f"/{name}/MatMul{next(net.numbers)}")


def head(net, x, name):
    return net.Unsqueeze(linear(net, x, name), ints(1))


def attend(net, x, name, keys, values, bias=None):
    scores = net.MatMul(head(net, x, name), net.Transpose(keys, perm=[0, 1, 3, 2]))
    scores = net.Mul(scores, np.float32(WIDTH**-0.5))
    mixed = net.MatMul(net.Softmax(net.Add(scores, bias) if bias else scores), values)
    return net.Add(x, net.Squeeze(mixed, ints(1)))


def table(vocabulary):
    return weight("table", vocabulary, WIDTH) * np.float32(WIDTH**0.5)


def embed(net, ids, vocabulary):
    return net.Gather(table(vocabulary), ids)


def decoder_results(net, has_past, has_encoder, vocabulary):
    """The logits, then the cache. With a past, nothing comes of the encoder's cache."""
    x = embed(net, "input_ids", vocabulary)
    count = net.Shape("input_ids", start=1)
    past = net.Shape(f"past_key_values.{SELF[0]}", start=2, end=3) if has_past else ints(0)
    end = net.Add(past, count)
    x = net.Add(x, net.Slice(weight("positions", POSITIONS, WIDTH) * 4, past, end))
    cache = [head(net, x, name) for name in ("key", "value")]
    if has_past:
        cache = [
            net.Concat(f"past_key_values.{name}", new, axis=2)
            for name, new in zip(SELF, cache, strict=True)
        ]
    future = np.triu(np.full((POSITIONS, POSITIONS), -1e9, np.float32), 1)
    bias = net.Slice(future, net.Concat(past, ints(0), axis=0), net.Concat(end, end, axis=0))
    x = attend(net, x, "query", *cache, bias)
    if has_encoder and has_past:
        x = attend(net, x, "cross", *(f"past_key_values.{name}" for name in CROSS))
    elif has_encoder:
        cache += [head(net, "encoder_hidden_states", name) for name in ("ckey", "cvalue")]
        x = attend(net, x, "cross", *cache[2:])
    return [linear(net, x, "lm_head", vocabulary), *cache]


def decoder(form="cached", has_encoder=False, vocabulary=VOCABULARY):
    """`plain` has no cache, `first` gives one, `cached` also takes one, and `merged` is both."""
    net = Builder()
    names = SELF + CROSS * has_encoder
    net.input("input_ids", ["batch_size", "sequence_length"], np.int64)
    if has_encoder and form != "cached":
        net.input("encoder_hidden_states", ["batch_size", "encoder_length", WIDTH])
    for name in names if form in ("cached", "merged") else []:
        net.input(f"past_key_values.{name}", ["batch_size", 1, f"{name[2:9]}_past", WIDTH])
    if form == "merged":
        branches = {"then_branch": net.subgraph(), "else_branch": net.subgraph()}
        for key, branch in branches.items():
            made = decoder_results(branch, key == "then_branch", has_encoder, vocabulary)
            made += [np.zeros((0, 1, 1, WIDTH), np.float32)] * (len(names) + 1 - len(made))
            for index, value in enumerate(made):
                branch.output(branch.Identity(value), 4 if index else 3)
        results = net.If(
            net.input("use_cache_branch", [1], bool),
            outputs=len(names) + 1,
            **{key: branch.graph() for key, branch in branches.items()},
        )
    else:
        results = decoder_results(net, form == "cached", has_encoder, vocabulary)
    net.Identity(results[0], outputs=["logits"])
    net.outputs.append(declare("logits", np.float32, ["batch_size", "sequence_length", vocabulary]))
    for name, value in zip(names if form != "plain" else [], results[1:], strict=False):
        net.output(net.Identity(value, outputs=[f"present.{name}"]), 4)
    return net.model()


def encoder():
    net = Builder()
    x = embed(net, net.input("input_ids", ["batch_size", "length"], np.int64), VOCABULARY)
    x = net.Add(x, linear(net, net.Relu(linear(net, x, "up")), "down"))
    net.output(net.Identity(x, outputs=["last_hidden_state"]), 3)
    return net.model()


def write_folder(path, models, tokenizer=TOKENIZER, **config):
    path.mkdir(parents=True)
    for name, model in models.items():
        onnx.save(model, path / f"{name}.onnx")
    tokenizing.install(path, tokenizer)
    (path / "config.json").write_text(json.dumps({"n_positions": POSITIONS}))
    tokens = {"bos_token_id": START, "decoder_start_token_id": START, "eos_token_id": [END]}
    (path / "generation_config.json").write_text(json.dumps(tokens | config))
    return path


def causal(path, **options):
    return write_folder(path, {"model": decoder()}, **options)


def translator(path, **options):
    forms = {"model": "first", "with_past_model": "cached", "model_merged": "merged"}
    decoders = {f"decoder_{name}": decoder(form, True) for name, form in forms.items()}
    return write_folder(path, {"encoder_model": encoder()} | decoders, **options)


class Generator:
    """Runs a folder's files in ONNX Runtime, a token at a time on their cache."""

    def __init__(self, folder, first, later=None, has_encoder=False):
        self.first, self.later = (oracle.session(folder / name) for name in (first, later or first))
        self.encoder = has_encoder and oracle.session(folder / "encoder_model.onnx")

    def __call__(self, prompt, steps, follow=None):
        """The tokens and the logits of each step."""
        known = dict.fromkeys(
            (f"past_key_values.{name}" for name in SELF + CROSS),
            np.zeros((1, 1, 0, WIDTH), np.float32),
        )
        if self.encoder:
            (known["encoder_hidden_states"],) = self.encoder.run(None, {"input_ids": [prompt]})
        ids, tokens, logits = [START] if self.encoder else prompt, [], []
        while len(tokens) < steps and not (self.encoder and tokens[-1:] == [END]):
            session = self.later if tokens else self.first
            known |= {"input_ids": [ids], "use_cache_branch": [bool(tokens)]}
            results = session.run(None, {i.name: known[i.name] for i in session.get_inputs()})
            for output, value in zip(session.get_outputs()[1:], results[1:], strict=True):
                if value.size:
                    known[output.name.replace("present", "past_key_values")] = value
            logits.append(results[0][0, -1])
            ids = [follow[len(tokens)] if follow else int(logits[-1].argmax())]
            tokens += ids
        return tokens, np.array(logits)
