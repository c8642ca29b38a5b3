"""Calibrating and judging by generating, against the same loops in ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array
from support import generators, tokenizing
from support.builder import declare
from support.generators import END, POSITIONS, TOKENIZER, Generator
from support.library import LIBRARY
from support.reports import by_name, read_report
from tokenizers import Tokenizer

TEXTS = sorted({text.strip() for text in tokenizing.texts(40, odd_share=0)})


def compiled(file):
    return Tokenizer.from_str(json.dumps(file)).compile()


def save_texts(qtool, texts):
    return qtool.save_text("".join(json.dumps({"text": text}) + "\n" for text in texts), ".jsonl")


def quantize(qtool, folder, *options):
    output = qtool.fresh()
    done = qtool("quantize", folder, "-o", output, *options)
    return output, read_report(output / "qtool.report.json"), done


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(float), axis=-1, keepdims=True)


def check_figures(generation, reference, quantized, prompts, steps):
    """Returns the float model's answers."""
    answers, divergences, losses, identical = [], [], [], 0
    for prompt in prompts:
        tokens, expected = reference(prompt, steps)
        _, actual = quantized(prompt, len(tokens), follow=tokens)
        expected, actual = log_softmax(expected), log_softmax(actual)
        divergences += [*(np.exp(expected) * (expected - actual)).sum(axis=1)]
        losses += [*-actual[range(len(tokens)), tokens]]
        end = [*tokens, END].index(END) + 1
        identical += actual.argmax(axis=1).tolist()[:end] == tokens[:end]
        answers.append(tokens)
    assert generation["tokens"] == len(losses) and generation["answers"] == len(prompts)
    assert generation["identical"] == identical
    assert generation["kl_divergence"] == pytest.approx(np.mean(divergences), rel=0.02)
    assert generation["perplexity"] == pytest.approx(np.exp(np.mean(losses)), rel=1e-3)
    return answers


EXACT_4_BITS = "extends: w4g128\ninteger_nbits: false\n"


def test_each_chain_is_judged_on_its_own_encoder_and_cache(qtool):
    folder = generators.translator(qtool.fresh())
    options = "-c", qtool.save_text(EXACT_4_BITS), "--eval", save_texts(qtool, TEXTS[:5])
    output, report, done = quantize(qtool, folder, *options)
    tokenizer = compiled(TOKENIZER | {"truncation": tokenizing.of_length(POSITIONS)["truncation"]})
    prompts = [tokenizer.encode(text).ids for text in TEXTS[:5]]
    generations = by_name(report["generation"], "model")
    chains = [
        ("decoder_model_merged.onnx",),
        ("decoder_model.onnx", "decoder_with_past_model.onnx"),
    ]
    assert len(generations) == len(chains)
    for names in chains:
        both = [Generator(each, *names, has_encoder=True) for each in (folder, output)]
        generation = generations[names[-1]]
        answers = check_figures(generation, *both, prompts, POSITIONS - 1)
        for example, prompt, answer in zip(generation["examples"], prompts, answers, strict=False):
            assert example["prompt"] == tokenizer.decode(prompt)
            assert example["float"] == tokenizer.decode(answer)
            assert example["quantized"] == tokenizer.decode(both[1](prompt, POSITIONS - 1)[0])
    assert any(each["float"] != each["quantized"] for each in generation["examples"])
    assert all(word in done.stdout for word in ("KL divergence", "perplexity", "| Quantized"))
    assert [row["name"] for row in report["outputs"]] == [f"{n}: generated" for n in generations]

    compared = qtool.fresh(".json")
    qtool("compare", folder, output, "-d", options[-1], "--report", compared)
    assert read_report(compared)["generation"] == report["generation"]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_causal_model_continues_the_start_of_each_text(qtool, as_file):
    folder = generators.causal(qtool.fresh())
    ids = np.random.default_rng(0).integers(4, generators.VOCABULARY, (6, 1, 16))
    data = qtool.save_feeds([{"input_ids": row} for row in ids])
    output = qtool.fresh()
    output.mkdir()
    name = "model.onnx" * as_file
    options = "-c", qtool.save_text(EXACT_4_BITS), "--eval", data, "--report", "report.json"
    qtool("quantize", folder / name, "-o", output / name, *options)
    (generation,) = read_report(qtool.folder / "report.json")["generation"]
    both = [Generator(each, "model.onnx") for each in (folder, output)]
    check_figures(generation, *both, ids[:, 0, :12].tolist(), POSITIONS - 12)
    assert generation["with_cache"]


