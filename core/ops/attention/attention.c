/* ONNX's Attention, and the arithmetic of all attention operators. */
#include "core/ops/attention/attention.h"

#include "core/kernels/functions.h"
#include "core/kernels/gemm.h"
#include "core/kernels/rows.h"
#include "core/kernels/work.h"
#include "core/ops/checks.h"
#include "core/ops/ranks.h"
#include "core/ops/support/broadcast.h"
#include "core/tensor/narrow.h"

#include <inttypes.h>
#include <math.h>

enum {
    QUERY,
    KEY,
    VALUE,
    MASK,
    PAST_KEY,
    PAST_VALUE,
    KEY_COUNTS
};
enum {
    SCORES_OUTPUT = 3
};
enum {
    AFTER_PRODUCT,
    AFTER_CAP,
    AFTER_MASK,
    AFTER_SOFTMAX
};

qt_view qt_by_head(const qt_tensor *tensor, int64_t heads) {
    const int64_t *dims = tensor->shape.dims;
    if (tensor->shape.rank == 4) {
        return qt_view_of(tensor);
    }
    qt_view view = qt_view_as(tensor, QT_SHAPE(dims[0], dims[1], heads, dims[2] / heads));
    return qt_view_permute(view, (int[]){0, 2, 1, 3});
}

qt_status qt_split_heads(qt_call *call, const qt_tensor *tensor, const char *attribute,
                         qt_view *view) {
    const qt_shape *shape = &tensor->shape;
    int64_t heads = qt_attribute_int(call->node, attribute, 0);
    QT_TRY(qt_call_expect_type(call, tensor, QT_FLOAT32));
    if (shape->rank != 4 &&
        (shape->rank != 3 || heads < 1 || heads > shape->dims[2] || shape->dims[2] % heads)) {
        return QT_INVALID(call, "%s does not split into heads where %s is %" PRId64,
                          qt_shape_text(shape).text, attribute, heads);
    }
    *view = qt_by_head(tensor, heads);
    return QT_OK;
}

qt_status qt_extend_cache(qt_call *call, const qt_tensor *past, qt_view fresh, qt_tensor *all) {
    qt_shape shape = fresh.shape;
    int64_t kept = past ? past->shape.dims[QT_TOKEN_AXIS] : 0;
    shape.dims[QT_TOKEN_AXIS] = kept;
    if (past && (past->dtype != QT_FLOAT32 || !qt_shape_equal(&past->shape, &shape))) {
        return QT_INVALID(call, "a cache of %s%s does not fit heads of %s",
                          qt_dtype_name(past->dtype), qt_shape_text(&past->shape).text,
                          qt_shape_text(&fresh.shape).text);
    }
    shape.dims[QT_TOKEN_AXIS] += fresh.shape.dims[QT_TOKEN_AXIS];
    QT_TRY(qt_tensor_create(all, QT_FLOAT32, shape, call->error));
    if (past) {
        qt_view_copy(qt_view_slice(qt_view_of(all), QT_TOKEN_AXIS, 0, kept, 1), qt_view_of(past));
    }
    qt_view_copy(
        qt_view_slice(qt_view_of(all), QT_TOKEN_AXIS, kept, fresh.shape.dims[QT_TOKEN_AXIS], 1),
        fresh);
    return QT_OK;
}

float *qt_head_row(const qt_view *view, int64_t batch, int64_t head, int64_t token) {
    const int64_t *strides = view->layout.strides;
    return (float *)view->tensor->data + view->layout.offset + batch * strides[QT_BATCH_AXIS] +
           head * strides[QT_HEAD_AXIS] + token * strides[QT_TOKEN_AXIS];
}

static qt_matrix head_of(const qt_view *view, int64_t batch, int64_t head) {
    return (qt_matrix){qt_head_row(view, batch, head, 0), view->shape.dims[QT_TOKEN_AXIS],
                       view->shape.dims[QT_SIZE_AXIS], view->layout.strides[QT_TOKEN_AXIS], 1};
}

typedef struct {
    const qt_attention *in;
    int64_t keys;
    float scale;
    qt_view mask; /* what is added to the scores */
    qt_view result;
    qt_view shown;
    float *weights; /* for a trace; or NULL */
} attention;

