#include "core/ops/support/window.h"

#include <inttypes.h>

/* Keeps every product of an attribute and a dimension inside an int64_t. */
#define MAX_SETTING ((int64_t)1 << 28)

typedef enum {
    EXPLICIT,
    VALID,
    SAME_UPPER,
    SAME_LOWER,
} pad_mode;

qt_ints qt_spatial_dims(const qt_shape *shape) {
    return (qt_ints){shape->dims + 2, (size_t)QT_MAX(shape->rank - 2, 0)};
}

static qt_status check_list(qt_call *call, const char *name, qt_ints list, size_t count,
                            int64_t least) {
    if (list.count != count) {
        return QT_INVALID(call, "%s needs %zu values, not %zu", name, count, list.count);
    }
    for (size_t index = 0; index < count; index++) {
        if (list.items[index] < least || list.items[index] > MAX_SETTING) {
            return QT_INVALID(call,
                              "%s holds %" PRId64 ", which is outside %" PRId64 " to %" PRId64,
                              name, list.items[index], least, MAX_SETTING);
        }
    }
    return QT_OK;
}

/* An absent list gives the least value throughout. */
static qt_status read_list(qt_call *call, const char *name, size_t count, int64_t least,
                           int64_t *values) {
    qt_ints list = qt_attribute_ints(call->node, name);
    if (list.count) {
        QT_TRY(check_list(call, name, list, count, least));
    }
    for (size_t index = 0; index < count; index++) {
        values[index] = list.count ? list.items[index] : least;
    }
    return QT_OK;
}

