/* GroupQueryAttention, in which decoders for ONNX Runtime keep their cache.
 *
 * The cache is a buffer that may have room to spare, and each sequence of the batch fills it to a
 * length of its own. A sliding cache holds only the latest tokens. Either is first laid out with a
 * row for each position, so that the window and the bias need not tell them apart.
 *
 * With scales the cache holds int8 codes, and attention reads the new tokens from those too. Unlike
 * ONNX Runtime, qtool then also takes a cache of floats, and gives back what the codes stand for.
 */
#include "core/kernels/rows.h"
#include "core/ops/attention/cache_codes.h"
#include "core/ops/attention/rotary.h"
#include "core/ops/checks.h"
#include "core/ops/infer.h"

#include <inttypes.h>

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_POSITIONS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    SINKS,
    KEY_SCALE,
    VALUE_SCALE,
    QUERY_NORM,
    KEY_NORM,
    QUERY_LENGTHS,
    INPUT_COUNT
};

typedef struct {
    qt_view parts[VALUE + 1]; /* of the new tokens */
    int64_t batch;
    int64_t total;    /* no sequence is longer */
    int64_t *lengths; /* of each sequence, with its new tokens but not their padding */
    int64_t *starts;  /* the position of each sequence's first query */
    bool is_prompt;
    int64_t window; /* the keys that a query sees, with its own; negative for all */
    bool slides;
} step;

static qt_status split_packed(qt_call *call, qt_view *parts) {
    const qt_shape *shape = &call->inputs[QUERY]->shape;
    int64_t width = shape->dims[2];
    int64_t heads = qt_attribute_int(call->node, "num_heads", 0);
    int64_t shared = qt_attribute_int(call->node, "kv_num_heads", 0);
    if (heads < 1 || shared < 1 || heads > width || shared > width ||
        width % (heads + 2 * shared)) {
        return QT_INVALID(call, "%s does not split into %" PRId64 " and twice %" PRId64 " heads",
                          qt_shape_text(shape).text, heads, shared);
    }
    qt_view all = qt_by_head(call->inputs[QUERY], heads + 2 * shared);
    parts[QUERY] = qt_view_slice(all, QT_HEAD_AXIS, 0, heads, 1);
    parts[KEY] = qt_view_slice(all, QT_HEAD_AXIS, heads, shared, 1);
    parts[VALUE] = qt_view_slice(all, QT_HEAD_AXIS, heads + shared, shared, 1);
    return QT_OK;
}

/* A layer that reads another one's cache has no keys or values of its own. */
static qt_status read_parts(qt_call *call, qt_view *parts) {
    for (size_t part = QUERY; part <= VALUE; part++) {
        QT_TRY(qt_expect_rank(call, part, 3, 3));
    }
    if (!call->inputs[KEY]) {
        return split_packed(call, parts);
    }
    for (size_t part = QUERY; part <= VALUE; part++) {
        QT_TRY(qt_split_heads(call, call->inputs[part], part ? "kv_num_heads" : "num_heads",
                              &parts[part]));
    }
    const int64_t *dims = parts[QUERY].shape.dims;
    const int64_t *keys = parts[KEY].shape.dims;
    qt_shape shape = QT_SHAPE(dims[QT_BATCH_AXIS], keys[QT_TOKEN_AXIS] ? dims[QT_TOKEN_AXIS] : 0,
                              keys[QT_HEAD_AXIS] * dims[QT_SIZE_AXIS]);
    QT_TRY(qt_expect_shape(call, KEY, shape));
    return qt_expect_shape(call, VALUE, shape);
}

static qt_status read_lengths(qt_call *call, step *now) {
    int64_t tokens = now->parts[QUERY].shape.dims[QT_TOKEN_AXIS];
    const qt_tensor *given = call->inputs[LAST_POSITIONS];
    QT_TRY(qt_call_integer(call, TOTAL_LENGTH, &now->total));
    if (now->total < tokens || now->total > QT_MAX_ELEMENTS) {
        return QT_INVALID(call, "a total length of %" PRId64 " does not fit %" PRId64 " new tokens",
                          now->total, tokens);
    }
    const int64_t *lasts = NULL;
    const int64_t *real = NULL;
    qt_shape list = qt_tensor_count(given) == now->batch ? given->shape : QT_SHAPE(now->batch);
    QT_TRY(qt_index_operand(call, LAST_POSITIONS, list, -1, now->total - 1, &lasts));
    QT_TRY(qt_index_operand(call, QUERY_LENGTHS, QT_SHAPE(now->batch), 0, tokens, &real));
    now->is_prompt = !real && now->total == tokens;
    now->lengths = QT_NEW_ARRAY(call->scratch, int64_t, (size_t)now->batch);
    now->starts = QT_NEW_ARRAY(call->scratch, int64_t, (size_t)now->batch);
    for (int64_t row = 0; row < now->batch; row++) {
        now->lengths[row] = lasts[row] + 1;
        now->starts[row] = now->is_prompt ? 0 : now->lengths[row] - (real ? real[row] : tokens);
        if (now->starts[row] < 0) {
            return QT_INVALID(call, "sequence %" PRId64 " is shorter than its new tokens", row);
        }
    }
    return QT_OK;
}

