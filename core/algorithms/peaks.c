/* The float model runs on the batches that the ranges clip most. Each of its last results y has
 * three squared errors e: at its highest few elements, at its lowest few, and the largest anywhere.
 * A set of narrowed ranges is harmless if, for every y and e,
 *
 *     e(y with those ranges clipped) <= e(y with all activations fake-quantized on whole ranges)
 *
 * The ranges are tried in groups, and a group that fails is halved, so the runs do not grow with
 * the model. This is adaptive group testing; the criterion is qtool's own, from no paper. */
#include "core/algorithms/peaks.h"

#include "core/base/log.h"
#include "core/calib/choose.h"
#include "core/calib/stats/ranges.h"
#include "core/plan/regions.h"
#include "core/sim/liveness.h"
#include "core/sim/quantizers.h"
#include "core/tensor/cast.h"

#include "core/base/progress.h"
#include "core/sim/run/run.h"
#include <stdlib.h>

enum {
    MAX_BATCHES = 4,
    MAX_TESTS = 8,
    ENOUGH_VALIDATION = 2 * QT_LEAST_EVIDENCE,
    PEAKS = 8, /* at each end of a result, in each batch */
    ENDS = 2,
    ANYWHERE = ENDS,
    ERRORS,
};

/* A range that has been narrowed. */
typedef struct {
    const qt_noise_source *source;
    size_t order;
    qt_activation_quantizer whole; /* the same activation with all of its calibrated range */
    qt_range limits;               /* to clip the retained samples at */
    double gain;                   /* the share of the whole range that it does without */
    bool is_clipped;
} candidate;

/* One of the last results, in one batch. */
typedef struct {
    qt_tensor *expected;
    int64_t peaks[ENDS][PEAKS]; /* their positions, the most extreme first */
    int count;
    double errors[ERRORS]; /* squared, in the latest run */
} result_peaks;

typedef struct {
    const qt_plan *plan;
    const qt_program *program;
    QT_VEC(candidate) candidates;

    size_t *result_numbers; /* by value id, from 1 */
    size_t result_count;
    qt_batch batches[MAX_BATCHES];
    result_peaks *results[MAX_BATCHES];
    size_t batch_count;
    bool has_peaks;
    double *allowed; /* by result and error */
} peak_test;

static float width(qt_range range) {
    return range.max - range.min;
}

static int by_gain(const void *left, const void *right) {
    const candidate *a = left;
    const candidate *b = right;
    return a->gain != b->gain ? (a->gain < b->gain) - (a->gain > b->gain)
                              : (a->order > b->order) - (a->order < b->order);
}

static qt_range whole_range(const qt_activation_quantizer *activation) {
    return qt_range_with_zero(qt_range_clamp(activation->seen, activation->clamp_range));
}

void qt_give_whole_range(const qt_plan *plan, qt_activation_quantizer *activation) {
    qt_set_range(plan, activation, whole_range(activation));
}

bool qt_keeps_peaks(const qt_activation_quantizer *activation) {
    return !activation->spec.clip_peaks && activation->spec.observer == QT_OBSERVER_HISTOGRAM &&
           qt_activation_needs_data(activation);
}

/* By more than a step, since the zero point alone moves the ends by half of one. */
bool qt_is_narrowed(const qt_activation_quantizer *activation) {
    qt_range whole = whole_range(activation);
    return activation->scale_owner == activation && qt_keeps_peaks(activation) &&
           (activation->range.max < whole.max - activation->scale ||
            activation->range.min > whole.min + activation->scale);
}

bool qt_needs_headroom(const qt_activation_quantizer *activation, qt_split split) {
    if (split.is_held_out && split.count - split.train_count >= ENOUGH_VALIDATION) {
        return false;
    }
    qt_range whole = whole_range(activation);
    return activation->range.max > whole.max + activation->scale ||
           activation->range.min < whole.min - activation->scale;
}

static qt_range retained_range(const qt_stats *stats, const qt_activation_quantizer *activation,
                               size_t batch) {
    qt_range range = qt_stats_retained_range(stats, activation->value->name, batch);
    return qt_range_is_empty(range) ? (qt_range){0, 0}
                                    : qt_range_clamp(range, whole_range(activation));
}

/* The largest values may lie in batches that were not retained. So the largest that were are
 * clipped by the same factor as those would be. */
static qt_range limits_for(const qt_stats *stats, const qt_activation_quantizer *activation) {
    size_t batches = 0;
    qt_stats_retained(stats, &batches);
    qt_range whole = whole_range(activation);
    qt_range range = qt_range_clamp(qt_range_with_zero(activation->range), whole);
    qt_range retained = {0, 0};
    for (size_t batch = 0; batch < batches; batch++) {
        retained = qt_range_join(retained, retained_range(stats, activation, batch));
    }
    return (qt_range){range.min > whole.min ? retained.min * (range.min / whole.min) : -INFINITY,
                      range.max < whole.max ? retained.max * (range.max / whole.max) : INFINITY};
}

