/* Images and sounds are shifted and stretched, and images mirrored. Half of the images then get a
 * patch of another, as in Yun and others, "CutMix", 2019, and half of the other floats are blended
 * with another's, as in Zhang and others, "mixup", 2018. Images get another light, and sounds
 * are made quieter. Token ids are spliced from short spans. No number leaves the range that the
 * samples have. */
#include "core/sim/augment.h"

#include "core/base/checked.h"
#include "core/base/hash.h"
#include "core/calib/stats/ranges.h"
#include "core/kernels/rows.h"
#include "core/tensor/cast.h"

#include <math.h>

enum {
    MOST_COLOURS = 4,
    SHORTEST_SIDE = 16,
    SHORTEST_SOUND = 4096,
    FEWEST_BLENDED = 8, /* fewer numbers are likely to be settings, such as an image's size */
    SPAN = 16,          /* tokens, on average */
};

static const float MOST_STRETCH = 0.3F;
static const float MOST_SHIFT = 0.25F; /* of an axis */
static const float MOST_CONTRAST = 0.4F;
static const float MOST_LIGHT = 0.15F; /* of the range */
static const float MOST_FADE = 0.75F;
static const float NEW_TOKENS = 0.2F;

static uint64_t draw(uint64_t *state, uint64_t count) {
    *state = qt_hash_number(*state, 0);
    return *state % count;
}

/* From 0 up to 1. */
static float draw_share(uint64_t *state) {
    return (float)draw(state, 1 << 24) / (1 << 24);
}

/* A tensor as [outer, height, width, inner]. A sound has a height of 1. */
typedef struct {
    int64_t outer;
    int64_t height;
    int64_t width; /* 0 if it is neither an image nor a sound */
    int64_t inner;
} picture_layout;

static picture_layout geometry_of(const qt_shape *shape) {
    const int64_t *dims = shape->dims;
    for (int first = 2; shape->rank == 4 && first >= 1; first--) {
        if (dims[first == 2 ? 1 : 3] <= MOST_COLOURS &&
            QT_MIN(dims[first], dims[first + 1]) >= SHORTEST_SIDE) {
            return (picture_layout){qt_shape_product(shape, 0, first), dims[first], dims[first + 1],
                                    qt_shape_product(shape, first + 2, 4)};
        }
    }
    for (int axis = 1; axis < shape->rank; axis++) {
        if (dims[axis] >= SHORTEST_SOUND &&
            qt_shape_product(shape, 1, shape->rank) <= 2 * dims[axis]) {
            return (picture_layout){qt_shape_product(shape, 0, axis), 1, dims[axis],
                                    qt_shape_product(shape, axis + 1, shape->rank)};
        }
    }
    return (picture_layout){0};
}

/* Resamples [outer, size, inner] along its middle axis, about a random centre, with the edges
 * reflected. */
static float *resample(qt_arena *arena, const float *x, const int64_t dims[3], float step,
                       uint64_t *state) {
    int64_t size = dims[1];
    int64_t inner = dims[2];
    float *y = qt_arena_buffer(arena, (size_t)(dims[0] * size * inner), sizeof *y);
    int64_t middle = size / 2;
    double centre = rintf((float)size * (0.5F + MOST_SHIFT * (2 * draw_share(state) - 1)));
    double last = (double)(size - 1);
    for (int64_t place = 0; place < size; place++) {
        double source = last - fabs(last - fabs(centre + (double)(place - middle) * step));
        int64_t before = QT_CLAMP((int64_t)source, 0, size - 2);
        float share = (float)(source - (double)before);
        for (int64_t line = 0; line < dims[0]; line++) {
            const float *pair = x + (line * size + before) * inner;
            float *to = y + (line * size + place) * inner;
            for (int64_t index = 0; index < inner; index++) {
                to[index] = (1 - share) * pair[index] + share * pair[inner + index];
            }
        }
    }
    return y;
}

static float *warp(qt_arena *arena, const qt_tensor *tensor, picture_layout form, uint64_t *state) {
    int64_t count = qt_tensor_count(tensor);
    float *x = qt_arena_buffer(arena, (size_t)count, sizeof *x);
    qt_load_floats(tensor, 0, count, x);
    float step = draw(state, 2) ? 1 : 1 + MOST_STRETCH * (2 * draw_share(state) - 1);
    if (form.height > 1) {
        x = resample(arena, x, (int64_t[]){form.outer, form.height, form.width * form.inner}, step,
                     state);
        step = draw(state, 2) ? step : -step;
    }
    int64_t lines[] = {form.outer * form.height, form.width, form.inner};
    return form.width ? resample(arena, x, lines, step, state) : x;
}

static void paste_patch(const float *from, picture_layout form, uint64_t *state, float *to) {
    float side = 0.4F + 0.4F * draw_share(state);
    int64_t height = (int64_t)(side * (float)form.height);
    int64_t width = (int64_t)(side * (float)form.width);
    int64_t top = (int64_t)(draw_share(state) * (float)(form.height - height));
    int64_t left = (int64_t)(draw_share(state) * (float)(form.width - width));
    for (int64_t line = 0; line < form.outer * height; line++) {
        int64_t row = line / height * form.height + top + line % height;
        int64_t start = (row * form.width + left) * form.inner;
        memcpy(to + start, from + start, (size_t)(width * form.inner) * sizeof *to);
    }
}

