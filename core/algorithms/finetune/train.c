#include "core/algorithms/finetune/train.h"

#include "core/algorithms/peaks.h"
#include "core/base/progress.h"
#include "core/calib/choose.h"
#include "core/calib/stats/ranges.h"
#include "core/kernels/rows.h"

#include <math.h>

/* In steps of the scale. Nearest codes have to cross a half, however little noise there is. */
static const float NEAREST_CODES_RATE = 0.015F;
/* The pull on codes, as a share of their rate, grows to this. It stops their oscillation. */
static const float LAST_PULL = 0.6F;
/* Adam's first steps go the whole way on any gradient, so the rates rise over this share. */
static const float WARM_UP = 0.05F;

/* The scales of groups are many, and each does little. They may move faster by the root of how many
 * rows of outputs a step learns from. With 128 tokens, this factor gains distilgpt2 1 dB in 48
 * steps at 2 bits, and three times as much loses. With one photo's classes, it costs ResNet-18 2
 * dB. */
static const double MOST_GROUP_FACTOR = 16;

/* Of a weight or a bias. */
typedef struct {
    float noise;       /* in the layer's result, at first: its root mean square */
    float noise_share; /* of that result */
    qt_momentum momentum;
} parameter;

typedef struct {
    qt_arena *arena;
    qt_training_block *block;
    const qt_schedule *schedule;
    parameter *parameters;      /* by slot */
    qt_momentum range_momentum; /* by range and end */
    float pace;                 /* of this step, as a share of the rates */
    float pull;
    float group_factor; /* on the rate of groups' scales */
} training;

static float group_factor_for(const qt_block_loss *loss, const qt_tape_run *run) {
    const qt_shape *shape = &run->values[loss->terms.items[0].slot].shape;
    double rows = (double)qt_shape_product(shape, 0, QT_MAX(shape->rank - 1, 0));
    return (float)fmin(sqrt(2 * rows), MOST_GROUP_FACTOR);
}

/* One batch tells how far each layer's numbers may have to go. */
static qt_status measure_noise(training *work, qt_error *error) {
    const qt_tape *tape = &work->block->tape;
    QT_SCRATCH(scratch);
    qt_tape_run float_run;
    qt_tape_run quantized_run;
    QT_TRY(qt_block_run(&scratch, work->block, 0, false, &float_run, error));
    QT_TRY(qt_block_run(&scratch, work->block, 0, true, &quantized_run, error));
    work->group_factor = group_factor_for(&work->block->loss, &float_run);
    for (size_t index = 0; index < tape->slots.count; index++) {
        const qt_slot *slot = &tape->slots.items[index];
        parameter *item = &work->parameters[index];
        if (slot->bias_of) {
            item->momentum = qt_momentum_create(work->arena, qt_tensor_count(slot->constants));
        }
        const qt_tensor *wanted = &float_run.values[slot->result];
        const qt_tensor *given = &quantized_run.values[slot->result];
        if (!(slot->bias_of || slot->latent) || !qt_shape_equal(&wanted->shape, &given->shape)) {
            continue;
        }
        int64_t count = qt_tensor_count(wanted);
        qt_tensor misses = qt_tensor_from(QT_FLOAT32, given->shape, given->data);
        qt_row_add(wanted->data, -1, misses.data, count);
        double noise = qt_row_squares(misses.data, 0, count);
        qt_tensor_release(&misses);
        if (isnormal(noise)) {
            item->noise = (float)sqrt(noise / (double)count);
            item->noise_share =
                (float)sqrt(noise / (noise + qt_row_squares(wanted->data, 0, count)));
        }
    }
    return QT_OK;
}

static void descend(void *context, size_t place, const qt_tensor *value, const float *gradient) {
    const training *work = context;
    const qt_slot *slot = &work->block->tape.slots.items[place];
    const parameter *item = &work->parameters[place];
    qt_rates rates = work->schedule->rates;
    if (slot->latent) {
        float pace = work->pace * item->noise_share;
        qt_weight_rates moves = {pace * rates.codes, work->pace * NEAREST_CODES_RATE, work->pull,
                                 pace * rates.weight_scales,
                                 pace * rates.weight_scales * work->group_factor};
        qt_latent_weight_step(slot->latent, moves, value->data, gradient);
    } else if (slot->bias_of) {
        qt_adam(item->momentum, 0, qt_tensor_count(value), work->pace * rates.biases * item->noise,
                gradient, value->data);
    }
}

/* A model's inputs keep their ranges, since they often lie on a grid already, which no gradient
 * sees. A target that quantizes everywhere prescribes some ranges. */