static qt_status read_mask(qt_call *call, const qt_attention *in, qt_shape scores, qt_view *view) {
    const qt_tensor *mask = in->mask;
    if (in->mask_may_be_short && mask->shape.rank) {
        scores.dims[QT_SIZE_AXIS] =
            QT_MIN(scores.dims[QT_SIZE_AXIS], mask->shape.dims[mask->shape.rank - 1]);
    }
    qt_tensor *addends = qt_call_temporary(call);
    QT_TRY(qt_tensor_cast(mask, QT_FLOAT32, addends, call->error));
    float *values = addends->data;
    int64_t flags = mask->dtype == QT_BOOL ? qt_tensor_count(mask) : 0;
    for (int64_t index = 0; index < flags; index++) {
        values[index] = values[index] == 0 ? -INFINITY : 0;
    }
    qt_shape common;
    QT_TRY(qt_broadcast_shapes(&mask->shape, &scores, &common, call->error));
    if (!qt_shape_equal(&common, &scores)) {
        return QT_INVALID(call, "a mask of %s does not fit scores of %s",
                          qt_shape_text(&mask->shape).text, qt_shape_text(&scores).text);
    }
    *view = qt_view_broadcast(qt_view_of(addends), &scores);
    return QT_OK;
}

static void mask_scores(const attention *job, int64_t batch, int64_t head, int64_t token,
                        float *scores) {
    int64_t keys = job->keys;
    const qt_attention *in = job->in;
    int64_t visible = in->key_counts ? in->key_counts[batch] : keys;
    int64_t past = in->pasts ? in->pasts[batch] : in->past;
    int64_t own =
        token + (in->ends_at_count ? visible - in->query.shape.dims[QT_TOKEN_AXIS] : past);
    int64_t ahead = in->is_causal ? 1 : in->right_window;
    if (ahead) {
        visible = QT_CLAMP(own + ahead, 0, visible);
    }
    if (in->mask) {
        const float *addends = qt_head_row(&job->mask, batch, head, token);
        visible = QT_MIN(visible, job->mask.shape.dims[QT_SIZE_AXIS]);
        if (job->mask.layout.strides[QT_SIZE_AXIS]) {
            qt_row_add(addends, 1, scores, visible);
        } else if (visible) {
            qt_row_affine(scores, 0, 1, *addends, scores, visible);
        }
    }
    qt_row_fill(-INFINITY, scores + visible, keys - visible);
    if (in->left_window) {
        qt_row_fill(-INFINITY, scores, QT_CLAMP(own + 1 - in->left_window, 0, keys));
    }
}

static void round_to(qt_dtype dtype, float *values, int64_t count) {
    for (int64_t index = 0; qt_is_half(dtype) && index < count; index++) {
        values[index] = qt_narrow_decode(dtype, qt_narrow_encode(dtype, values[index], false));
    }
}

/* The sink takes its share as one more key would. */
static void softmax_with_sink(float sink, float *scores, int64_t keys) {
    float largest = QT_MAX(qt_row_max(scores, keys), sink);
    sink -= largest;
    qt_exp(&sink, &sink, 1);
    qt_row_affine(scores, largest, 1, 0, scores, keys);
    qt_exp(scores, scores, keys);
    qt_row_affine(scores, 0, (float)(1 / (qt_row_sum(scores, keys) + sink)), 0, scores, keys);
}

static void take_softmax(const qt_attention *in, int64_t head, float *scores, int64_t keys) {
    round_to(in->softmax_type, scores, keys);
    if (in->sinks) {
        softmax_with_sink(in->sinks[head], scores, keys);
    } else if (qt_row_max(scores, keys) == -INFINITY) { /* a padding token must not spread NaN */
        qt_row_fill(in->blind_rows_are_zero ? 0 : 1 / (float)keys, scores, keys);
    } else {
        qt_row_softmax(scores, scores, keys);
    }
    round_to(in->softmax_type, scores, keys);
}

static void weigh_keys(const attention *job, int64_t batch, int64_t head, int64_t token,
                       float *scores) {
    int64_t keys = job->keys;
    for (int stage = AFTER_PRODUCT; stage <= AFTER_SOFTMAX; stage++) {
        if (stage == AFTER_PRODUCT) {
            qt_row_affine(scores, 0, job->scale, 0, scores, keys);
        } else if (stage == AFTER_MASK) {
            mask_scores(job, batch, head, token, scores);
        } else if (stage == AFTER_CAP && job->in->cap > 0) {
            qt_row_affine(scores, 0, 1 / job->in->cap, 0, scores, keys);
            qt_tanh(scores, scores, keys);
            qt_row_affine(scores, 0, job->in->cap, 0, scores, keys);
        } else if (stage == AFTER_SOFTMAX) {
            take_softmax(job->in, head, scores, keys);
        }
        if (job->in->shown && stage == job->in->shown_stage) {
            memcpy(qt_head_row(&job->shown, batch, head, token), scores,
                   (size_t)keys * sizeof *scores);
        }
    }
}

