#include "core/tune/source_noise.h"

#include "core/base/checked.h"
#include "core/base/progress.h"
#include "core/calib/choose.h"
#include "core/calib/observers/observer.h"
#include "core/graph/constant.h"
#include "core/kernels/rows.h"
#include "core/sim/fake_quant.h"
#include "core/sim/sensitivity.h"
#include "core/tensor/cast.h"
#include "core/tune/noise_prediction.h"

#include "core/base/threads.h"
#include "core/plan/regions.h"
#include <math.h>

enum {
    DETAIL = 12, /* sources are told apart down to this part of the noise that is aimed at */
    MIN_BATCHES = 2,
    MAX_BATCHES = 16,
    LEAST_PASS = 16, /* batches that a pass counts for, however few there are */
};

/* For each pass, in multiply-adds: a small model is worth this much in any case. */
static const double LEAST_WORK = 4e9;
/* Roughly, of the error of the nearest codes. */
static const float LEFT_BY_CHOSEN_CODES = 0.5F;

/* A source's errors in one batch, where they arise. */
typedef struct {
    qt_error_stats planned;
    qt_error_stats dynamic;
} local_errors;

typedef struct {
    double dynamic_factor; /* on its noise, by the local errors */
    double by_observer;    /* NAN until measured, like the next */
    double if_dynamic;
    bool is_measured; /* at the other precisions */
} other_noises;

typedef struct {
    const qt_sim_state *sim;
    const qt_precision_space *space;
    const qt_noise_sources *sources;
    qt_profile profile;
    qt_sensitivity *sensitivity;
    qt_sensitivity_row *rows; /* by source, like the next */
    other_noises *others;
    qt_positions *sources_at; /* by value id */
    local_errors *errors;     /* by batch and source */
} source_table;

static bool has_optimized_codes(const qt_plan *plan) {
    bool is_optimized = false;
    for (size_t index = 0; index < plan->effects.count; index++) {
        const qt_effect *effect = &plan->effects.items[index];
        is_optimized |=
            effect->is_kept && (qt_equal(effect->algorithm, qt_algorithm_name(QT_GPTQ)) ||
                                qt_equal(effect->algorithm, qt_algorithm_name(QT_FINETUNE)));
    }
    return is_optimized;
}

/* Where widths are mixed, all weights are measured with the errors of 4 bits. One that now has 8
 * would otherwise hide among its neighbours, however much it has to lose. */
static double factor_when_measured(const source_table *table, const qt_noise_source *source) {
    double factor = table->space->mixes_widths
                        ? qt_weight_noise_factor(source, table->space, QT_PRECISION_WEIGHTS_4)
                        : 0;
    return factor > 0 ? factor : 1;
}

/* Optimized codes make up for errors in other layers, and would count as noise without them. So
 * the nearest codes stand in, with their errors scaled down. `errors` may be NULL. */
static qt_status fake_quantize_weight(const source_table *table, const qt_noise_source *source,
                                      qt_tensor *values, qt_error_stats *errors, qt_error *error) {
    QT_SCRATCH(scratch);
    const qt_plan *plan = table->sim->plan;
    const qt_weight *weight = source->weight;
    const qt_layer *layer = &plan->layers.items[source->users.items[0].layer];
    bool is_only_looked_up = qt_layer_is(layer, QT_EMBEDDING) && !layer->tied;
    qt_tensor *arranged = qt_arena_tensors(&scratch, 1);
    qt_tensor *original = qt_arena_tensors(&scratch, 1);
    qt_tensor *decoded = qt_arena_tensors(&scratch, 1);
    qt_tensor *stored = qt_arena_tensors(&scratch, 1);
    QT_TRY(qt_weight_values(weight, arranged, error));
    QT_TRY(qt_tensor_cast(arranged, QT_FLOAT32, original, error));
    QT_TRY(qt_fake_quantize(original, &weight->encoding, decoded, error));
    float share = has_optimized_codes(plan) && !is_only_looked_up ? LEFT_BY_CHOSEN_CODES : 1;
    share *= (float)sqrt(factor_when_measured(table, source));
    if (share != 1) {
        int64_t count = qt_tensor_count(decoded);
        qt_row_affine(decoded->data, 0, share, 0, decoded->data, count);
        qt_row_add(original->data, 1 - share, decoded->data, count);
    }
    if (errors) {
        qt_error_stats_add(errors, original, decoded);
    }
    qt_constant_evict(weight->value);
    QT_TRY(qt_weight_as_stored(weight, decoded, stored, error));
    return qt_tensor_cast(stored, weight->value->constant.dtype, values, error);
}

static qt_status turn_on(void *context, size_t first, size_t end, qt_arena *arena,
                         qt_run_request *run, qt_error *error) {
    const source_table *table = context;
    qt_variant *variant = QT_NEW(arena, qt_variant);
    *variant = qt_variant_create(arena, table->sim->plan->model);
    run->variant = variant;
    for (size_t index = first; index < end; index++) {
        const qt_noise_source *source = table->sources->list.items[index];
        qt_tensor *weight = source->weight ? qt_arena_tensors(arena, 1) : NULL;
        if (weight) {
            QT_TRY(fake_quantize_weight(table, source, weight, NULL, error));
            qt_tensor_hold(weight);
        }
        qt_variant_add(variant, &source->sites,
                       (qt_perturbation){.quantizer = source->activation, .substitute = weight});
    }
    return QT_OK;
}