static qt_status read_rotation(qt_call *call, const step *now, qt_rotation *rotation) {
    const int64_t *dims = now->parts[QUERY].shape.dims;
    int64_t tokens = dims[QT_TOKEN_AXIS];
    QT_TRY(qt_read_rotary_tables(call, COSINES, dims[QT_SIZE_AXIS], rotation));
    int64_t entries = call->inputs[COSINES]->shape.dims[0];
    const int64_t *given = NULL;
    QT_TRY(qt_index_operand(call, POSITIONS, QT_SHAPE(now->batch, tokens), 0, entries - 1, &given));
    int64_t *positions = QT_NEW_ARRAY(call->scratch, int64_t, (size_t)(now->batch * tokens));
    for (int64_t at = 0; at < now->batch * tokens; at++) {
        int64_t counted = now->starts[at / tokens] + at % tokens;
        positions[at] = !given ? counted : now->is_prompt ? given[0] + counted : given[at];
        if (positions[at] >= entries) {
            return QT_INVALID(call, "position %" PRId64 " is past the rotary tables' %" PRId64,
                              positions[at], entries);
        }
    }
    rotation->positions = positions;
    rotation->is_interleaved = qt_attribute_int(call->node, "rotary_interleaved", 0);
    return QT_OK;
}

/* Normalizes and rotates the queries or the keys, in a copy. */
static qt_status transform(qt_call *call, int part, const qt_rotation *rotation, qt_view *view) {
    int64_t size = view->shape.dims[QT_SIZE_AXIS];
    const float *scale = NULL;
    QT_TRY(qt_shaped_operand(call, part == KEY ? KEY_NORM : QUERY_NORM, QT_SHAPE(size), &scale));
    if (!scale && !rotation->pairs) {
        return QT_OK;
    }
    qt_tensor *copy = qt_call_temporary(call);
    QT_TRY(qt_tensor_create(copy, QT_FLOAT32, view->shape, call->error));
    qt_view_copy(qt_view_of(copy), *view);
    *view = qt_view_of(copy);
    float epsilon =
        qt_attribute_float(call->node, part == KEY ? "k_norm_epsilon" : "q_norm_epsilon",
                           qt_attribute_float(call->node, "qk_norm_epsilon", 1e-6F));
    for (int64_t start = 0; scale && start < qt_tensor_count(copy); start += size) {
        float *row = (float *)copy->data + start;
        qt_moments moments = qt_row_moments(row, false, epsilon, size);
        qt_row_affine(row, 0, moments.inverse_deviation, 0, row, size);
        qt_row_multiply(scale, row, size);
    }
    qt_rotate(rotation, view);
    return QT_OK;
}

static qt_view tokens_of(qt_view view, int64_t row, int64_t first, int64_t count) {
    view = qt_view_slice(view, QT_BATCH_AXIS, row, 1, 1);
    return qt_view_slice(view, QT_TOKEN_AXIS, first, count, 1);
}

/* The tokens that a cache has dropped of so many. A sliding one drops all its slack at once. */
static int64_t evicted(const step *now, int64_t capacity, int64_t length) {
    if (!now->slides || length <= capacity) {
        return 0;
    }
    int64_t stride = capacity - now->window + 1;
    return qt_divide_up(length - capacity, stride) * stride;
}

static const qt_tensor *scales_of(const qt_call *call, int part) {
    return qt_call_input(call, part == KEY ? KEY_SCALE : VALUE_SCALE);
}