static void attend(const attention *job, int64_t batch, int64_t head, float *scores) {
    int64_t tokens = job->in->query.shape.dims[QT_TOKEN_AXIS];
    int64_t keys = job->keys;
    if (job->weights) {
        int64_t heads = job->in->query.shape.dims[QT_HEAD_AXIS];
        scores = job->weights + (batch * heads + head) * tokens * keys;
    }
    int64_t shared =
        head / (job->in->query.shape.dims[QT_HEAD_AXIS] / job->in->keys.shape.dims[QT_HEAD_AXIS]);
    qt_gemm(head_of(&job->in->query, batch, head),
            qt_transposed(head_of(&job->in->keys, batch, shared)), scores, keys, false);
    for (int64_t token = 0; token < tokens; token++) {
        weigh_keys(job, batch, head, token, scores + token * keys);
    }
    qt_gemm(qt_dense_matrix(scores, tokens, keys), head_of(&job->in->values, batch, shared),
            qt_head_row(&job->result, batch, head, 0), job->result.layout.strides[QT_TOKEN_AXIS],
            false);
}

static qt_status check_sequences(qt_call *call, const qt_attention *in) {
    const int64_t *query = in->query.shape.dims;
    const int64_t *keys = in->keys.shape.dims;
    if (keys[QT_BATCH_AXIS] != query[QT_BATCH_AXIS] || keys[QT_SIZE_AXIS] != query[QT_SIZE_AXIS] ||
        keys[QT_HEAD_AXIS] == 0 || query[QT_HEAD_AXIS] == 0 ||
        query[QT_HEAD_AXIS] % keys[QT_HEAD_AXIS] ||
        memcmp(keys, in->values.shape.dims, QT_SIZE_AXIS * sizeof *keys) != 0) {
        return QT_INVALID(call, "queries %s, keys %s and values %s do not fit each other",
                          qt_shape_text(&in->query.shape).text, qt_shape_text(&in->keys.shape).text,
                          qt_shape_text(&in->values.shape).text);
    }
    return QT_OK;
}

static qt_status check_work(qt_call *call, const qt_attention *in) {
    const qt_shape *query = &in->query.shape;
    const int64_t *values = in->values.shape.dims;
    double scores =
        (double)qt_shape_product(query, 0, QT_SIZE_AXIS) * (double)values[QT_TOKEN_AXIS];
    int64_t each = query->dims[QT_SIZE_AXIS] + values[QT_SIZE_AXIS] + QT_ELEMENT_WORK;
    int64_t elements = qt_tensor_count(in->query.tensor) + qt_tensor_count(in->keys.tensor) +
                       qt_tensor_count(in->values.tensor);
    return qt_call_check_work(call, scores * (double)each, (double)elements);
}

qt_status qt_attend(qt_call *call, const qt_attention *inputs) {
    QT_TRY(check_sequences(call, inputs));
    const int64_t *dims = inputs->query.shape.dims;
    int64_t size = inputs->values.shape.dims[QT_SIZE_AXIS];
    float scale = qt_attribute_float(call->node, "scale", 0);
    attention job = {inputs, inputs->keys.shape.dims[QT_TOKEN_AXIS],
                     scale == 0 ? 1 / sqrtf((float)dims[QT_SIZE_AXIS]) : scale};
    qt_shape shape = QT_SHAPE(dims[QT_BATCH_AXIS], dims[QT_HEAD_AXIS], dims[QT_TOKEN_AXIS], size);
    QT_TRY(qt_shape_check(&shape, call->error));
    if (call->inputs[0]->shape.rank == 3) {
        shape = QT_SHAPE(dims[QT_BATCH_AXIS], dims[QT_TOKEN_AXIS], dims[QT_HEAD_AXIS] * size);
    }
    QT_TRY(qt_call_output(call, 0, QT_FLOAT32, shape));
    job.result = qt_by_head(&call->outputs[0], dims[QT_HEAD_AXIS]);
    shape = QT_SHAPE(dims[QT_BATCH_AXIS], dims[QT_HEAD_AXIS], dims[QT_TOKEN_AXIS], job.keys);
    if (inputs->mask) {
        QT_TRY(read_mask(call, inputs, shape, &job.mask));
    }
    if (inputs->shown) {
        QT_TRY(qt_tensor_create(inputs->shown, QT_FLOAT32, shape, call->error));
        job.shown = qt_view_of(inputs->shown);
    }
    if (!qt_tensor_count(&call->outputs[0]) && !(inputs->shown && qt_tensor_count(inputs->shown))) {
        return QT_OK;
    }
    float *scores = NULL;
    QT_TRY(check_work(call, inputs));
    const qt_attention_trace *trace = call->state;
    if (trace) {
        QT_TRY(qt_tensor_create(trace->weights, QT_FLOAT32, shape, call->error));
        *trace->inputs = *inputs;
        *trace->scale = job.scale;
        job.weights = trace->weights->data;
    }
    QT_TRY(qt_float_scratch(call, QT_SHAPE(dims[QT_TOKEN_AXIS], job.keys), &scores));
    for (int64_t index = 0; index < dims[QT_BATCH_AXIS] * dims[QT_HEAD_AXIS]; index++) {
        attend(&job, index / dims[QT_HEAD_AXIS], index % dims[QT_HEAD_AXIS], scores);
    }
    return QT_OK;
}

