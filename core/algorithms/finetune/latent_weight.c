/* A latent weight has real codes. The gradient g of its values passes straight through rounding:
 *
 *     values = scale (round(codes) - zero)      d codes = g scale      d log(scale) = sum(g values)
 *
 * After Bengio, Leonard and Courville, "Estimating or Propagating Gradients Through Stochastic
 * Neurons for Conditional Computation", 2013. The scales are learned as in Esser and others,
 * "Learned Step Size Quantization", 2020, but what is held is the codes and not the float weights,
 * so a scale moves without changing any code. A pull towards the nearest integer settles them.
 *
 * Coarse codes that were chosen together make up for one another. The gradient of one batch is
 * mostly chance, so it flips them at random, and they soon have the error of stochastic rounding:
 * 2 to 3 dB more in each of MiniLM's layers at 2 bits. Those stay as they are. */
#include "core/algorithms/finetune/latent_weight.h"

#include "core/calib/observers/observer.h"
#include "core/gradient/descent.h"
#include "core/gradient/gradient.h"
#include "core/graph/constant.h"
#include "core/kernels/rows.h"
#include "core/kernels/work.h"

#include <math.h>

enum {
    MAX_SCALES = 1 << 24, /* that a float32 can number */
    TASK_ELEMENTS = 1 << 14,
    CHUNK = 1024,
    FINE_STEPS = 100, /* a grid with so many has codes that can move as real numbers do */
};

/* How far from its integer a code may start. */
static const float LEAN = 0.49F;
/* A sum with this has no bits left for a fraction. */
static const float ROUNDER = 0x1.8p23F;

/* Neighbouring elements that have one scale, or else consecutive ones. */
typedef struct {
    int64_t first;
    int32_t count;
    int32_t scale;
    bool varies;
} run;

/* Everything is in the order that the model stores, so no step has to move elements. The scales are
 * numbered as they first appear there. */
struct qt_latent_weight {
    qt_weight *weight;
    qt_tensor *codes; /* float32 */
    int64_t count;
    float magnitude; /* the root mean square of the codes, less their zero points */
    bool was_nearest;
    QT_VEC(run) runs;
    qt_positions tasks; /* the run at which each starts, and then the end */
    int64_t scale_count;
    int32_t *numbers; /* by the place of a scale in the encoding */
    float *scales;
    float *zeros;
    qt_momentum code_momentum; /* none if the codes stay */
    qt_momentum scale_momentum;
};

bool qt_weight_can_learn(const qt_weight *weight) {
    return qt_is_integer(weight->encoding.dtype) && weight->value->uses.count == 1 &&
           qt_tensor_count(&weight->codes) &&
           qt_tensor_count(&weight->encoding.scales) <= MAX_SCALES;
}

static float nearest(float code) {
    return (code + ROUNDER) - ROUNDER;
}

static qt_scaling scaling_of(const qt_latent_weight *latent, run part) {
    return (qt_scaling){latent->scales + part.scale, latent->zeros + part.scale, part.varies};
}

/* For each stored element, the place of its scale: what codes of 1 stand for, if the scales are
 * their own places. */
static qt_status find_scale_places(const qt_weight *weight, qt_tensor *places, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_tensor *ones = qt_arena_tensors(&scratch, 1);
    qt_tensor *scales = qt_arena_tensors(&scratch, 1);
    qt_tensor *arranged = qt_arena_tensors(&scratch, 1);
    QT_TRY(qt_tensor_create(ones, QT_UINT8, weight->codes.shape, error));
    memset(ones->data, 1, qt_tensor_bytes(ones));
    QT_TRY(qt_tensor_create(scales, QT_FLOAT32, weight->encoding.scales.shape, error));
    for (int64_t index = 0, count = qt_tensor_count(scales); index < count; index++) {
        ((float *)scales->data)[index] = (float)index;
    }
    qt_encoding encoding = qt_unit_encoding(QT_UINT8);
    encoding.axis = weight->encoding.axis;
    encoding.block = weight->encoding.block;
    encoding.scales = *scales;
    QT_TRY(qt_dequantize(ones, &encoding, arranged, error));
    return qt_weight_as_stored(weight, arranged, places, error);
}

static void find_runs(qt_arena *arena, qt_latent_weight *latent, const float *places) {
    memset(latent->numbers, -1, (size_t)latent->scale_count * sizeof *latent->numbers);
    int32_t next = 0;
    run part = {0};
    for (int64_t index = 0; index < latent->count; index++) {
        int32_t *number = &latent->numbers[(int32_t)places[index]];
        *number = *number < 0 ? next++ : *number;
        part.varies |= part.count == 1 && *number == part.scale + 1;
        if (part.count == CHUNK || *number != part.scale + (part.varies ? part.count : 0)) {
            QT_PUSH(arena, latent->runs, part);
            part = (run){index, 0, *number};
        }
        part.count++;
    }
    QT_PUSH(arena, latent->runs, part);
    for (size_t index = 0; index < latent->runs.count; index++) {
        if (latent->runs.items[index].first >= (int64_t)latent->tasks.count * TASK_ELEMENTS) {
            QT_PUSH(arena, latent->tasks, index);
        }
    }
    QT_PUSH(arena, latent->tasks, latent->runs.count);
}

