/* Attention and RotaryEmbedding. Both take [batch, heads, tokens, size], or the same with the heads
 * folded into the last axis: [batch, tokens, heads x size]. */
#include "core/kernels/functions.h"
#include "core/kernels/gemm.h"
#include "core/kernels/rows.h"
#include "core/ops/broadcast.h"
#include "core/ops/infer.h"
#include "core/ops/operands.h"

#include <inttypes.h>
#include <math.h>

enum {
    BATCH,
    HEADS,
    TOKENS,
    SIZE
};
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
    AFTER_MASK,
    AFTER_CAP,
    AFTER_SOFTMAX
};

static qt_view by_head(const qt_tensor *tensor, int64_t heads) {
    const int64_t *dims = tensor->shape.dims;
    if (tensor->shape.rank == 4) {
        return qt_view_of(tensor);
    }
    qt_view view = qt_view_as(tensor, QT_SHAPE(dims[0], dims[1], heads, dims[2] / heads));
    return qt_view_permute(view, (int[]){0, 2, 1, 3});
}

static qt_status read_heads(qt_call *call, size_t index, const char *attribute, qt_view *view) {
    const qt_tensor *input = call->inputs[index];
    const float *values = NULL;
    int64_t heads = qt_attribute_int(call->node, attribute, 0);
    QT_TRY(qt_float_operand(call, index, &values));
    QT_TRY(qt_expect_rank(call, index, 3, 4));
    if (input->shape.rank == 3 &&
        (heads < 1 || heads > input->shape.dims[2] || input->shape.dims[2] % heads)) {
        return QT_INVALID(call, "%s, which is %" PRId64 ", must divide the last dimension of %s",
                          attribute, heads, qt_shape_text(&input->shape).text);
    }
    *view = by_head(input, heads);
    return QT_OK;
}

static float *row_of(const qt_view *view, int64_t batch, int64_t head, int64_t token) {
    const int64_t *strides = view->layout.strides;
    return (float *)view->tensor->data + batch * strides[BATCH] + head * strides[HEADS] +
           token * strides[TOKENS];
}

static qt_matrix head_of(const qt_view *view, int64_t batch, int64_t head) {
    return (qt_matrix){row_of(view, batch, head, 0), view->shape.dims[TOKENS],
                       view->shape.dims[SIZE], view->layout.strides[TOKENS], 1};
}

typedef struct {
    qt_view query;
    qt_view keys; /* the past ones too */
    qt_view values;
    qt_view mask; /* what is added to the scores; without a tensor if there is none */
    qt_view result;
    qt_view shown; /* the scores as an output; likewise */
    int64_t shown_stage;
    const int64_t *key_counts;
    int64_t past;
    bool is_causal;
    float scale;
    float cap;
} attention;

/* Output `index` becomes the past keys or values followed by the new ones. */
static qt_status extend_cache(qt_call *call, size_t index, qt_view *all, int64_t *past_tokens) {
    size_t past_index = index - KEY + PAST_KEY;
    const qt_tensor *past = qt_call_input(call, past_index);
    const float *values = NULL;
    qt_view fresh;
    QT_TRY(read_heads(call, index, "kv_num_heads", &fresh));
    QT_TRY(qt_expect_rank(call, past_index, 4, 4));
    qt_shape shape = fresh.shape;
    shape.dims[TOKENS] = *past_tokens = past ? past->shape.dims[TOKENS] : 0;
    QT_TRY(qt_shaped_operand(call, past_index, shape, &values));
    shape.dims[TOKENS] += fresh.shape.dims[TOKENS];
    QT_TRY(qt_call_output(call, index, QT_FLOAT32, shape));
    *all = qt_view_of(&call->outputs[index]);
    if (past) {
        qt_view_copy(qt_view_slice(*all, TOKENS, 0, *past_tokens, 1), qt_view_of(past));
    }
    qt_view_copy(qt_view_slice(*all, TOKENS, *past_tokens, fresh.shape.dims[TOKENS], 1), fresh);
    return QT_OK;
}

/* Since opset 24 a mask may be too short, and hides the keys that it does not reach. */
static qt_status read_mask(qt_call *call, qt_shape scores, qt_view *view) {
    const qt_tensor *mask = qt_call_input(call, MASK);
    if (!mask) {
        return QT_OK;
    }
    QT_TRY(qt_expect_rank(call, MASK, 1, 4));
    if (call->opset >= 24) {
        scores.dims[SIZE] = QT_MIN(scores.dims[SIZE], mask->shape.dims[mask->shape.rank - 1]);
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
        return qt_expect_shape(call, MASK, scores);
    }
    *view = qt_view_broadcast(qt_view_of(addends), &scores);
    return QT_OK;
}

