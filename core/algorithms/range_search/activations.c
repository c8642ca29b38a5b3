/* Range search for activations. It scales a range in steps while this error falls:
 *
 *     |f(layer(X)) - f(quantized layer(fake_quantize(Xq, range)))|^2
 *
 * X and Xq are the input in the float and the quantized model, and f is the clamp that follows, if
 * any. An observer minimizes the error in X itself and cannot see this one: clipping errors add up
 * in a sum where rounding errors cancel, and channels matter as much as their weights do. The
 * search is qtool's own, from no paper. */
#include "core/algorithms/algorithms.h"
#include "core/algorithms/peaks.h"
#include "core/algorithms/range_search/logarithms.h"
#include "core/base/checked.h"
#include "core/base/threads.h"
#include "core/calib/choose.h"
#include "core/calib/stats/ranges.h"
#include "core/kernels/rows.h"
#include "core/plan/regions.h"
#include "core/sim/fake_quant.h"
#include "core/sim/layerwise/layer_inputs.h"
#include "core/tensor/cast.h"

#include <math.h>

enum {
    CHUNK = 1024,
    MAX_STEPS = 6,
    MAX_LOW_STEPS = 12, /* of the lower end alone, which moves the scale less */
};

static const float STEP = 0.84F;
/* The retained samples lack the rarest values, so a narrower range has to win clearly. */
static const double NARROWING_MARGIN = 0.97;

typedef struct {
    qt_plan *plan;
    bool *is_searched; /* by the id of a scale owner's value */
    qt_clipping clipping;
} searcher;

typedef struct {
    qt_sequential_pass *pass;
    const qt_layer *layer;
    const qt_tensor *reference; /* by batch */
    qt_range clamp_range;
} layer_target;

static double squared_error(qt_range clamp_range, const qt_tensor *reference,
                            const qt_tensor *quantized) {
    double sum = 0;
    int64_t count =
        qt_shape_equal(&reference->shape, &quantized->shape) ? qt_tensor_count(reference) : 0;
    for (int64_t done = 0; done < count; done += CHUNK) {
        float wanted[CHUNK];
        float given[CHUNK];
        int64_t size = QT_MIN(CHUNK, count - done);
        qt_load_floats(reference, done, size, wanted);
        qt_load_floats(quantized, done, size, given);
        for (int64_t index = 0; index < size; index++) {
            float miss = QT_CLAMP(wanted[index], clamp_range.min, clamp_range.max) -
                         QT_CLAMP(given[index], clamp_range.min, clamp_range.max);
            given[index] = isfinite(wanted[index]) ? miss : 0;
        }
        sum += qt_dot(given, given, size);
    }
    qt_tensor_evict(reference);
    qt_tensor_evict(quantized);
    return sum;
}

static qt_status measure_layer(void *context, double *sum, qt_error *error) {
    const layer_target *work = context;
    QT_SCRATCH(scratch);
    qt_tensor *quantized = NULL;
    size_t count = qt_pass_split(work->pass).train_count;
    QT_TRY(qt_pass_run(&scratch, work->pass, work->layer->node, true, count, &quantized, error));
    *sum = 0;
    for (size_t batch = 0; batch < count; batch++) {
        *sum += squared_error(work->clamp_range, &work->reference[batch], &quantized[batch]);
    }
    return QT_OK;
}

typedef struct {
    const qt_plan *plan;
    qt_activation_quantizer *scale_owner;
    qt_status (*measure)(void *context, double *sum, qt_error *error);
    void *context;
    double least; /* the error with the range as it stands */
} line_search;

/* Scales the range's ends again and again while the error falls. */
static qt_status scale_range(line_search *search, qt_range factors, int max_steps,
                             qt_error *error) {
    qt_activation_quantizer *scale_owner = search->scale_owner;
    qt_range widest = qt_range_clamp(scale_owner->seen, scale_owner->clamp_range);
    for (int step = 0; step < max_steps; step++) {
        qt_activation_quantizer before = *scale_owner;
        qt_range scaled = {before.range.min * factors.min, before.range.max * factors.max};
        qt_set_range(search->plan, scale_owner, qt_range_clamp(scaled, qt_range_with_zero(widest)));
        double sum = INFINITY;
        if (scale_owner->scale != before.scale) {
            QT_TRY(search->measure(search->context, &sum, error));
        }
        if (!(sum < search->least * (factors.min < 1 ? NARROWING_MARGIN : 1))) {
            *scale_owner = before;
            break;
        }
        search->least = sum;
    }
    return QT_OK;
}

static bool may_search(const qt_plan *plan, const qt_sequential_pass *pass,
                       const qt_activation_quantizer *input) {
    const qt_activation_quantizer *scale_owner = input->scale_owner;
    return qt_activation_needs_data(scale_owner) && qt_range_reach(scale_owner->range) > 0 &&
           !qt_needs_headroom(scale_owner, qt_pass_split(pass)) &&
           plan->qconfig->target.placement != QT_PLACE_EVERYWHERE; /* it prescribes some ranges */
}