/* Replaces codes with what they stand for, and floats with what their nearest codes do. */
static qt_status as_cached(qt_call *call, int part, const qt_tensor **tensor) {
    qt_tensor *codes = qt_call_temporary(call);
    qt_tensor *floats = qt_call_temporary(call);
    if ((*tensor)->dtype == QT_INT8) {
        *codes = qt_tensor_share(*tensor);
    } else {
        QT_TRY(qt_call_expect_type(call, *tensor, QT_FLOAT32));
        QT_TRY(qt_encode_cache(*tensor, scales_of(call, part), codes, call->error));
    }
    *tensor = floats;
    return qt_decode_cache(codes, scales_of(call, part), floats, call->error);
}

static qt_status round_parts(qt_call *call, int part, const qt_tensor **past, qt_view *fresh) {
    qt_tensor *dense = qt_call_temporary(call);
    const qt_tensor *rounded = dense;
    QT_TRY(qt_view_collect(*fresh, dense, call->error));
    QT_TRY(as_cached(call, part, &rounded));
    *fresh = qt_view_of(rounded);
    return *past ? as_cached(call, part, past) : QT_OK;
}

/* The present cache has the type of the past one. */
static qt_status encode_present(qt_call *call, int part) {
    const qt_tensor *past = qt_call_input(call, part == KEY ? PAST_KEY : PAST_VALUE);
    if (!scales_of(call, part) || (past && past->dtype != QT_INT8)) {
        return QT_OK;
    }
    qt_tensor *floats = qt_call_temporary(call);
    *floats = call->outputs[part];
    call->outputs[part] = (qt_tensor){0};
    return qt_encode_cache(floats, scales_of(call, part), &call->outputs[part], call->error);
}

/* Lays the past and the new keys or values out by position, and sets the present cache. */
static qt_status extend(qt_call *call, const step *now, int part, qt_view *by_position) {
    size_t past_index = part == KEY ? PAST_KEY : PAST_VALUE;
    const qt_tensor *past = qt_cache_input(call, past_index);
    qt_view fresh = now->parts[part];
    int64_t tokens = fresh.shape.dims[QT_TOKEN_AXIS];
    int64_t stored = past ? past->shape.dims[QT_TOKEN_AXIS] : 0;
    qt_shape shape = fresh.shape;
    shape.dims[QT_TOKEN_AXIS] = stored;
    QT_TRY(past ? qt_expect_shape(call, past_index, shape) : QT_OK);
    QT_TRY(scales_of(call, part) ? round_parts(call, part, &past, &fresh) : QT_OK);
    QT_TRY(past ? qt_call_expect_type(call, past, QT_FLOAT32) : QT_OK);
    /* A sliding cache that starts empty, as it does in calibration, grows to the window. */
    int64_t capacity = QT_MAX(stored, now->slides ? QT_MIN(now->window, now->total) : now->total);
    qt_tensor *all = now->slides ? qt_call_temporary(call) : &call->outputs[part];
    shape.dims[QT_TOKEN_AXIS] = capacity;
    QT_TRY(qt_tensor_zeros(&call->outputs[part], QT_FLOAT32, shape, call->error));
    if (now->slides) {
        shape.dims[QT_TOKEN_AXIS] = now->total;
        QT_TRY(qt_tensor_zeros(all, QT_FLOAT32, shape, call->error));
    }
    *by_position = qt_view_slice(qt_view_of(all), QT_TOKEN_AXIS, 0, now->total, 1);
    for (int64_t row = 0; row < now->batch; row++) {
        int64_t earlier = tokens ? now->starts[row] : now->lengths[row];
        int64_t first = evicted(now, capacity, earlier);
        int64_t kept = earlier - first;
        if (kept > stored) {
            return QT_INVALID(call, "a cache of %" PRId64 " tokens lacks %" PRId64 " earlier ones",
                              stored, kept - stored);
        }
        if (past) {
            qt_view_copy(tokens_of(*by_position, row, first, kept),
                         tokens_of(qt_view_of(past), row, 0, kept));
        }
        int64_t added = QT_MIN(tokens, now->total - earlier);
        qt_view_copy(tokens_of(*by_position, row, earlier, added), tokens_of(fresh, row, 0, added));
        if (now->slides) {
            first = evicted(now, capacity, now->lengths[row]);
            kept = now->lengths[row] - first;
            qt_view_copy(tokens_of(qt_view_of(&call->outputs[part]), row, 0, kept),
                         tokens_of(*by_position, row, first, kept));
        }
    }
    return QT_OK;
}

/* A smooth softmax has a sink of 0 in every head. */
static qt_status read_sinks(qt_call *call, int64_t heads, const float **sinks) {
    if (!qt_call_input(call, SINKS) && qt_attribute_int(call->node, "smooth_softmax", 0) == 1) {
        *sinks = QT_NEW_ARRAY(call->scratch, float, (size_t)heads);
        return QT_OK;
    }
    return qt_shaped_operand(call, SINKS, QT_SHAPE(heads), sinks);
}