def test_decoders_are_calibrated_with_and_without_their_cache(qtool):
    folder = generators.translator(qtool.fresh())
    output, report, done = quantize(qtool, folder, "-d", save_texts(qtool, TEXTS))
    layers = [row for row in report["layers"] if row["op_type"] != "Gather"]
    assert {row["status"] for row in layers} == {"static"} and len(layers) == 2 + 7 + 5 + 12
    assert report["verdict"] == "good" and "warning" not in done.stderr
    assert all(each["held_out"] and each["answers"] == 8 for each in report["generation"])
    prompt = compiled(TOKENIZER).encode(TEXTS[0]).ids
    both = [Generator(at, "decoder_model_merged.onnx", has_encoder=True) for at in (folder, output)]
    tokens, expected = both[0](prompt, 8)
    assert generators.oracle.sqnr(expected, both[1](prompt, len(tokens), tokens)[1]) > 25


def test_split_decoders_are_calibrated_alike_with_or_without_the_merged_one(qtool):
    """With it they take its answers, and without it they generate their own."""
    folder, texts = generators.translator(qtool.fresh()), save_texts(qtool, TEXTS[:4])
    beside, _, done = quantize(qtool, folder, "-c", "minmax", "-d", texts)
    assert "\ndecoder_with_past_model.onnx:\n  generated " in done.stdout
    (folder / "decoder_model_merged.onnx").unlink()
    alone, *_ = quantize(qtool, folder, "-c", "minmax", "-d", texts)
    for name in ("decoder_model.onnx", "decoder_with_past_model.onnx"):
        assert (beside / name).read_bytes() == (alone / name).read_bytes()


def test_a_causal_pair_of_decoders_needs_no_data(qtool):
    forms = {"model": "first", "with_past_model": "cached", "model_merged": "merged"}
    models = {f"decoder_{name}": generators.decoder(form) for name, form in forms.items()}
    folder = generators.write_folder(qtool.fresh(), models)
    _, report, _ = quantize(qtool, folder, "-c", "minmax", "--max-feeds", 16)
    assert {row["status"] for row in report["layers"] if row["op_type"] != "Gather"} == {"static"}
    assert len(report["generation"]) == 2 and all(g["fidelity"] > 0.9 for g in report["generation"])


def test_a_model_without_data_writes_its_own(qtool):
    folder = generators.causal(qtool.fresh())
    output, report, done = quantize(qtool, folder, "-c", "w4-best", "-j", 1)
    assert report["data"]["self_generated"] and report["data"]["calibration_feeds"] == 64
    assert "wrote itself" in done.stderr and "wrote itself" in done.stdout.replace("\n", "")
    assert all(row["feeds"] for row in report["algorithms"])
    again = qtool.fresh(".onnx")
    qtool("quantize", folder / "model.onnx", "-c", "w4-best", "-o", again, "-j", 2)
    assert again.read_bytes() == (output / "model.onnx").read_bytes()


def test_its_own_text_is_drawn_from_its_distribution(qtool):
    """A text's mean surprise is then the mean entropy; greedy or uniform text is far off."""
    folder = generators.causal(qtool.fresh())
    _, report, _ = quantize(qtool, folder, "-c", "minmax")
    random, generate = np.random.default_rng(0), Generator(folder, "model.onnx")
    texts = random.integers(generators.VOCABULARY, size=(8, POSITIONS)).tolist()
    rows = log_softmax(np.concatenate([generate(t[:1], POSITIONS - 1, t[1:])[1] for t in texts]))
    entropy = -(np.exp(rows) * rows).sum(axis=1).mean()
    surprise = np.log(by_name(report["outputs"])["logits"]["float_perplexity"])
    assert surprise == pytest.approx(entropy, abs=0.25)
    assert -rows.max(axis=1).mean() + 0.5 < entropy < -rows.mean() - 0.5


@pytest.mark.parametrize("architecture, status", [("GPT2LMHeadModel", 0), ("BertForMaskedLM", 2)])
def test_without_a_cache_only_the_config_tells_of_a_generator(qtool, architecture, status):
    models = {"model": generators.decoder("plain")}
    folder = generators.write_folder(qtool.fresh(), models, architectures=[architecture])
    done = qtool("quantize", folder, "-c", "minmax", "--max-feeds", 8, "-o", "out", status=status)
    assert ("needs samples" if status else "wrote itself") in done.stderr