static qt_status read_mode(qt_call *call, pad_mode *mode) {
    static const char *const names[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
    const char *name = qt_attribute_string(call->node, "auto_pad", "");
    for (*mode = EXPLICIT; *mode < QT_LENGTH(names); ++*mode) {
        if (!*name || strcmp(name, names[*mode]) == 0) {
            return QT_OK;
        }
    }
    return QT_INVALID(call, "auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER, not '%s'",
                      name);
}

static qt_window_axis *own_axis(qt_window *window, size_t axis) {
    return &window->axes[QT_WINDOW_AXES - window->rank + axis];
}

static qt_status read_settings(qt_call *call, size_t rank, qt_ints kernel, qt_window *window,
                               pad_mode *mode) {
    if (rank == 0) {
        return QT_INVALID(call,
                          "the input needs a batch axis, a channel axis and at least one more");
    }
    if (rank > QT_WINDOW_AXES) {
        return QT_REFUSE(call, "%zu spatial axes are past the limit of %d", rank, QT_WINDOW_AXES);
    }
    int64_t strides[QT_WINDOW_AXES];
    int64_t dilations[QT_WINDOW_AXES];
    int64_t pads[2 * QT_WINDOW_AXES];
    QT_TRY(check_list(call, "the kernel's shape", kernel, rank, 1));
    QT_TRY(read_list(call, "strides", rank, 1, strides));
    QT_TRY(read_list(call, "dilations", rank, 1, dilations));
    QT_TRY(read_list(call, "pads", 2 * rank, 0, pads));
    QT_TRY(read_mode(call, mode));
    const qt_window_axis single = {1, 1, 1, 1, 1};
    *window = (qt_window){(int)rank, {single, single, single}};
    for (size_t axis = 0; axis < rank; axis++) {
        *own_axis(window, axis) = (qt_window_axis){
            .kernel = kernel.items[axis],
            .stride = strides[axis],
            .dilation = dilations[axis],
            .before = *mode == EXPLICIT ? pads[axis] : 0,
            .after = *mode == EXPLICIT ? pads[rank + axis] : 0,
        };
    }
    return QT_OK;
}

static int64_t span(const qt_window_axis *axis) {
    return (axis->kernel - 1) * axis->dilation + 1;
}

/* From the first tap of the first position to the last of the last. */
static int64_t reach(const qt_window_axis *axis) {
    return (axis->positions - 1) * axis->stride + span(axis);
}

static void share_padding(qt_window_axis *axis, int64_t total, pad_mode mode) {
    total = QT_MAX(total, 0);
    axis->before = mode == SAME_UPPER ? total / 2 : total - total / 2;
    axis->after = total - axis->before;
}

static qt_status checked_product(qt_call *call, qt_shape shape, int64_t *product) {
    QT_TRY(qt_shape_check(&shape, call->error));
    *product = qt_shape_product(&shape, 0, shape.rank);
    return QT_OK;
}

static qt_status find_totals(qt_call *call, qt_window *window) {
    const qt_window_axis *axes = window->axes;
    QT_TRY(checked_product(call, qt_image_shape(window, 1, 1), &window->size));
    QT_TRY(checked_product(call, qt_positions_shape(window, 1, 1), &window->positions));
    return checked_product(call, QT_SHAPE(axes[0].kernel, axes[1].kernel, axes[2].kernel),
                           &window->taps);
}

static int64_t count_positions(const qt_node *node, const qt_window_axis *axis) {
    int64_t room = axis->before + axis->size + axis->after - span(axis);
    /* Exported models count on a pool's only window being let overhang by less than a stride. */
    bool rounds_up =
        qt_attribute_int(node, "ceil_mode", 0) || (room < 0 && strstr(node->op_type, "Pool"));
    room += rounds_up ? axis->stride - 1 : 0;
    if (room < 0) {
        return 0;
    }
    int64_t last = room / axis->stride;
    /* Rounding up adds no window that starts past the image. */
    return rounds_up && last * axis->stride >= axis->before + axis->size ? last : last + 1;
}

qt_status qt_window_over(qt_call *call, qt_ints image, qt_ints kernel, qt_window *window) {
    pad_mode mode = EXPLICIT;
    QT_TRY(read_settings(call, image.count, kernel, window, &mode));
    for (size_t index = 0; index < image.count; index++) {
        qt_window_axis *axis = own_axis(window, index);
        axis->size = image.items[index];
        if (mode >= SAME_UPPER) {
            axis->positions = qt_divide_up(axis->size, axis->stride);
            share_padding(axis, reach(axis) - axis->size, mode);
        } else {
            axis->positions = count_positions(call->node, axis);
        }
        if (axis->size && !axis->positions) {
            return QT_INVALID(call,
                              "the window spans %" PRId64 " on axis %zu, where the padded input "
                              "has only %" PRId64,
                              span(axis), index + 2, axis->before + axis->size + axis->after);
        }
    }
    return find_totals(call, window);
}

qt_status qt_window_under(qt_call *call, qt_ints positions, qt_ints kernel, qt_window *window) {
    pad_mode mode = EXPLICIT;
    int64_t extra[QT_WINDOW_AXES];
    QT_TRY(read_settings(call, positions.count, kernel, window, &mode));
    QT_TRY(read_list(call, "output_padding", positions.count, 0, extra));
    qt_ints wanted = qt_attribute_ints(call->node, "output_shape");
    if (wanted.count == positions.count + 2) {
        wanted = (qt_ints){wanted.items + 2, positions.count};
    }
    if (wanted.count) {
        QT_TRY(check_list(call, "output_shape", wanted, positions.count, 0));
    }
    for (size_t index = 0; index < positions.count; index++) {
        qt_window_axis *axis = own_axis(window, index);
        axis->positions = positions.items[index];
        int64_t whole = reach(axis) + extra[index];
        if (wanted.count || mode >= SAME_UPPER) {
            axis->size = wanted.count ? wanted.items[index] : axis->positions * axis->stride;
            share_padding(axis, whole - axis->size, mode);
        } else {
            axis->size = axis->positions ? whole - axis->before - axis->after : 0;
        }
    }
    return find_totals(call, window);
}

qt_status qt_shape_under(qt_call *call, const qt_shape *positions, qt_ints kernel,
                         qt_shape *image) {
    size_t rank = qt_spatial_dims(positions).count;
    int64_t strides[QT_MAX_RANK];
    int64_t pads[2 * QT_MAX_RANK];
    QT_TRY(check_list(call, "the kernel's shape", kernel, rank, 1));
    QT_TRY(read_list(call, "strides", rank, 1, strides));
    QT_TRY(read_list(call, "pads", 2 * rank, 0, pads));
    *image = *positions;
    for (size_t index = 0; index < rank; index++) {
        qt_window_axis axis = {.positions = positions->dims[index + 2],
                               .kernel = kernel.items[index],
                               .stride = strides[index],
                               .dilation = 1};
        image->dims[index + 2] =
            axis.positions ? reach(&axis) - pads[index] - pads[rank + index] : 0;
    }
    return qt_shape_check(image, call->error);
}

static int64_t padded_extent(const qt_window_axis *axis) {
    return QT_MAX(axis->before + axis->size, reach(axis));
}

/* As a double, for it may be past every integer. */
static double padded_size(const qt_window *window) {
    const qt_window_axis *axes = window->axes;
    return (double)padded_extent(&axes[0]) * (double)padded_extent(&axes[1]) *
           (double)padded_extent(&axes[2]);
}

static qt_status check_padding(qt_call *call, const qt_window *window, int64_t planes) {
    double ample = 64 * (double)(window->size + window->positions);
    if ((padded_size(window) - ample) * (double)planes > 0x1p26 ||
        (double)window->taps - ample > 0x1p16) {
        return QT_REFUSE(call, "the padding is far larger than both the input and the output");
    }
    return QT_OK;
}

qt_status qt_window_check_work(qt_call *call, const qt_window *window, double planes,
                               double elements) {
    if (planes == 0 || !window->positions) {
        return QT_OK;
    }
    QT_TRY(check_padding(call, window, 1));
    double each = padded_size(window) + (double)window->taps * (double)window->positions;
    return qt_call_check_work(call, planes * each, elements);
}

static qt_shape shape_of(const qt_window *window, int64_t batch, int64_t channels, bool of_image) {
    qt_shape shape = QT_SHAPE(batch, channels);
    for (int axis = QT_WINDOW_AXES - window->rank; axis < QT_WINDOW_AXES; axis++) {
        shape.dims[shape.rank++] =
            of_image ? window->axes[axis].size : window->axes[axis].positions;
    }
    return shape;
}

qt_shape qt_positions_shape(const qt_window *window, int64_t batch, int64_t channels) {
    return shape_of(window, batch, channels, false);
}

qt_shape qt_image_shape(const qt_window *window, int64_t batch, int64_t channels) {
    return shape_of(window, batch, channels, true);
}

/* Each of the offsets, followed by `count - 1` more that are `step` apart. */
static qt_ints spread(qt_arena *arena, qt_ints offsets, int64_t count, int64_t step) {
    int64_t *items = qt_arena_buffer(arena, offsets.count * (size_t)count, sizeof *items);
    int64_t *next = items;
    for (size_t index = 0; index < offsets.count; index++) {
        for (int64_t along = 0; along < count; along++) {
            *next++ = offsets.items[index] + along * step;
        }
    }
    return (qt_ints){items, offsets.count * (size_t)count};
}

/* An idle last axis, as in [batch, channels, time, 1], would leave one element to each vector. */
static qt_window with_long_lines(qt_window window) {
    for (int moved = 1; moved < window.rank; moved++) {
        qt_window_axis last = window.axes[2];
        if (last.size == 1 && last.positions == 1 && last.kernel == 1 && !last.before) {
            memmove(&window.axes[1], &window.axes[0], 2 * sizeof last);
            window.axes[0] = last;
        }
    }
    return window;
}

qt_status qt_padding_create(qt_call *call, const qt_window *window, int64_t planes,
                            qt_padding *padding) {
    *padding = (qt_padding){with_long_lines(*window), .planes = planes};
    const qt_window_axis *axes = padding->window.axes;
    int64_t *extents = padding->extents;
    int64_t held = QT_MAX(planes, 1);
    QT_TRY(check_padding(call, window, held));
    padding->size = (int64_t)padded_size(window);
    QT_TRY(qt_memory_check((size_t)held, (size_t)padding->size * sizeof(float), call->error));
    padding->width = axes[2].positions;
    padding->stride = axes[2].stride;
    qt_ints origin = {&(int64_t){0}, 1};
    qt_ints lines = origin;
    qt_ints taps = spread(call->scratch, origin, planes, padding->size);
    int64_t step = padding->size;
    for (int axis = 0; axis < QT_WINDOW_AXES; axis++) {
        extents[axis] = padded_extent(&axes[axis]);
        step /= extents[axis];
        /* A setting may be any size where it is never applied. */
        taps = spread(call->scratch, taps, axes[axis].kernel,
                      QT_MIN(axes[axis].dilation, extents[axis]) * step);
        if (axis < QT_WINDOW_AXES - 1) {
            lines = spread(call->scratch, lines, axes[axis].positions,
                           QT_MIN(axes[axis].stride, extents[axis]) * step);
        }
    }
    padding->lines = (int64_t)lines.count;
    padding->line_offsets = lines.items;
    padding->tap_offsets = taps.items;
    return QT_OK;
}

const int64_t *qt_padding_positions(const qt_padding *padding, qt_arena *arena) {
    qt_ints lines = {padding->line_offsets, (size_t)padding->lines};
    return spread(arena, lines, padding->width, padding->stride).items;
}

static void fill_floats(float *values, int64_t count, float fill) {
    if (fill == 0) {
        memset(values, 0, (size_t)count * sizeof *values);
        return;
    }
    for (int64_t index = 0; index < count; index++) {
        values[index] = fill;
    }
}

float **qt_padding_buffers(const qt_padding *padding, float fill, int64_t tasks, qt_arena *arena) {
    int64_t count = padding->planes * padding->size + QT_SLIDE_OVERRUN;
    int workers = tasks > 1 ? qt_threads_available() : 1;
    float **buffers = QT_NEW_ARRAY(arena, float *, (size_t)workers);
    for (int worker = 0; worker < workers; worker++) {
        buffers[worker] = qt_arena_buffer(arena, (size_t)count, sizeof(float));
        fill_floats(buffers[worker], count, fill);
    }
    return buffers;
}

/* Where the image's own elements start in one layer of a padded plane. */
static int64_t inside(const qt_padding *padding, int64_t layer) {
    const qt_window_axis *axes = padding->window.axes;
    int64_t line = (layer + axes[0].before) * padding->extents[1] + axes[1].before;
    return line * padding->extents[2] + axes[2].before;
}

static void pad_bytes(const qt_padding *padding, const uint8_t *plane, uint8_t *padded) {
    const qt_window_axis *axes = padding->window.axes;
    for (int64_t layer = 0; layer < axes[0].size; layer++) {
        uint8_t *to = padded + inside(padding, layer);
        for (int64_t line = 0; line < axes[1].size; line++, plane += axes[2].size) {
            memcpy(to + line * padding->extents[2], plane, (size_t)axes[2].size);
        }
    }
}

void qt_pad(const qt_padding *padding, const void *plane, size_t element_size, void *padded) {
    if (element_size == 1) {
        pad_bytes(padding, plane, padded);
        return;
    }
    const qt_window_axis *axes = padding->window.axes;
    int64_t words = (int64_t)(element_size / sizeof(float));
    int64_t width = axes[2].size * words;
    for (int64_t layer = 0; layer < axes[0].size; layer++) {
        qt_kernels()->copy((const float *)plane + layer * axes[1].size * width, width, axes[1].size,
                           width, (float *)padded + inside(padding, layer) * words,
                           padding->extents[2] * words);
    }
}

void qt_pad_planes(const qt_padding *padding, const float *planes, float *padded) {
    for (int64_t plane = 0; plane < padding->planes; plane++) {
        qt_pad(padding, planes + plane * padding->window.size, sizeof *planes,
               padded + plane * padding->size);
    }
}

qt_slide qt_padding_slide(const qt_padding *padding, const float *padded) {
    return (qt_slide){.input = padded,
                      .line_offsets = padding->line_offsets,
                      .tap_offsets = padding->tap_offsets,
                      .lines = padding->lines,
                      .taps = padding->planes * padding->window.taps,
                      .width = padding->width,
                      .stride = padding->stride};
}

void qt_scatter_windows(const qt_padding *padding, const float *columns, float start, float *padded,
                        float *plane) {
    fill_floats(padded, padding->size, start);
    for (int64_t tap = 0; tap < padding->window.taps; tap++) {
        for (int64_t line = 0; line < padding->lines; line++, columns += padding->width) {
            float *target = padded + padding->line_offsets[line] + padding->tap_offsets[tap];
            for (int64_t x = 0; x < padding->width; x++) {
                target[x * padding->stride] += columns[x];
            }
        }
    }
    const qt_window_axis *axes = padding->window.axes;
    for (int64_t layer = 0; layer < axes[0].size; layer++) {
        qt_kernels()->copy(padded + inside(padding, layer), padding->extents[2], axes[1].size,
                           axes[2].size, plane + layer * axes[1].size * axes[2].size, axes[2].size);
    }
}