static qt_status run_group_query_attention(qt_call *call) {
    step now = {.batch = call->inputs[QUERY]->shape.dims[0],
                .window = qt_attribute_int(call->node, "local_window_size", -1),
                .slides = qt_attribute_int(call->node, "sliding_window_cache", 0)};
    if (!qt_tensor_count(call->inputs[QUERY])) {
        return QT_INVALID(call, "has no queries");
    }
    qt_rotation rotation = {0};
    QT_TRY(read_parts(call, now.parts));
    QT_TRY(read_lengths(call, &now));
    if (qt_attribute_int(call->node, "do_rotary", 0)) {
        QT_TRY(read_rotation(call, &now, &rotation));
    }
    QT_TRY(transform(call, QUERY, &rotation, &now.parts[QUERY]));
    QT_TRY(transform(call, KEY, &rotation, &now.parts[KEY]));
    qt_attention in = {
        .query = now.parts[QUERY],
        .pasts = now.starts,
        .key_counts = now.lengths,
        .is_causal = qt_attribute_int(call->node, "causal", 1),
        .left_window = QT_CLAMP(now.window, 0, now.total),
        .blind_rows_are_zero = true,
        .mask = qt_call_input(call, SCORE_BIAS),
        .cap = qt_attribute_float(call->node, "softcap", 0),
    };
    QT_TRY(read_sinks(call, in.query.shape.dims[QT_HEAD_AXIS], &in.sinks));
    QT_TRY(extend(call, &now, KEY, &in.keys));
    QT_TRY(extend(call, &now, VALUE, &in.values));
    QT_TRY(qt_attend(call, &in));
    QT_TRY(encode_present(call, KEY));
    return encode_present(call, VALUE);
}

static qt_status check_group_query_attention(const qt_node *node, qt_error *error) {
    int64_t window = qt_attribute_int(node, "local_window_size", -1);
    if (!qt_node_input(node, LAST_POSITIONS) || !qt_node_input(node, TOTAL_LENGTH)) {
        return QT_FAIL(error, QT_BAD_INPUT, "needs seqlens_k and total_sequence_length");
    }
    if (!qt_node_input(node, KEY) != !qt_node_input(node, VALUE)) {
        return QT_FAIL(error, QT_BAD_INPUT, "needs both keys and values, or neither");
    }
    if (qt_attribute_int(node, "sliding_window_cache", 0) && window < 1) {
        return QT_FAIL(error, QT_BAD_INPUT, "sliding_window_cache needs a local_window_size");
    }
    bool is_quantized = qt_node_input(node, KEY_SCALE);
    if (!qt_node_input(node, VALUE_SCALE) == is_quantized ||
        qt_equal(qt_attribute_string(node, "k_quant_type", "NONE"), "NONE") == is_quantized ||
        qt_equal(qt_attribute_string(node, "v_quant_type", "NONE"), "NONE") == is_quantized) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "a quantized cache needs k_scale, v_scale, k_quant_type and v_quant_type");
    }
    const char *missing = NULL;
    if (is_quantized && qt_attribute_int(node, "kv_cache_bit_width", 8) != 8) {
        missing = "a cache of other than 8 bits";
    } else if (qt_node_output(node, 3)) {
        missing = "the output of scores";
    } else if (window == 0) {
        missing = "a local_window_size of 0";
    }
    return missing ? QT_FAIL(error, QT_UNSUPPORTED, "%s is not supported", missing) : QT_OK;
}

static void infer_group_query_attention(qt_node *node) {
    qt_infer_output(node, 0, qt_input_dtype(node, QUERY), 3);
    qt_infer_output(node, KEY, qt_input_dtype(node, PAST_KEY), 4);
    qt_infer_output(node, VALUE, qt_input_dtype(node, PAST_VALUE), 4);
}

const qt_op qt_group_query_ops[] = {
    {"GroupQueryAttention", run_group_query_attention, 1, INPUT_COUNT, QT_OP_FLOAT32,
     QT_MICROSOFT_DOMAIN, .infer = infer_group_query_attention,
     .check = check_group_query_attention,
     .refuses = "A cache of 4 bits or of float8; the output of scores; a window of 0",
     .attributes = "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
                   "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output "
                   "rotary_interleaved scale sliding_window_cache smooth_softmax softcap "
                   "v_quant_type"},
    {0},
};
