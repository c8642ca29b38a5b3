"""Each kind of output is recognized, and judged by what matters to its task."""

import numpy as np
import pytest
from support.builder import Builder
from support.reports import compare
from support.results import confident_logits, judge, noisy, output_of, softmax, speech

FORMS = {
    "logits": lambda logits: logits,
    "probabilities": softmax,
    "log-probabilities": lambda logits: np.log(softmax(logits)),
}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape, kind", [((1, 20), "classes"), ((1, 12, 20), "tokens")])
@pytest.mark.parametrize("noise, verdict", [(0.02, "good"), (2, "poor")])
def test_scores_of_classes_in_any_form(qtool, random, form, shape, kind, noise, verdict):
    logits = [confident_logits(random, *shape) for _ in range(24)]
    spoilt = noisy(random, logits, noise)
    report = judge(qtool, map(FORMS[form], logits), map(FORMS[form], spoilt))
    output = output_of(report)
    p, q = softmax(np.array(logits)), softmax(np.array(spoilt))
    assert (output["kind"], output["kind_qconfig"], report["verdict"]) == (kind, "", verdict)
    assert output["kl_divergence"] == pytest.approx((p * np.log(p / q)).sum(-1).mean(), 1e-2)
    assert output["agreement"] == pytest.approx((p.argmax(-1) == q.argmax(-1)).mean(), 1e-5)
    assert output["fidelity_low"] < output["fidelity"] < output["fidelity_high"]


@pytest.mark.parametrize("name, qconfig", [("start_logits", ""), ("y", "outputs: {y: classes}")])
def test_the_classes_may_be_the_positions_of_a_text(qtool, random, name, qconfig):
    logits = [confident_logits(random, 1 + length % 3, length) for length in range(8, 24)]
    spoilt = noisy(random, logits, 1)
    report = judge(qtool, *([{name: x} for x in xs] for xs in (logits, spoilt)), qconfig=qconfig)
    output, pairs = output_of(report, name), zip(logits, spoilt, strict=True)
    same = np.concatenate([x.argmax(-1) == y.argmax(-1) for x, y in pairs])
    assert output["kind"] == "classes" and output["agreement"] == pytest.approx(same.mean(), 1e-5)
    assert same.mean() < 1


def test_flat_log_probabilities_do_not_hide_changed_tokens(qtool, random):
    logits = [0.1 * random.standard_normal((1, 30, 30)) for _ in range(8)]
    expected, actual = (
        [np.log(softmax(x)) for x in xs] for xs in (logits, noisy(random, logits, 0.15))
    )
    report = judge(qtool, expected, actual)
    assert output_of(report)["sqnr_db"] > 25 and output_of(report)["agreement"] < 0.4
    assert report["verdict"] == "poor"


def test_blanks_do_not_hide_changed_tokens(qtool, random):
    logits = np.array([confident_logits(random, 1, 200, 12) for _ in range(8)])
    logits[:, :, 8:, 0] = 20
    spoilt = logits.copy()
    spoilt[:, :, :3] = np.roll(logits[:, :, :3], 1, -1)
    report = judge(qtool, logits, spoilt)
    assert output_of(report)["agreement"] > 0.98 and report["verdict"] == "poor"


def test_a_generator_has_its_own_bound_and_a_perplexity_and_its_cache_has_no_say(qtool, random):
    ids = [{"input_ids": random.integers(40, size=(1, 16))} for _ in range(8)]
    logits = [2 * random.standard_normal((1, 16, 40)) for _ in ids]
    spoilt = noisy(random, logits, 0.25)

    def results(all_logits):
        return [
            {"logits": x, "present.0.key": random.standard_normal((1, 2, 16, 4))}
            for x in all_logits
        ]

    report = judge(qtool, results(logits), results(spoilt), inputs=ids)
    output, cache = output_of(report, "logits"), output_of(report, "present.0.key")
    chances = [
        softmax(x)[0, np.arange(15), i["input_ids"][0, 1:]]
        for x, i in zip(spoilt, ids, strict=True)
    ]
    assert output["perplexity"] == pytest.approx(np.exp(-np.log(chances).mean()), 1e-4)
    assert (output["kind"], output["min_fidelity"], cache["kind"]) == ("tokens", 0.8, "state")
    assert cache["sqnr_db"] < 0 and report["verdict"] == "good" and not report["warnings"]