static bool is_free(const training *work, const qt_tape_range *range) {
    const qt_activation_quantizer *owner = range->scale_owner;
    return qt_activation_needs_data(owner) && qt_is_integer(owner->spec.dtype) &&
           owner->value->producer && qt_range_reach(owner->range) > 0 &&
           range->reads == work->schedule->reads[owner->value->id] &&
           work->block->tape.plan->qconfig->target.placement != QT_PLACE_EVERYWHERE;
}

/* Moving an end changes what is clipped there, and the rounding errors of all the rest, as in
 * Bhalgat and others, "LSQ+", 2020. No end goes past a Clip's bound. Without `clip_peaks`, none
 * clips more of what was seen: a few batches cannot tell what the rarest values are worth. */
static void descend_range(const training *work, size_t index) {
    qt_tape_range *range = work->block->tape.ranges.items[index];
    const qt_activation_quantizer *owner = range->scale_owner;
    qt_range ends = qt_range_with_zero(range->learned.range);
    if (owner->spec.symmetric) {
        ends = (qt_range){-qt_range_reach(ends), qt_range_reach(ends)};
    }
    double by_width = range->sums.rounding / ((double)ends.max - ends.min);
    float gradients[] = {(float)(ends.min * (range->sums.below - by_width)),
                         (float)(ends.max * (range->sums.above + by_width))};
    if (owner->spec.symmetric) {
        gradients[0] = gradients[1] += gradients[0];
    }
    float factors[] = {1, 1};
    if (isfinite(gradients[0] + gradients[1])) {
        qt_adam(work->range_momentum, 2 * (int64_t)index, 2,
                work->pace * work->schedule->rates.ranges, gradients, factors);
    }
    ends = qt_range_clamp((qt_range){ends.min * factors[0], ends.max * factors[1]},
                          qt_range_with_zero(owner->clamp_range));
    if (qt_keeps_peaks(owner)) {
        qt_range seen = qt_range_clamp(owner->seen, qt_range_with_zero(owner->range));
        bool needs_room = qt_needs_headroom(owner, qt_pass_split(work->block->pass));
        ends = qt_range_join(ends, needs_room ? owner->range : seen);
    }
    qt_set_range(work->block->tape.plan, &range->learned, ends);
    range->sums = (qt_level_gradients){0};
}

static qt_status take_steps(training *work, qt_error *error) {
    const qt_tape *tape = &work->block->tape;
    int64_t steps = work->schedule->steps;
    for (int64_t step = 0; step < steps && !qt_time_is_up(); step++) {
        qt_progress((size_t)step, (size_t)steps);
        float done = (float)step / (float)steps;
        work->pace =
            qt_adam_correction(step) * fminf(1 - done, (float)(step + 1) / (float)steps / WARM_UP);
        work->pull = LAST_PULL * done * done;
        QT_TRY(qt_block_differentiate(work->block, (uint64_t)step, descend, work, error));
        for (size_t index = 0; index < tape->ranges.count; index++) {
            if (is_free(work, tape->ranges.items[index])) {
                descend_range(work, index);
            }
        }
    }
    return QT_OK;
}

static qt_status store(const qt_tape *tape, qt_error *error) {
    for (size_t index = 0; index < tape->slots.count; index++) {
        const qt_slot *slot = &tape->slots.items[index];
        if (slot->latent) {
            QT_TRY(qt_latent_weight_store(slot->latent, error));
        } else if (slot->bias_of) {
            qt_tensor_replace(&slot->bias_of->new_bias, qt_tensor_share(&slot->constants[1]));
        }
    }
    for (size_t index = 0; index < tape->ranges.count; index++) {
        *tape->ranges.items[index]->scale_owner = tape->ranges.items[index]->learned;
    }
    return QT_OK;
}

qt_status qt_train(qt_training_block *block, const qt_schedule *schedule, double *share,
                   qt_error *error) {
    QT_SCRATCH(arena);
    const qt_tape *tape = &block->tape;
    qt_split split = qt_pass_split(block->pass);
    qt_term_sums *sums = NULL;
    *share = 1;
    QT_TRY(qt_block_measure(&arena, block, qt_split_first_validated(split), split.count, &sums,
                            error));
    if (!qt_loss_balance(&block->loss, sums)) {
        return QT_OK;
    }
    training work = {&arena, block, schedule, QT_NEW_ARRAY(&arena, parameter, tape->slots.count),
                     qt_momentum_create(&arena, 2 * (int64_t)tape->ranges.count)};
    QT_TRY(measure_noise(&work, error));
    QT_TRY(take_steps(&work, error));
    QT_TRY(qt_block_measure(&arena, block, qt_split_first_validated(split), split.count, &sums,
                            error));
    *share = qt_loss_total(&block->loss, sums);
    return *share < 1 ? store(tape, error) : QT_OK;
}