def test_an_answer_follows_whispers_config(qtool):
    vocabulary = [token for token, _ in TOKENIZER["model"]["vocab"]]
    language, task, no_times, first, rest = map(vocabulary.index, "caT2A")
    config = {"lang_to_id": {"en": language}, "task_to_id": {"transcribe": task}}
    config |= {"no_timestamps_token_id": no_times, "begin_suppress_tokens": [rest]}
    config["suppress_tokens"] = sorted(set(range(len(vocabulary))) - {first, rest})
    folder = generators.translator(qtool.fresh(), **config)
    _, report, _ = quantize(qtool, folder, "-c", "w8", "--eval", save_texts(qtool, TEXTS[:3]))
    for example in report["generation"][0]["examples"]:
        assert example["float"].startswith("caT2") and set(example["float"][4:]) <= set("2A")
    assert report["verdict"] == "unknown" and "too few prompts" in report["verdict_reason"]


BYTE_FALLBACK = [tokenizing.part("Replace", pattern={"String": "▁"}, content=" ")]
BYTE_FALLBACK += [tokenizing.part("ByteFallback"), tokenizing.part("Fuse")]
BYTE_FALLBACK += [tokenizing.part("Strip", content=" ", start=1, stop=0)]


@pytest.mark.parametrize(
    "family, decoder",
    [
        ("gpt2", tokenizing.byte_level_step()),
        ("llama_2", tokenizing.part("Sequence", decoders=BYTE_FALLBACK)),
        ("cased_bert", tokenizing.part("WordPiece", prefix="##", cleanup=False)),
    ],
)
def test_tokens_read_as_the_tokenizers_package_has_them(qtool, family, decoder):
    file = tokenizing.FAMILIES[family]() | {"decoder": decoder}
    models = {"model": generators.decoder(vocabulary=len(file["model"]["vocab"]))}
    folder = generators.write_folder(qtool.fresh(), models, file)
    tokenizer = compiled(file)
    ids = tokenizer.encode("the 😀 naïve cat's mat, ΟΔΟΣ sat on a mat on a mat").ids[:12]
    data = qtool.save_feeds([{"input_ids": np.array([ids])}])
    _, report, _ = quantize(qtool, folder, "-c", "w8", "--eval", data)
    assert report["generation"][0]["examples"][0]["prompt"] == tokenizer.decode(ids)


def test_a_short_text_does_not_cut_the_other_prompts(qtool):
    folder = generators.causal(qtool.fresh())
    rows = [[5, 6, 7, 8], [9], [10, 11, 12, 13]]
    data = qtool.save_feeds([{"input_ids": np.array([row])} for row in rows])
    _, report, _ = quantize(qtool, folder, "-c", "w8", "--eval", data)
    prompts = {example["prompt"] for example in report["generation"][0]["examples"]}
    assert prompts == {compiled(TOKENIZER).decode(row) for row in rows}


def test_answers_that_part_after_their_end_are_the_same(qtool):
    ids = np.random.default_rng(0).integers(4, generators.VOCABULARY, (8, 1, 4))
    data = qtool.save_feeds([{"input_ids": row} for row in ids])
    folder = generators.causal(qtool.fresh(), eos_token_id=list(range(generators.VOCABULARY)))
    output, report, _ = quantize(qtool, folder, "-c", qtool.save_text(EXACT_4_BITS), "--eval", data)
    first, second = (Generator(each, "model.onnx") for each in (folder, output))
    same = [sum(first(row, n)[0] == second(row, n)[0] for row in ids[:, 0]) for n in (1, 20)]
    assert report["generation"][0]["identical"] == same[0] > same[1]


def test_a_damaged_config_stops_a_folder_but_not_a_file(qtool):
    folder = generators.causal(qtool.fresh())
    (folder / "config.json").write_text("[]")
    for model, output, status in ((folder, "out", 3), (folder / "model.onnx", "out.onnx", 0)):
        done = qtool("quantize", model, "-c", "w8", "-o", output, status=status)
        assert "config.json: is not one JSON object" in done.stderr


def test_a_start_token_past_the_vocabulary_is_not_used(qtool):
    _, report, _ = quantize(qtool, generators.causal(qtool.fresh(), bos_token_id=50256), "-c", "w8")
    assert report["verdict"] == "good"


