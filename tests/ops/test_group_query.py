"""GroupQueryAttention and com.microsoft's RotaryEmbedding, and decoders that are built on them."""

import itertools

import numpy as np
import onnx
import pytest
from support import oracle
from support.builder import Builder
from support.mixes import Mix

MICROSOFT = "com.microsoft"
HEADS, SHARED, SIZE = 4, 2, 32


def int32(values):
    return np.array(values, np.int32)


def tables(pairs, positions=24):
    angles = np.outer(np.arange(positions), 0.7 ** np.arange(pairs)).astype(np.float32)
    return np.cos(angles), np.sin(angles)


def attend(mix, tokens, stored, lengths, *rest, packed=False, fresh=None, **attributes):
    """`stored` is the size of the cache, and `rest` the inputs from the rotary tables on."""
    batch, fresh = len(lengths), tokens if fresh is None else fresh
    if packed:
        parts = [mix.fed(mix.normal(batch, tokens, (HEADS + 2 * SHARED) * SIZE)), "", ""]
    else:
        shapes = (tokens, HEADS * SIZE), (fresh, SHARED * SIZE), (fresh, SHARED * SIZE)
        parts = [mix.fed(mix.normal(batch, *shape)) for shape in shapes]
    past = [mix.fed(mix.normal(batch, SHARED, stored, SIZE)) for _ in "kv"]
    counts = int32(lengths) - 1, int32(max(lengths))
    options = {"num_heads": HEADS, "kv_num_heads": SHARED, "domain": MICROSOFT, "outputs": 3}
    return mix.GroupQueryAttention(*parts, *past, *counts, *rest, **options, **attributes)


STEPS = {
    "prompt": (5, 0, [5, 5]),
    "prompt in a buffer": (5, 9, [5]),
    "next token": (1, 6, [7, 7]),
    "next token of ragged sequences": (1, 9, [7, 3, 5]),
    "next chunk": (3, 4, [7]),
}


@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention(qtool, step):
    mix = Mix(21)
    tokens, _, lengths = sizes = STEPS[step]
    for packed, window in itertools.product([False, True], [-1, 1, 3]):
        options = {"packed": packed, "local_window_size": window}
        mix.keep(*attend(mix, *sizes, **options))
        for pairs, interleaved in (16, 0), (16, 1), (8, 0):
            rotary = {"do_rotary": 1, "rotary_interleaved": interleaved}
            mix.keep(*attend(mix, *sizes, *tables(pairs), **rotary, **options))
    positions = mix.random.integers(0, 9, (len(lengths), tokens))
    mix.keep(*attend(mix, *sizes, *tables(16), positions, do_rotary=1))
    for shape in (1, HEADS), (len(lengths), 1):
        bias = mix.normal(*shape, tokens, max(lengths))
        mix.keep(*attend(mix, *sizes, "", "", "", bias, softcap=1.5, scale=0.4))
    mix.keep(*attend(mix, *sizes, "", "", "", "", mix.normal(HEADS), local_window_size=4))
    mix.keep(*attend(mix, *sizes, smooth_softmax=1))
    mix.keep(*attend(mix, *sizes, causal=0))
    mix.check(qtool, 2e-5)


