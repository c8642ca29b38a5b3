"""Detections in each layout, found again whatever their order and number."""

import json
import re

import numpy as np
import pytest
from support.builder import Builder
from support.reports import read_report
from support.results import judge, scene

STRIDES = np.concatenate([np.full(((64 // s) ** 2, 1), s) for s in (8, 16, 32)])
GRID = np.concatenate([np.mgrid[: 64 // s, : 64 // s][::-1].reshape(2, -1).T for s in (8, 16, 32)])


def corners(boxes):
    return np.c_[boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]


def conditional(scores):
    best = scores.max(1, keepdims=True)
    return np.c_[best, scores / best]


def yolox(boxes, scores):
    offsets = np.c_[boxes[:, :2] / STRIDES - GRID, np.log(boxes[:, 2:] / STRIDES)]
    return np.c_[offsets, conditional(scores)][None]


def detr(boxes, scores):
    logits = np.log(np.c_[scores, 1 - scores.sum(1)]) + 5
    return {"a": logits[None], "b": boxes[None] / 64}


def picked(boxes, scores):
    """In the order of the boxes' heights, which noise changes."""
    rows = np.c_[corners(boxes), scores.max(1), scores.argmax(1)][np.argsort(boxes[:, 3])]
    return rows[rows[:, 4] > 0.2]


def three_outputs(boxes, scores):
    rows, found = np.zeros((20, 6)), picked(boxes, scores)
    rows[: len(found)] = found
    return {"a": rows[None, :, :4], "b": rows[None, :, 4], "c": rows[None, :, 5].astype(np.int64)}


LAYOUTS = {
    "yolov5": lambda boxes, scores: np.c_[boxes, conditional(scores)][None],
    "yolov8": lambda boxes, scores: np.c_[boxes, scores].T[None],
    "yolov8, in shares of the picture": lambda boxes, scores: np.c_[boxes / 64, scores][None],
    "yolox": yolox,
    "separate": lambda boxes, scores: {"a": corners(boxes)[None], "b": scores[None]},
    "separate, classes first": lambda boxes, scores: {
        "a": scores.T[None],
        "b": corners(boxes)[None],
    },
    "separate, with labels": three_outputs,
    "detr": detr,
    "rows": lambda boxes, scores: picked(boxes, scores)[None],
    "rows, class first": lambda boxes, scores: picked(boxes, scores)[None][..., [5, 4, 0, 1, 2, 3]],
}


def judged(qtool, layout, change, **options):
    random = np.random.default_rng(0)
    scenes = [scene(random) for _ in range(8)]
    photos = [{"photo": random.random((1, 3, 64, 64), np.float32)} for _ in scenes]
    changed = [change(random, boxes.copy(), scores.copy()) for boxes, scores in scenes]
    expected, actual = ([LAYOUTS[layout](*one) for one in all] for all in (scenes, changed))
    report = judge(qtool, expected, actual, inputs=photos, **options)
    (row,) = [row for row in report["outputs"] if row["min_fidelity"]]
    assert {row["kind"] for row in report["outputs"]} == {"detections"}
    return report["verdict"], row


def jitter(random, boxes, scores):
    return boxes + 0.1 * random.standard_normal(boxes.shape), scores * 0.99


def lose_the_first(random, boxes, scores):
    scores[boxes[:, 0] == 12] = 0.001
    return boxes, scores


def invent_one(random, boxes, scores):
    row = scores.max(1).argmin()
    boxes[row], scores[row, 0] = [32, 2, 60, 3], 0.9
    return boxes, scores


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_recognized_and_bears_small_errors(qtool, layout):
    verdict, row = judged(qtool, layout, jitter)
    assert row["kind_reason"].endswith("the format " + layout.split(",")[0])
    assert (verdict, row["detections"], row["recall"]) == ("good", 24, 1)
    assert row["score_error"] == pytest.approx(0.0075, abs=0.001)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_lost_detections_are_poor(qtool, layout):
    verdict, row = judged(qtool, layout, lose_the_first)
    assert verdict == "poor" and row["recall"] == pytest.approx(2 / 3, 1e-5)


@pytest.mark.parametrize(
    "change",
    [
        invent_one,
        lambda random, boxes, scores: (boxes + [5, 5, 0, 0], scores),
        lambda random, boxes, scores: (boxes, np.roll(scores, 1, 1)),
    ],
    ids=["false", "moved", "another class"],
)
def test_so_are_other_faults(qtool, change):
    assert judged(qtool, "yolov8", change)[0] == "poor"


def test_the_qconfig_sets_the_format_and_the_threshold(qtool):
    _, row = judged(qtool, "yolov5", jitter, qconfig="outputs: {y: {format: yolov8}}")
    assert row["detections"] > 100
    verdict, row = judged(qtool, "yolov5", jitter, qconfig="outputs: {y: {threshold: 0.99}}")
    assert row["detections"] == 0


def test_keypoints_after_the_scores_count(qtool):
    random = np.random.default_rng(0)
    scenes = [np.c_[(*scene(random), random.uniform(0, 64, (84, 6)))].T[None] for _ in range(8)]
    spoilt = [np.concatenate([one[:, :7], one[:, 7:][:, ::-1]], 1) for one in scenes]
    report = judge(qtool, scenes, spoilt)
    assert report["outputs"][0]["recall"] == 1 and report["verdict"] == "poor"


def test_photos_without_objects_leave_the_kind_unsure(qtool):
    random = np.random.default_rng(0)
    empty = [
        LAYOUTS["yolov8"](boxes, scores / 10) for boxes, scores in (scene(random) for _ in range(8))
    ]
    (row,) = judge(qtool, empty, empty)["outputs"]
    assert (row["kind"], row["kind_qconfig"]) == ("values", 'outputs: {"y": detections}')
    assert judge(qtool, empty, empty, qconfig=row["kind_qconfig"])["verdict"] == "unknown"


def test_rows_that_top_k_reorders_leave_every_layer_on_integers(qtool):
    net = Builder()
    x = net.Relu(net.MatMul(net.input("x", [200, 32]), net.weight(32, 32)))
    scores = net.Reshape(net.MatMul(x, net.weight(1, 32).T.copy()), np.array([-1]))
    _, picks = net.TopK(scores, np.array([30]), outputs=2)
    net.output(net.Gather(net.MatMul(x, net.weight(32, 32)), picks), 2)
    net.output(picks, 1, np.int64)
    report = read_report(qtool.quantize(net.model(), net.feeds(32), "int8", "--strict"))
    assert report["outputs"][0]["sqnr_db"] < 15
    assert {layer["status"] for layer in report["layers"]} == {"static"}


@pytest.mark.parametrize("classes", [1, 3])
def test_yolov5_in_shares_of_the_picture(qtool, classes):
    random = np.random.default_rng(0)
    scenes = [scene(random, classes=classes) for _ in range(8)]
    heads = [LAYOUTS["yolov5"](boxes / 64, scores) for boxes, scores in scenes]
    assert judge(qtool, heads, heads)["outputs"][0]["detections"] == 24


def test_a_forecast_with_a_share_in_its_fifth_column_is_no_detector(qtool):
    random = np.random.default_rng(0)
    rows = random.standard_normal((8, 1, 24, 6))
    rows[..., 4] = random.random((8, 1, 24))
    assert judge(qtool, rows, rows)["outputs"][0]["kind"] == "values"


def test_the_page_shows_the_image_of_a_batch_that_lost_the_most(qtool):
    random = np.random.default_rng(0)
    heads = np.array([[LAYOUTS["yolov8"](*scene(random))[0] for _ in range(2)] for _ in range(4)])
    spoilt = heads.copy()
    spoilt[:, 1, 4:] = 0
    photos = random.random((4, 2, 3, 64, 64), np.float32)
    photos[:, 1, :, 0, 0] = 1
    judge(qtool, heads, spoilt, "--report", "r.html", inputs=[{"photo": x} for x in photos])
    page = (qtool.folder / "r.html").read_text()
    (photo,) = json.loads(re.search('id="worst".*?>(.*?)</', page, re.S)[1])[0]["pictures"]
    assert [box["side"] for box in photo["boxes"]] == ["float"] * 3
    assert photo["pixels"].startswith("ffffff")