static void find_candidates(qt_arena *arena, peak_test *test, const qt_noise_sources *sources,
                            const qt_stats *stats) {
    for (size_t index = 0; index < sources->list.count; index++) {
        const qt_noise_source *source = sources->list.items[index];
        const qt_activation_quantizer *activation = source->activation;
        if (activation && qt_is_narrowed(activation)) {
            candidate added = {.source = source,
                               .order = index,
                               .whole = *activation,
                               .limits = limits_for(stats, activation)};
            qt_give_whole_range(test->plan, &added.whole);
            added.gain = 1 - (double)activation->scale / added.whole.scale;
            QT_PUSH(arena, test->candidates, added);
        }
    }
    if (test->candidates.count) {
        qsort(test->candidates.items, test->candidates.count, sizeof(candidate), by_gain);
    }
    for (size_t index = 0; index < test->candidates.count; index++) {
        candidate *item = &test->candidates.items[index];
        item->whole.scale_owner = &item->whole;
    }
}

/* The square of the share of the whole range that a batch loses. */
static double excess(const qt_stats *stats, const candidate *item, size_t batch) {
    qt_range range = retained_range(stats, item->source->activation, batch);
    double lost = 1.0 * width(range) - width(qt_range_clamp(range, item->limits));
    return lost * lost / ((double)width(item->whole.range) * width(item->whole.range));
}

/* Each next batch is the one that adds most to what those before it lose. */
static void choose_batches(qt_arena *arena, peak_test *test, const qt_stats *stats) {
    size_t count = 0;
    const qt_batch *retained = qt_stats_retained(stats, &count);
    double *covered = QT_NEW_ARRAY(arena, double, test->candidates.count);
    while (test->batch_count < MAX_BATCHES) {
        size_t best = 0;
        double most = 0;
        for (size_t batch = 0; batch < count; batch++) {
            double added = 0;
            for (size_t index = 0; index < test->candidates.count; index++) {
                added +=
                    fmax(excess(stats, &test->candidates.items[index], batch) - covered[index], 0);
            }
            best = added > most ? batch : best;
            most = fmax(most, added);
        }
        if (most == 0) {
            return;
        }
        for (size_t index = 0; index < test->candidates.count; index++) {
            covered[index] =
                fmax(covered[index], excess(stats, &test->candidates.items[index], best));
        }
        test->results[test->batch_count] = QT_NEW_ARRAY(arena, result_peaks, test->result_count);
        for (size_t index = 0; index < test->result_count; index++) {
            test->results[test->batch_count][index].expected = qt_arena_tensors(arena, 1);
        }
        test->batches[test->batch_count++] = retained[best];
    }
}

static void add_result(peak_test *test, const qt_value *value) {
    if (!test->result_numbers[value->id]) {
        test->result_numbers[value->id] = ++test->result_count;
    }
}

/* The outputs, and the last layers before them: there, scores do not yet share a tensor with boxes,
 * and have not been ranked or thresholded. Of a map that is averaged, only the mean counts. */
static void find_results(qt_arena *arena, peak_test *test) {
    const qt_graph *graph = test->plan->model->graph;
    bool *reaches_output = QT_NEW_ARRAY(arena, bool, graph->model->values.count);
    qt_mark_values(reaches_output, &graph->outputs);
    for (size_t index = 0; index < graph->outputs.count; index++) {
        add_result(test, graph->outputs.items[index]);
    }
    for (const qt_node *node = graph->last; node; node = node->previous) {
        const qt_layer *layer = test->plan->steps[node->id].layer;
        for (size_t index = 0; index < node->outputs.count; index++) {
            const qt_value *output = node->outputs.items[index];
            if (!output || !reaches_output[output->id]) {
                continue;
            }
            if (layer) {
                add_result(test, layer->output ? layer->output->value : layer->result);
            } else if (qt_node_has_subgraph(node) || qt_node_is(node, "GlobalAveragePool")) {
                add_result(test, output);
            } else {
                qt_mark_values(reaches_output, &node->inputs);
            }
        }
    }
}