@pytest.mark.parametrize("step", ["prompt", "next token", "next chunk"])
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
def test_a_cache_of_codes(qtool, step, kind):
    """Some keys and values saturate."""
    mix = Mix(21)
    tokens, stored, lengths = STEPS[step]
    batch, shape = len(lengths), (1,) if kind == "PER_TENSOR" else (1, SHARED, 1, SIZE)
    packed = mix.fed(mix.normal(batch, tokens, (HEADS + 2 * SHARED) * SIZE))
    past = mix.random.integers(-128, 128, (2, batch, SHARED, stored, SIZE), np.int8)
    scales = mix.random.uniform(0.01, 0.03, (2, *shape)).astype(np.float32)
    inputs = [packed, "", "", *map(mix.fed, past), int32(lengths) - 1, int32(max(lengths))]
    options = {"num_heads": HEADS, "kv_num_heads": SHARED, "domain": MICROSOFT, "outputs": 3}
    options |= {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": 8}
    mix.keep(*mix.GroupQueryAttention(*inputs, *[""] * 5, *scales, **options))
    mix.check(qtool, 2e-5)


def test_padded_prompts(qtool):
    mix = Mix(21)
    mix.keep(*attend(mix, 5, 0, [5, 2, 1]))
    mix.keep(*attend(mix, 5, 0, [3, 5], *tables(16), do_rotary=1))
    mix.keep(*attend(mix, 6, 0, [6, 4], local_window_size=3))
    mix.check(qtool, 2e-5)


def test_a_layer_that_reads_the_cache_of_another(qtool):
    mix = Mix(21)
    for tokens in 1, 3, 6:
        mix.keep(*attend(mix, tokens, 6, [6], *tables(16), do_rotary=1, fresh=0))
    mix.check(qtool, 2e-5)


def test_padded_chunks(qtool):
    """Only the rows of real tokens are specified."""
    mix = Mix(21)
    lengths, real = [7, 4], int32([3, 2])
    y, keys, _ = attend(mix, 3, 9, lengths, *tables(16), *[""] * 7, real, do_rotary=1)
    for row in range(2):
        mix.keep(mix.Slice(y, np.array([row, 0]), np.array([row + 1, real[row]])))
        mix.keep(mix.Slice(keys, np.array([row, 0, 0]), np.array([row + 1, SHARED, lengths[row]])))
    mix.check(qtool, 2e-5)


@pytest.mark.parametrize("capacity", [4, 6])
def test_sliding_cache(qtool, capacity):
    mix, window = Mix(21), 4
    for tokens, total in (3, 3), (11, 11), (1, 4), (1, 7), (1, 12), (5, 14):
        rest = *tables(16), "", mix.normal(1, HEADS, tokens, total)
        options = {"do_rotary": 1, "local_window_size": window, "sliding_window_cache": 1}
        y, *caches = attend(mix, tokens, capacity, [total], *rest, **options)
        held = total
        while held > capacity:
            held -= capacity - window + 1
        mix.keep(y, *(mix.Slice(cache, *np.array([[0], [held], [2]])) for cache in caches))
    mix.check(qtool, 2e-5)


def test_normalized_queries_and_keys(qtool):
    """The runtime has this only on GPUs, so it is given the normalizations as nodes."""

    def build(is_fused):
        mix = Mix(21)
        parts = [mix.fed(mix.normal(1, 5, heads * SIZE)) for heads in (HEADS, SHARED, SHARED)]
        scales = mix.normal(SIZE), mix.normal(SIZE)
        rest = ["", "", int32([4]), int32(5), *tables(16)]
        options = {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": 1}
        if is_fused:
            rest += [*[""] * 5, *scales]
            options |= {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.25}
        for part, epsilon in enumerate([] if is_fused else [0.5, 0.25]):
            rows = mix.Reshape(parts[part], np.array([-1, SIZE]))
            rows = mix.SimplifiedLayerNormalization(rows, scales[part], epsilon=epsilon)
            parts[part] = mix.Reshape(rows, np.array([1, 5, -1]))
        names = ["y", "keys", "values"]
        mix.keep(
            *mix.GroupQueryAttention(*parts, *rest, domain=MICROSOFT, outputs=names, **options)
        )
        return mix

    apart = build(False)
    build(True).check(qtool, 2e-5, expected=oracle.run(apart.model(), apart.feed, optimize=False))


@pytest.mark.parametrize(
    ("arguments", "attributes", "message", "status"),
    [
        ((1, 2, [7]), {}, "a cache of 2 tokens lacks 4 earlier ones", 3),
        ((3, 4, [7, 2]), {}, "sequence 1 is shorter than its new tokens", 3),
        ((5, 0, [3]), {}, "a total length of 3 does not fit 5 new tokens", 3),
        ((5, 0, [5]), {"do_rotary": 1}, "needs tables", 3),
        ((5, 0, [5], *tables(16, 4)), {"do_rotary": 1}, "position 4 is past", 3),
        ((5, 0, [5], *tables(32)), {"do_rotary": 1}, "too wide", 3),
        ((5, 0, [5]), {"sliding_window_cache": 1}, "needs a local_window_size", 3),
        ((5, 0, [5]), {"k_quant_type": "PER_TENSOR"}, "a quantized cache needs k_scale", 3),
    ],
)
def test_refusals(qtool, arguments, attributes, message, status):
    mix = Mix(21)
    mix.keep(*attend(mix, *arguments, **attributes))
    mix.check_refusal(qtool, message, status)


def test_rotary_embedding(qtool):
    mix = Mix(21)
    inputs = mix.fed(mix.normal(2, 5, 24)), mix.fed(mix.normal(2, 3, 5, 8))
    places = np.array([7]), np.array(2), mix.random.integers(0, 24, (2, 5))
    for x, positions, interleaved in itertools.product(inputs, places, [0, 1]):
        options = {"interleaved": interleaved, "domain": MICROSOFT}
        mix.keep(mix.RotaryEmbedding(x, positions, *tables(4), **options))
        options |= {"num_heads": 3, "rotary_embedding_dim": 4}
        mix.keep(mix.RotaryEmbedding(x, positions, *tables(2), **options))
    mix.check(qtool, 2e-6)


def decoder(**attributes):
    """One layer as onnxruntime-genai writes it, whose cache does not declare its heads' size."""
    net, width = Builder(21), HEADS * SIZE
    ids = net.input("input_ids", ["batch", "tokens"], np.int64)
    mask = net.input("attention_mask", ["batch", "total"], np.int64)
    shape = ["batch", SHARED, "past", "kv_cache_dim"]
    past = [net.input(f"past_key_values.0.{kind}", shape) for kind in ("key", "value")]
    lasts = net.Sub(net.ReduceSum(mask, np.array([1])), np.array([1]))
    total = net.Gather(net.Shape(mask), np.array(1))
    counts = [net.Cast(value, to=onnx.TensorProto.INT32) for value in (lasts, total)]
    x = net.Gather(net.normal(50, width), ids)
    packed = net.MatMul(x, net.weight((HEADS + 2 * SHARED) * SIZE, width).T)
    attributes |= {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": 1, "outputs": 3}
    y, *present = net.GroupQueryAttention(
        packed, "", "", *past, *counts, *tables(16), domain=MICROSOFT, **attributes
    )
    net.output(net.MatMul(net.Add(x, y), net.weight(50, width).T, outputs=["logits"]), 3)
    for cache in present:
        net.output(cache, 4)
    return net.model()


@pytest.mark.parametrize("preset", ["int8", "w4-best"])
@pytest.mark.parametrize("slides", [False, True])
def test_a_decoder_calibrates_on_token_ids_alone(qtool, preset, slides):
    model = decoder(local_window_size=4, sliding_window_cache=1) if slides else decoder()
    ids = np.random.default_rng(0).integers(0, 50, (9, 1, 12))
    path = qtool.quantize(model, [{"input_ids": row} for row in ids[1:]], preset)
    cache = np.zeros((1, SHARED, 4 * slides, SIZE), np.float32)
    feed = {"input_ids": ids[0], "attention_mask": np.ones_like(ids[0])}
    feed |= {"past_key_values.0.key": cache, "past_key_values.0.value": cache}
    expected = oracle.run(model, feed)["logits"]
    assert oracle.sqnr(expected, qtool.run(model, {"input_ids": ids[0]})["logits"]) > 100
    assert oracle.sqnr(expected, oracle.run(path, feed)["logits"]) > 15
    assert path.stat().st_size < 0.4 * model.ByteSize()
