/* Gradients of the operators that move, pick or average elements. */
#include "core/gradient/gradient.h"
#include "core/kernels/rows.h"
#include "core/ops/invoke.h"
#include "core/ops/operands.h"
#include "core/ops/ranks.h"
#include "core/ops/support/view.h"
#include "core/ops/support/window.h"
#include "core/ops/traits.h"
#include "core/ops/vision/resize.h"

#include <math.h>

static qt_status back_reshape(const qt_backward *pass) {
    qt_row_add(pass->from[0], 1, pass->into[0], qt_tensor_count(pass->call->inputs[0]));
    return QT_OK;
}

static qt_status back_concat(const qt_backward *pass) {
    qt_call *call = pass->call;
    const qt_shape *shape = &call->outputs[0].shape;
    int axis = 0;
    QT_TRY(qt_call_axis(call, qt_attribute_int(call->node, "axis", 0), shape->rank, &axis));
    const float *from = pass->from[0];
    for (int64_t row = 0; row < qt_shape_product(shape, 0, axis); row++) {
        for (size_t index = 0; index < call->input_count; index++) {
            int64_t length = qt_shape_product(&call->inputs[index]->shape, axis, shape->rank);
            if (pass->into[index]) {
                qt_row_add(from, 1, pass->into[index] + row * length, length);
            }
            from += length;
        }
    }
    return QT_OK;
}

static qt_status back_transpose(const qt_backward *pass) {
    qt_call *call = pass->call;
    qt_tensor from = {QT_FLOAT32, call->outputs[0].shape, (void *)pass->from[0]};
    qt_ints order = qt_attribute_ints(call->node, "perm");
    int rank = from.shape.rank;
    int back[QT_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        back[order.count ? (order.items[axis] + rank) % rank : rank - 1 - axis] = axis;
    }
    qt_tensor *part = qt_call_temporary(call);
    QT_TRY(qt_transpose(&from, back, part, call->error));
    qt_row_add(part->data, 1, pass->into[0], qt_tensor_count(part));
    return QT_OK;
}

/* The operator itself tells where each element went, when it is run on their places. Those count
 * from 1, which leaves 0 for what Pad fills in. */
static qt_status back_movement(const qt_backward *pass) {
    qt_call *call = pass->call;
    qt_tensor *places = qt_call_temporary(call);
    int64_t total = qt_tensor_count(call->inputs[0]);
    if (total >= INT32_MAX) {
        return QT_REFUSE(call, "the input is too large to take a gradient");
    }
    QT_TRY(qt_tensor_create(places, QT_INT32, call->inputs[0]->shape, call->error));
    for (int32_t index = 0; index < total; index++) {
        ((int32_t *)places->data)[index] = index + 1;
    }
    qt_call again = qt_call_create(call->op, call->node, call->scratch, call->error);
    for (size_t index = 0; index < call->input_count; index++) {
        bool is_filler = index == 2 && qt_node_is(call->node, "Pad");
        again.inputs[index] = !index ? places : is_filler ? NULL : call->inputs[index];
    }
    QT_TRY(qt_invoke(&again));
    for (size_t output = 0; output < call->output_count; output++) {
        const int32_t *sources = again.outputs[output].data;
        int64_t count = pass->from[output] ? qt_tensor_count(&again.outputs[output]) : 0;
        for (int64_t index = 0; index < count; index++) {
            if (sources[index]) {
                pass->into[0][sources[index] - 1] += pass->from[output][index];
            }
        }
    }
    return QT_OK;
}

