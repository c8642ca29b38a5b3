#include "core/fidelity/kinds/metrics.h"

#include "core/tensor/cast.h"

bool qt_is_comparable(const qt_tensor *expected, const qt_tensor *actual) {
    return qt_traits(expected->dtype)->kind != QT_KIND_OPAQUE &&
           qt_traits(actual->dtype)->kind != QT_KIND_OPAQUE &&
           qt_shape_equal(&expected->shape, &actual->shape);
}

float *qt_floats_of(qt_arena *arena, const qt_tensor *tensor) {
    float *values = qt_arena_buffer(arena, (size_t)qt_tensor_count(tensor), sizeof *values);
    qt_load_floats(tensor, 0, qt_tensor_count(tensor), values);
    return values;
}

void qt_load_channels(const qt_tensor *tensor, qt_channel_layout layout, int64_t row,
                      float *values) {
    int64_t first = row / layout.inner * layout.channels * layout.inner + row % layout.inner;
    if (layout.inner == 1) {
        qt_load_floats(tensor, first, layout.channels, values);
        return;
    }
    for (int64_t channel = 0; channel < layout.channels; channel++) {
        qt_load_floats(tensor, first + channel * layout.inner, 1, &values[channel]);
    }
}

bool qt_pair_of(qt_arena *arena, const qt_output_spec *output, const qt_results *results,
                qt_tensor_pair *pair) {
    pair->expected = qt_real_part(arena, &results->padding, &results->expected[output->index]);
    pair->actual = qt_real_part(arena, &results->padding, &results->actual[output->index]);
    return qt_is_comparable(pair->expected, pair->actual);
}

qt_score qt_lost_score(double weight) {
    weight = QT_MAX(weight, 1);
    return (qt_score){weight, {weight}, .signal = weight, .noise = weight, .items = weight};
}

int64_t qt_top_of(const float *values, int64_t count) {
    int64_t top = 0;
    for (int64_t index = 1; index < count; index++) {
        top = values[index] > values[top] ? index : top;
    }
    return top;
}