static void find_peaks(result_peaks *result) {
    const float *values = result->expected->data;
    for (int64_t at = 0, count = qt_tensor_count(result->expected); at < count; at++) {
        if (!isfinite(values[at])) {
            continue;
        }
        for (int end = 0; end < ENDS; end++) {
            int64_t *peaks = result->peaks[end];
            float sign = end ? 1 : -1;
            int place = result->count;
            for (; place && sign * values[at] > sign * values[peaks[place - 1]]; place--) {
                peaks[QT_MIN(place, PEAKS - 1)] = peaks[place - 1];
            }
            if (place < PEAKS) {
                peaks[place] = at;
            }
        }
        result->count = QT_MIN(result->count + 1, PEAKS);
    }
}

static float squared_error(float expected, float actual, qt_range clamp_range) {
    float miss = QT_CLAMP(actual, clamp_range.min, clamp_range.max) -
                 QT_CLAMP(expected, clamp_range.min, clamp_range.max);
    return miss * miss;
}

static void compare(result_peaks *result, const float *actual, qt_range clamp_range) {
    const float *expected = result->expected->data;
    for (int end = 0; end < ENDS; end++) {
        for (int peak = 0; peak < result->count; peak++) {
            int64_t at = result->peaks[end][peak];
            result->errors[end] += squared_error(expected[at], actual[at], clamp_range);
        }
    }
    float largest = 0;
    for (int64_t at = 0, count = qt_tensor_count(result->expected); at < count; at++) {
        float error = squared_error(expected[at], actual[at], clamp_range);
        largest = error > largest ? error : largest;
    }
    result->errors[ANYWHERE] = largest;
}

static qt_interest interest(void *context, const qt_value *value) {
    const peak_test *test = ((const qt_batch_run *)context)->context;
    return test->result_numbers[value->id] ? QT_SEES_WHOLE : QT_SEES_NOTHING;
}

static qt_status see(void *context, const qt_value *value, qt_tensor *tensor, qt_error *error) {
    const qt_batch_run *run = context;
    const peak_test *test = run->context;
    if (!qt_is_float(tensor->dtype)) {
        return QT_OK;
    }
    QT_SCRATCH(scratch);
    result_peaks *result = &test->results[run->index][test->result_numbers[value->id] - 1];
    qt_tensor *floats = qt_arena_tensors(&scratch, 1);
    QT_TRY(
        qt_tensor_cast(qt_real_part(&scratch, &run->padding, tensor), QT_FLOAT32, floats, error));
    if (!test->has_peaks) {
        qt_tensor_replace(result->expected, qt_tensor_share(floats));
        find_peaks(result);
        qt_tensor_hold(result->expected);
    } else if (result->count && qt_shape_equal(&result->expected->shape, &floats->shape)) {
        compare(result, floats->data, qt_clamp_range(value));
        qt_tensor_evict(result->expected);
    }
    return QT_OK;
}

/* The first run, which has no variant, finds the peaks. */
static qt_status run_batches(peak_test *test, const qt_variant *variant, qt_error *error) {
    for (size_t index = 0; index < test->batch_count * test->result_count; index++) {
        result_peaks *result =
            &test->results[index / test->result_count][index % test->result_count];
        memset(result->errors, 0, sizeof result->errors);
    }
    test->has_peaks = variant != NULL;
    return qt_run_batches(&(qt_run_request){.model = test->plan->model,
                                            .program = test->program,
                                            .batches = test->batches,
                                            .batch_count = test->batch_count,
                                            .variant = variant,
                                            .hook = {see, test, .interest = interest},
                                            .share = 0.1},
                          error);
}

static qt_status run_on_whole_ranges(peak_test *test, const qt_noise_sources *sources,
                                     qt_error *error) {
    QT_SCRATCH(scratch);
    qt_variant variant = qt_variant_create(&scratch, test->plan->model);
    for (size_t index = 0; index < sources->list.count; index++) {
        const qt_noise_source *source = sources->list.items[index];
        if (source->activation) {
            qt_variant_add(&variant, &source->sites, (qt_perturbation){source->activation});
        }
    }
    for (size_t index = 0; index < test->candidates.count; index++) {
        const candidate *item = &test->candidates.items[index];
        qt_variant_add(&variant, &item->source->sites, (qt_perturbation){&item->whole});
    }
    return run_batches(test, &variant, error);
}

static qt_status run_clipped(peak_test *test, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_variant variant = qt_variant_create(&scratch, test->plan->model);
    for (size_t index = 0; index < test->candidates.count; index++) {
        const candidate *item = &test->candidates.items[index];
        if (item->is_clipped) {
            qt_variant_add(&variant, &item->source->sites,
                           (qt_perturbation){.limits = &item->limits});
        }
    }
    return run_batches(test, &variant, error);
}

/* `place` counts the errors of all results. */
static double error_at(const peak_test *test, size_t place) {
    double sum = 0;
    for (size_t batch = 0; batch < test->batch_count; batch++) {
        sum += test->results[batch][place / ERRORS].errors[place % ERRORS];
    }
    return sum;
}