@pytest.mark.parametrize(
    "shape, kind", [((64,), "classes"), ((1, 40), "tokens"), ((1, 12, 12), "mask")]
)
def test_labels(qtool, random, shape, kind):
    labels = random.integers(9, size=(8, *shape))
    spoilt = np.where(random.random(labels.shape) < 0.3, labels + 1, labels)
    report = judge(qtool, labels, spoilt)
    assert (output_of(report)["kind"], report["verdict"]) == (kind, "poor")
    assert output_of(report)["fidelity"] == pytest.approx((labels == spoilt).mean())
    assert judge(qtool, labels, labels)["verdict"] == "good"


def test_a_few_labels_that_agree_prove_little(qtool, random):
    labels = np.arange(16).reshape(8, 2)
    assert judge(qtool, labels[:4], labels[:4])["verdict"] == "unknown"


def blobs(random, side=32):
    maps = np.zeros((8, 1, 1, side, side))
    for one in maps:
        row, column = random.integers(side - 8, size=2)
        one[..., row : row + 6, column : column + 6] = 0.98
    return maps


@pytest.mark.parametrize("form", ["sigmoid", "softmax", "softmax, channels last"])
def test_a_mask_is_judged_by_overlap_however_small_it_is(qtool, random, form):
    def results(maps):
        both = np.concatenate([1 - maps, maps], 2)
        return {"sigmoid": maps, "softmax": both}.get(form, np.moveaxis(both, 2, -1))

    maps = blobs(random)
    report = judge(qtool, results(maps), results(np.roll(maps, 2, -1)))
    assert (output_of(report)["kind"], report["verdict"]) == ("mask", "poor")
    assert output_of(report)["fidelity"] == pytest.approx(4 / 8, abs=0.02)


def test_an_embedding_is_judged_by_the_cosine_of_each_row(qtool, random):
    def unit(rows):
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)

    rows = unit(random.standard_normal((8, 2, 64)))
    spoilt = np.array(noisy(random, rows, 0.01))
    output = output_of(judge(qtool, rows, 3 * spoilt))
    assert output["kind"] == "embedding" and output["sqnr_db"] < 0
    assert output["fidelity"] == pytest.approx((rows * unit(spoilt)).sum(-1).mean())


def test_embeddings_that_are_all_alike_have_a_tighter_bound(qtool, random):
    rows = random.standard_normal((8, 1, 64))
    spread, alike = ([{"embedding": x + shift} for x in rows] for shift in (0, 5))
    bounds = [judge(qtool, x, x)["outputs"][0]["min_fidelity"] for x in (spread, alike)]
    assert bounds == [0.975, 0.9975]


@pytest.mark.parametrize(
    "change, verdict",
    [
        ({"phase": 1.0}, "good"),
        ({"phase": 2.0, "stretch": 1.03}, "good"),
        ({"stretch": 1.7}, "poor"),
    ],
)
def test_audio_bears_another_phase_and_a_little_more_length(qtool, change, verdict):
    expected = [speech(np.random.default_rng(seed), 12000) for seed in range(6)]
    actual = [speech(np.random.default_rng(seed), 12000, **change) for seed in range(6)]
    report = judge(qtool, expected, actual)
    assert (output_of(report)["kind"], report["verdict"]) == ("audio", verdict)
    assert (output_of(report)["sqnr_db"] or 0) < 3
    assert bool(report["warnings"]) == (verdict == "poor")


