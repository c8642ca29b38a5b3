/* Writing the statistics file. read.c mirrors it. */
#include "core/base/files/output.h"
#include "core/calib/file/file.h"

#include "core/base/files/watch.h"
#include <zlib.h>

typedef struct {
    qt_output *output;
    uLong checksum;
    size_t used;
    uint8_t buffer[4096]; /* gathers small items, as the checksum is slow on single bytes */
} stats_writer;

static void emit(stats_writer *out, const void *bytes, size_t size) {
    out->checksum = crc32_z(out->checksum, bytes, size);
    qt_output_write(out->output, bytes, size);
}

static void flush(stats_writer *out) {
    emit(out, out->buffer, out->used);
    out->used = 0;
}

static void put_byte(stats_writer *out, uint64_t byte) {
    if (out->used == sizeof out->buffer) {
        flush(out);
    }
    out->buffer[out->used++] = (uint8_t)byte;
}

static void put_fixed(stats_writer *out, uint64_t number, int bytes) {
    for (int byte = 0; byte < bytes; byte++) {
        put_byte(out, number >> 8 * byte);
    }
}

static void put_number(stats_writer *out, uint64_t number) {
    for (; number >= 0x80; number >>= 7) {
        put_byte(out, number | 0x80);
    }
    put_byte(out, number);
}

static void put_text(stats_writer *out, const char *text) {
    do {
        put_byte(out, (uint8_t)*text);
    } while (*text++);
}

static void put_range(stats_writer *out, qt_range range) {
    put_fixed(out, qt_float_bits(range.min), 4);
    put_fixed(out, qt_float_bits(range.max), 4);
}

static void put_identity(stats_writer *out, qt_position position, uint64_t hash,
                         const char *origin) {
    put_number(out, position.file);
    put_number(out, position.index);
    put_fixed(out, hash, 8);
    put_text(out, origin);
}

static void put_batches(stats_writer *out, const qt_stats *stats) {
    put_number(out, stats->batches.count);
    for (size_t index = 0; index < stats->batches.count; index++) {
        const qt_batch_record *batch = &stats->batches.items[index];
        /* A file that is to hold no samples names as few as it can. */
        bool is_named = stats->reservoir.max_batches || batch->failed_checks;
        put_identity(out, batch->place.position, batch->hash, is_named ? batch->origin : "");
        put_number(out, batch->failed_checks);
    }
}

static void put_side(stats_writer *out, const qt_histogram_side *side) {
    int32_t count = qt_histogram_bin_count(side->window);
    for (int32_t bin = 0; bin < count;) {
        put_number(out, side->counts[bin]);
        if (!side->counts[bin++]) {
            int32_t start = bin;
            while (bin < count && !side->counts[bin]) {
                bin++;
            }
            put_number(out, (uint64_t)(bin - start));
        }
    }
}

static void put_value(stats_writer *out, const qt_value_stats *value, size_t batches) {
    put_text(out, value->name);
    put_number(out, value->elements);
    put_number(out, value->left_out);
    if (value->left_out == value->elements) {
        return;
    }
    put_range(out, value->range);
    put_number(out, (uint64_t)(value->channel_count + 1));
    for (int64_t channel = 0; channel < value->channel_count; channel++) {
        put_range(out, value->channels[channel]);
    }
    for (size_t batch = 0; batch < batches; batch++) {
        put_range(out, qt_value_stats_batch_range(value, batch));
    }
    put_side(out, &value->histogram->sides[0]);
    put_side(out, &value->histogram->sides[1]);
}

static void put_values(stats_writer *out, const qt_stats *stats) {
    put_number(out, qt_stats_reached_count(stats));
    for (size_t index = 0; index < stats->values.count; index++) {
        if (stats->values.items[index]->elements) {
            put_value(out, stats->values.items[index], stats->batches.count);
        }
    }
}

static void put_tensor(stats_writer *out, const qt_tensor *tensor) {
    put_number(out, tensor->dtype);
    put_number(out, (uint64_t)tensor->shape.rank);
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        put_number(out, (uint64_t)tensor->shape.dims[axis]);
    }
    flush(out);
    if (qt_tensor_bytes(tensor)) {
        emit(out, tensor->data, qt_tensor_bytes(tensor));
    }
    qt_tensor_evict(tensor);
}

static void put_reservoir(stats_writer *out, const qt_reservoir *reservoir) {
    put_number(out, reservoir->is_cut);
    put_fixed(out, reservoir->cut, 8);
    put_number(out, reservoir->count);
    for (size_t index = 0; index < reservoir->count; index++) {
        const qt_batch *batch = &reservoir->items[index]->batch;
        put_identity(out, batch->position, batch->hash, batch->origin);
        for (size_t input = 0; input < batch->input_count; input++) {
            put_tensor(out, &batch->inputs[input]);
        }
    }
}

qt_status qt_stats_write(const qt_stats *stats, const qt_stats_header *header, const char *path,
                         qt_error *error) {
    QT_SCRATCH(scratch);
    stats_writer *out = QT_NEW(&scratch, stats_writer);
    QT_TRY(qt_output_open(&scratch, path, &out->output, error));
    emit(out, QT_STATS_MAGIC, QT_STATS_MAGIC_BYTES);
    put_fixed(out, QT_STATS_VERSION, 4);
    uint64_t words[QT_STATS_HEADER_WORDS];
    memcpy(words, header, sizeof words);
    for (size_t index = 0; index < QT_STATS_HEADER_WORDS; index++) {
        put_fixed(out, words[index], 8);
    }
    put_batches(out, stats);
    put_values(out, stats);
    put_reservoir(out, &stats->reservoir);
    flush(out);
    put_fixed(out, out->checksum, 4);
    flush(out);
    QT_TRY(qt_check_watched_files(error));
    return qt_output_commit(out->output, error);
}