/* ONNX counts the keys beside a query's own, and has -1 for all. */
static int64_t window_of(const qt_node *node, const char *name) {
    return QT_MIN(qt_attribute_int(node, name, -1), QT_MAX_ELEMENTS) + 1;
}

static qt_dtype softmax_type(const qt_node *node) {
    return qt_attribute_dtype(node, "softmax_precision", QT_FLOAT32);
}

static qt_status run_attention(qt_call *call) {
    qt_attention in = {
        .is_causal = qt_attribute_int(call->node, "is_causal", 0),
        .ends_at_count = qt_call_input(call, KEY_COUNTS) && !qt_call_input(call, PAST_KEY),
        .left_window = window_of(call->node, "left_window_size"),
        .right_window = window_of(call->node, "right_window_size"),
        .blind_rows_are_zero = true,
        .softmax_type = softmax_type(call->node),
        .mask = qt_call_input(call, MASK),
        .mask_may_be_short = call->opset >= 24,
        .cap = qt_attribute_float(call->node, "softcap", 0),
        .shown = qt_call_wants(call, SCORES_OUTPUT) ? &call->outputs[SCORES_OUTPUT] : NULL,
        .shown_stage = qt_attribute_int(call->node, "qk_matmul_output_mode", AFTER_PRODUCT),
    };
    qt_view keys;
    qt_view values;
    QT_TRY(qt_split_heads(call, call->inputs[QUERY], "q_num_heads", &in.query));
    QT_TRY(qt_split_heads(call, call->inputs[KEY], "kv_num_heads", &keys));
    QT_TRY(qt_split_heads(call, call->inputs[VALUE], "kv_num_heads", &values));
    QT_TRY(qt_extend_cache(call, qt_call_input(call, PAST_KEY), keys, &call->outputs[KEY]));
    QT_TRY(qt_extend_cache(call, qt_call_input(call, PAST_VALUE), values, &call->outputs[VALUE]));
    in.keys = qt_view_of(&call->outputs[KEY]);
    in.values = qt_view_of(&call->outputs[VALUE]);
    const int64_t *dims = in.keys.shape.dims;
    in.past = dims[QT_TOKEN_AXIS] - keys.shape.dims[QT_TOKEN_AXIS];
    QT_TRY(qt_index_operand(call, KEY_COUNTS, QT_SHAPE(dims[QT_BATCH_AXIS]), 0, dims[QT_TOKEN_AXIS],
                            &in.key_counts));
    return qt_attend(call, &in);
}

static qt_status check_attention(const qt_node *node, qt_error *error) {
    int64_t stage = qt_attribute_int(node, "qk_matmul_output_mode", AFTER_PRODUCT);
    if (stage < AFTER_PRODUCT || stage > AFTER_SOFTMAX) {
        return QT_FAIL(error, QT_UNSUPPORTED, "qk_matmul_output_mode must be from 0 to 3");
    }
    if (window_of(node, "left_window_size") < 0 || window_of(node, "right_window_size") < 0) {
        return QT_FAIL(error, QT_BAD_INPUT, "the size of a window must be -1 or more");
    }
    if (!qt_is_quantizable(softmax_type(node)) && softmax_type(node) != QT_FLOAT64) {
        return QT_FAIL(error, QT_UNSUPPORTED, "softmax_precision must be a float type");
    }
    return QT_OK;
}

static void infer_attention(qt_node *node) {
    for (size_t index = 0; index < node->outputs.count; index++) {
        qt_infer_output(node, index, qt_input_dtype(node, QUERY),
                        index ? 4 : qt_input_rank(node, QUERY));
    }
}

const qt_op qt_attention_ops[] = {
    {"Attention", run_attention, 3, 7, QT_OP_FLOAT32, .infer = infer_attention,
     .check = check_attention,
     .attributes = "is_causal kv_num_heads left_window_size>=25 q_num_heads qk_matmul_output_mode "
                   "right_window_size>=25 scale softcap softmax_precision"},
    {0},
};