typedef struct {
    candidate *first;
    candidate *end;
} candidate_group;

static double gain_of(candidate_group items) {
    double gain = 0;
    for (const candidate *item = items.first; item < items.end; item++) {
        gain += item->gain;
    }
    return gain;
}

static void set_clipped(candidate_group items, bool is_clipped) {
    for (candidate *item = items.first; item < items.end; item++) {
        item->is_clipped = is_clipped;
    }
}

/* What has passed stays clipped in later runs, so that the errors cannot add up unseen. */
static qt_status try_clipping(peak_test *test, candidate_group items, bool *is_harmless,
                              qt_error *error) {
    set_clipped(items, true);
    QT_TRY(run_clipped(test, error));
    *is_harmless = true;
    for (size_t place = 0; place < test->result_count * ERRORS; place++) {
        *is_harmless &= error_at(test, place) <= test->allowed[place];
    }
    set_clipped(items, *is_harmless);
    return QT_OK;
}

/* The group with the most to gain goes next, and is halved by gain. */
static qt_status test_groups(peak_test *test, qt_error *error) {
    candidate *all = test->candidates.items;
    candidate_group pending[MAX_TESTS + 1] = {{all, all + test->candidates.count}};
    size_t count = 1;
    for (int tests = 0; count && tests < MAX_TESTS && !qt_time_is_up(); tests++) {
        candidate_group *best = pending;
        for (candidate_group *other = pending; other < pending + count; other++) {
            best = gain_of(*other) > gain_of(*best) ? other : best;
        }
        candidate_group items = *best;
        *best = pending[--count];
        bool is_harmless = false;
        QT_TRY(try_clipping(test, items, &is_harmless, error));
        if (!is_harmless && items.end - items.first > 1) {
            candidate *middle = items.first + 1;
            for (double left = gain_of(items) / 2 - items.first->gain;
                 left > 0 && middle + 1 < items.end; middle++) {
                left -= middle->gain;
            }
            QT_ASSERT(count + 2 <= MAX_TESTS + 1);
            pending[count++] = (candidate_group){items.first, middle};
            pending[count++] = (candidate_group){middle, items.end};
        }
    }
    return QT_OK;
}

/* Sets `is_harmless`, by the id of a scale owner's value. */
static qt_status find_harmless(qt_arena *arena, const qt_plan *plan, const qt_stats *stats,
                               bool *is_harmless, qt_error *error) {
    qt_noise_sources sources = qt_find_noise_sources(arena, plan);
    peak_test test = {.plan = plan,
                      .result_numbers = QT_NEW_ARRAY(arena, size_t, plan->model->values.count)};
    find_candidates(arena, &test, &sources, stats);
    find_results(arena, &test);
    choose_batches(arena, &test, stats);
    if (!test.batch_count || qt_time_is_up()) {
        return QT_OK;
    }
    QT_TRY(qt_program_create(arena, plan->model, &test.program, error));
    QT_TRY(run_batches(&test, NULL, error));
    QT_TRY(run_on_whole_ranges(&test, &sources, error));
    test.allowed = QT_NEW_ARRAY(arena, double, test.result_count *ERRORS);
    for (size_t place = 0; place < test.result_count * ERRORS; place++) {
        test.allowed[place] = error_at(&test, place);
    }
    QT_TRY(test_groups(&test, error));
    for (size_t index = 0; index < test.candidates.count; index++) {
        const candidate *item = &test.candidates.items[index];
        is_harmless[item->whole.value->id] = item->is_clipped;
    }
    return QT_OK;
}

qt_status qt_keep_peaks(qt_plan *plan, const qt_stats *stats, bool *has_changed, qt_error *error) {
    size_t narrowed = 0;
    for (size_t index = 0; index < plan->activations.count; index++) {
        narrowed += qt_is_narrowed(plan->activations.items[index]);
    }
    *has_changed = false;
    if (!narrowed) {
        return QT_OK;
    }
    QT_SCRATCH(scratch);
    bool *is_harmless = QT_NEW_ARRAY(&scratch, bool, plan->model->values.count);
    QT_TRY(find_harmless(&scratch, plan, stats, is_harmless, error));
    size_t widened = 0;
    for (size_t index = 0; index < plan->activations.count; index++) {
        qt_activation_quantizer *activation = plan->activations.items[index];
        if (qt_is_narrowed(activation) && !is_harmless[activation->value->id]) {
            qt_give_whole_range(plan, activation);
            widened++;
        }
    }
    qt_plan_share_scales(plan);
    qt_log_detail("%zu of %zu narrowed ranges got their peaks back", widened, narrowed);
    *has_changed = widened > 0;
    return QT_OK;
}
