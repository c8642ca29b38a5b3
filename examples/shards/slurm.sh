#!/bin/sh
# Submits the shards as a Slurm array, and a job that merges them once all have succeeded.
# A shard that is preempted and requeued goes on from its checkpoint.
set -eu

if [ $# -lt 3 ]; then
    echo "usage: $0 MODEL DATA OUT [SHARDS [QCONFIG]]" >&2
    exit 2
fi
export DATA="$2" OUT="$3" SHARDS="${4:-16}" QTOOL="${QTOOL:-qtool}" WORK="$3.shards"

mkdir -p "$WORK"
"$QTOOL" prepare "$1" -c "${5:-int8}" -o "$WORK/prepared.onnx"

array=$(sbatch --parsable --export=ALL --array="1-$SHARDS" --cpus-per-task=4 --requeue <<'JOB'
#!/bin/sh
exec "$QTOOL" calibrate "$WORK/prepared.onnx" -d "$DATA" --shard "$SLURM_ARRAY_TASK_ID/$SHARDS" \
    --resume -o "$WORK/$SLURM_ARRAY_TASK_ID.stats"
JOB
)

sbatch --export=ALL --dependency="afterok:${array%%;*}" <<'JOB'
#!/bin/sh
for shard in $(seq "$SHARDS"); do
    set -- "$@" -s "$WORK/$shard.stats"
done
exec "$QTOOL" convert "$WORK/prepared.onnx" "$@" -o "$OUT"
JOB
