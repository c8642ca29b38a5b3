#include "core/fidelity/recognize/clues.h"

#include "core/kernels/rows.h"
#include "core/ops/traits.h"

enum {
    SAMPLE_ELEMENTS = 1 << 21,
    LEAST_ROWS = 4, /* of each example */
};

const qt_tensor *qt_largest_example(const qt_recognition *work, size_t output) {
    const qt_tensor *largest = qt_example_of(work, 0, output);
    for (size_t batch = 1; batch < work->examples->count; batch++) {
        const qt_tensor *tensor = qt_example_of(work, batch, output);
        largest = qt_tensor_count(tensor) > qt_tensor_count(largest) ? tensor : largest;
    }
    return largest;
}

qt_results qt_results_of(qt_arena *arena, const qt_recognition *work, size_t batch) {
    const qt_graph *graph = work->examples->graph;
    const qt_batch *example = &work->examples->batches[batch];
    return (qt_results){graph, example, qt_padding_of(arena, graph, example), example->outputs};
}

static void pad_row(float *row, int64_t length, int64_t width) {
    float least = INFINITY;
    for (int64_t column = 0; length < width && column < width; column++) {
        row[column] = column < length ? row[column] : least;
        least = fminf(least, row[column]);
    }
}

static void add_rows(qt_row_sample *sample, const qt_tensor *tensor, int axis, int64_t wanted) {
    qt_channel_layout layout = qt_channel_layout_of(&tensor->shape, axis);
    int64_t rows = layout.outer * layout.inner;
    for (int64_t index = 0; index < QT_MIN(rows, wanted); index++) {
        float *row = sample->values + sample->count * sample->width;
        qt_load_channels(tensor, layout, index * rows / QT_MIN(rows, wanted), row);
        pad_row(row, tensor->shape.dims[axis], sample->width);
        bool is_sound = true;
        for (int64_t column = 0; column < sample->width; column++) {
            is_sound &= row[column] < INFINITY; /* minus infinity rules a class out */
        }
        int64_t left_out = 0;
        if (is_sound) {
            qt_finite_range(row, sample->width, -INFINITY, &sample->min, &sample->max, &left_out);
            sample->count++;
        }
    }
    qt_tensor_evict(tensor);
}

static int64_t longest_along(const qt_recognition *work, size_t output, int axis) {
    int64_t longest = 1;
    for (size_t batch = 0; batch < work->examples->count; batch++) {
        const qt_tensor *tensor = qt_example_of(work, batch, output);
        if (axis < tensor->shape.rank && qt_tensor_count(tensor)) {
            longest = QT_MAX(longest, tensor->shape.dims[axis]);
        }
    }
    return longest;
}

static qt_row_sample sample_rows(const qt_recognition *work, size_t output, int axis, bool pads) {
    const qt_tensor *largest = qt_largest_example(work, output);
    if (axis >= largest->shape.rank || !qt_tensor_count(largest) ||
        !qt_is_comparable(largest, largest)) {
        return (qt_row_sample){0};
    }
    qt_row_sample sample = {.min = INFINITY, .max = -INFINITY};
    sample.width = pads ? longest_along(work, output, axis) : largest->shape.dims[axis];
    int64_t examples = (int64_t)work->examples->count;
    int64_t wanted =
        QT_MIN(QT_MAX(SAMPLE_ELEMENTS / QT_MAX(examples * sample.width, 1), LEAST_ROWS),
               qt_tensor_count(largest) / largest->shape.dims[axis]);
    sample.values =
        qt_arena_buffer(work->scratch, (size_t)(examples * wanted * sample.width), sizeof(float));
    for (size_t batch = 0; batch < work->examples->count; batch++) {
        QT_SCRATCH(scratch);
        qt_results results = qt_results_of(&scratch, work, batch);
        const qt_tensor *tensor = &results.expected[output];
        if (tensor->shape.rank != largest->shape.rank ||
            (!pads && tensor->shape.dims[axis] != sample.width)) {
            return (qt_row_sample){0};
        }
        if (qt_tensor_count(tensor)) {
            bool is_last = axis == tensor->shape.rank - 1;
            add_rows(&sample, is_last ? qt_real_part(&scratch, &results.padding, tensor) : tensor,
                     axis, wanted);
        }
    }
    return sample;
}

qt_row_sample qt_sample_rows(const qt_recognition *work, size_t output, int axis) {
    return sample_rows(work, output, axis, false);
}

qt_row_sample qt_sample_ragged_rows(const qt_recognition *work, size_t output, int axis) {
    return sample_rows(work, output, axis, true);
}

int qt_last_axis(const qt_shape *shape) {
    int axis = QT_MAX(shape->rank - 1, 0);
    while (axis > 1 && shape->dims[axis] == 1) {
        axis--;
    }
    return axis;
}

/* Boyer and Moore's vote. */
bool qt_majority_of(const int64_t *values, int64_t count, int64_t *winner) {
    int64_t lead = 0;
    for (int64_t index = 0; index < count; index++) {
        *winner = lead ? *winner : values[index];
        lead += values[index] == *winner ? 1 : -1;
    }
    int64_t votes = 0;
    for (int64_t index = 0; index < count; index++) {
        votes += values[index] == *winner;
    }
    return 2 * votes > count;
}

const char *qt_origin_of(const qt_value *value) {
    const qt_value *origin = qt_value_behind((qt_value *)value, QT_MOVES | QT_CASTS | QT_QUANTIZES);
    return origin && origin->producer ? origin->producer->op_type : "";
}

const qt_node *qt_maker_of(const qt_value *value) {
    const qt_node *node = value ? value->producer : NULL;
    while (qt_node_is(node, "Identity") || qt_node_does(node, QT_CASTS)) {
        node = qt_node_source(node, 0);
    }
    return node;
}

bool qt_name_has(const qt_value *value, const char *const *words) {
    while (*words && !strcasestr(value->name, *words)) {
        words++;
    }
    return *words;
}

static bool has_mark(const qt_values *values, const bool *marks) {
    for (size_t index = 0; index < values->count; index++) {
        if (values->items[index] && marks[values->items[index]->id]) {
            return true;
        }
    }
    return false;
}

void qt_mark_followers(const qt_graph *graph, bool passes_layers, bool *marks) {
    QT_SCRATCH(scratch);
    qt_nodes nodes = qt_graph_all_nodes(&scratch, graph);
    for (size_t nth = 0; nth < nodes.count; nth++) {
        const qt_node *node = nodes.items[nth];
        bool blocks = qt_node_does(node, QT_READS_SHAPE) ||
                      (!passes_layers && qt_layer_kind_of(node) & (QT_CONVOLUTION | QT_LINEAR));
        bool is_marked = !blocks && has_mark(&node->inputs, marks);
        for (size_t index = 0; index < node->outputs.count; index++) {
            bool is_from_body = false;
            for (size_t item = 0; item < node->attributes.count; item++) {
                const qt_graph *body = node->attributes.items[item].graph;
                /* A Loop's body gives its condition first. */
                size_t place = body ? index + body->outputs.count - node->outputs.count : 0;
                is_from_body |=
                    body && place < body->outputs.count && marks[body->outputs.items[place]->id];
            }
            if (node->outputs.items[index]) {
                marks[node->outputs.items[index]->id] |= is_marked || is_from_body;
            }
        }
    }
}
