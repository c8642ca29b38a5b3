/* Classes, tokens, and masks of several classes. A row's loss is the total variation between the
 * two distributions, 1 - sum of min(p, q). Where margins are spread evenly near 0 that is the
 * chance that the top class changes, but every row tells of it, not only the few that do change. */
#include "core/fidelity/kinds/metrics.h"
#include "core/kernels/functions.h"
#include "core/metrics/softmax_row.h"
#include "core/tensor/cast.h"

#include <float.h>

/* An 8-bit Softmax gives 0 for less than this, and nobody minds. */
static const float LEAST_CODED_PROBABILITY = 1.0F / 256;
/* Stands for the divergence of a row that is not numbers. */
static const double WORST_KL = 100;
/* The squared loss that goes with a unit of KL divergence, and of the logits' relative noise. */
static const double PER_KL = 0.25;
static const double PER_LOGIT_NOISE = 0.25;
/* At this sharpness the likelier classes count for more, but not for all. */
static const float BLUNT = 0.25F;

typedef struct {
    int64_t size;
    float *logits[2]; /* of the float model, and of the quantized one */
    qt_softmax_row rows[2];
} row_pair;

static void to_logits(row_pair *pair) {
    float *want = pair->logits[0];
    float *got = pair->logits[1];
    for (int64_t index = 0; index < pair->size; index++) {
        float floor = got[index] == 0 ? QT_MIN(want[index], LEAST_CODED_PROBABILITY) : 0;
        got[index] = got[index] < floor + FLT_MIN ? floor + FLT_MIN : got[index];
        want[index] = want[index] < FLT_MIN ? FLT_MIN : want[index];
    }
    qt_log(want, want, pair->size);
    qt_log(got, got, pair->size);
}

static void sharpen(row_pair *pair, float sharpness) {
    for (int side = 0; side < 2; side++) {
        qt_softmax_row_set(&pair->rows[side], pair->logits[side], sharpness);
    }
}

static double shared_probability(const row_pair *pair, int64_t first, int64_t end) {
    const qt_softmax_row *rows = pair->rows;
    double factor = rows[0].total / rows[1].total;
    double sum = 0;
    for (int64_t index = first; index < end; index++) {
        sum += QT_MIN(rows[0].weights[index], rows[1].weights[index] * factor);
    }
    return sum / rows[0].total;
}

/* The variance of the logits' errors over that of the logits. A confident row has next to no loss,
 * and what it has is chance, so this tells two models apart on far fewer rows. */
static double noise_of_logits(row_pair *pair) {
    sharpen(pair, BLUNT);
    double sums[2] = {0, 0};
    double squares[2] = {0, 0};
    double total = pair->rows[0].total;
    for (int64_t index = 0; index < pair->size; index++) {
        double weight = pair->rows[0].weights[index];
        double logit = pair->rows[0].shifted[index];
        double parts[2] = {logit, logit - pair->rows[1].shifted[index]};
        for (int part = 0; weight > 0 && part < 2; part++) {
            sums[part] += weight * parts[part];
            squares[part] += weight * parts[part] * parts[part];
        }
    }
    double variance = total * squares[0] - sums[0] * sums[0];
    return variance > 0 ? (total * squares[1] - sums[1] * sums[1]) / variance : 0;
}

/* `next` is the token that follows, or QT_NO_INDEX. */
static void add_row(qt_score *score, const qt_output_spec *output, row_pair *pair, int64_t next) {
    const qt_class_layout *layout = &output->classes;
    const qt_softmax_row *rows = pair->rows;
    sharpen(pair, 1);
    if (!isfinite(rows[0].total)) {
        return;
    }
    double divergence = fmin(qt_softmax_divergence(&rows[0], &rows[1]), WORST_KL);
    score->items++;
    score->agreed += isfinite(rows[1].total) && rows[0].top == rows[1].top;
    score->error += divergence;
    if (next >= 0 && next < pair->size) {
        score->tokens++;
        score->reference_nll += fmin(qt_softmax_nll(&rows[0], next), WORST_KL);
        score->quantized_nll += fmin(qt_softmax_nll(&rows[1], next), WORST_KL);
    }
    if (layout->sharpness != 1) {
        sharpen(pair, layout->sharpness);
        divergence = fmin(qt_softmax_divergence(&rows[0], &rows[1]), WORST_KL);
    }
    bool is_sound = isfinite(rows[1].total);
    int64_t background = layout->background;
    double weight = is_sound && layout->has_background && background < pair->size
                        ? 1 - shared_probability(pair, background, background + 1)
                        : 1;
    score->weight += weight;
    score->loss[0] += is_sound ? 1 - shared_probability(pair, 0, pair->size) : 1;
    score->signal += weight;
    score->noise += output->kind == QT_OUTPUT_CLASSES && is_sound && !layout->has_background
                        ? PER_LOGIT_NOISE * noise_of_logits(pair)
                        : PER_KL * divergence;
}

