"""Small tokenizers of each family, made from seeded text, and a model that shows its ids."""

import base64
import itertools
import json
import re
import struct
from collections import Counter

import numpy as np
from tokenizers import Tokenizer

from support.builder import Builder

WORDS = re.split(
    " ", "the The cat's sat on a mat, they'll naïve İstanbul ΟΔΟΣ ﬁne 2024 3.14 中文 don't A"
)
ODD = [
    *" \t\n\r\0\x85\xa0\u180e\u200b\u3000\u2581\u0301\u07fd\u2e43\u08e2\ufffd!$-_7²é😀ａ한",
    "  ",
    "<s>",
    "<mask>",
    "cat",
]
SPECIAL = ["<unk>", "<s>", "</s>", "<pad>"]
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def texts(count, seed=0, odd_share=0.4):
    random = np.random.default_rng(seed)

    def piece():
        choices, end = (ODD, "") if random.random() < odd_share else (WORDS, " ")
        return choices[random.integers(len(choices))] + end

    return ["".join(piece() for _ in range(random.integers(1, 14))) + "a" for _ in range(count)]


def charsmap(replacements):
    """SentencePiece's double array, with a block of 256 units for the children of each node."""
    units, pool = [0] * 256, b""

    def place(node, keys):
        nonlocal pool
        base = len(units)
        units.extend([0] * 256)
        units[node] |= (node ^ base) << 10
        if b"" in keys:
            units[node] |= 1 << 8
            units[base] = 1 << 31 | len(pool)
            pool += keys[b""] + b"\0"
        for byte in sorted({key[0] for key in keys if key}):
            units[base ^ byte] = byte
            place(base ^ byte, {k[1:]: v for k, v in keys.items() if k[:1] == bytes([byte])})

    place(0, {key.encode(): value.encode() for key, value in replacements.items()})
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + pool


def part(kind, **members):
    return {"type": kind, **members}


def added(content, number, **options):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": number, "content": content} | flags | options


def file_of(model, **parts):
    tokens = [added(token, number, special=True) for number, token in enumerate(SPECIAL)]
    return {"version": "1.0", "added_tokens": tokens, "model": model} | parts


def numbered(tokens):
    return {token: number for number, token in enumerate(dict.fromkeys([*SPECIAL, *tokens]))}


def bpe(words, alphabet=(), prefix="", **options):
    """Learns 40 merges from lists of symbols."""
    tokens, merges = [*alphabet, *sorted({symbol for word in words for symbol in word})], []
    for _ in range(40):
        ((pair, _),) = Counter(p for word in words for p in itertools.pairwise(word)).most_common(1)
        merges.append(list(pair))
        tokens.append(pair[0] + pair[1].removeprefix(prefix))
        words = [" ".join(["", *word, ""]) for word in words]
        words = [
            word.replace(f" {pair[0]} {pair[1]} ", f" {tokens[-1]} ").split() for word in words
        ]
    return part("BPE", vocab=numbered(tokens), merges=merges, **options)


def template(single, pair):
    def item(word):
        name, _, kind = word.partition(":")
        return {
            "SpecialToken" if name[0] == "<" else "Sequence": {"id": name, "type_id": len(kind)}
        }

    special = {name: {"id": name, "ids": [n], "tokens": [name]} for n, name in enumerate(SPECIAL)}
    items = {"single": [*map(item, single.split())], "pair": [*map(item, pair.split())]}
    return part("TemplateProcessing", special_tokens=special, **items)


def bert(is_cased=False):
    words = [*WORDS, *(word.lower() for word in WORDS), "naive", "istanbul", "e", "_"]
    starts = sorted({word[i : i + n] for word in words for i in range(len(word)) for n in (1, 3)})
    model = part("WordPiece", vocab=numbered([*starts, *(f"##{each}" for each in starts)]))
    model |= {
        "unk_token": "<unk>",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 9,
    }
    flags = {"lowercase": not is_cased, "handle_chinese_chars": not is_cased, "strip_accents": None}
    return file_of(
        model,
        normalizer=part("BertNormalizer", clean_text=True, **flags),
        pre_tokenizer=part("BertPreTokenizer"),
        post_processor=part("BertProcessing", cls=["<s>", 1], sep=["</s>", 2]),
    )


def byte_level_step(add_prefix_space=False, use_regex=True):
    return part(
        "ByteLevel", add_prefix_space=add_prefix_space, use_regex=use_regex, trim_offsets=True
    )


def gpt2(**options):
    shown = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = sorted(set(range(256)) - set(shown))
    letters = {b: chr(b) for b in shown} | {b: chr(0x100 + n) for n, b in enumerate(hidden)}
    words = [
        [letters[byte] for byte in word.encode()] for word in ["  ", *(f" {w}" for w in WORDS)]
    ]
    return file_of(bpe(words, letters.values(), **options), pre_tokenizer=byte_level_step())


def roberta():
    file = gpt2() | {"pre_tokenizer": byte_level_step(add_prefix_space=True)}
    file["post_processor"] = part("RobertaProcessing", cls=["<s>", 1], sep=["</s>", 2])
    file["post_processor"] |= {"trim_offsets": True, "add_prefix_space": True}
    count = len(file["model"]["vocab"])
    file["added_tokens"] += [added("<mask>", count, lstrip=True)]
    file["added_tokens"] += [added("mat", count + 1, single_word=True, rstrip=True)]
    return file


