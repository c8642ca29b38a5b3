/* The scales of a key-value cache: one for each element of each head, as keys have a few that are
 * many times the rest. They come from the retained batches, since algorithms may have rescaled the
 * values after calibration. */
#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/base/progress.h"
#include "core/calib/choose.h"
#include "core/calib/observers/observer.h"
#include "core/graph/attribute.h"
#include "core/interp/program.h"
#include "core/ops/attention/attention.h"
#include "core/ops/attention/cache_codes.h"
#include "core/tensor/cast.h"

#include <math.h>

/* For tokens beyond those seen. It costs a third of a bit. */
static const float HEADROOM = 1.25F;
/* Of its head's peak, for an element that the batches happened to leave quiet. */
static const float LEAST_SHARE = 1.0F / 64;

/* The rotary embedding turns each of the first `pairs` pairs of a key by its position. */
typedef struct {
    int64_t pairs;
    bool is_interleaved;
} rotation;

static rotation rotation_of(const qt_cache *cache) {
    enum {
        OWN_COSINES = 7
    };
    const qt_node *node = cache->node;
    const qt_node *source = qt_node_source(node, 1);
    const qt_tensor *cosines = NULL;
    bool is_interleaved = false;
    if (qt_attribute_int(node, "do_rotary", 0)) {
        cosines = qt_value_constant(qt_node_input(node, OWN_COSINES));
        is_interleaved = qt_attribute_int(node, "rotary_interleaved", 0);
    } else if (source && qt_equal(source->op_type, "RotaryEmbedding")) {
        cosines = qt_value_constant(qt_node_input(source, 2)); /* or sines, of the same shape */
        is_interleaved = qt_attribute_int(source, "interleaved", 0);
    }
    bool turns = !cache->part && cosines && cosines->shape.rank == 2;
    return (rotation){turns ? cosines->shape.dims[1] : 0, is_interleaved};
}

/* At some later position either element of a pair takes all its length. */
static void raise_peaks(rotation turn, float *row, int64_t size, float *peaks) {
    for (int64_t pair = 0; 2 * turn.pairs <= size && pair < turn.pairs; pair++) {
        float *first = row + (turn.is_interleaved ? 2 * pair : pair);
        float *second = first + (turn.is_interleaved ? 1 : turn.pairs);
        *first = *second = (float)sqrt((double)*first * *first + (double)*second * *second);
    }
    for (int64_t index = 0; index < size; index++) {
        peaks[index] =
            isfinite(row[index]) ? QT_MAX(peaks[index], fabsf(row[index])) : peaks[index];
    }
}

typedef struct {
    qt_arena *arena;
    qt_cache **by_value; /* of its present */
} cache_watcher;

/* Gathers peaks where the scales will be. */
static qt_status see(void *context, const qt_value *value, qt_tensor *tensor, qt_error *error) {
    const cache_watcher *watcher = context;
    qt_cache *cache = watcher->by_value[value->id];
    if (!cache) {
        return QT_OK;
    }
    const int64_t *dims = tensor->shape.dims;
    int64_t size = dims[QT_SIZE_AXIS];
    qt_shape shape = QT_SHAPE(1, dims[QT_HEAD_AXIS], 1, size);
    if (!cache->scales.dtype) {
        cache->scales = (qt_tensor){
            QT_FLOAT32, shape, QT_NEW_ARRAY(watcher->arena, float, (size_t)(shape.dims[1] * size))};
    }
    if (!qt_shape_equal(&shape, &cache->scales.shape)) {
        return QT_FAIL(error, QT_BAD_INPUT, "the heads of '%.200s' change size between feeds",
                       value->name);
    }
    QT_SCRATCH(scratch);
    float *row = qt_arena_buffer(&scratch, (size_t)size, sizeof *row);
    rotation turn = rotation_of(cache);
    for (int64_t index = 0; index * size < qt_tensor_count(tensor); index++) {
        int64_t head = index / dims[QT_TOKEN_AXIS] % dims[QT_HEAD_AXIS];
        qt_load_floats(tensor, index * size, size, row);
        raise_peaks(turn, row, size, (float *)cache->scales.data + head * size);
    }
    return QT_OK;
}

static qt_interest interest(void *context, const qt_value *value) {
    return ((const cache_watcher *)context)->by_value[value->id] ? QT_SEES_WHOLE : QT_SEES_NOTHING;
}

static void peaks_to_scales(const qt_tensor *scales) {
    const qt_grid grid = {QT_INT8, -INT8_MAX, INT8_MAX, .symmetric = true};
    int64_t size = scales->shape.dims[QT_SIZE_AXIS];
    for (int64_t first = 0; first < qt_tensor_count(scales); first += size) {
        float *head = (float *)scales->data + first;
        float least = 0;
        for (int64_t index = 0; index < size; index++) {
            least = QT_MAX(least, head[index] * LEAST_SHARE);
        }
        for (int64_t index = 0; index < size; index++) {
            qt_range range = {0, QT_MAX(head[index], least)};
            head[index] = qt_scale_for(&grid, range).scale * HEADROOM;
        }
    }
}

qt_status qt_choose_cache_scales(qt_plan *plan, const qt_stats *stats, qt_error *error) {
    if (!plan->caches.count) {
        if (plan->qconfig->kv_cache) {
            qt_note("'kv_cache' has no effect on %s, which gives no cache", plan->model->path);
        }
        return QT_OK;
    }
    size_t retained = 0;
    const qt_batch *batches = qt_stats_retained(stats, &retained);
    if (!retained) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "'kv_cache' needs sample feeds, and the statistics keep none; raise "
                       "calibration.keep_feeds or keep_bytes and calibrate again");
    }
    QT_SCRATCH(scratch);
    cache_watcher watcher = {plan->arena,
                             QT_NEW_ARRAY(&scratch, qt_cache *, plan->model->values.count)};
    for (qt_cache *cache = plan->caches.items; cache < plan->caches.items + plan->caches.count;
         cache++) {
        watcher.by_value[qt_node_output(cache->node, QT_PRESENT_KEY_OUTPUT + cache->part)->id] =
            cache;
    }
    QT_STAGE("observing the cache", 0);
    const qt_program *program = NULL;
    QT_TRY(qt_program_create(&scratch, plan->model, &program, error));
    qt_tap tap = {see, &watcher, .interest = interest};
    size_t count = QT_MIN(retained, QT_CACHE_BATCHES);
    for (size_t index = 0; index < count; index++) {
        QT_TRY(
            qt_program_run(program, batches[index * retained / count].inputs, NULL, &tap, error));
    }
    for (size_t index = 0; index < plan->caches.count; index++) {
        peaks_to_scales(&plan->caches.items[index].scales);
    }
    return QT_OK;
}
