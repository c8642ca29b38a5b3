/* Resize and Upsample, one axis at a time: each axis gets a table of the input positions and
 * weights behind every output position. Coordinates are float32, as in runtimes, because nearest
 * sampling turns their last bit into a whole pixel. */
#include "core/ops/vision/resize.h"

#include "core/kernels/rows.h"
#include "core/ops/checks.h"
#include "core/ops/infer.h"
#include "core/ops/support/interpolation.h"

#include <math.h>

enum {
    NEAREST,
    LINEAR,
    CUBIC
};
static const char *const modes[] = {"nearest", "linear", "cubic", NULL};

enum {
    HALF_PIXEL,
    SYMMETRIC,
    PYTORCH,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_NEAREST,
    CROP
};
static const char *const transforms[] = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};

enum {
    PREFER_FLOOR,
    PREFER_CEIL,
    FLOOR,
    CEIL,
    BEFORE_OPSET_11
};
static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                        NULL};

enum {
    STRETCH,
    NOT_LARGER,
    NOT_SMALLER
};
static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};

enum {
    OUTSIDE = -1
};

typedef struct {
    int mode;
    int transform;
    int rounding;
    int policy;
    bool antialias;
    bool excludes_outside;
    float cubic_a;
    float extrapolation;
} settings;

typedef struct {
    int64_t from; /* lengths */
    int64_t to;
    float scale;
    float start; /* of the region of interest */
    float end;
} resized_axis;

static qt_status read_settings(const qt_node *node, int opset, settings *how, qt_error *error) {
    *how = (settings){
        .transform = ASYMMETRIC,
        .rounding = BEFORE_OPSET_11,
        .antialias = qt_attribute_int(node, "antialias", 0),
        .excludes_outside = qt_attribute_int(node, "exclude_outside", 0),
        .cubic_a = qt_attribute_float(node, "cubic_coeff_a", QT_USUAL_CUBIC),
        .extrapolation = qt_attribute_float(node, "extrapolation_value", 0),
    };
    QT_TRY(qt_attribute_choice(node, "mode", modes, &how->mode, error));
    if (opset < 11 || qt_node_is(node, "Upsample")) {
        return QT_OK;
    }
    QT_TRY(qt_attribute_choice(node, "coordinate_transformation_mode", transforms, &how->transform,
                               error));
    QT_TRY(qt_attribute_choice(node, "nearest_mode", roundings, &how->rounding, error));
    return qt_attribute_choice(node, "keep_aspect_ratio_policy", policies, &how->policy, error);
}

static qt_status check_resize(const qt_node *node, qt_error *error) {
    settings how;
    return read_settings(node, qt_node_opset(node), &how, error);
}

static float source_coordinate(const settings *how, const resized_axis *axis, int64_t position) {
    float x = (float)position;
    float last = (float)(axis->from - 1);
    float exact_length = axis->scale * (float)axis->from;
    float centered = (x + 0.5F) / axis->scale - 0.5F;
    switch (how->transform) {
    case SYMMETRIC:
        return (float)axis->from / 2 * (1 - (float)axis->to / exact_length) + centered;
    case PYTORCH:
        return axis->to > 1 ? centered : 0;
    case ALIGN_CORNERS:
        return axis->to > 1 ? x * last / ((float)axis->to - 1) : 0;
    case ASYMMETRIC:
        return x / axis->scale;
    case TF_NEAREST:
        return (x + 0.5F) / axis->scale;
    case CROP:
        return axis->to > 1 ? axis->start * last +
                                  x * (axis->end - axis->start) * last / (float)(axis->to - 1)
                            : 0.5F * (axis->start + axis->end) * last;
    default:
        return centered;
    }
}

static int64_t nearest_source(const settings *how, const resized_axis *axis, double x) {
    const double half = 0.5 + 1e-6; /* a tie that rounding has moved is still one */
    bool goes_up = how->rounding == CEIL || (how->rounding == BEFORE_OPSET_11 && axis->scale < 1);
    double source = how->rounding == PREFER_FLOOR  ? ceil(x - half)
                    : how->rounding == PREFER_CEIL ? floor(x + half)
                    : goes_up                      ? ceil(x)
                                                   : floor(x);
    return QT_CLAMP((int64_t)source, 0, axis->from - 1);
}

