/* Detections, in any order and number. Each model's detections are looked for among the other's
 * candidates, so that both a lost one and a false one count. One of score s that is found with
 * score s' and an overlap of IoU keeps
 *
 *     min(s, s') / max(s, s') x clamp((IoU - 0.4) / 0.4, 0, 1)
 *
 * and weighs s - floor. Neither a score that crosses the threshold nor another winner of
 * non-maximum suppression then makes a jump, which a few photos could not average out. */
#include "core/fidelity/kinds/boxes.h"
#include "core/fidelity/kinds/metrics.h"

enum {
    SHORT_LIST = 16, /* rows, of which each is meant */
};

static const double JUST_BELOW = 0.99;
static const double FLOOR_SHARE = 0.5; /* of the threshold, like the next */
static const double CANDIDATE_SHARE = 0.1;
static const double NO_OVERLAP = 0.4;
static const double FULL_OVERLAP = 0.8;
static const double FOUND_OVERLAP = 0.5;
/* The loss of the extra columns, for each unit of their relative error. */
static const double PER_EXTRA_ERROR = 0.5;

static double placement(qt_box a, qt_box b) {
    return QT_CLAMP((qt_box_overlap(a, b) - NO_OVERLAP) / (FULL_OVERLAP - NO_OVERLAP), 0, 1);
}

static double likeness(qt_detection a, qt_detection b) {
    return placement(a.box, b.box) * QT_MIN(a.score, b.score) / QT_MAX(a.score, b.score);
}

/* Among rows that the user's code will suppress, only the strongest is seen. NULL if none fits. */
static const qt_detection *match_of(qt_detection wanted, qt_detections candidates, bool is_list) {
    const qt_detection *best = NULL;
    double most = 0;
    for (size_t index = 0; index < candidates.count; index++) {
        const qt_detection *other = &candidates.items[index];
        if (other->label != wanted.label) {
            continue;
        }
        double merit =
            is_list ? likeness(wanted, *other) : other->score * placement(wanted.box, other->box);
        best = merit > most ? other : best;
        most = fmax(most, merit);
    }
    return best;
}

static double extra_error(const float *a, const float *b, int64_t count) {
    double noise = 0;
    double signal = 0;
    for (int64_t index = 0; index < count; index++) {
        noise += ((double)a[index] - b[index]) * ((double)a[index] - b[index]);
        signal += (double)a[index] * a[index];
    }
    return noise == 0 ? 0 : fmin(PER_EXTRA_ERROR * sqrt(noise / signal), 1);
}

qt_score qt_score_image(const qt_detection_layout *layout, const qt_decoded_rows *rows,
                        int64_t image) {
    qt_score score = {0};
    QT_SCRATCH(scratch);
    qt_detections candidates[2];
    for (int side = 0; side < 2; side++) {
        candidates[side] =
            qt_candidates_of(&scratch, &rows[side], image, CANDIDATE_SHARE * layout->threshold);
    }
    double floor = FLOOR_SHARE * layout->threshold;
    /* A list of the best so many ends at a score of its own. */
    if (layout->is_list && rows[0].rows == rows[1].rows && candidates[0].count > SHORT_LIST &&
        (int64_t)candidates[0].count == rows[0].rows) {
        floor = fmax(floor, JUST_BELOW * candidates[0].items[candidates[0].count - 1].score);
    }
    int64_t extras = rows[0].extras && rows[1].extras ? layout->extras.count : 0;
    for (int side = 0; side < 2; side++) {
        qt_detections found = qt_suppress(&scratch, layout, candidates[side], floor);
        for (size_t nth = 0; nth < found.count; nth++) {
            const qt_detection *item = &found.items[nth];
            const qt_detection *match = match_of(*item, candidates[!side], layout->is_list);
            double weight = item->score - floor;
            double loss = match ? 1 - likeness(*item, *match) : 1;
            qt_score_add(&score, &(qt_score){1, {loss}, 1, loss * loss}, weight);
            if (match && extras) {
                int64_t row = layout->keeps_order ? item->row : match->row;
                score.loss[1] += weight * extra_error(&rows[side].extras[item->row * extras],
                                                      &rows[!side].extras[row * extras], extras);
            }
            if (!side && item->score >= layout->threshold) {
                bool is_found = match && match->score > floor &&
                                qt_box_overlap(item->box, match->box) >= FOUND_OVERLAP;
                score.items++;
                score.agreed += is_found;
                score.error += is_found ? fabsf(item->score - match->score) : 0;
            }
        }
    }
    return score;
}

/* Every row tells of the noise, not only the few that are detections. */
static void take_noise_from_rows(qt_score *score, const qt_detection_layout *layout,
                                 const qt_decoded_rows *rows) {
    score->signal = score->noise = 0;
    int64_t classes = rows[0].classes;
    int64_t extras = rows[0].extras && rows[1].extras ? layout->extras.count : 0;
    for (int64_t row = 0; row < rows[0].images * rows[0].rows; row++) {
        double power = 0;
        for (int64_t index = row * classes; index < (row + 1) * classes; index++) {
            double want = rows[0].scores[index];
            double error = rows[1].scores[index] - want;
            power += isfinite(want) ? want * want : 0;
            score->noise += isfinite(want) ? error * error : 0;
        }
        double shift = (1 - qt_box_overlap(rows[0].boxes[row], rows[1].boxes[row])) / 2;
        double other = extras ? extra_error(&rows[0].extras[row * extras],
                                            &rows[1].extras[row * extras], extras)
                              : 0;
        score->signal += power;
        score->noise += power * (shift * shift + other * other);
    }
}

static qt_score score_detections(qt_arena *scratch, const qt_output_spec *output,
                                 const qt_results *results) {
    const qt_detection_layout *layout = &output->detections;
    qt_decoded_rows rows[2];
    qt_score score = {0};
    if (!qt_decode_rows(scratch, layout, results->batch, results->expected, &rows[0])) {
        return score;
    }
    if (!qt_decode_rows(scratch, layout, results->batch, results->actual, &rows[1]) ||
        rows[0].images != rows[1].images) {
        return qt_lost_score(1);
    }
    for (int64_t image = 0; image < rows[0].images; image++) {
        qt_score own = qt_score_image(layout, rows, image);
        qt_score_add(&score, &own, 1);
    }
    if (layout->keeps_order && rows[0].rows == rows[1].rows) {
        take_noise_from_rows(&score, layout, rows);
    }
    return score;
}

const qt_metric qt_detection_metric = {"share of the detections' scores", score_detections, 2};