/* Nearest codes start where their float weights lie, and others squarely on their integers. */
static qt_status lean_codes(qt_latent_weight *latent, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_tensor *floats = qt_arena_tensors(&scratch, 1);
    QT_TRY(qt_constant_elements(latent->weight->value, floats, error));
    const qt_encoding *encoding = &latent->weight->encoding;
    float *codes = latent->codes->data;
    float *rests = qt_arena_buffer(&scratch, (size_t)latent->count, sizeof *rests);
    qt_load_floats(floats, 0, latent->count, rests);
    for (size_t index = 0; index < latent->runs.count; index++) {
        run part = latent->runs.items[index];
        for (int64_t at = part.first; at < part.first + part.count; at++) {
            int64_t scale = part.scale + (part.varies ? at - part.first : 0);
            float exact = rests[at] / latent->scales[scale] + latent->zeros[scale];
            float rest =
                QT_CLAMP(exact, (float)encoding->lowest, (float)encoding->highest) - codes[at];
            if (!(fabsf(rest) <= 1 - LEAN)) {
                return QT_OK;
            }
            rests[at] = QT_CLAMP(rest, -LEAN, LEAN);
        }
    }
    qt_row_add(rests, 1, codes, latent->count);
    latent->was_nearest = true;
    return QT_OK;
}

static float magnitude_of(const qt_latent_weight *latent) {
    double squares = 0;
    for (size_t index = 0; index < latent->runs.count; index++) {
        run part = latent->runs.items[index];
        float steps[CHUNK];
        qt_kernels()->combine(QT_SUBTRACT, (float *)latent->codes->data + part.first, 1,
                              latent->zeros + part.scale, part.varies, steps, part.count);
        squares += qt_row_squares(steps, 0, part.count);
    }
    return (float)sqrt(squares / (double)latent->count);
}

qt_status qt_latent_weight_create(qt_arena *arena, qt_weight *weight, bool learns_codes,
                                  qt_latent_weight **created, qt_error *error) {
    QT_ASSERT(qt_weight_can_learn(weight));
    const qt_encoding *encoding = &weight->encoding;
    int64_t scale_count = qt_tensor_count(&encoding->scales);
    qt_latent_weight *latent = *created = QT_NEW(arena, qt_latent_weight);
    *latent = (qt_latent_weight){.weight = weight,
                                 .codes = qt_arena_tensors(arena, 1),
                                 .count = qt_tensor_count(&weight->codes),
                                 .scale_count = scale_count,
                                 .numbers = QT_NEW_ARRAY(arena, int32_t, (size_t)scale_count),
                                 .scales = QT_NEW_ARRAY(arena, float, (size_t)scale_count),
                                 .zeros = QT_NEW_ARRAY(arena, float, (size_t)scale_count),
                                 .scale_momentum = qt_momentum_create(arena, scale_count)};
    QT_SCRATCH(scratch);
    qt_tensor *places = qt_arena_tensors(&scratch, 1);
    qt_tensor *codes = qt_arena_tensors(&scratch, 1);
    QT_TRY(find_scale_places(weight, places, error));
    find_runs(arena, latent, places->data);
    for (int64_t place = 0; place < scale_count; place++) {
        latent->scales[latent->numbers[place]] = ((const float *)encoding->scales.data)[place];
        latent->zeros[latent->numbers[place]] =
            encoding->zero_points.data ? (float)qt_tensor_double(&encoding->zero_points, place) : 0;
    }
    QT_TRY(qt_tensor_create(codes, QT_FLOAT32, weight->codes.shape, error));
    qt_load_numbers(&weight->codes, 0, latent->count, codes->data);
    QT_TRY(qt_weight_as_stored(weight, codes, latent->codes, error));
    qt_tensor_release(codes);
    latent->magnitude = magnitude_of(latent);
    QT_TRY(learns_codes ? lean_codes(latent, error) : QT_OK);
    if (learns_codes &&
        (latent->was_nearest || encoding->highest - encoding->lowest >= FINE_STEPS)) {
        latent->code_momentum = qt_momentum_create(arena, latent->count);
    } else {
        qt_tensor_hold(latent->codes);
    }
    return QT_OK;
}

typedef struct {
    const qt_latent_weight *latent;
    float *values;
    const float *gradient;
    float rate;
    float pull;
} weight_job;