static void mask_scores(const attention *job, int64_t batch, int64_t head, int64_t token,
                        float *scores) {
    int64_t keys = job->keys.shape.dims[TOKENS];
    int64_t visible = job->key_counts ? job->key_counts[batch] : keys;
    if (job->is_causal) {
        visible = QT_MIN(visible, job->past + token + 1);
    }
    if (job->mask.tensor) {
        const float *addends = row_of(&job->mask, batch, head, token);
        visible = QT_MIN(visible, job->mask.shape.dims[SIZE]);
        if (job->mask.layout.strides[SIZE]) {
            qt_row_add(addends, 1, scores, visible);
        } else if (visible) {
            qt_row_affine(scores, 0, 1, *addends, scores, visible);
        }
    }
    qt_row_fill(-INFINITY, scores + visible, keys - visible);
}

static void weigh_keys(const attention *job, int64_t batch, int64_t head, int64_t token,
                       float *scores) {
    int64_t keys = job->keys.shape.dims[TOKENS];
    for (int stage = AFTER_PRODUCT; stage <= AFTER_SOFTMAX; stage++) {
        if (stage == AFTER_PRODUCT) {
            qt_row_affine(scores, 0, job->scale, 0, scores, keys);
        } else if (stage == AFTER_MASK) {
            mask_scores(job, batch, head, token, scores);
        } else if (stage == AFTER_CAP && job->cap > 0) {
            qt_row_affine(scores, 0, 1 / job->cap, 0, scores, keys);
            qt_tanh(scores, scores, keys);
            qt_row_affine(scores, 0, job->cap, 0, scores, keys);
        } else if (stage == AFTER_SOFTMAX) {
            /* A padding token that sees no key must not spread NaN; runtimes weigh all alike. */
            if (qt_row_max(scores, keys) == -INFINITY) {
                qt_row_fill(0, scores, keys);
            }
            qt_row_softmax(scores, scores, keys);
        }
        if (job->shown.tensor && stage == job->shown_stage) {
            memcpy(row_of(&job->shown, batch, head, token), scores, (size_t)keys * sizeof *scores);
        }
    }
}

static void attend(const attention *job, int64_t batch, int64_t head, float *scores) {
    int64_t tokens = job->query.shape.dims[TOKENS];
    int64_t keys = job->keys.shape.dims[TOKENS];
    int64_t shared = head / (job->query.shape.dims[HEADS] / job->keys.shape.dims[HEADS]);
    qt_gemm(head_of(&job->query, batch, head), qt_transposed(head_of(&job->keys, batch, shared)),
            scores, keys, false);
    for (int64_t token = 0; token < tokens; token++) {
        weigh_keys(job, batch, head, token, scores + token * keys);
    }
    qt_gemm(qt_dense_matrix(scores, tokens, keys), head_of(&job->values, batch, shared),
            row_of(&job->result, batch, head, 0), job->result.layout.strides[TOKENS], false);
}

static qt_status read_sequences(qt_call *call, attention *job) {
    QT_TRY(read_heads(call, QUERY, "q_num_heads", &job->query));
    QT_TRY(extend_cache(call, KEY, &job->keys, &job->past));
    QT_TRY(extend_cache(call, VALUE, &job->values, &job->past));
    const int64_t *query = job->query.shape.dims;
    const int64_t *keys = job->keys.shape.dims;
    if (keys[BATCH] != query[BATCH] || keys[SIZE] != query[SIZE] || keys[HEADS] == 0 ||
        query[HEADS] == 0 || query[HEADS] % keys[HEADS] ||
        memcmp(keys, job->values.shape.dims, SIZE * sizeof *keys) != 0) {
        return QT_INVALID(call, "queries %s, keys %s and values %s do not fit each other",
                          qt_shape_text(&job->query.shape).text,
                          qt_shape_text(&job->keys.shape).text,
                          qt_shape_text(&job->values.shape).text);
    }
    return qt_index_operand(call, KEY_COUNTS, QT_SHAPE(keys[BATCH]), 0, keys[TOKENS],
                            &job->key_counts);
}

