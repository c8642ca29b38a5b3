/* Values: R^2 = 1 - mean squared error / variance, for each part that has a scale of its own. The
 * variance is about each channel's mean, so an offset that no input moves earns nothing. */
#include "core/fidelity/kinds/values.h"

#include "core/metrics/error_stats.h"
#include "core/tensor/cast.h"

static void rule_out(qt_arena *arena, const qt_value_layout *layout, const qt_results *results,
                     float *values, int64_t count) {
    const qt_tensor *condition =
        qt_real_part(arena, &results->padding, &results->expected[layout->where->index]);
    int64_t conditions = qt_tensor_count(condition);
    const float *levels = qt_floats_of(arena, condition);
    for (int64_t index = 0; conditions && count % conditions == 0 && index < count; index++) {
        values[index] = levels[index / (count / conditions)] > layout->above ? values[index] : NAN;
    }
}

bool qt_counted_values_of(qt_arena *arena, const qt_output_spec *output, const qt_results *results,
                          qt_counted_values *counted) {
    const qt_value_layout *layout = &output->values;
    const qt_tensor *tensor =
        qt_real_part(arena, &results->padding, &results->expected[output->index]);
    int64_t count = qt_tensor_count(tensor);
    if (!count || layout->axis >= tensor->shape.rank) {
        return false;
    }
    *counted = (qt_counted_values){qt_channel_layout_of(&tensor->shape, layout->axis),
                                   qt_floats_of(arena, tensor)};
    float mask = qt_is_float(tensor->dtype) ? (float)qt_smallest_mask(tensor->dtype) : INFINITY;
    for (int64_t index = 0; index < count; index++) {
        counted->values[index] =
            fabsf(counted->values[index]) < mask ? counted->values[index] : NAN;
    }
    if (layout->where) {
        rule_out(arena, layout, results, counted->values, count);
    }
    return counted->layout.channels == layout->channels;
}

static qt_score score_variance(qt_arena *scratch, const qt_output_spec *output,
                               const qt_results *results) {
    const qt_value_layout *layout = &output->values;
    qt_tensor_pair pair;
    qt_counted_values want;
    if (!qt_pair_of(scratch, output, results, &pair)) {
        return qt_lost_score((double)qt_tensor_count(pair.expected));
    }
    if (!qt_counted_values_of(scratch, output, results, &want)) {
        return (qt_score){0};
    }
    const float *got = qt_floats_of(scratch, pair.actual);
    double errors[QT_MAX_PARTS] = {0};
    double counts[QT_MAX_PARTS] = {0};
    qt_score score = {0};
    for (int64_t line = 0; line < want.layout.outer * layout->channels; line++) {
        int part = layout->parts[line % layout->channels];
        for (int64_t index = line * want.layout.inner; index < (line + 1) * want.layout.inner;
             index++) {
            if (!isnan(want.values[index])) {
                double error = (double)got[index] - want.values[index];
                errors[part] += error * error;
                counts[part]++;
                score.weight++;
            }
        }
    }
    for (int part = 0; part < layout->part_count; part++) {
        if (counts[part] && errors[part] != 0 && layout->variances[part] > 0) {
            score.loss[part] = score.weight * errors[part] / counts[part] / layout->variances[part];
            score.noise += score.loss[part];
        }
    }
    score.signal = score.weight;
    return score;
}

static qt_score score_sequence(qt_arena *scratch, const qt_output_spec *output,
                               const qt_results *results) {
    (void)scratch;
    qt_error_stats sums = {0};
    qt_error_stats_add(&sums, &results->expected[output->index], &results->actual[output->index]);
    return sums.shape_mismatches || sums.non_finite
               ? qt_lost_score(sums.signal)
               : (qt_score){sums.signal, {sums.noise}, sums.signal, sums.noise};
}

const qt_metric qt_variance_metric = {"explained variance", score_variance, 1};
const qt_metric qt_sequence_metric = {"share of the power", score_sequence, 1};
