#include "core/gradient/gradient.h"

#include "core/kernels/rows.h"
#include "core/kernels/set.h"
#include "core/ops/support/view.h"
#include "core/ops/traits.h"

const qt_gradient *qt_gradient_for(const qt_node *node) {
    static const qt_gradient *const tables[] = {
        qt_layer_gradients,     qt_elementwise_gradients,   qt_routing_gradients,
        qt_reduction_gradients, qt_normalization_gradients, qt_attention_gradients};
    for (size_t table = 0; table < QT_LENGTH(tables); table++) {
        for (const qt_gradient *row = tables[table]; row->name; row++) {
            bool is_named = qt_equal(node->op_type, row->name) &&
                            qt_equal(node->domain, row->domain ? row->domain : "");
            if (is_named || qt_node_does(node, row->traits)) {
                return !row->applies || row->applies(node) ? row : NULL;
            }
        }
    }
    return NULL;
}

void qt_gradient_collect(const qt_backward *pass, float factor, const qt_shape *shape,
                         float *into) {
    const qt_shape *whole = &pass->call->outputs[0].shape;
    qt_layout layout = qt_view_broadcast(qt_view_as(NULL, *shape), whole).layout;
    for (qt_strided_loop loop = qt_strided_loop_start(whole, &layout, 1); loop.rows;
         qt_strided_loop_next(&loop)) {
        const float *from = pass->from[0] + loop.position;
        if (loop.steps[0]) {
            qt_row_add(from, factor, into + loop.offsets[0], loop.length);
        } else {
            into[loop.offsets[0]] += factor * (float)qt_row_sum(from, loop.length);
        }
    }
}

double qt_row_dot(const float *a, const float *b, int64_t count) {
    enum {
        CHUNK = 1024
    };
    double total = 0;
    for (int64_t first = 0; first < count; first += CHUNK) {
        float terms[CHUNK];
        int64_t length = QT_MIN(CHUNK, count - first);
        qt_kernels()->combine(QT_MULTIPLY, a + first, 1, b + first, 1, terms, length);
        total += qt_row_sum(terms, length);
    }
    return total;
}