static qt_status run_attention(qt_call *call) {
    attention job = {
        .shown_stage = qt_attribute_int(call->node, "qk_matmul_output_mode", AFTER_PRODUCT),
        .is_causal = qt_attribute_int(call->node, "is_causal", 0),
        .cap = qt_attribute_float(call->node, "softcap", 0),
    };
    QT_TRY(read_sequences(call, &job));
    const int64_t *dims = job.query.shape.dims;
    int64_t size = job.values.shape.dims[SIZE];
    job.scale = qt_attribute_float(call->node, "scale", 1 / sqrtf((float)dims[SIZE]));
    qt_shape shape = QT_SHAPE(dims[BATCH], dims[HEADS], dims[TOKENS], size);
    QT_TRY(qt_shape_check(&shape, call->error));
    if (call->inputs[QUERY]->shape.rank == 3) {
        shape = QT_SHAPE(dims[BATCH], dims[TOKENS], dims[HEADS] * size);
    }
    QT_TRY(qt_call_output(call, 0, QT_FLOAT32, shape));
    job.result = by_head(&call->outputs[0], dims[HEADS]);
    shape = QT_SHAPE(dims[BATCH], dims[HEADS], dims[TOKENS], job.keys.shape.dims[TOKENS]);
    QT_TRY(read_mask(call, shape, &job.mask));
    if (qt_call_wants(call, SCORES_OUTPUT)) {
        QT_TRY(qt_call_output(call, SCORES_OUTPUT, QT_FLOAT32, shape));
        job.shown = qt_view_of(&call->outputs[SCORES_OUTPUT]);
    }
    float *scores = NULL;
    QT_TRY(qt_float_scratch(call, QT_SHAPE(dims[TOKENS], shape.dims[SIZE]), &scores));
    for (int64_t index = 0; dims[TOKENS] && index < dims[BATCH] * dims[HEADS]; index++) {
        attend(&job, index / dims[HEADS], index % dims[HEADS], scores);
    }
    return QT_OK;
}

static qt_status check_attention(const qt_node *node, int opset, qt_error *error) {
    (void)opset;
    int64_t stage = qt_attribute_int(node, "qk_matmul_output_mode", AFTER_PRODUCT);
    if (stage < AFTER_PRODUCT || stage > AFTER_SOFTMAX) {
        return QT_FAIL(error, QT_UNSUPPORTED, "qk_matmul_output_mode must be from 0 to 3");
    }
    return QT_OK;
}

static void infer_attention(qt_node *node, int opset) {
    (void)opset;
    for (size_t index = 0; index < node->outputs.count; index++) {
        qt_infer_output(node, index, qt_input_dtype(node, QUERY),
                        index ? 4 : qt_input_rank(node, QUERY));
    }
}

static void rotate(float *row, const float *cosines, const float *sines, int64_t pairs,
                   bool is_interleaved) {
    for (int64_t pair = 0; pair < pairs; pair++) {
        float *first = row + (is_interleaved ? 2 * pair : pair);
        float *second = first + (is_interleaved ? 1 : pairs);
        float real = cosines[pair] * *first - sines[pair] * *second;
        *second = sines[pair] * *first + cosines[pair] * *second;
        *first = real;
    }
}

static qt_status run_rotary_embedding(qt_call *call) {
    enum {
        COSINES = 1,
        SINES,
        POSITIONS
    };
    qt_view view;
    QT_TRY(read_heads(call, 0, "num_heads", &view));
    const int64_t *dims = view.shape.dims;
    int64_t rotated = qt_attribute_int(call->node, "rotary_embedding_dim", 0);
    rotated = rotated ? rotated : dims[SIZE];
    if (rotated < 0 || rotated > dims[SIZE] || rotated % 2) {
        return QT_INVALID(call, "cannot rotate %" PRId64 " of a head's %" PRId64 " values in pairs",
                          rotated, dims[SIZE]);
    }
    int64_t pairs = rotated / 2;
    int64_t entries = call->inputs[COSINES]->shape.dims[0];
    qt_shape table = qt_call_input(call, POSITIONS) ? QT_SHAPE(entries, pairs)
                                                    : QT_SHAPE(dims[BATCH], dims[TOKENS], pairs);
    const float *cosines = NULL;
    const float *sines = NULL;
    const int64_t *positions = NULL;
    QT_TRY(qt_shaped_operand(call, COSINES, table, &cosines));
    QT_TRY(qt_shaped_operand(call, SINES, table, &sines));
    QT_TRY(qt_index_operand(call, POSITIONS, QT_SHAPE(dims[BATCH], dims[TOKENS]), 0, entries - 1,
                            &positions));
    call->outputs[0] = qt_tensor_from(QT_FLOAT32, view.tensor->shape, view.tensor->data);
    view.tensor = &call->outputs[0];
    bool is_interleaved = qt_attribute_int(call->node, "interleaved", 0);
    for (int64_t token = 0; pairs && token < dims[BATCH] * dims[TOKENS]; token++) {
        int64_t entry = (positions ? positions[token] : token) * pairs;
        for (int64_t head = 0; head < dims[HEADS]; head++) {
            rotate(row_of(&view, token / dims[TOKENS], head, token % dims[TOKENS]), cosines + entry,
                   sines + entry, pairs, is_interleaved);
        }
    }
    return QT_OK;
}

const qt_op qt_attention_ops[] = {
    {"Attention", run_attention, 3, 7, QT_OP_FLOAT32, .infer = infer_attention,
     .check = check_attention},
    {"RotaryEmbedding", run_rotary_embedding, 3, 4, QT_OP_FLOAT32, .infer = qt_infer_like_input},
    {0},
};
