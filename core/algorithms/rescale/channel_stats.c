#include "core/algorithms/rescale/channel_stats.h"

#include "core/calib/stats/ranges.h"
#include "core/calib/stats/rescaled.h"
#include "core/sim/run/run.h"
#include "core/tensor/cast.h"

enum {
    BATCHES_FOR_ENERGIES = 4,
    ONE_BATCH_IN = 4, /* at most, so that the others can show what these have missed */

    LANES = 8,
    MAX_SETTING = 1 << 16,
};

typedef struct {
    qt_arena *arena;
    const qt_plan *plan;
    qt_channel_stats *observed;
    const qt_stats *stats;
    qt_layer_channel_stats **result_of; /* by value id */
    int64_t rows_per_batch;
    size_t batch_count;

} channel_collector;

static double sum_of_squares(const float *numbers, int64_t count) {
    float lanes[LANES] = {0};
    int64_t index = 0;
    for (; index + LANES <= count; index += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            lanes[lane] += numbers[index + lane] * numbers[index + lane];
        }
    }
    double sum = 0;
    for (; index < count; index++) {
        sum += (double)numbers[index] * numbers[index];
    }
    for (int lane = 0; lane < LANES; lane++) {
        sum += lanes[lane];
    }
    return sum;
}

static void add_energies(qt_layer_channel_stats *side, const float *numbers,
                         qt_channel_layout layout) {
    for (int64_t outer = 0; outer < layout.outer; outer++) {
        for (int64_t channel = 0; channel < layout.channels; channel++) {
            side->energies[channel] += layout.inner == 1 ? (double)*numbers * *numbers
                                                         : sum_of_squares(numbers, layout.inner);
            numbers += layout.inner;
        }
    }
    side->places += layout.outer * layout.inner;
}

/* From the middles of equal stretches, since a sequence's first token is like no other. */
static void add_rows(const channel_collector *work, qt_layer_channel_stats *side,
                     const float *numbers, qt_channel_layout layout) {
    int64_t room = work->rows_per_batch * (int64_t)work->batch_count; /* a loop may fill it early */
    int64_t places = layout.outer * layout.inner;
    int64_t count = QT_MIN(QT_MIN(places, work->rows_per_batch), room - side->row_count);
    if (side->row_count + count > side->row_capacity) {
        side->row_capacity = QT_MIN(room, 2 * side->row_count + count * (int64_t)work->batch_count);
        float *rows =
            QT_NEW_ARRAY(work->arena, float, (size_t)(side->row_capacity * layout.channels));
        if (side->rows) {
            memcpy(rows, side->rows, (size_t)(side->row_count * layout.channels) * sizeof *rows);
        }
        side->rows = rows;
    }
    for (int64_t row = 0; row < count; row++) {
        int64_t place = (2 * row + 1) * places / (2 * count);
        const float *from =
            numbers + place / layout.inner * layout.channels * layout.inner + place % layout.inner;
        float *to = side->rows + side->row_count++ * layout.channels;
        for (int64_t channel = 0; channel < layout.channels; channel++) {
            to[channel] = from[channel * layout.inner];
        }
    }
}

static qt_status add_to_side(const channel_collector *work, qt_layer_channel_stats *side,
                             const qt_tensor *tensor, bool keeps_rows, qt_error *error) {
    int axis = side->axis < 0 ? side->axis + tensor->shape.rank : side->axis;
    if (!qt_is_quantizable(tensor->dtype) || !qt_tensor_count(tensor) || axis < 0 ||
        axis >= tensor->shape.rank) {
        return QT_OK;
    }
    qt_channel_layout layout = qt_channel_layout_of(&tensor->shape, axis);
    if (!side->energies) {
        side->count = layout.channels;
        side->energies = QT_NEW_ARRAY(work->arena, double, (size_t)layout.channels);
    }
    if (side->count != layout.channels) {
        return QT_OK;
    }
    qt_tensor floats = {0};
    QT_TRY(qt_tensor_cast(tensor, QT_FLOAT32, &floats, error));
    add_energies(side, floats.data, layout);
    if (keeps_rows) {
        add_rows(work, side, floats.data, layout);
    }
    qt_tensor_release(&floats);
    return QT_OK;
}

static qt_status add_ranges(const channel_collector *work, const qt_value *value,
                            const qt_tensor *tensor, qt_error *error) {
    int axis = 0;
    if (work->rows_per_batch || !qt_is_quantizable(tensor->dtype) ||
        !qt_stats_channels(work->stats, value->name, &tensor->shape, &axis)) {
        return QT_OK;
    }
    qt_tensor floats = {0};
    QT_TRY(qt_tensor_cast(tensor, QT_FLOAT32, &floats, error));
    size_t count = (size_t)tensor->shape.dims[axis];
    qt_range *found = QT_NEW_ARRAY(work->arena, qt_range, count);
    qt_channel_ranges(floats.data, qt_channel_layout_of(&tensor->shape, axis), -INFINITY, found);
    qt_tensor_release(&floats);
    const qt_range *earlier = work->observed->ranges[value->id];
    for (size_t channel = 0; earlier && channel < count; channel++) {
        found[channel] = qt_range_join(found[channel], earlier[channel]);
    }
    work->observed->ranges[value->id] = found;
    return QT_OK;
}