static qt_status search_input(qt_arena *scratch, searcher *work, qt_sequential_pass *pass,
                              const qt_layer *layer, qt_error *error) {
    qt_activation_quantizer *scale_owner = layer->input->scale_owner;
    if (work->is_searched[scale_owner->value->id] || !may_search(work->plan, pass, layer->input)) {
        return QT_OK;
    }
    work->is_searched[scale_owner->value->id] = true;
    qt_tensor *reference = NULL;
    QT_TRY(qt_pass_run(scratch, pass, layer->node, false, qt_pass_split(pass).train_count,
                       &reference, error));
    layer_target target = {pass, layer, reference, qt_clamp_range(qt_node_output(layer->node, 0))};
    line_search search = {work->plan, scale_owner, measure_layer, &target};
    QT_TRY(measure_layer(&target, &search.least, error));
    double first = search.least;
    QT_TRY(scale_range(&search, (qt_range){1 / STEP, 1 / STEP}, MAX_STEPS, error));
    /* What this layer can do without, another reader may need. */
    bool is_alone = layer->input->value->uses.count == 1 && scale_owner->value->uses.count == 1;
    if (search.least != first || !is_alone) {
        return QT_OK;
    }
    return scale_range(&search, (qt_range){STEP, STEP}, MAX_STEPS, error);
}

/* One side of an Add, ahead of a clamp. */
typedef struct {
    qt_activation_quantizer *activation;
    const qt_tensor *own; /* in float, by batch */
    const qt_tensor *other;
    size_t batch_count;
    qt_range clamp_range;
    double *errors; /* by batch */
} addend;

static const qt_tensor *sum_of(qt_arena *arena, const qt_tensor *a, const qt_tensor *b) {
    qt_tensor *sum = qt_arena_tensors(arena, 1);
    *sum = qt_tensor_from(QT_FLOAT32, b->shape, b->data);
    qt_row_add(a->data, 1, sum->data, qt_tensor_count(sum));
    return sum;
}

static qt_status measure_sum(void *context, size_t batch, qt_arena *scratch, qt_error *error) {
    const addend *work = context;
    qt_tensor *own = qt_arena_tensors(scratch, 1);
    qt_tensor *other = qt_arena_tensors(scratch, 1);
    qt_tensor *quantized = qt_arena_tensors(scratch, 1);
    QT_TRY(qt_tensor_cast(&work->own[batch], QT_FLOAT32, own, error));
    QT_TRY(qt_tensor_cast(&work->other[batch], QT_FLOAT32, other, error));
    QT_TRY(qt_fake_quantize_activation(work->activation, own, quantized, error));
    work->errors[batch] = squared_error(work->clamp_range, sum_of(scratch, own, other),
                                        sum_of(scratch, quantized, other));
    qt_tensor_evict(&work->own[batch]);
    qt_tensor_evict(&work->other[batch]);
    return QT_OK;
}

/* The error that this one quantizer leaves behind the clamp. */
static qt_status measure_addend(void *context, double *sum, qt_error *error) {
    const addend *work = context;
    QT_TRY(qt_parallel_try(work->batch_count, measure_sum, context, error));
    *sum = 0;
    for (size_t batch = 0; batch < work->batch_count; batch++) {
        *sum += work->errors[batch];
    }
    return QT_OK;
}

/* A residual branch often reaches far lower than anything that survives the Relu after its Add. */
static qt_status search_addend(qt_arena *scratch, const qt_plan *plan,
                               const qt_sequential_pass *pass, const qt_node *add, size_t side,
                               qt_error *error) {
    qt_quantizer_chain chain = qt_input_quantizers(qt_pass_runner(pass), add, side);
    qt_activation_quantizer *input = chain.count == 1 ? chain.items[0]->scale_owner : NULL;
    if (!input || input != chain.items[0] || !may_search(plan, pass, input) ||
        qt_value_only_reader(input->value) != add || !qt_node_output(add, 0)) {
        return QT_OK;
    }
    size_t count = qt_pass_split(pass).train_count;
    addend work = {.activation = input,
                   .own = qt_pass_float(pass, input->value),
                   .other = qt_pass_float(pass, qt_node_input(add, 1 - side)),
                   .batch_count = count,
                   .clamp_range = qt_clamp_range(qt_node_output(add, 0)),
                   .errors = QT_NEW_ARRAY(scratch, double, count)};
    bool fits = work.own && work.other && isfinite(work.clamp_range.min);
    for (size_t batch = 0; fits && batch < count; batch++) {
        fits = qt_shape_equal(&work.own[batch].shape, &work.other[batch].shape);
    }
    if (!fits) {
        return QT_OK;
    }
    line_search search = {plan, input, measure_addend, &work};
    QT_TRY(measure_addend(&work, &search.least, error));
    return scale_range(&search, (qt_range){STEP, 1}, MAX_LOW_STEPS, error);
}

static qt_status visit(void *context, qt_sequential_pass *pass, const qt_node *node,
                       qt_arena *scratch, qt_error *error) {
    searcher *work = context;
    const qt_layer *layer = work->plan->steps[node->id].layer;
    if (layer && layer->input) {
        QT_TRY(search_input(scratch, work, pass, layer, error));
    }
    for (size_t side = 0; qt_node_is(node, "Add") && side < 2; side++) {
        QT_TRY(search_addend(scratch, work->plan, pass, node, side, error));
    }
    return qt_clip_layer(&work->clipping, pass, node, scratch, error);
}

qt_status qt_search_ranges(const qt_sim_state *sim, const qt_algorithm *options, qt_error *error) {
    (void)options;
    qt_plan *plan = sim->plan;
    if (plan->qconfig->target.placement != QT_PLACE_EVERYWHERE) {
        QT_TRY(qt_narrow_before_logarithms(sim, error));
    }
    searcher work = {plan, QT_NEW_ARRAY(plan->arena, bool, plan->model->values.count),
                     qt_clipping_create(plan->arena, plan)};
    return qt_run_sequential_pass(sim, &(qt_pass_visitor){visit, &work}, error);
}
