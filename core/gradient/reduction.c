/* Gradients of the operators that reduce some axes to one element. */
#include "core/gradient/gradient.h"
#include "core/kernels/rows.h"
#include "core/ops/checks.h"
#include "core/ops/support/view.h"

typedef enum {
    SUM,
    MEAN,
    EXTREME, /* elements that tie each take all of the gradient */
    NORM,
} reduction_kind;

/* The result's shape, with the reduced axes left as 1. */
static qt_status kept_shape(qt_call *call, qt_shape *kept) {
    if (call->outputs[0].shape.rank == call->inputs[0]->shape.rank) {
        *kept = call->outputs[0].shape;
        return QT_OK;
    }
    *kept = call->inputs[0]->shape;
    qt_ints given = qt_attribute_ints(call->node, "axes");
    QT_TRY(given.count ? QT_OK : qt_call_ints(call, 1, &given));
    qt_axes axes = qt_first_axes(kept->rank);
    QT_TRY(given.count ? qt_call_axes(call, given, kept->rank, &axes) : QT_OK);
    for (int index = 0; index < axes.count; index++) {
        kept->dims[axes.items[index]] = 1;
    }
    return QT_OK;
}

/* For elements that were reduced to one result, `y`. */
static void spread(reduction_kind kind, const float *x, float y, float gradient, float *into,
                   int64_t count) {
    if (kind == EXTREME) {
        for (int64_t index = 0; index < count; index++) {
            into[index] += x[index] == y ? gradient : 0;
        }
    } else if (kind == NORM) {
        qt_row_add(x, y > 0 ? gradient / y : 0, into, count);
    } else {
        qt_row_affine(into, 0, 1, gradient, into, count);
    }
}

static qt_status back_reduction(const qt_backward *pass) {
    reduction_kind kind = *(const reduction_kind *)pass->detail;
    const qt_tensor *x = pass->call->inputs[0];
    const qt_tensor *y = &pass->call->outputs[0];
    qt_shape kept;
    QT_TRY(kept_shape(pass->call, &kept));
    float share = kind == MEAN ? (float)qt_tensor_count(y) / (float)qt_tensor_count(x) : 1;
    qt_layout layout = qt_view_broadcast(qt_view_as(NULL, kept), &x->shape).layout;
    for (qt_strided_loop loop = qt_strided_loop_start(&x->shape, &layout, 1); loop.rows;
         qt_strided_loop_next(&loop)) {
        int64_t run = loop.steps[0] ? 1 : loop.length;
        for (int64_t done = 0; done < loop.length; done += run) {
            int64_t result = loop.offsets[0] + done;
            spread(kind, (const float *)x->data + loop.position + done,
                   ((const float *)y->data)[result], share * pass->from[0][result],
                   pass->into[0] + loop.position + done, run);
        }
    }
    return QT_OK;
}

const qt_gradient qt_reduction_gradients[] = {
    {"GlobalAveragePool", back_reduction, 1, .detail = &(const reduction_kind){MEAN}},
    {"GlobalMaxPool", back_reduction, 1, .detail = &(const reduction_kind){EXTREME}},
    {"ReduceL2", back_reduction, 1, .detail = &(const reduction_kind){NORM}},
    {"ReduceMax", back_reduction, 1, .detail = &(const reduction_kind){EXTREME}},
    {"ReduceMean", back_reduction, 1, .detail = &(const reduction_kind){MEAN}},
    {"ReduceMin", back_reduction, 1, .detail = &(const reduction_kind){EXTREME}},
    {"ReduceSum", back_reduction, 1, .detail = &(const reduction_kind){SUM}},
    {0},
};