static void decode_runs(void *context, size_t task, int worker) {
    (void)worker;
    const weight_job *job = context;
    const qt_latent_weight *latent = job->latent;
    for (size_t index = latent->tasks.items[task]; index < latent->tasks.items[task + 1]; index++) {
        run part = latent->runs.items[index];
        const float *codes = (const float *)latent->codes->data + part.first;
        float *values = job->values + part.first;
        if (latent->code_momentum.means) {
            qt_row_affine(codes, -ROUNDER, 1, -ROUNDER, values, part.count);
            codes = values;
        }
        qt_kernels()->dequantize(codes, part.count, scaling_of(latent, part), values);
    }
}

qt_status qt_latent_weight_values(const qt_latent_weight *latent, qt_tensor *values,
                                  qt_error *error) {
    QT_TRY(qt_tensor_create(values, QT_FLOAT32, latent->codes->shape, error));
    qt_share_work((int64_t)latent->tasks.count - 1, QT_ELEMENT_WORK * (double)latent->count,
                  decode_runs, &(weight_job){latent, values->data});
    qt_tensor_evict(latent->codes);
    return QT_OK;
}

/* Adam takes no notice of a steady factor, so the gradient of the values serves for the codes. */
static void descend_codes(void *context, size_t task, int worker) {
    (void)worker;
    const weight_job *job = context;
    const qt_latent_weight *latent = job->latent;
    int64_t first = (int64_t)task * TASK_ELEMENTS;
    int64_t count = QT_MIN(TASK_ELEMENTS, latent->count - first);
    float *codes = (float *)latent->codes->data + first;
    qt_adam(latent->code_momentum, first, count, job->rate, job->gradient + first, codes);
    qt_kernels()->clamp(codes, (float)latent->weight->encoding.lowest,
                        (float)latent->weight->encoding.highest, codes, count);
    float pull = job->pull;
    for (int64_t index = 0; index < count; index++) {
        float rest = codes[index] - nearest(codes[index]);
        codes[index] -= QT_CLAMP(rest, -pull, pull);
    }
}

static void descend_scales(qt_latent_weight *latent, float rate, const float *values,
                           const float *gradient) {
    QT_SCRATCH(scratch);
    float *by_scale = QT_NEW_ARRAY(&scratch, float, (size_t)latent->scale_count);
    for (size_t index = 0; index < latent->runs.count; index++) {
        run part = latent->runs.items[index];
        const float *own = values + part.first;
        const float *from = gradient + part.first;
        float *restrict sums = by_scale + part.scale;
        if (!part.varies) {
            *sums += (float)qt_row_dot(own, from, part.count);
            continue;
        }
        for (int32_t at = 0; at < part.count; at++) {
            sums[at] += own[at] * from[at];
        }
    }
    float *factors = qt_arena_buffer(&scratch, (size_t)latent->scale_count, sizeof *factors);
    qt_row_fill(1, factors, latent->scale_count);
    qt_adam(latent->scale_momentum, 0, latent->scale_count, rate, by_scale, factors);
    qt_row_multiply(factors, latent->scales, latent->scale_count);
}

void qt_latent_weight_step(qt_latent_weight *latent, qt_weight_rates rates, const float *values,
                           const float *gradient) {
    descend_scales(latent, latent->weight->encoding.block ? rates.group_scales : rates.scales,
                   values, gradient);
    if (latent->code_momentum.means) {
        float rate =
            fmaxf(rates.codes * latent->magnitude, latent->was_nearest ? rates.nearest_codes : 0);
        qt_share_work(qt_divide_up(latent->count, TASK_ELEMENTS),
                      4.0 * QT_ELEMENT_WORK * (double)latent->count, descend_codes,
                      &(weight_job){latent, .gradient = gradient, rate, rate * rates.pull});
    }
}

qt_status qt_latent_weight_store(const qt_latent_weight *latent, qt_error *error) {
    qt_weight *weight = latent->weight;
    qt_tensor scales = {0};
    QT_TRY(qt_tensor_create(&scales, QT_FLOAT32, weight->encoding.scales.shape, error));
    for (int64_t place = 0; place < latent->scale_count; place++) {
        ((float *)scales.data)[place] =
            qt_stored_scale(&weight->grid, latent->scales[latent->numbers[place]]);
    }
    qt_tensor_replace(&weight->encoding.scales, scales);
    if (!latent->code_momentum.means) {
        return QT_OK;
    }
    QT_SCRATCH(scratch);
    qt_tensor *arranged = qt_arena_tensors(&scratch, 1);
    qt_value carrier = {.constant = *latent->codes};
    qt_weight copy = *weight;
    copy.value = &carrier;
    QT_TRY(qt_weight_values(&copy, arranged, error));
    qt_encoding unit = qt_unit_encoding(weight->encoding.dtype);
    qt_tensor codes = {0};
    QT_TRY(qt_quantize(arranged, &unit, &codes, error));
    qt_tensor_hold(&codes);
    qt_tensor_replace(&weight->codes, codes);
    return QT_OK;
}