def test_audio_does_not_bear_hiss(qtool, random):
    clips = [speech(random, 12000) for _ in range(6)]
    report = judge(qtool, clips, noisy(random, clips, 0.02))
    assert report["verdict"] == "poor" and output_of(report)["log_mel_db"] > 3


def test_a_voice_is_judged_without_its_random_draws(qtool, random):
    def voice(seed):
        net = Builder()
        clip = net.input("x", [1, 8000])
        hiss = net.Mul(net.RandomNormalLike(clip, seed=seed), np.float32(0.02))
        net.output(net.Add(clip, hiss, outputs=["y"]), 2)
        return net.model()

    feeds = [{"x": speech(random, 8000).astype(np.float32)} for _ in range(6)]
    output = output_of(compare(qtool, voice(1.0), voice(2.0), feeds))
    assert (output["kind"], output["fidelity"]) == ("audio", 1)


def test_values_are_held_against_their_variation(qtool, random):
    kelvin = 290 + 5 * random.standard_normal((32, 50, 1))
    spoilt = np.array(noisy(random, kelvin, 2))
    report = judge(qtool, kelvin, spoilt)
    output = output_of(report)
    assert output["sqnr_db"] > 40 and (output["kind"], report["verdict"]) == ("values", "poor")
    assert output["fidelity"] == pytest.approx(
        1 - ((spoilt - kelvin) ** 2).mean() / kelvin.var(), 0.01
    )


def test_a_column_of_small_values_is_a_part_of_its_own(qtool, random):
    rows = random.standard_normal((16, 100, 3)) * [1000, 800, 0.1]
    report = judge(qtool, rows, noisy(random, rows, 0.05))
    assert output_of(report)["sqnr_db"] > 80
    assert output_of(report)["fidelity"] == pytest.approx(0.75, abs=0.07)


@pytest.mark.parametrize("shape, axis", [((1, 3, 48), 1), ((1, 12, 12, 6), 3)])
def test_quantities_along_another_axis_keep_their_own_scales(qtool, random, shape, axis):
    rows = random.standard_normal((8, *shape))
    np.moveaxis(rows, axis + 1, 0)[0] += 1000
    report = judge(qtool, rows, noisy(random, rows, 0.5))
    assert output_of(report)["fidelity"] == pytest.approx(0.75, abs=0.05)


def test_what_a_concat_joins_is_judged_by_part(qtool):
    def joined(error):
        net = Builder()
        x = net.input("x", [1, 40, 6, 6])
        small = net.Mul(net.Add(x, np.float32(error)), np.float32(0.01))
        net.output(net.Concat(net.Mul(x, np.float32(100)), small, axis=1, outputs=["y"]), 4)
        return net

    output = output_of(compare(qtool, joined(0).model(), joined(0.5).model(), joined(0).feeds(8)))
    assert output["sqnr_db"] > 80 and output["fidelity"] == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    "name, qconfig, verdict",
    [
        ("confidence", "", "good"),
        ("level", "", "poor"),
        ("level", "outputs: {pitch: {where: {output: level, above: 0.9}}}", "good"),
    ],
)
def test_values_count_only_where_the_model_is_confident(qtool, random, name, qconfig, verdict):
    sure = random.random((8, 1, 50))
    pitch, wild = random.uniform(80, 400, (2, 8, 1, 50))
    expected, actual = (
        [{"pitch": x, name: y} for x, y in zip(all_x, sure, strict=True)]
        for all_x in (pitch, np.where(sure > 0.9, pitch + 1, wild))
    )
    assert judge(qtool, expected, actual, qconfig=qconfig)["verdict"] == verdict


def test_an_unsure_kind_shows_the_line_that_settles_it(qtool, random):
    rows = random.standard_normal((16, 1, 10))
    output = output_of(judge(qtool, rows, rows))
    assert (output["kind"], output["kind_qconfig"]) == ("values", 'outputs: {"y": classes}')
    settled = output_of(judge(qtool, rows, rows, qconfig=output["kind_qconfig"]))
    assert (settled["kind"], settled["kind_qconfig"]) == ("classes", "")


