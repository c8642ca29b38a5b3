#!/bin/sh
# Calibrates in shards under GNU parallel, then merges them. Run it again after an interruption,
# and unfinished shards go on from their checkpoints.
set -eu

if [ $# -lt 3 ]; then
    echo "usage: $0 MODEL DATA OUT [SHARDS [QCONFIG]]" >&2
    exit 2
fi
model=$1 data=$2 out=$3 shards=${4:-4} qconfig=${5:-int8}
qtool=${QTOOL:-qtool}
work=$out.shards

mkdir -p "$work"
"$qtool" prepare "$model" -c "$qconfig" -o "$work/prepared.onnx"

# Add --sshlogin HOST,HOST --workdir . to use machines that share this folder.
seq "$shards" | parallel --quote --halt soon,fail=1 \
    "$qtool" calibrate "$work/prepared.onnx" -d "$data" --shard "{}/$shards" \
    --resume -j 1 -o "$work/{}.stats"

set --
for shard in $(seq "$shards"); do
    set -- "$@" -s "$work/$shard.stats"
done
"$qtool" convert "$work/prepared.onnx" "$@" -o "$out"
rm -r "$work"
