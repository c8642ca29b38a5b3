"""The preset auto. The costs are data, so no choice here depends on the CPU that runs the tests."""

import numpy as np
import pytest
import yaml
from support.builder import Builder
from support.networks import conv, linear, perceptron, recurrent, residual_cnn, wide_cnn
from support.quantized import Quantized
from support.reports import read_report


def statuses(result):
    return [layer["status"] for layer in result.report["layers"]]


def speed_up(result):
    return result.report["speed"]["estimated_speed_up"]


def mixed_cnn():
    """Wide layers, and then a depth multiplier, whose integer kernel is slow."""
    net = wide_cnn()
    x = net.Relu(net.outputs.pop().name)
    net.output(conv(net, x, 64, 128, "grouped", group=64), 4)
    return net


def decoder():
    net = Builder()
    x = net.Gather(net.normal(512, 256), net.input("ids", [1, 1], np.int64), name="table")
    x = net.Relu(net.MatMul(x, net.weight(256, 256), name="inner"))
    net.output(net.MatMul(x, net.weight(256, 512), name="head"), 3)
    return net


@pytest.mark.parametrize("cpu", ["any", "avx2", "vnni"])
def test_each_region_gets_its_fastest_mode_and_a_reason(qtool, cpu):
    net = mixed_cnn()
    feeds = net.feeds(16)
    result = Quantized(qtool, net.model(), feeds, f"extends: auto\ncpu: {cpu}")
    assert statuses(result) == ["static"] * 3 + ["weight_only"]
    assert {layer["rule"] for layer in result.report["layers"]} == {"auto"}
    assert result.layers["conv1"]["reason"].startswith("fastest on integers")
    assert result.layers["grouped"]["reason"].startswith("fastest in float")
    assert result.kernels()["QLinearConv"] == 3
    assert speed_up(result) > speed_up(Quantized(qtool, net.model(), feeds, f"cpu: {cpu}"))


def test_a_small_model_keeps_the_kernels_of_float(qtool):
    net = residual_cnn()
    result = Quantized(qtool, net.model(), net.feeds(16), "auto")
    assert speed_up(result) >= 1 and "static" not in result.statuses()
    assert not {"Cast", "Mul", "DequantizeLinear"} & set(result.kernels())
    assert result.path.stat().st_size < net.model().ByteSize() / 2
    assert result.sqnr() > 30


def test_the_choice_follows_the_targets_costs(qtool):
    net = wide_cnn()
    text = "extends: auto\ntarget: {extends: onnxruntime, costs: {arm: {qconv_mac: 1}}}\ncpu: "
    for cpu, status in [("vnni", "static"), ("arm", "weight_only"), ("any", "weight_only")]:
        assert Quantized(qtool, net.model(), net.feeds(8), text + cpu).statuses() == {status}


def test_an_operator_that_is_slow_on_integers_stays_in_float(qtool):
    net = wide_cnn()
    x = net.outputs.pop().name
    net.output(conv(net, net.Mul(x, net.Sigmoid(x)), 64, 64), 4)
    text = "extends: auto\ncpu: vnni\ntarget: {extends: onnxruntime, costs: {vnni: {qlookup: %g}}}"
    for cost, count in [(0, 1), (5, 0)]:
        kernels = Quantized(qtool, net.model(), net.feeds(8), text % cost).kernels()
        assert (kernels["QLinearConv"], kernels["QLinearSigmoid"]) == (4, count)


@pytest.mark.parametrize("feeds", [0, 16])
@pytest.mark.parametrize(("kind", "status"), [("LSTM", "dynamic"), ("GRU", "weight_only")])
def test_recurrent_layers_shrink(qtool, kind, status, feeds):
    net = recurrent(kind)
    result = Quantized(qtool, net.model(), net.feeds(feeds), "auto")
    assert result.layers["cell"]["status"] == status
    assert result.path.stat().st_size < 0.3 * net.model().ByteSize()
    assert result.sqnr(net.feeds(4)) > 20


def test_a_recurrent_layer_on_uneven_features_keeps_its_input_in_float(qtool):
    net = recurrent("LSTM")
    feeds = [{"x": feed["x"] / np.arange(1, 65, dtype=np.float32)} for feed in net.feeds(16)]
    layer = Quantized(qtool, net.model(), feeds, "auto").layers["cell"]
    assert layer["status"] == "weight_only" and "dominate" in layer["reason"]


def test_a_tight_budget_takes_16_bit_weights_before_float(qtool):
    net = wide_cnn()
    result = Quantized(qtool, net.model(), net.feeds(8), "extends: auto\ntune: {min_sqnr: 60}")
    assert {raised["to"] for raised in result.report["tuning"]["raised"]} == {"weights_16"}
    assert result.model.opset_import[0].version == net.opset and result.sqnr() > 60
    assert result.path.stat().st_size < 0.55 * net.model().ByteSize()