def test_a_name_beats_a_glob_and_a_bound_of_ones_own_holds(qtool, random):
    rows = random.standard_normal((16, 4, 1))
    expected, actual = (
        [{"a.0": x, "a.1": x} for x in xs] for xs in (rows, noisy(random, rows, 0.4))
    )
    rules = 'outputs: {a.1: {kind: values, min_fidelity: 0.7}, "a.*": ignore}'
    report = judge(qtool, expected, actual, qconfig=rules)
    assert [row["kind"] for row in report["outputs"]] == ["ignore", "values"]
    assert report["outputs"][0]["fidelity"] is None and report["verdict"] == "good"
    assert judge(qtool, expected, actual, qconfig='outputs: {"*": ignore}')["verdict"] == "unknown"


@pytest.mark.parametrize(
    "rules, message",
    [
        ("{yy: classes}", "no output 'yy'; did you mean 'y'?"),
        ('{"present.*": ignore}', "no output 'present.*'"),
        ("{y: {where: {output: z}}}", "no output 'z'"),
        ("{y: {where: {above: 1}}}", "'where' needs an output"),
        ("{y: clases}", "did you mean 'classes'"),
        ("{y: {kind: audio, threshold: 0.5}}", "'threshold' is for the kind detections"),
        ("{y: {format: yolov8}}", "'y' is float32 [4, 2], which qtool cannot read as detections"),
    ],
)
def test_a_rule_that_cannot_hold_is_an_error(qtool, random, rules, message):
    rows = random.standard_normal((4, 4, 2))
    assert message in judge(qtool, rows, rows, qconfig=f"outputs: {rules}", status=2)


@pytest.mark.parametrize("seed", range(16))
def test_any_results_under_any_kind_give_a_fidelity_or_a_message(qtool, seed):
    random = np.random.default_rng(seed)
    kinds = ["classes", "tokens", "detections", "mask", "embedding", "audio", "values", "state"]
    sizes = [0, 1, 1, 2, 4, 5, 6, 7, 20, 40]

    scale = random.choice([1, 1, 1e20, 1e-30])

    def results(shape, dtype):
        array = scale * random.random(shape) - random.choice([0, 0.5])
        array[random.random(shape) < random.choice([0, 0, 0.2])] = random.choice(
            [np.nan, np.inf, 0]
        )
        with np.errstate(invalid="ignore"):
            return array.astype(dtype)

    shape = random.choice(sizes[1:], random.integers(1, 5))
    dtype = random.choice([np.float32, np.float32, np.int64])
    for kind in ["", *kinds]:
        shapes = [
            shape if random.random() < 0.8 else random.choice(sizes, len(shape)) for _ in range(8)
        ]
        arrays = [results(own, dtype) for own in shapes]
        options = {"qconfig": kind and f"outputs: {{y: {kind}}}"}
        try:
            report = judge(qtool, arrays[:4], arrays[4:], "--report", "r.html", **options)
        except AssertionError as refusal:
            assert kind and "exit 2" in str(refusal) and "cannot read as" in str(refusal)
        else:
            assert output_of(report)["kind"] == kind or not kind
            assert report["verdict"] != "good", report["verdict_reason"]


def test_outlier_channels_do_not_make_logits_of_a_hidden_state(qtool, random):
    rows = random.standard_normal((8, 1, 16, 64))
    np.put_along_axis(rows, random.integers(4, size=(8, 1, 16, 1)), 12, axis=-1)
    for name, kind in [("last_hidden_state", "embedding"), ("y", "tokens")]:
        outputs = [{name: x} for x in rows]
        assert output_of(judge(qtool, outputs, outputs), name)["kind"] == kind