static double filter_weight(const settings *how, double distance) {
    return how->mode == CUBIC ? qt_cubic_weight(distance, how->cubic_a)
                              : qt_linear_weight(distance);
}

static qt_status make_taps(qt_call *call, const settings *how, const resized_axis *axis,
                           qt_resize_taps *table) {
    double squeeze = how->antialias && axis->scale < 1 ? axis->scale : 1;
    int64_t reach = (int64_t)ceil((how->mode == CUBIC ? 2 : 1) / squeeze);
    qt_resize_taps taps = {.width = how->mode == NEAREST ? 1 : 2 * reach};
    size_t count = (size_t)(axis->to * taps.width);
    QT_TRY(qt_memory_check(count, sizeof *taps.sources + sizeof *taps.weights, call->error));
    taps.sources = QT_NEW_ARRAY(call->scratch, int64_t, count);
    taps.weights = QT_NEW_ARRAY(call->scratch, float, count);
    for (int64_t position = 0; position < axis->to; position++) {
        int64_t *sources = taps.sources + position * taps.width;
        float *weights = taps.weights + position * taps.width;
        double x = source_coordinate(how, axis, position);
        if (!isfinite(x) || (how->transform == CROP && (x < 0 || x > (double)(axis->from - 1)))) {
            sources[0] = OUTSIDE;
        } else if (how->mode == NEAREST) {
            sources[0] = nearest_source(how, axis, x);
            weights[0] = 1;
        } else {
            for (int64_t tap = 0; tap < taps.width; tap++) {
                int64_t source = (int64_t)floor(x) - reach + 1 + tap;
                sources[tap] = QT_CLAMP(source, 0, axis->from - 1);
                if (sources[tap] == source || !how->excludes_outside) {
                    weights[tap] = (float)filter_weight(how, fabs((double)source - x) * squeeze);
                }
            }
            float sum = (float)qt_row_sum(weights, taps.width);
            qt_row_affine(weights, 0, sum == 0 ? 0 : 1 / sum, 0, weights, taps.width);
        }
    }
    *table = taps;
    return QT_OK;
}

/* Both passes take one block: `axis->from` slices of `inner` elements become `axis->to`. */
static void pick_slices(const qt_resize_taps *taps, int64_t count, int64_t inner,
                        const qt_tensor *fill, const char *x, char *y) {
    size_t element = qt_dtype_size(fill->dtype);
    size_t slice = element * (size_t)inner;
    for (int64_t position = 0; position < count; position++, y += slice) {
        int64_t source = taps->sources[position];
        if (source == OUTSIDE) {
            for (size_t offset = 0; offset < slice; offset += element) {
                memcpy(y + offset, fill->data, element);
            }
        } else if (slice == sizeof(float)) {
            memcpy(y, x + (size_t)source * sizeof(float), sizeof(float)); /* a plain move */
        } else {
            memcpy(y, x + (size_t)source * slice, slice);
        }
    }
}

static void blend_slices(const qt_resize_taps *taps, int64_t count, int64_t inner, float fill,
                         const float *x, float *y) {
    for (int64_t position = 0; position < count; position++, y += inner) {
        const int64_t *sources = taps->sources + position * taps->width;
        const float *weights = taps->weights + position * taps->width;
        if (sources[0] == OUTSIDE) {
            qt_row_fill(fill, y, inner);
        } else if (inner == 1) {
            float sum = x[sources[0]] * weights[0];
            for (int64_t tap = 1; tap < taps->width; tap++) {
                sum += x[sources[tap]] * weights[tap];
            }
            *y = sum;
        } else {
            qt_row_affine(x + sources[0] * inner, 0, weights[0], 0, y, inner);
            for (int64_t tap = 1; tap < taps->width; tap++) {
                qt_row_add(x + sources[tap] * inner, weights[tap], y, inner);
            }
        }
    }
}