static qt_status see(void *context, const qt_value *value, qt_tensor *tensor, qt_error *error) {
    const qt_batch_run *run = context;
    const channel_collector *work = run->context;
    qt_channel_stats *observed = work->observed;
    if (!observed->is_shaped[value->id]) {
        observed->shapes[value->id] = tensor->shape;
        observed->is_shaped[value->id] = true;
        if (work->plan->is_shape_arithmetic[value->id] && qt_tensor_count(tensor) <= MAX_SETTING) {
            qt_tensor_replace(&observed->settings[value->id],
                              qt_tensor_from(tensor->dtype, tensor->shape, tensor->data));
        }
    }
    QT_SCRATCH(scratch);
    const qt_tensor *real = qt_real_part(&scratch, &run->padding, tensor);
    QT_TRY(add_ranges(work, value, real, error));
    for (size_t index = 0; index < value->uses.count; index++) {
        qt_use use = value->uses.items[index];
        const qt_layer *layer = use.node ? work->plan->steps[use.node->id].layer : NULL;
        if (layer && use.index == layer->data_index) {
            QT_TRY(add_to_side(work, &observed->inputs[use.node->id], real,
                               work->rows_per_batch > 0, error));
        }
    }
    qt_layer_channel_stats *result = work->result_of[value->id];
    return result ? add_to_side(work, result, real, false, error) : QT_OK;
}

/* A layer that meets numbers which are not finite counts as not reached. */
static void take_means(qt_layer_channel_stats *side) {
    double total = 0;
    for (int64_t channel = 0; channel < side->count; channel++) {
        total += side->energies[channel] /= (double)side->places;
    }
    side->energies = isfinite(total) ? side->energies : NULL;
}

static qt_status run_batches(channel_collector *work, qt_split split, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_batch *batches = QT_NEW_ARRAY(&scratch, qt_batch, work->batch_count);
    for (size_t index = 0; index < work->batch_count; index++) {
        batches[index] = split.batches[index * split.train_count / work->batch_count];
    }
    qt_run_request request = {.model = work->plan->model,
                              .batches = batches,
                              .batch_count = work->batch_count,
                              .hook = {see, work},
                              .is_in_order = true,
                              .share = 0.3};
    QT_TRY(qt_program_create(&scratch, request.model, &request.program, error));
    return qt_run_batches(&request, error);
}

qt_status qt_collect_channel_stats(qt_arena *arena, const qt_sim_state *sim, int64_t rows,
                                   qt_channel_stats *observed, qt_error *error) {
    const qt_plan *plan = sim->plan;
    size_t value_count = plan->model->values.count;
    size_t node_count = plan->model->node_count;
    *observed =
        (qt_channel_stats){.shapes = QT_NEW_ARRAY(arena, qt_shape, value_count),
                           .is_shaped = QT_NEW_ARRAY(arena, bool, value_count),
                           .settings = qt_arena_tensors(arena, value_count),
                           .ranges = QT_NEW_ARRAY(arena, qt_range *, value_count),
                           .inputs = QT_NEW_ARRAY(arena, qt_layer_channel_stats, node_count),
                           .results = QT_NEW_ARRAY(arena, qt_layer_channel_stats, node_count)};
    channel_collector work = {.arena = arena,
                              .plan = plan,
                              .observed = observed,
                              .stats = sim->stats,
                              .result_of =
                                  QT_NEW_ARRAY(arena, qt_layer_channel_stats *, value_count)};
    size_t share =
        QT_CLAMP(qt_stats_batch_count(sim->stats) / ONE_BATCH_IN, 1, BATCHES_FOR_ENERGIES);
    size_t wanted = rows ? (size_t)rows : share;
    work.batch_count = QT_MIN(sim->evaluator->split.train_count, wanted);
    work.rows_per_batch = rows / (int64_t)work.batch_count;
    for (size_t index = 0; index < plan->layers.count; index++) {
        const qt_layer *layer = &plan->layers.items[index];
        size_t id = layer->node->id;
        qt_layer_value_axes(layer, &observed->inputs[id].axis, &observed->results[id].axis);
        work.result_of[layer->result->id] = &observed->results[id];
    }
    QT_TRY(run_batches(&work, sim->evaluator->split, error));
    for (size_t id = 0; id < node_count; id++) {
        take_means(&observed->inputs[id]);
        take_means(&observed->results[id]);
    }
    return QT_OK;
}