def test_added_names_are_short_and_the_models_own_stay(qtool):
    net = Builder()
    long = "/".join(["\u00e9tage"] * 50)
    x = net.input("x", [1, 64, 14, 14])
    for index in range(2):
        weight = net.constant(net.weight(64, 64, 3, 3), f"{index}{long}")
        x = net.Conv(x, weight, name=f"{index}{long}/Conv", outputs=[f"{index}{long}:0"])
    net.output(x, 4)
    short, whole = (
        Quantized(qtool, net.model(), net.feeds(8), f"extends: auto\nshort_names: {flag}")
        for flag in (True, False)
    )
    assert short.path.stat().st_size < whole.path.stat().st_size - 8000
    assert f"1{long}/Conv" in short.nodes and short.sqnr() > 25
    assert all(layer["sqnr_db"] > 25 for layer in short.report["layers"])


def test_without_data_it_chooses_among_the_modes_that_need_none(qtool):
    net = wide_cnn()
    x = net.Reshape(net.outputs.pop().name, np.array([49, 256]))
    net.output(linear(net, x, 256, 256), 2)
    model = net.model()
    result = Quantized(qtool, model, [], "auto")
    assert statuses(result) == ["weight_only"] * 3 + ["dynamic"]
    assert "needs data" in result.layers["conv0"]["reason"]
    qtool("prepare", qtool.save_model(model), "-c", "auto", "-o", "prepared.onnx")
    qtool("convert", "prepared.onnx", "-o", "out.onnx")
    assert (qtool.folder / "out.onnx").read_bytes() == result.path.read_bytes()


def test_a_language_model_without_data_gets_groups(qtool):
    result = Quantized(qtool, decoder().model(), [], "auto")
    assert result.operators["MatMulNBits"] == 2 and not result.operators["MatMulInteger"]
    assert result.sqnr([{"ids": np.array([[token]])} for token in range(8)]) > 30


def test_layers_that_share_a_weight_store_it_once(qtool):
    net = Builder()
    weight = net.constant(net.weight(64, 64, 3, 3))
    for side in [28, 1]:
        net.output(net.Conv(net.input(f"x{side}", [1, 64, side, side]), weight, pads=[1] * 4), 4)
    result = Quantized(qtool, net.model(), net.feeds(8), "auto")
    assert result.path.stat().st_size < 0.3 * net.model().ByteSize()


def test_the_users_rules_and_keys_stand(qtool):
    net = mixed_cnn()
    text = "extends: auto\nmodules: {grouped: {activation: minmax}, conv0: null}"
    result = Quantized(qtool, net.model(), net.feeds(8), text)
    assert (statuses(result)[0], statuses(result)[3]) == ("float", "static")
    small = Quantized(qtool, net.model(), [], "extends: auto\nunpack_at_load: false")
    assert small.operators["DequantizeLinear"] == 4


@pytest.mark.parametrize("target", ["tensorrt", "openvino", "qnn"])
def test_a_target_without_costs_stays_static(qtool, target):
    net = wide_cnn()
    result = Quantized(qtool, net.model(), net.feeds(8), f"extends: auto\ntarget: {target}")
    assert result.statuses() == {"static"} and result.report["speed"] is None
    assert any("has no costs" in note for note in result.report["notes"])


def test_the_budget_is_held_and_the_result_is_no_slower_than_float(qtool):
    net = wide_cnn()
    result = Quantized(qtool, net.model(), net.feeds(16), "extends: auto\ntune: {min_sqnr: 36}")
    assert result.report["tuning"]["met"] and result.report["tuning"]["raised"]
    assert speed_up(result) >= 1 and not result.operators["MatMulNBits"]
    assert result.sqnr() > 35.5


def test_outliers_move_a_product_to_groups_before_float(qtool):
    net = perceptron(width=1024, depth=1)
    feeds = net.feeds(16)
    for feed in feeds:
        feed["x"][0] *= 8
        feed["x"][:, 0] *= 30
    text = "extends: auto\ncpu: vnni\nalgorithms: []\ntune: {min_sqnr: 30}"
    result = Quantized(qtool, net.model(), feeds, text)
    assert [raised["to"] for raised in result.report["tuning"]["raised"]] == ["groups"]
    assert speed_up(result) > 1 and result.sqnr() > 29


def test_smoothquant_is_spared_unless_the_budget_needs_it(qtool):
    net = Builder()
    gains = np.where(np.arange(256) % 64, 1, 12).astype(np.float32)
    weight = net.weight(256, 256) / gains[:, None]
    net.output(net.MatMul(net.input("x", [1, 64, 256]), weight), 3)
    feeds = [{"x": feed["x"] * gains} for feed in net.feeds(16)]
    for budget, is_used in [(15, False), (33, True)]:
        text = f"extends: auto\nalgorithms: [smoothquant]\ntune: {{min_sqnr: {budget}}}"
        report = Quantized(qtool, net.model(), feeds, text).report
        assert bool(report["algorithms"]) == is_used and not report["tuning"]["raised"]