def test_an_unknown_input_needs_a_rule_only_to_generate(qtool):
    model = generators.decoder()
    model.graph.input.append(declare("num_logits_to_keep", np.int64, []))
    folder = generators.write_folder(qtool.fresh(), {"model": model})
    _, report, done = quantize(qtool, folder, "-c", "w8")
    assert report["verdict"] == "unknown" and "feeds input 'num_logits_to_keep'" in done.stderr
    rule = qtool.save_text("extends: w8\ndata: {fill: {num_logits_to_keep: 0}}")
    assert quantize(qtool, folder, "-c", rule)[1]["verdict"] == "good"


def test_later_steps_do_not_run_without_their_cache(qtool):
    folder = generators.translator(qtool.fresh())
    onnx.save(generators.decoder("plain", True), folder / "decoder_model.onnx")
    done = qtool("quantize", folder, "-d", save_texts(qtool, TEXTS[:4]), "-o", "out", status=4)
    assert "decoder_with_past_model.onnx: nothing feeds input 'past_key_values" in done.stderr


def test_a_decoder_outside_any_chain_is_named(qtool):
    models = {"first": generators.encoder(), "decoder": generators.decoder("first", True)}
    _, _, done = quantize(qtool, generators.write_folder(qtool.fresh(), models), "-c", "w8")
    assert "decoder.onnx: it forms no chain" in done.stderr


def test_compare_pairs_inputs_by_name_and_refuses_another_decoder(qtool):
    def write(place, decoder):
        encoder = generators.encoder()
        encoder.graph.input.insert(place, declare("token_type_ids", np.int64, ["batch_size", "n"]))
        models = {"encoder_model": encoder, "decoder_model": decoder}
        return generators.write_folder(qtool.fresh(), models)

    decoder = generators.decoder("plain", True)
    reference, data = write(1, decoder), save_texts(qtool, TEXTS[:2])
    qtool("compare", reference, write(0, decoder), "-d", data, "--max-kl", 1e-6)
    wider = generators.decoder("plain", True, generators.VOCABULARY + 1)
    for other, cause in ((wider, "another number of tokens"), (generators.encoder(), "no decoder")):
        assert cause in qtool("compare", reference, write(1, other), "-d", data, status=3).stderr


@pytest.mark.parametrize("start", [None, 50256])
def test_a_chain_that_cannot_start_says_why(qtool, start):
    folder = generators.translator(qtool.fresh(), bos_token_id=None, decoder_start_token_id=start)
    done = qtool("quantize", folder, "-d", save_texts(qtool, TEXTS[:4]), "-o", "out", status=3)
    assert "decoder_start_token_id" in done.stderr and not (qtool.folder / "out").exists()


@pytest.mark.parametrize("preset", ["auto", "dynamic", "w8g128"])
def test_a_merged_decoder_stores_a_tied_table_once(qtool, preset):
    """optimum writes the table and its transpose outside the If, for both branches."""
    vocabulary = 4000
    model = generators.decoder("merged", True, vocabulary)
    table = generators.table(vocabulary)
    model.graph.initializer.extend([from_array(table, "table"), from_array(table.T, "head")])
    for branch in (attribute.g for attribute in model.graph.node[0].attribute):
        (head,) = [node for node in branch.node if "lm_head" in node.name]
        branch.node[0].input[0], head.input[1] = "table", "head"
        branch.output[0].name = head.output[0]
    models = {"encoder_model": generators.encoder(), "decoder_model_merged": model}
    folder = generators.write_folder(qtool.fresh(), models)
    output, report, _ = quantize(qtool, folder, "-c", preset)
    assert report["models"][0]["size"]["quantized_bytes"] < 1.9 * table.size
    both = [Generator(at, "decoder_model_merged.onnx", has_encoder=True) for at in (folder, output)]
    tokens, expected = both[0]([5, 6, 7], 3)
    assert generators.oracle.sqnr(expected, both[1]([5, 6, 7], 3, tokens)[1]) > 25


def test_a_runtime_times_a_causal_model_by_the_token(qtool):
    folder = generators.causal(qtool.fresh())
    _, report, done = quantize(qtool, folder, "-c", "w8", "--runtime", LIBRARY)
    assert "timed on one token" in done.stderr and report["speed"]["measured_speed_up"] > 0
    assert report["runtime"]["gave_outputs"]