/* Replaces the output, which is not empty, by one that is resized along one more axis. */
static qt_status resize_axis(qt_call *call, const settings *how, const resized_axis *axis, int at) {
    qt_tensor *x = qt_call_temporary(call);
    qt_tensor *y = &call->outputs[0];
    qt_tensor *fill = qt_call_temporary(call);
    *x = *y;
    *y = (qt_tensor){0};
    qt_shape shape = x->shape;
    shape.dims[at] = axis->to;
    QT_TRY(qt_call_output(call, 0, x->dtype, shape));
    QT_TRY(qt_tensor_create(fill, x->dtype, QT_SCALAR, call->error));
    qt_store_floats(fill, 0, 1, &how->extrapolation);
    qt_resize_taps taps;
    QT_TRY(make_taps(call, how, axis, &taps));
    int64_t blocks = qt_shape_product(&shape, 0, at);
    int64_t inner = qt_shape_product(&shape, at + 1, shape.rank);
    size_t slice = qt_bytes_for(x->dtype, inner);
    for (int64_t block = 0; block < blocks; block++) {
        const void *from = (const char *)x->data + (size_t)(block * axis->from) * slice;
        void *to = (char *)y->data + (size_t)(block * axis->to) * slice;
        if (how->mode == NEAREST) {
            pick_slices(&taps, axis->to, inner, fill, from, to);
        } else {
            blend_slices(&taps, axis->to, inner, how->extrapolation, from, to);
        }
    }
    qt_tensor_release(x);
    return QT_OK;
}

/* The axes that the scales, sizes and region speak of. */
typedef struct {
    resized_axis *items[QT_MAX_RANK];
    size_t count;
} axis_list;

static qt_status list_axes(qt_call *call, resized_axis *axes, axis_list *list) {
    int rank = call->inputs[0]->shape.rank;
    qt_ints named = qt_attribute_ints(call->node, "axes");
    qt_axes chosen = qt_first_axes(rank);
    if (named.count) {
        QT_TRY(qt_call_axes(call, named, rank, &chosen));
    }
    for (list->count = 0; list->count < (size_t)chosen.count; list->count++) {
        list->items[list->count] = &axes[chosen.items[list->count]];
    }
    return QT_OK;
}

/* Exporters leave an input out by making it empty, too. */
static qt_status read_floats(qt_call *call, size_t index, qt_floats *floats) {
    const qt_tensor *input = qt_call_input(call, index);
    *floats = (qt_floats){0};
    if (!input || qt_tensor_count(input) == 0) {
        return QT_OK;
    }
    floats->count = (size_t)qt_tensor_count(input);
    return qt_float_operand(call, index, &floats->items);
}

static qt_status scale_axis(qt_call *call, resized_axis *axis, float scale, float rounding) {
    float length = scale * (float)axis->from + rounding;
    if (!(scale > 0 && length <= (float)QT_MAX_ELEMENTS)) {
        return QT_INVALID(call, "scale %g is out of range", scale);
    }
    axis->scale = scale;
    axis->to = scale == 1 ? axis->from : (int64_t)length;
    return QT_OK;
}

static qt_status apply_sizes(qt_call *call, int policy, const axis_list *list, qt_ints sizes) {
    float common = policy == NOT_LARGER ? INFINITY : 0;
    for (size_t index = 0; index < list->count; index++) {
        resized_axis *axis = list->items[index];
        axis->to = sizes.items[index];
        if (axis->from == 0 && axis->to != 0) {
            return QT_INVALID(call, "an empty axis cannot grow");
        }
        axis->scale = axis->from ? (float)axis->to / (float)axis->from : 1;
        common = policy == NOT_LARGER ? fminf(common, axis->scale) : fmaxf(common, axis->scale);
    }
    for (size_t index = 0; policy != STRETCH && index < list->count; index++) {
        QT_TRY(scale_axis(call, list->items[index], common, 0.5F));
    }
    return QT_OK;
}

static qt_status apply_region(qt_call *call, const axis_list *list) {
    qt_floats region;
    QT_TRY(read_floats(call, 1, &region));
    if (region.count != 2 * list->count) {
        return QT_INVALID(call, "roi must hold %zu numbers, not %zu", 2 * list->count,
                          region.count);
    }
    for (size_t index = 0; index < region.count / 2; index++) {
        list->items[index]->start = region.items[index];
        list->items[index]->end = region.items[list->count + index];
    }
    return QT_OK;
}