/* Undoes one axis at a time, the innermost last, when the tensor has shrunk. */
static qt_status back_resize(const qt_backward *pass) {
    qt_call *call = pass->call;
    qt_shape shape = call->outputs[0].shape;
    const float *from = pass->from[0];
    for (int axis = 0; axis < shape.rank; axis++) {
        qt_resize_taps taps;
        QT_TRY(qt_resize_taps_along(call, axis, &taps));
        if (!taps.width) {
            continue;
        }
        int64_t positions = shape.dims[axis];
        int64_t size = shape.dims[axis] = call->inputs[0]->shape.dims[axis];
        int64_t inner = qt_shape_product(&shape, axis + 1, shape.rank);
        float *sums = NULL;
        QT_TRY(qt_float_scratch(call, shape, &sums));
        for (int64_t block = 0, blocks = qt_shape_product(&shape, 0, axis); block < blocks;
             block++) {
            for (int64_t first = 0; first < positions * taps.width;
                 first += taps.width, from += inner) {
                for (int64_t tap = first; taps.sources[first] >= 0 && tap < first + taps.width;
                     tap++) {
                    qt_row_add(from, taps.weights[tap],
                               sums + (block * size + taps.sources[tap]) * inner, inner);
                }
            }
        }
        from = sums;
    }
    qt_row_add(from, 1, pass->into[0], qt_tensor_count(call->inputs[0]));
    return QT_OK;
}

/* Each position's gradient goes to the first tap that holds its maximum. It uses up `left`. */
static void give_to_largest(const qt_padding *padding, const float *padded, const float *largest,
                            float *left, float *columns) {
    int64_t width = padding->width;
    for (int64_t tap = 0; tap < padding->window.taps; tap++) {
        for (int64_t line = 0; line < padding->lines; line++, columns += width) {
            const float *values = padded + padding->line_offsets[line] + padding->tap_offsets[tap];
            for (int64_t x = 0, at = line * width; x < width; x++, at++) {
                columns[x] = left[at] * (float)(values[x * padding->stride] == largest[at]);
                left[at] -= columns[x];
            }
        }
    }
}

static qt_status back_pool(const qt_backward *pass) {
    qt_call *call = pass->call;
    const qt_tensor *input = call->inputs[0];
    qt_window window;
    qt_padding padding;
    QT_TRY(qt_window_over(call, qt_spatial_dims(&input->shape),
                          qt_attribute_ints(call->node, "kernel_shape"), &window));
    QT_TRY(qt_padding_create(call, &window, 1, &padding));
    int64_t positions = window.positions;
    const float *divisors =
        qt_node_is(call->node, "AveragePool") ? qt_pool_divisors(call, &window) : NULL;
    float *values = *qt_padding_buffers(&padding, -INFINITY, 1, call->scratch);
    float *sums = *qt_padding_buffers(&padding, 0, 1, call->scratch);
    float *columns =
        qt_arena_buffer(call->scratch, (size_t)window.taps + 1, (size_t)positions * sizeof(float));
    float *part = qt_arena_buffer(call->scratch, (size_t)window.size, sizeof(float));
    for (int64_t plane = 0; plane < qt_shape_product(&input->shape, 0, 2); plane++) {
        const float *from = pass->from[0] + plane * positions;
        for (int64_t tap = 0; divisors && tap < window.taps; tap++) {
            for (int64_t at = 0; at < positions; at++) {
                columns[tap * positions + at] = from[at] / divisors[at];
            }
        }
        if (!divisors) {
            qt_pad_planes(&padding, (const float *)input->data + plane * window.size, values);
            give_to_largest(
                &padding, values, (const float *)call->outputs[0].data + plane * positions,
                memcpy(columns + window.taps * positions, from, (size_t)positions * sizeof *from),
                columns);
        }
        qt_scatter_windows(&padding, columns, 0, sums, part);
        qt_row_add(part, 1, pass->into[0] + plane * window.size, window.size);
    }
    return QT_OK;
}

static bool casts_to_float(const qt_node *node) {
    return qt_is_quantizable(qt_attribute_dtype(node, "to", QT_UNDEFINED));
}

const qt_gradient qt_routing_gradients[] = {
    {"AveragePool", back_pool, 1},
    {"Cast", back_reshape, 1, .applies = casts_to_float},
    {"Concat", back_concat, QT_VARIADIC},
    {"DepthToSpace", back_movement, 1},
    {"MaxPool", back_pool, 1},
    {"Pad", back_movement, 1},
    {"Reshape", back_reshape, 1, .traits = QT_RESHAPES},
    {"Resize", back_resize, 1},
    {"SpaceToDepth", back_movement, 1},
    {"Transpose", back_transpose, 1},
    {"Slice", back_movement, 1, .traits = QT_REORDERS | QT_SELECTS},
    {"Tile", back_movement, 1},
    {0},
};
