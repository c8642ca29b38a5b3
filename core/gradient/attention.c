/* Gradients of fused attention and of rotary embeddings. For one head, with P the weights that the
 * queries Q gave the keys K, and G the gradient of the result P V:
 *
 *     dV = P' G       dS = scale softmax'(P, G V')       dQ = dS K       dK = dS' Q
 *
 * The operator is run again to tell P, so its masks, windows and caches need no second reading. No
 * gradient goes to a past cache. */
#include "core/gradient/gradient.h"
#include "core/kernels/functions.h"
#include "core/kernels/gemm.h"
#include "core/kernels/rows.h"
#include "core/ops/attention/rotary.h"
#include "core/ops/invoke.h"

enum {
    QUERY,
    KEY,
    VALUE,
    PARTS
};
/* Of GroupQueryAttention's inputs. */
enum {
    COSINES = 7,
    POSITIONS = 9,
    QUERY_NORM = 14,
    KEY_NORM,
};

typedef struct {
    qt_attention in;
    float scale;
    const float *weights;
    qt_view from;
    qt_view sums[PARTS]; /* dense, and for past tokens too */
    float *room;         /* for the scores of one head, twice */
} attention_gradient;

static qt_matrix head_of(const qt_view *view, int64_t batch, int64_t head) {
    return (qt_matrix){qt_head_row(view, batch, head, 0), view->shape.dims[QT_TOKEN_AXIS],
                       view->shape.dims[QT_SIZE_AXIS], view->layout.strides[QT_TOKEN_AXIS], 1};
}

static void add_to_head(qt_matrix a, qt_matrix b, const qt_view *sums, int64_t batch,
                        int64_t head) {
    qt_gemm(a, b, qt_head_row(sums, batch, head, 0), b.columns, true);
}

static void back_head(const attention_gradient *job, int64_t batch, int64_t head) {
    int64_t heads = job->in.query.shape.dims[QT_HEAD_AXIS];
    int64_t shared = head / (heads / job->in.keys.shape.dims[QT_HEAD_AXIS]);
    qt_matrix query = head_of(&job->in.query, batch, head);
    qt_matrix keys = head_of(&job->in.keys, batch, shared);
    qt_matrix from = head_of(&job->from, batch, head);
    int64_t count = query.rows * keys.rows;
    const float *weights = job->weights + (batch * heads + head) * count;
    float *room = job->room;
    float *by_score = job->room + count;
    qt_gemm(from, qt_transposed(head_of(&job->in.values, batch, shared)), room, keys.rows, false);
    qt_row_fill(0, by_score, count);
    for (int64_t start = 0; start < count; start += keys.rows) {
        qt_softmax_backward(weights + start, room + start, by_score + start, keys.rows);
    }
    qt_row_affine(by_score, 0, job->scale, 0, by_score, count);
    if (job->in.cap > 0) {
        qt_gemm(query, qt_transposed(keys), room, keys.rows, false);
        qt_row_affine(room, 0, job->scale / job->in.cap, 0, room, count);
        qt_tanh(room, room, count);
        for (int64_t index = 0; index < count; index++) {
            by_score[index] *= 1 - room[index] * room[index];
        }
    }
    qt_matrix scores = qt_dense_matrix(by_score, query.rows, keys.rows);
    add_to_head(scores, keys, &job->sums[QUERY], batch, head);
    add_to_head(qt_transposed(scores), query, &job->sums[KEY], batch, shared);
    add_to_head(qt_transposed(qt_dense_matrix(weights, query.rows, keys.rows)), from,
                &job->sums[VALUE], batch, shared);
}

static qt_status back_heads(const qt_backward *pass, attention_gradient *job) {
    qt_call *call = pass->call;
    qt_tensor *weights = qt_call_temporary(call);
    qt_call again = qt_call_create(call->op, call->node, call->scratch, call->error);
    again.inputs = call->inputs;
    qt_attention_trace trace = {&job->in, weights, &job->scale};
    again.state = &trace;
    QT_TRY(qt_invoke(&again));
    job->weights = weights->data;
    const int64_t *dims = weights->shape.dims;
    job->room =
        qt_arena_buffer(call->scratch, 2 * (size_t)dims[2], (size_t)dims[3] * sizeof(float));
    qt_tensor *from = qt_call_temporary(call);
    *from = (qt_tensor){QT_FLOAT32, call->outputs[0].shape, (void *)pass->from[0]};
    job->from = qt_by_head(from, dims[QT_HEAD_AXIS]);
    const qt_view *parts[] = {&job->in.query, &job->in.keys, &job->in.values};
    for (size_t part = QUERY; part < PARTS; part++) {
        qt_tensor *sums = qt_call_temporary(call);
        QT_TRY(qt_tensor_zeros(sums, QT_FLOAT32, parts[part]->shape, call->error));
        job->sums[part] = qt_view_of(sums);
        if (part && part < call->output_count && pass->from[part] &&
            qt_shape_equal(&sums->shape, &call->outputs[part].shape)) { /* the present cache */
            qt_row_add(pass->from[part], 1, sums->data, qt_tensor_count(sums));
        }
    }
    for (int64_t index = 0; index < dims[QT_BATCH_AXIS] * dims[QT_HEAD_AXIS]; index++) {
        back_head(job, index / dims[QT_HEAD_AXIS], index % dims[QT_HEAD_AXIS]);
    }
    return QT_OK;
}

