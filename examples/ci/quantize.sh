#!/bin/sh
# Quantizes a model and fails unless it is accurate and small enough, and no worse than last time.
# It runs on the Fashion-MNIST example as it stands; set the variables for your own model.
set -eu

example=$(dirname "$0")/../fashion-mnist
: "${QTOOL:=qtool}"
: "${MODEL:=$example/model.onnx}"
: "${QCONFIG:=$example/qconfig.yaml}"
: "${CALIBRATION:=$example/calibration.npz}"
: "${EVALUATION:=$example/evaluation.npz}"
: "${OUT:=quantized}"
: "${MIN_SQNR:=30}"
: "${MIN_AGREEMENT:=0.97}"
: "${MAX_SIZE:=64kB}"
# To guard against slow decline, commit a good run's report.json and name it here.
: "${BASELINE:=}"

mkdir -p "$OUT"
# Exits with 1 if a gate fails. The model and the reports are written all the same.
exec "$QTOOL" quantize "$MODEL" -c "$QCONFIG" -d "$CALIBRATION" --eval "$EVALUATION" \
    -o "$OUT/model.onnx" \
    --report "$OUT/report.json" --report "$OUT/report.html" \
    --report "$OUT/report.md" --report "$OUT/junit.xml" \
    --min-sqnr "$MIN_SQNR" --min-agreement "$MIN_AGREEMENT" --max-size "$MAX_SIZE" \
    ${BASELINE:+--baseline "$BASELINE"}
