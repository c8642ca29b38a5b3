"""Boxes from the outputs of detectors, and how many of them match."""

import numpy as np
from oracle import Array

NMS_OVERLAP = 0.45
MATCH_OVERLAP = 0.5
MOST_CANDIDATES = 300  # a ruined detector can fire everywhere
PHOTO, SCORE, CLASS = 6, 4, 5  # columns, after the left, top, right and bottom


def areas(rows: Array) -> Array:
    result: Array = (rows[..., 2:4] - rows[..., :2]).clip(0).prod(axis=-1)
    return result


def overlaps(first: Array, second: Array) -> Array:
    """The IoU of each pair of rows, or 0 where their classes differ."""
    one, other = first[:, None], second[None]
    corners = np.maximum(one[..., :2], other[..., :2]), np.minimum(one[..., 2:4], other[..., 2:4])
    common = areas(np.concatenate(corners, axis=-1))
    union = np.maximum(areas(one) + areas(other) - common, 1e-12)
    return np.where(one[..., CLASS] == other[..., CLASS], common / union, 0)


def candidates(boxes: Array, scores: Array, threshold: float) -> Array:
    """From centres and sizes, and each class's score. The best come first."""
    centres, halves, best = boxes[:, :2], boxes[:, 2:] / 2, scores.max(axis=1)
    rows = np.column_stack([centres - halves, centres + halves, best, scores.argmax(axis=1)])
    order = np.argsort(-best, kind="stable")[:MOST_CANDIDATES]
    confident: Array = rows[order[best[order] > threshold]]
    return confident


def suppress(rows: Array) -> Array:
    clashes = overlaps(rows, rows) > NMS_OVERLAP
    kept: list[int] = []
    for index in range(len(rows)):
        if not clashes[index, kept].any():
            kept.append(index)
    return rows[kept]


def share_found(wanted: Array, found: Array) -> float:
    """In percent, over all photos. A found box serves one wanted box at most."""
    matches = 0
    for photo in np.unique(wanted[:, PHOTO]):
        table = overlaps(wanted[wanted[:, PHOTO] == photo], found[found[:, PHOTO] == photo])
        for row in table:
            if row.max(initial=0) >= MATCH_OVERLAP:
                table[:, row.argmax()] = 0
                matches += 1
    return 100 * matches / max(len(wanted), 1)


def regions(mask: Array) -> list[list[int]]:
    """The bounding boxes of a mask's connected parts."""
    parents: list[int] = []
    runs: list[tuple[int, int, int]] = []

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    above = range(0)
    for y, line in enumerate(mask):
        edges = np.flatnonzero(np.diff(line, prepend=False, append=False)).reshape(-1, 2)
        for left, right in edges.tolist():
            parents.append(len(runs))
            for other in above:
                if runs[other][1] <= right and left <= runs[other][2]:
                    parents[root(other)] = len(runs)
            runs.append((y, left, right))
        above = range(len(runs) - len(edges), len(runs))
    bounds: dict[int, list[int]] = {}
    for index, (y, left, right) in enumerate(runs):
        box = bounds.setdefault(root(index), [left, y, right, y + 1])
        box[0], box[2], box[3] = min(box[0], left), max(box[2], right), y + 1
    return list(bounds.values())


def text_lines(probabilities: Array) -> Array:
    """PaddleOCR's post-processing with its default settings, for upright text."""
    rows = []
    for left, top, right, bottom in regions(probabilities > 0.3):
        width, height = right - left, bottom - top
        score = probabilities[top:bottom, left:right].mean()
        if min(width, height) >= 3 and score >= 0.6:
            margin = 1.5 * width * height / (2 * (width + height))
            rows.append([left - margin, top - margin, right + margin, bottom + margin, score, 0])
    return np.array(rows).reshape(-1, 6)