/* A rotation's gradient is the rotation by the opposite angle. */
static qt_status negate(qt_call *call, const qt_tensor *sines, const qt_tensor **negated) {
    qt_tensor *copy = qt_call_temporary(call);
    QT_TRY(qt_tensor_create(copy, QT_FLOAT32, sines->shape, call->error));
    qt_row_affine(sines->data, 0, -1, 0, copy->data, qt_tensor_count(copy));
    *negated = copy;
    return QT_OK;
}

/* Keys lie at their positions, and queries from the end of the past on. */
static qt_status rotate_back(qt_call *call, const attention_gradient *job, int part) {
    const qt_view *sums = &job->sums[part];
    const int64_t *dims = sums->shape.dims;
    qt_rotation rotation = {.is_interleaved =
                                qt_attribute_int(call->node, "rotary_interleaved", 0)};
    QT_TRY(qt_read_rotary_tables(call, COSINES, dims[QT_SIZE_AXIS], &rotation));
    int64_t entries =
        QT_MIN(call->inputs[COSINES]->shape.dims[0], job->in.keys.shape.dims[QT_TOKEN_AXIS]);
    const qt_tensor *sines = NULL;
    QT_TRY(negate(
        call, &(qt_tensor){QT_FLOAT32, QT_SHAPE(entries, rotation.pairs), (void *)rotation.sines},
        &sines));
    int64_t tokens = dims[QT_TOKEN_AXIS];
    int64_t *positions =
        QT_NEW_ARRAY(call->scratch, int64_t, (size_t)(dims[QT_BATCH_AXIS] * tokens));
    for (int64_t at = 0; at < dims[QT_BATCH_AXIS] * tokens; at++) {
        positions[at] =
            QT_MIN((part == QUERY ? job->in.pasts[at / tokens] : 0) + at % tokens, entries - 1);
    }
    rotation.sines = sines->data;
    rotation.positions = positions;
    qt_rotate(&rotation, sums);
    return QT_OK;
}

/* Adds the sums of the new tokens to the heads of an input's gradient. */
static void collect(const attention_gradient *job, int part, qt_view into) {
    const qt_view *sums = &job->sums[part];
    const int64_t *dims = into.shape.dims;
    for (int64_t batch = 0; batch < dims[QT_BATCH_AXIS]; batch++) {
        int64_t past = part == QUERY ? 0 : job->in.pasts ? job->in.pasts[batch] : job->in.past;
        int64_t tokens = QT_MIN(dims[QT_TOKEN_AXIS], sums->shape.dims[QT_TOKEN_AXIS] - past);
        for (int64_t head = 0; head < dims[QT_HEAD_AXIS]; head++) {
            for (int64_t token = 0; token < tokens; token++) {
                qt_row_add(qt_head_row(sums, batch, head, past + token), 1,
                           qt_head_row(&into, batch, head, token), dims[QT_SIZE_AXIS]);
            }
        }
    }
}

static qt_status back_attention(const qt_backward *pass) {
    qt_call *call = pass->call;
    attention_gradient job = {0};
    QT_TRY(back_heads(pass, &job));
    if (qt_attribute_int(call->node, "do_rotary", 0)) {
        QT_TRY(rotate_back(call, &job, QUERY));
        QT_TRY(rotate_back(call, &job, KEY));
    }
    bool is_packed = !call->inputs[KEY];
    int64_t all = job.in.query.shape.dims[QT_HEAD_AXIS] + 2 * job.in.keys.shape.dims[QT_HEAD_AXIS];
    for (int64_t part = QUERY, first = 0; part < PARTS; part++) {
        int64_t input = is_packed ? QUERY : part;
        int64_t heads = job.sums[part].shape.dims[QT_HEAD_AXIS];
        qt_tensor into = {QT_FLOAT32, call->inputs[input]->shape, pass->into[input]};
        if (into.data) {
            qt_view view = qt_by_head(&into, is_packed ? all : heads);
            collect(&job, (int)part, qt_view_slice(view, QT_HEAD_AXIS, first, heads, 1));
        }
        first += is_packed ? heads : 0;
    }
    return QT_OK;
}

static bool only_rotates_in_order(const qt_node *node) {
    return !qt_node_input(node, POSITIONS) && !qt_node_input(node, QUERY_NORM) &&
           !qt_node_input(node, KEY_NORM);
}

static qt_status back_rotary_embedding(const qt_backward *pass) {
    qt_call *call = pass->call;
    size_t sines = *call->node->domain ? 3 : 2;
    qt_tensor from = {QT_FLOAT32, call->outputs[0].shape, (void *)pass->from[0]};
    qt_call again = qt_call_create(call->op, call->node, call->scratch, call->error);
    for (size_t index = 0; index < call->input_count; index++) {
        again.inputs[index] = index ? call->inputs[index] : &from;
    }
    QT_TRY(negate(call, call->inputs[sines], &again.inputs[sines]));
    QT_TRY(qt_invoke(&again));
    qt_row_add(again.outputs[0].data, 1, pass->into[0], qt_tensor_count(&from));
    return QT_OK;
}

const qt_gradient qt_attention_gradients[] = {
    {"Attention", back_attention, PARTS},
    {"GroupQueryAttention", back_attention, PARTS, .domain = QT_MICROSOFT_DOMAIN,
     .applies = only_rotates_in_order},
    {"MultiHeadAttention", back_attention, PARTS, .domain = QT_MICROSOFT_DOMAIN},
    {"RotaryEmbedding", back_rotary_embedding, 1},
    {"RotaryEmbedding", back_rotary_embedding, 1, .domain = QT_MICROSOFT_DOMAIN},
    {0},
};