static int64_t next_token(const qt_tensor *ids, const bool *is_real, int64_t row) {
    bool has_next = ids && (row + 1) % ids->shape.dims[1] && (!is_real || is_real[row + 1]);
    return has_next ? qt_tensor_integer(ids, row + 1) : QT_NO_INDEX;
}

/* Whether it has one element for each of the batch's positions. */
static bool is_by_position(const qt_shape *shape, int64_t batch_size, int64_t positions) {
    return shape->rank >= 2 && shape->dims[0] == batch_size && shape->dims[1] == positions;
}

static const bool *real_rows(const qt_batch_padding *padding, const qt_shape *shape, int rank) {
    bool applies =
        shape->rank == rank && is_by_position(shape, padding->batch_size, padding->positions);
    return applies ? padding->is_real : NULL;
}

static qt_score score_distributions(qt_arena *scratch, const qt_output_spec *output,
                                    const qt_results *results) {
    const qt_class_layout *classes = &output->classes;
    const qt_tensor *sides[] = {&results->expected[output->index], &results->actual[output->index]};
    const qt_shape *shape = &sides[0]->shape;
    if (classes->axis >= shape->rank || !qt_tensor_count(sides[0])) {
        return (qt_score){0};
    }
    qt_channel_layout layout = qt_channel_layout_of(shape, classes->axis);
    int64_t count = layout.outer * layout.inner;
    if (!qt_is_comparable(sides[0], sides[1])) {
        qt_score lost = qt_lost_score((double)count);
        lost.error = WORST_KL * lost.items;
        return lost;
    }
    const bool *is_real = classes->axis == 2 ? real_rows(&results->padding, shape, 3) : NULL;
    const qt_tensor *ids =
        classes->ids ? qt_batch_input(results->graph, results->batch, classes->ids) : NULL;
    ids = ids && ids->shape.rank == 2 && qt_tensor_count(ids) == count ? ids : NULL;
    row_pair pair = {layout.channels};
    for (int side = 0; side < 2; side++) {
        pair.logits[side] = qt_arena_buffer(scratch, (size_t)pair.size, sizeof(float));
        pair.rows[side] = qt_softmax_row_create(scratch, pair.size);
    }
    qt_score score = {0};
    for (int64_t row = 0; row < count; row++) {
        if (is_real && !is_real[row]) {
            continue;
        }
        qt_load_channels(sides[0], layout, row, pair.logits[0]);
        qt_load_channels(sides[1], layout, row, pair.logits[1]);
        if (classes->form == QT_PROBABILITIES) {
            to_logits(&pair);
        }
        add_row(&score, output, &pair, next_token(ids, is_real, row));
    }
    return score;
}

static qt_score score_labels(qt_arena *scratch, const qt_output_spec *output,
                             const qt_results *results) {
    const qt_tensor *expected = &results->expected[output->index];
    const qt_tensor *actual = &results->actual[output->index];
    int64_t count = qt_tensor_count(expected);
    if (!qt_is_comparable(expected, actual)) {
        return qt_lost_score((double)count);
    }
    const bool *is_real = real_rows(&results->padding, &expected->shape, 2);
    int64_t *labels = qt_arena_buffer(scratch, 2 * (size_t)count, sizeof *labels);
    qt_load_integers(expected, 0, count, labels);
    qt_load_integers(actual, 0, count, labels + count);
    qt_score score = {0};
    for (int64_t index = 0; index < count; index++) {
        bool agrees = labels[index] == labels[count + index];
        bool is_background =
            output->classes.has_background && labels[index] == output->classes.background;
        if (!(is_real && !is_real[index]) && !(agrees && is_background)) {
            score.weight++;
            score.agreed += agrees;
        }
    }
    score.items = score.signal = score.weight;
    score.loss[0] = score.weight - score.agreed;
    score.noise = score.loss[0] * score.loss[0] / QT_MAX(score.weight, 1);
    return score;
}

const qt_metric qt_distribution_metric = {"overlap of the distributions", score_distributions, 2};
const qt_metric qt_label_metric = {"agreement", score_labels, 2, .counts_hits = true};
