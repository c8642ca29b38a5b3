#include "core/passes/weights.h"

#include "core/base/files/file.h"

#include <math.h>

enum {
    CHUNK = 1024
};

const qt_tensor *qt_float_constant(const qt_value *value) {
    const qt_tensor *tensor = qt_value_constant(value);
    bool fits = tensor && qt_is_float(tensor->dtype) && qt_traits(tensor->dtype)->bits >= 16 &&
                qt_tensor_count(tensor) > 0;
    return fits ? tensor : NULL;
}

bool qt_is_one_number(const qt_value *value) {
    const qt_tensor *tensor = qt_value_constant(value);
    return tensor && qt_tensor_count(tensor) == 1 &&
           qt_traits(tensor->dtype)->kind != QT_KIND_OPAQUE;
}

bool qt_tensors_are_equal(const qt_tensor *a, const qt_tensor *b) {
    return a->dtype == b->dtype && qt_shape_equal(&a->shape, &b->shape) &&
           memcmp(a->data, b->data, qt_tensor_bytes(a)) == 0;
}

static void scale_chunk(double *values, int64_t first, int64_t count, qt_weight_layout layout,
                        const double *factors) {
    int64_t runs_in_group = layout.rows * layout.channels;
    for (int64_t done = 0; done < count;) {
        int64_t run = (first + done) / layout.run;
        double factor = factors[run / runs_in_group * layout.channels + run % layout.channels];
        for (int64_t end = QT_MIN(count, (run + 1) * layout.run - first); done < end; done++) {
            values[done] *= factor;
        }
    }
}

static qt_tensor *create(qt_arena *arena, qt_dtype dtype, qt_shape shape) {
    qt_tensor *tensor = qt_arena_tensors(arena, 1);
    qt_error ignored;
    return qt_tensor_create(tensor, dtype, shape, &ignored) == QT_OK ? tensor : NULL;
}

/* The tensor, or NULL if a value is not finite in its type. */
static qt_tensor *store(qt_tensor *tensor, int64_t first, int64_t count, const double *values) {
    double highest = qt_traits(tensor->dtype)->highest;
    bool is_finite = true;
    for (int64_t index = 0; index < count; index++) {
        is_finite &= fabs(values[index]) <= highest;
    }
    qt_store_doubles(tensor, first, count, values);
    return is_finite ? tensor : NULL;
}

const qt_tensor *qt_rounded(qt_arena *arena, qt_dtype dtype, const double *values, int64_t count) {
    qt_tensor *result = create(arena, dtype, QT_SHAPE(count));
    return result ? store(result, 0, count, values) : NULL;
}

const qt_tensor *qt_scaled(qt_arena *arena, const qt_tensor *tensor, qt_weight_layout layout,
                           const double *factors) {
    qt_tensor *result = create(arena, tensor->dtype, tensor->shape);
    int64_t total = qt_tensor_count(tensor);
    for (int64_t first = 0; result && first < total; first += CHUNK) {
        double values[CHUNK];
        int64_t count = QT_MIN(CHUNK, total - first);
        qt_load_doubles(tensor, first, count, values);
        scale_chunk(values, first, count, layout, factors);
        result = store(result, first, count, values);
    }
    qt_file_evict(tensor->data, qt_tensor_bytes(tensor));
    return result;
}

const qt_tensor *qt_scaled_evenly(qt_arena *arena, const qt_tensor *tensor, double factor) {
    return qt_scaled(arena, tensor, (qt_weight_layout){1, 1, 1, qt_tensor_count(tensor)}, &factor);
}

void qt_replace_constant(qt_node *node, size_t index, const qt_tensor *tensor) {
    qt_value *value = qt_node_input(node, index);
    if (value->uses.count == 1) {
        qt_value_set_constant(value, qt_tensor_share(tensor));
    } else {
        qt_node_set_input(
            node, index,
            qt_constant_derive(node->graph, value->name, "folded", qt_tensor_share(tensor)));
    }
}

double *qt_by_channel(qt_arena *arena, const qt_value *value, int rank, int64_t channels) {
    const qt_tensor *tensor = qt_float_constant(value);
    if (!tensor || tensor->shape.rank > rank) {
        return NULL;
    }
    int64_t count = qt_tensor_count(tensor);
    int axis = 1 - (rank - tensor->shape.rank);
    if (count != 1 && (count != channels || axis < 0 || tensor->shape.dims[axis] != channels)) {
        return NULL;
    }
    double *elements = QT_NEW_ARRAY(arena, double, (size_t)channels);
    for (int64_t channel = 0; channel < channels; channel++) {
        elements[channel] = qt_tensor_double(tensor, channel % count);
    }
    return elements;
}

bool qt_read_normalization(qt_arena *arena, const qt_node *node, int64_t channels, qt_affine *map) {
    double *parts[4];
    for (size_t index = 0; index < QT_LENGTH(parts); index++) {
        parts[index] = qt_by_channel(arena, qt_node_input(node, index + 1), 2, channels);
        if (!parts[index]) {
            return false;
        }
    }
    *map = (qt_affine){parts[0], parts[1]};
    const double *means = parts[2];
    const double *variances = parts[3];
    double epsilon = qt_attribute_float(node, "epsilon", 1e-5F);
    for (int64_t channel = 0; channel < channels; channel++) {
        map->scales[channel] /= sqrt(variances[channel] + epsilon);
        map->shifts[channel] -= means[channel] * map->scales[channel];
    }
    return !qt_normalizes_in_training(node);
}