def llama_3():
    split = part("Split", pattern={"Regex": LLAMA_3_WORDS}, behavior="Isolated", invert=False)
    steps = [byte_level_step(), template("<s> A", "<s> A <s> B:1")]
    file = gpt2(ignore_merges=True)
    file["model"]["vocab"]["Ġthey"] = file["model"]["vocab"].get(
        "Ġthey", len(file["model"]["vocab"])
    )
    return file | {
        "pre_tokenizer": part("Sequence", pretokenizers=[split, byte_level_step(use_regex=False)]),
        "post_processor": part("Sequence", processors=steps),
    }


BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
METASPACE = part("Metaspace", replacement="▁", prepend_scheme="always", split=True)


def llama_2(**parts):
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    return file_of(bpe([["▁", *word] for word in WORDS], BYTES, **options), **parts)


def t5(falls_back=False, before=()):
    words = [f"▁{word}" for word in WORDS]
    pieces = {word[i : i + n] for word in words for i in range(len(word)) for n in (1, 2, 4)}
    tokens = numbered([*sorted(pieces - {"n", "中"}), *(BYTES if falls_back else [])])
    scores = np.random.default_rng(0).integers(-48, -8, len(tokens)) / 4  # with ties
    table = charsmap({"ﬁ": "fi", "ａ": "a", "\t": " ", "\u200b": "", "t\u0301": "t", "\xa0": " "})
    steps = [part("Precompiled", precompiled_charsmap=base64.b64encode(table).decode())]
    steps += [part("Replace", pattern={"Regex": " {2,}"}, content=" ")]
    steps += [part("Strip", strip_left=False, strip_right=True)]
    vocabulary = list(zip(tokens, scores, strict=True))
    return file_of(
        part("Unigram", vocab=vocabulary, unk_id=0, byte_fallback=falls_back),
        normalizer=part("Sequence", normalizers=steps),
        pre_tokenizer=part("Sequence", pretokenizers=[*before, METASPACE]),
        post_processor=template("A </s>", "A </s> B </s>"),
    )


def with_affixes(fuses):
    words = [[word[0], *(f"##{letter}" for letter in word[1:])] for word in WORDS]
    words = [[*word[:-1], f"{word[-1]}</w>"] for word in words]
    options = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>", "fuse_unk": fuses}
    splits = [part("Whitespace"), part("Digits", individual_digits=False), part("Punctuation")]
    steps = [part("NFKD"), part("StripAccents"), part("Lowercase")]
    file = file_of(
        bpe(words, prefix="##", unk_token="<unk>", **options),
        normalizer=part("Sequence", normalizers=steps),
        pre_tokenizer=part("Sequence", pretokenizers=splits),
    )
    file["added_tokens"] += [added("NAÏVE", len(file["model"]["vocab"]), normalized=True)]
    return file


SPACES = [part("Prepend", prepend="▁"), part("Replace", pattern={"String": " "}, content="▁")]
FAMILIES = {
    "bert": bert,
    "cased_bert": lambda: bert(is_cased=True),
    "gpt2": gpt2,
    "roberta": roberta,
    "llama_3": llama_3,
    "llama_2": lambda: llama_2(normalizer=part("Sequence", normalizers=SPACES)),
    "mistral": lambda: llama_2(
        pre_tokenizer=METASPACE | {"prepend_scheme": "first", "split": False}
    ),
    "t5": lambda: t5(before=[part("WhitespaceSplit")]),
    "unigram_with_bytes": lambda: t5(falls_back=True),
    "affixes": lambda: with_affixes(False),
    "fused_unknown": lambda: with_affixes(True),
}


def install(folder, file):
    (folder / "tokenizer.json").write_text(json.dumps(file))
    return file


def as_version_2(file):
    return json.loads(Tokenizer.from_str(json.dumps(file)).to_str())


def of_length(length):
    cut = {"max_length": length, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": length}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 3, "pad_type_id": 0, "pad_token": "<pad>"}
    return {"truncation": cut, "padding": padding}


def echo(shape=("batch", "length")):
    net = Builder()
    for name in ("input_ids", "token_type_ids", "attention_mask"):
        given = net.input(name, list(shape), np.int64)
        net.output(net.Identity(given, outputs=[f"{name}_out"]), 2, np.int64)
    return net.model()


def rows_of(qtool, data, *options, model=None):
    """The ids, types and mask of each batch. A tokenizer.json in the test's folder is found."""
    output = qtool.fresh()
    output.mkdir()
    qtool("run", qtool.save_model(model or echo()), "-d", data, "-o", output, *options)
    return [
        tuple(array.ravel().tolist() for array in np.load(path).values())
        for path in sorted(output.iterdir())
    ]


def expected_rows(file, samples):
    encodings = map(Tokenizer.from_str(json.dumps(file)).compile().encode, samples)
    return [(each.ids, each.type_ids, each.attention_mask) for each in encodings]