static bool some_user_takes(const source_table *table, const qt_noise_source *source,
                            qt_precision precision) {
    for (size_t index = 0; source->activation && index < source->users.count; index++) {
        qt_noise_user user = source->users.items[index];
        if (!user.is_producer && qt_precision_allows(table->space, user.layer, precision)) {
            return !source->activation->is_from_qat;
        }
    }
    return false;
}

static qt_status add_error(qt_error_stats *sum, const qt_activation_quantizer *quantizer,
                           const qt_tensor *tensor, const qt_value *value, qt_error *error) {
    qt_tensor rounded = {0};
    QT_TRY(qt_perturb(&(qt_perturbation){quantizer}, tensor, &rounded, error));
    qt_error_stats_add_within(sum, tensor, &rounded, qt_clamp_range(value));
    qt_tensor_release(&rounded);
    return QT_OK;
}

static qt_interest interest(void *context, const qt_value *value) {
    const source_table *table = ((const qt_batch_run *)context)->context;
    return table->sources_at[value->id].count ? QT_SEES_WHOLE : QT_SEES_NOTHING;
}

static qt_status see(void *context, const qt_value *value, qt_tensor *tensor, qt_error *error) {
    const qt_batch_run *run = context;
    const source_table *table = run->context;
    const qt_positions *indices = &table->sources_at[value->id];
    QT_SCRATCH(scratch);
    const qt_tensor *real = qt_real_part(&scratch, &run->padding, tensor);
    for (size_t nth = 0; nth < indices->count; nth++) {
        const size_t *index = &indices->items[nth];
        const qt_noise_source *source = table->sources->list.items[*index];
        local_errors *errors = &table->errors[run->index * table->sources->list.count + *index];
        QT_TRY(add_error(&errors->planned, source->activation, real, value, error));
        if (some_user_takes(table, source, QT_PRECISION_DYNAMIC)) {
            QT_TRY(add_error(&errors->dynamic, NULL, real, value, error));
        }
    }
    return QT_OK;
}

static qt_status measure_weight(void *context, size_t index, qt_arena *scratch, qt_error *error) {
    const source_table *table = context;
    const qt_noise_source *source = table->sources->list.items[index];
    return source->weight ? fake_quantize_weight(table, source, qt_arena_tensors(scratch, 1),
                                                 &table->errors[index].planned, error)
                          : QT_OK;
}

static double ratio_of(const qt_error_stats *errors) {
    double ratio = qt_noise_ratio(errors);
    return isnan(ratio) ? 0 : fmin(ratio, 1);
}

static void settle_local_errors(const source_table *table, size_t batch_count) {
    size_t count = table->sources->list.count;
    for (size_t index = 0; index < count; index++) {
        local_errors sum = {0};
        for (size_t batch = 0; batch < batch_count; batch++) {
            qt_error_stats_merge(&sum.planned, &table->errors[batch * count + index].planned);
            qt_error_stats_merge(&sum.dynamic, &table->errors[batch * count + index].dynamic);
        }
        double planned = table->rows[index].local_error = ratio_of(&sum.planned);
        double factor = planned > 0 && sum.dynamic.floats ? ratio_of(&sum.dynamic) / planned : 1;
        table->others[index] = (other_noises){factor, NAN, NAN};
    }
}

/* An output is lost at a noise of 1, and no more can be gained than that. */
static void publish(const source_table *table) {
    double most = (double)table->sim->evaluator->output_count;
    for (size_t index = 0; index < table->sources->list.count; index++) {
        qt_noise_source *source = table->sources->list.items[index];
        const other_noises *others = &table->others[index];
        source->noise = fmin(table->rows[index].noise, most) / factor_when_measured(table, source);
        source->noise_by_observer =
            isnan(others->by_observer) ? source->noise : fmin(others->by_observer, most);
        source->noise_if_dynamic = isnan(others->if_dynamic)
                                       ? source->noise * others->dynamic_factor
                                       : fmin(others->if_dynamic, most);
    }
}

static qt_status measure_with(const source_table *table, const qt_noise_source *source,
                              const qt_activation_quantizer *quantizer, double *noise,
                              qt_error *error) {
    QT_SCRATCH(scratch);
    qt_variant variant = qt_variant_create(&scratch, table->sim->plan->model);
    qt_variant_add(&variant, &source->sites, (qt_perturbation){quantizer});
    return qt_sensitivity_of(table->sensitivity, source->node, &variant, noise, error);
}

static qt_status measure_other_observer(const source_table *table, const qt_noise_source *source,
                                        double *noise, qt_error *error) {
    qt_activation_quantizer other = *source->activation;
    const qt_value_stats *stats = qt_stats_find(table->sim->stats, other.value->name);
    if (!stats || !qt_activation_needs_data(&other)) {
        return QT_OK;
    }
    other.scale_owner = &other;
    other.spec.observer = table->space->other_observer;
    qt_grid grid = qt_grid_of(&other.spec);
    QT_TRY(
        qt_observe_activation(&other.spec, &grid, stats, other.clamp_range, &other.range, error));
    qt_set_range(table->sim->plan, &other, other.range);
    return other.scale == source->activation->scale
               ? QT_OK
               : measure_with(table, source, &other, noise, error);
}