static qt_status plan_axes(qt_call *call, settings *how, resized_axis *axes) {
    const int64_t *dims = call->inputs[0]->shape.dims;
    for (int at = 0; at < QT_MAX_RANK; at++) {
        axes[at] = (resized_axis){dims[at], dims[at], .scale = 1, .end = 1};
    }
    QT_TRY(read_settings(call->node, call->opset, how, call->error));
    axis_list list;
    qt_floats scales = qt_attribute_floats(call->node, "scales");
    qt_ints sizes;
    QT_TRY(list_axes(call, axes, &list));
    if (call->opset >= 9) {
        QT_TRY(read_floats(call, how->rounding == BEFORE_OPSET_11 ? 1 : 2, &scales));
    }
    QT_TRY(qt_call_ints(call, 3, &sizes));
    if ((scales.count && sizes.count) || scales.count + sizes.count != list.count) {
        return QT_INVALID(call, "needs either %zu scales or as many sizes, but has %zu and %zu",
                          list.count, scales.count, sizes.count);
    }
    for (size_t index = 0; scales.count && index < list.count; index++) {
        QT_TRY(scale_axis(call, list.items[index], scales.items[index], 0));
    }
    if (sizes.count) {
        QT_TRY(apply_sizes(call, how->policy, &list, sizes));
    }
    return how->transform == CROP ? apply_region(call, &list) : QT_OK;
}

static bool changes(const resized_axis *axis) {
    return axis->scale != 1 || axis->start != 0 || axis->end != 1;
}

qt_status qt_resize_taps_along(qt_call *call, int at, qt_resize_taps *taps) {
    settings how;
    resized_axis axes[QT_MAX_RANK];
    QT_TRY(plan_axes(call, &how, axes));
    const resized_axis *axis = &axes[at];
    bool is_same =
        how.transform != CROP && qt_shape_equal(&call->inputs[0]->shape, &call->outputs[0].shape);
    *taps = (qt_resize_taps){0};
    return is_same || !changes(axis) ? QT_OK : make_taps(call, &how, axis, taps);
}

static qt_status round_output(qt_call *call, qt_dtype dtype) {
    if (qt_is_integer(dtype)) {
        const qt_dtype_traits *traits = qt_traits(dtype);
        float *y = call->outputs[0].data;
        for (int64_t index = qt_tensor_count(&call->outputs[0]) - 1; index >= 0; index--) {
            y[index] = (float)QT_CLAMP(nearbyintf(y[index]), traits->lowest, traits->highest);
        }
    }
    return qt_convert_output(call, 0, dtype);
}

static qt_status run_resize(qt_call *call) {
    const qt_tensor *x = call->inputs[0];
    qt_shape shape = x->shape;
    settings how;
    resized_axis axes[QT_MAX_RANK];
    QT_TRY(plan_axes(call, &how, axes));
    for (int at = 0; at < shape.rank; at++) {
        shape.dims[at] = axes[at].to;
    }
    QT_TRY(qt_shape_check(&shape, call->error));
    if (qt_shape_product(&shape, 0, shape.rank) == 0) {
        return qt_call_output(call, 0, x->dtype, shape);
    }
    if (how.transform != CROP && qt_shape_equal(&shape, &x->shape)) {
        call->outputs[0] = qt_tensor_share(x);
        return QT_OK;
    }
    QT_TRY(qt_tensor_cast(x, how.mode == NEAREST ? x->dtype : QT_FLOAT32, &call->outputs[0],
                          call->error));
    /* Shrink first and grow last, with the slow innermost axis where the tensor is smallest. */
    for (int at = 0; at < shape.rank; at++) {
        if (axes[at].to < axes[at].from) {
            QT_TRY(resize_axis(call, &how, &axes[at], at));
        }
    }
    for (int at = shape.rank - 1; at >= 0; at--) {
        const resized_axis *axis = &axes[at];
        if (axis->to >= axis->from && changes(axis)) {
            QT_TRY(resize_axis(call, &how, axis, at));
        }
    }
    return how.mode == NEAREST ? QT_OK : round_output(call, x->dtype);
}

const qt_op qt_resize_ops[] = {
    {"Resize", run_resize, 1, 4, .infer = qt_infer_like_input, .check = check_resize,
     .attributes = "antialias>=18 axes>=18 coordinate_transformation_mode>=11 cubic_coeff_a>=11 "
                   "exclude_outside>=11 extrapolation_value>=11 keep_aspect_ratio_policy>=18 mode "
                   "nearest_mode>=11"},
    {"Upsample", run_resize, 1, 2, .infer = qt_infer_like_input, .check = check_resize,
     .attributes = "mode scales<9"},
    {0},
};