def test_the_tuner_of_int8_falls_back_on_the_fastest_form(qtool):
    net = wide_cnn()
    result = Quantized(qtool, net.model(), net.feeds(16), "tune: {min_sqnr: 37}")
    assert "weight_only" in result.statuses()
    for name, layer in result.layers.items():
        if layer["status"] == "weight_only":
            assert result.producers[result.nodes[name].input[1]].op_type == "Mul"


@pytest.mark.parametrize("budget", [20, 36])
def test_tune_writes_the_choices_as_a_plain_qconfig(qtool, budget):
    net = mixed_cnn()
    model, data = qtool.save_model(net.model()), qtool.save_feeds(net.feeds(16))
    qtool("tune", model, "-c", "auto", "-d", data, "-o", "out.yaml", "--min-sqnr", budget)
    text = (qtool.folder / "out.yaml").read_text()
    assert not yaml.safe_load(text)["choose_modes"] and "# fastest in float" in text
    qtool("quantize", model, "-c", "out.yaml", "-d", data, "-o", "out.onnx", "--min-sqnr", budget)
    report = read_report(qtool.folder / "out.onnx")
    assert report["layers"][3]["status"] == "weight_only" and report["tuning"] is None
    if budget == 20:
        qtool("quantize", model, "-c", "auto", "-d", data, "-o", "auto.onnx")
        assert (qtool.folder / "auto.onnx").read_bytes() == (qtool.folder / "out.onnx").read_bytes()


def test_threads_change_no_byte(qtool):
    net = mixed_cnn()
    model, feeds = net.model(), net.feeds(8)
    paths = [qtool.quantize(model, feeds, "auto", "-j", threads) for threads in (1, 3)]
    assert paths[0].read_bytes() == paths[1].read_bytes()


@pytest.fixture(name="cached_decoder", scope="module")
def cached_decoder_fixture():

    net = Builder()
    table = net.constant(net.weight(512, 128) * 4)
    x = net.Gather(table, net.input("input_ids", [1, "tokens"], np.int64), name="table")
    for name in ("first", "second"):
        x = net.Add(x, net.Tanh(net.MatMul(x, net.weight(128, 128), name=name)))
    net.output(net.MatMul(x, net.Transpose(table), name="head", outputs=["logits"]), 3)
    past = net.input("past_key_values.0.key", [1, 1, "past", 128])
    net.output(
        net.Concat(past, net.Unsqueeze(x, np.array([1])), axis=2, outputs=["present.0.key"]), 4
    )
    return net.model(), [{"input_ids": ids} for ids in net.random.integers(0, 512, (16, 1, 48))]


SLOW_BYTES = "qnbits8_row_weight: 0.1, qgemm_row_weight: 0.2, gemm_row_weight: 1"


@pytest.mark.parametrize(
    ("budget", "has_data", "inner"),
    [("{max_kl: 1}", True, 4), ("{min_sqnr: 32}", True, 8), ("{max_kl: 1}", False, 8)],
)
def test_a_decoder_gets_the_narrowest_groups_that_hold(
    qtool, cached_decoder, budget, has_data, inner
):
    model, feeds = cached_decoder
    target = f"{{extends: onnxruntime, costs: {{avx2: {{{SLOW_BYTES}}}}}}}"
    text = f"{{extends: auto, cpu: avx2, tune: {budget}, target: {target}}}"
    result = Quantized(qtool, model, feeds * has_data, text)
    widths = [result.layers[name]["weight"]["dtype"] for name in ("first", "second", "head")]
    assert widths == [f"int{inner}", f"int{inner}", "int8"]
    assert result.operators["MatMulNBits"] == 3
    assert [layer["has_integer_kernel"] for layer in result.layers.values()] == [False, *[True] * 3]
    assert not has_data or "gptq" in [each["name"] for each in result.report["algorithms"]]


def test_a_decoder_is_timed_by_the_token_whatever_its_data(qtool, cached_decoder):
    model, feeds = cached_decoder
    alone, fed = (Quantized(qtool, model, given, "w8g128") for given in ([], feeds))
    assert speed_up(alone) == speed_up(fed)


def test_the_tuner_of_int8_keeps_a_decoder_on_integers(qtool, cached_decoder):
    model, feeds = cached_decoder
    result = Quantized(qtool, model, feeds, "{extends: int8, algorithms: [], tune: {min_sqnr: 37}}")
    assert result.operators["MatMulNBits"] and result.report["outputs"][0]["sqnr_db"] >= 37