static qt_status measure_others(const source_table *table, double level, qt_error *error) {
    for (size_t index = 0; index < table->sources->list.count; index++) {
        const qt_noise_source *source = table->sources->list.items[index];
        const qt_sensitivity_row *row = &table->rows[index];
        other_noises *others = &table->others[index];
        if (row->is_estimated || row->noise <= level || others->is_measured) {
            continue;
        }
        others->is_measured = true;
        if (some_user_takes(table, source, QT_PRECISION_OBSERVER)) {
            QT_TRY(measure_other_observer(table, source, &others->by_observer, error));
        }
        if (some_user_takes(table, source, QT_PRECISION_DYNAMIC)) {
            QT_TRY(measure_with(table, source, NULL, &others->if_dynamic, error));
        }
    }
    return QT_OK;
}

/* Coarse to fine, so that the noisiest sources get all their figures before the work runs out. */
static qt_status refine(const source_table *table, double excess, qt_error *error) {
    publish(table);
    double target = 0;
    for (size_t index = 0; index < table->sources->list.count; index++) {
        const qt_noise_source *source = table->sources->list.items[index];
        target += source->noise * factor_when_measured(table, source) / excess;
    }
    for (int coarseness = 16; coarseness; coarseness /= 4) {
        double level = target / DETAIL * coarseness;
        QT_TRY(qt_sensitivity_refine(table->sensitivity, level, error));
        QT_TRY(measure_others(table, level, error));
    }
    publish(table);
    return QT_OK;
}

static void count_multiply_adds(qt_precision_space *space, const qt_profile *profile) {
    for (size_t index = 0; index < space->count; index++) {
        const qt_layer *layer = &space->plan->layers.items[index];
        double done = (double)profile->nodes[layer->node->id].multiply_adds;
        space->layers[index].multiply_adds = done;
        space->multiply_adds += layer->weight ? done : 0;
    }
}

static void index_sources(qt_arena *arena, const source_table *table) {
    for (size_t index = 0; index < table->sources->list.count; index++) {
        const qt_noise_source *source = table->sources->list.items[index];
        table->rows[index].node = source->node;
        if (!source->weight) { /* its other sites only move the same numbers */
            QT_PUSH(arena, table->sources_at[source->sites.items[0].value->id], index);
        }
    }
}

qt_status qt_measure_sources(const qt_sim_state *sim, qt_precision_space *space,
                             const qt_noise_sources *sources, double excess, double passes,
                             bool is_pooled, qt_error *error) {
    QT_STAGE("finding the noisy layers", 0.3);
    QT_SCRATCH(scratch);
    qt_arena *arena = &scratch;
    const qt_model *model = sim->plan->model;
    size_t count = sources->list.count;
    size_t available = QT_MIN(sim->evaluator->split.count, MAX_BATCHES);
    source_table *self = QT_NEW(arena, source_table);
    *self = (source_table){.sim = sim,
                           .space = space,
                           .sources = sources,

                           .profile = qt_profile_create(arena, model, &sim->plan->layers),
                           .rows = QT_NEW_ARRAY(arena, qt_sensitivity_row, count),
                           .others = QT_NEW_ARRAY(arena, other_noises, count),
                           .sources_at = QT_NEW_ARRAY(arena, qt_positions, model->values.count)};
    index_sources(arena, self);
    qt_sensitivity_request request = {
        .run = {.model = model,
                .batches = qt_noisiest_batches(arena, &sim->evaluation, available),
                .hook = {.see = see, .context = self, .interest = interest},
                .is_noiseless = sim->evaluator->task->is_noiseless},
        .task = is_pooled ? NULL : sim->evaluator->task,
        .profile = &self->profile};
    QT_TRY(qt_program_create(arena, model, &request.run.program, error));
    QT_TRY(qt_profile_run(&self->profile, request.run.program, request.run.batches->inputs, error));
    count_multiply_adds(space, &self->profile);

    double pass =
        qt_inference_work(&self->profile) * (double)QT_MAX(sim->evaluator->split.count, LEAST_PASS);
    request.work = passes * fmax(pass, LEAST_WORK);
    double affordable = qt_sensitivity_batches(&self->profile, self->rows, count, request.work);
    request.run.batch_count = (size_t)fmin(fmax(affordable, MIN_BATCHES), (double)available);
    self->errors = QT_NEW_ARRAY(arena, local_errors, request.run.batch_count * count);
    QT_TRY(qt_sensitivity_create(arena, &request, &self->sensitivity, error));
    QT_TRY(qt_parallel_try(count, measure_weight, self, error));
    settle_local_errors(self, request.run.batch_count);
    QT_TRY(qt_sensitivity_set_rows(self->sensitivity, self->rows, count, turn_on, self, error));
    return refine(self, excess, error);
}