/* Changes the contrast about the middle of its range, and then the brightness of each colour. */
static void relight(float *x, picture_layout form, int64_t count, uint64_t *state) {
    qt_range range = QT_EMPTY_RANGE;
    qt_finite_range(x, count, -INFINITY, &range.min, &range.max, &(int64_t){0});
    float width = range.max - range.min;
    float middle = range.min + width / 2;
    float contrast = 1 + MOST_CONTRAST * (2 * draw_share(state) - 1);
    float brightness = 2 * draw_share(state) - 1;
    int64_t pixels = form.height * form.width;
    for (int64_t plane = 0; width > 0 && plane < form.outer * form.inner; plane++) {
        float light = middle + MOST_LIGHT * width * (brightness + draw_share(state) - 0.5F);
        float *colour = x + plane / form.inner * pixels * form.inner + plane % form.inner;
        for (int64_t at = 0; at < pixels * form.inner; at += form.inner) {
            float lit = (colour[at] - middle) * contrast + light;
            colour[at] = QT_CLAMP(lit, range.min, range.max);
        }
    }
}

/* All the inputs of a batch get one seed, so that they stay in step. */
static void vary_floats(const qt_tensor *own, const qt_tensor *other, uint64_t state,
                        qt_tensor *result) {
    QT_SCRATCH(scratch);
    int64_t count = qt_tensor_count(own);
    picture_layout form = geometry_of(&own->shape);
    bool mixes = draw(&state, 2) && qt_shape_equal(&own->shape, &other->shape);
    float share = draw_share(&state) / 2;
    float *numbers = warp(&scratch, own, form, &state);
    if (mixes && form.height > 1) {
        paste_patch(warp(&scratch, other, form, &state), form, &state, numbers);
    } else if (mixes) {
        qt_row_affine(numbers, 0, 1 - share, 0, numbers, count);
        qt_row_add(warp(&scratch, other, form, &state), share, numbers, count);
    }
    if (form.height > 1) {
        relight(numbers, form, count, &state);
    } else if (form.width) {
        qt_row_affine(numbers, 0, 1 - MOST_FADE * draw_share(&state), 0, numbers, count);
    }
    qt_store_floats(result, 0, count, numbers);
}

/* Vocabularies are roughly in order of frequency, so an id a little below a seen one is about as
 * common, and is sure to exist. Each sequence keeps its first token, which models treat apart. */
static void splice_tokens(qt_split split, size_t input, const qt_tensor *own, uint64_t state,
                          qt_tensor *result) {
    const qt_tensor *source = own;
    int64_t length = own->shape.dims[own->shape.rank - 1];
    for (int64_t index = 0, place = 0; index < qt_tensor_count(own); index++, place++) {
        if (index % length == 0) {
            source = own;
            place = index;
        } else if (place >= qt_tensor_count(source) || !draw(&state, SPAN)) {
            source = &split.batches[draw(&state, split.train_count)].inputs[input];
            source = qt_tensor_count(source) ? source : own;
            place = (int64_t)draw(&state, (uint64_t)qt_tensor_count(source));
        }
        int64_t id = qt_tensor_integer(source, place);
        if (index % length && id > 0 && draw_share(&state) < NEW_TOKENS) {
            id -= (int64_t)draw(&state, (uint64_t)id / 4 + 1);
        }
        qt_store_integers(result, index, 1, &id);
    }
}

qt_status qt_augment(qt_arena *arena, const qt_graph *graph, qt_split split, uint64_t seed,
                     qt_batch *batch, qt_error *error) {
    uint64_t state = qt_hash_number(0, seed);
    const qt_batch *own = &split.batches[seed % split.train_count];
    const qt_batch *other = &split.batches[draw(&state, split.train_count)];
    qt_values inputs = qt_graph_data_inputs(arena, graph);
    qt_tensor *tensors = qt_arena_tensors(arena, inputs.count);
    *batch = (qt_batch){.inputs = tensors, .input_count = inputs.count};
    for (size_t index = 0; index < inputs.count; index++) {
        const qt_tensor *given = &own->inputs[index];
        const char *name = inputs.items[index]->name;
        bool is_text = qt_equal(name, "input_ids") && qt_is_integer(given->dtype);
        bool is_signal = qt_is_quantizable(given->dtype) && !qt_equal(name, "attention_mask");
        if (qt_tensor_count(given) < FEWEST_BLENDED || !(is_text || is_signal)) {
            tensors[index] = qt_tensor_share(given);
            continue;
        }
        QT_TRY(qt_tensor_create(&tensors[index], given->dtype, given->shape, error));
        if (is_text) {
            splice_tokens(split, index, given, state, &tensors[index]);
        } else {
            vary_floats(given, &other->inputs[index], state, &tensors[index]);
        }
        qt_tensor_evict(given);
        qt_tensor_evict(&other->inputs[index]);
    }
    return QT_OK;
}

qt_status qt_sim_augment(qt_arena *arena, const qt_sim_state *sim, size_t train_count,
                         qt_sim_state *augmented, qt_error *error) {
    qt_split own = sim->evaluator->split;
    *augmented = *sim;
    if (train_count <= own.train_count) {
        return QT_OK;
    }
    size_t validation_count = own.count - own.train_count;
    qt_batch *batches = QT_NEW_ARRAY(arena, qt_batch, train_count + validation_count);
    memcpy(batches, own.batches, own.train_count * sizeof *batches);
    memcpy(batches + train_count, own.batches + own.train_count,
           validation_count * sizeof *batches);
    for (size_t index = own.train_count; index < train_count; index++) {
        QT_TRY(qt_augment(arena, sim->plan->model->graph, own, index, &batches[index], error));
        for (size_t input = 0; input < batches[index].input_count; input++) {
            qt_tensor_hold((qt_tensor *)&batches[index].inputs[input]);
        }
    }
    qt_evaluator *evaluator = qt_arena_copy(arena, sim->evaluator, 1, sizeof *evaluator);
    evaluator->split =
        (qt_split){batches, train_count + validation_count, train_count, own.is_held_out};
    augmented->evaluator = evaluator;
    return QT_OK;
}
