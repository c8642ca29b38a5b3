#include "core/data/tensors/stream.h"

#include "core/base/checked.h"
#include "core/base/files/file.h"

#include <inttypes.h>
#include <stdlib.h>

#define ZLIB_CONST
#include <zlib.h>

enum {
    STEP_BYTES = 1 << 18,
    SKIP_BYTES = 1 << 15,
    /* The kernel maps pages around those that are touched, also behind them. */
    EVICTION_OVERLAP = 1 << 21,
    /* Only a member that passes both is refused: a small mask packs well, and real data may be
     * large. */
    MAX_BYTES_AT_ANY_RATIO = 1 << 30,
    MAX_RATIO = 100,
};

struct qt_stream {
    qt_bytes packed;
    uint64_t size;
    bool is_deflated;
    bool has_checksum;
    uint32_t expected_checksum;
    uint32_t checksum;
    uint64_t position; /* in the unpacked bytes */
    size_t consumed;   /* of the packed bytes */
    size_t evicted;
    bool is_inflating;
    z_stream inflater;
};

static void stop_inflating(void *object) {
    qt_stream *stream = object;
    if (stream->is_inflating) {
        inflateEnd(&stream->inflater);
    }
    stream->is_inflating = false;
}

qt_stream *qt_stream_of_file(qt_arena *arena, qt_bytes file) {
    qt_stream *stream = QT_NEW(arena, qt_stream);
    stream->packed = file;
    stream->size = file.size;
    return stream;
}

qt_stream *qt_stream_of_member(qt_arena *arena, qt_bytes packed, bool is_deflated, uint64_t size,
                               uint32_t checksum) {
    qt_stream *stream = qt_stream_of_file(arena, packed);
    stream->size = is_deflated ? size : QT_MIN(size, packed.size);
    stream->is_deflated = is_deflated;
    stream->has_checksum = true;
    stream->expected_checksum = checksum;
    qt_arena_defer(arena, stop_inflating, stream);
    return stream;
}

uint64_t qt_stream_size(const qt_stream *stream) {
    return stream->size;
}

static void evict(qt_stream *stream) {
    size_t start = stream->evicted - QT_MIN(stream->evicted, EVICTION_OVERLAP);
    qt_file_evict(stream->packed.data + start, stream->consumed - start);
    stream->evicted = stream->consumed;
}

static qt_status damaged(const char *how, qt_error *error) {
    return QT_FAIL(error, QT_BAD_INPUT, "is damaged: %s; save or copy it again", how);
}

static void *allocate(void *context, uInt count, uInt size) {
    (void)context;
    return qt_reallocate(NULL, count, size);
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

static qt_status start_inflating(qt_stream *stream, qt_error *error) {
    if (stream->size > MAX_BYTES_AT_ANY_RATIO && stream->size / MAX_RATIO > stream->packed.size) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "an array unpacks to %" PRIu64 " bytes, past the limit of 1 GiB for one "
                       "that grows more than %d times; split it, or write it with numpy.savez",
                       stream->size, MAX_RATIO);
    }
    stream->inflater = (z_stream){.zalloc = allocate, .zfree = release};
    if (inflateInit2(&stream->inflater, -MAX_WBITS) != Z_OK) {
        return QT_FAIL(error, QT_SYSTEM_FAILED, "zlib cannot start");
    }
    stream->is_inflating = true;
    return QT_OK;
}

static qt_status inflate_step(qt_stream *stream, uint8_t *bytes, size_t size, qt_error *error) {
    z_stream *inflater = &stream->inflater;
    if (!stream->is_inflating) {
        QT_TRY(start_inflating(stream, error));
    }
    inflater->next_out = bytes;
    inflater->avail_out = (uInt)size;
    while (inflater->avail_out) {
        inflater->next_in = stream->packed.data + stream->consumed;
        inflater->avail_in = (uInt)QT_MIN(stream->packed.size - stream->consumed, STEP_BYTES);
        int result = inflate(inflater, Z_NO_FLUSH);
        stream->consumed = (size_t)(inflater->next_in - stream->packed.data);
        if (result != Z_OK && (result != Z_STREAM_END || inflater->avail_out)) {
            return damaged("its compressed data cannot be unpacked", error);
        }
    }
    return QT_OK;
}

/* With NULL for `bytes`, it only moves on. */
static qt_status advance(qt_stream *stream, uint8_t *bytes, uint64_t size, qt_error *error) {
    uint8_t skipped[SKIP_BYTES];
    for (uint64_t done = 0; done < size;) {
        size_t step = (size_t)QT_MIN(size - done, bytes ? STEP_BYTES : SKIP_BYTES);
        uint8_t *place = bytes ? bytes + done : skipped;
        if (stream->is_deflated) {
            QT_TRY(inflate_step(stream, place, step, error));
        } else {
            memcpy(place, stream->packed.data + stream->consumed, step);
            stream->consumed += step;
        }
        if (stream->has_checksum) {
            stream->checksum = (uint32_t)crc32(stream->checksum, place, (uInt)step);
        }
        stream->position += step;
        done += step;
        if (stream->consumed - stream->evicted >= STEP_BYTES) {
            evict(stream);
        }
    }
    return QT_OK;
}

void qt_stream_rewind(qt_stream *stream) {
    evict(stream);
    stop_inflating(stream);
    stream->position = stream->consumed = stream->evicted = stream->checksum = 0;
}

static qt_status seek(qt_stream *stream, uint64_t offset, qt_error *error) {
    if (offset < stream->position) {
        qt_stream_rewind(stream);
    }
    if (stream->is_deflated || (stream->has_checksum && offset - stream->position < SKIP_BYTES)) {
        return advance(stream, NULL, offset - stream->position, error);
    }
    stream->has_checksum = false; /* testing it would mean reading what is not wanted */
    stream->position = stream->consumed = (size_t)offset;
    return QT_OK;
}

qt_status qt_stream_read(qt_stream *stream, uint64_t offset, void *bytes, size_t size,
                         qt_error *error) {
    if (offset > stream->size || size > stream->size - offset) {
        return damaged("it is cut short", error);
    }
    QT_TRY(seek(stream, offset, error));
    QT_TRY(advance(stream, bytes, size, error));
    if (stream->position == stream->size && stream->has_checksum) {
        stop_inflating(stream);
        if (stream->checksum != stream->expected_checksum) {
            return damaged("its checksum is wrong", error);
        }
    }
    return QT_OK;
}
