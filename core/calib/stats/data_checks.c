#include "core/calib/stats/data_checks.h"

#include "core/base/log.h"
#include "core/kernels/rows.h"
#include "core/tensor/cast.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    ENOUGH_BATCHES = 8,
    CHUNK = 1024,
    OUTLIER_ONE_IN = 8,
    ALL_OUTLIERS_ONE_IN = 4, /* more are the nature of the data */
    NAMED_OUTLIERS = 5,
};

/* Between neighbours in order of size. Data on the wrong scale is off by about 100 or 255. Sound
 * is often faint, so the gap below must be the wider. */
static const double GAP_ABOVE = 10;
static const double GAP_BELOW = 100;

/* Of a float tensor's finite numbers; empty for any other. */
static qt_range finite_range_of(const qt_tensor *tensor, int64_t *left_out) {
    qt_range range = QT_EMPTY_RANGE;
    int64_t total = qt_is_float(tensor->dtype) ? qt_tensor_count(tensor) : 0;
    for (int64_t done = 0; done < total; done += CHUNK) {
        float numbers[CHUNK];
        int64_t count = QT_MIN(CHUNK, total - done);
        qt_load_floats(tensor, done, count, numbers);
        qt_finite_range(numbers, count, -INFINITY, &range.min, &range.max, left_out);
    }
    return range;
}

/* For two or more elements of whole bytes. */
static bool repeats_one_element(const qt_tensor *tensor) {
    size_t size = qt_dtype_size(tensor->dtype);
    const char *bytes = tensor->data;
    return memcmp(bytes, bytes + size, qt_tensor_bytes(tensor) - size) == 0;
}

unsigned qt_check_batch(const qt_batch *batch) {
    size_t arrays = 0;
    size_t constant_arrays = 0;
    unsigned failed_checks = 0;
    for (size_t index = 0; index < batch->input_count; index++) {
        const qt_tensor *input = &batch->inputs[index];
        int64_t left_out = 0;
        qt_range range = finite_range_of(input, &left_out);
        failed_checks |= left_out ? QT_BATCH_NOT_FINITE : 0;
        if (qt_tensor_count(input) > 1 && qt_dtype_size(input->dtype)) {
            arrays++;
            /* Zeros may differ in their sign. */
            constant_arrays += (!left_out && range.min == range.max) || repeats_one_element(input);
        }
    }
    return failed_checks | (arrays && constant_arrays == arrays ? QT_BATCH_CONSTANT : 0);
}

static int by_size(const void *a, const void *b) {
    return QT_COMPARE(*(const double *)a, *(const double *)b);
}

static void mark_outliers(const double *sizes, size_t count, bool *is_outlier) {
    QT_SCRATCH(scratch);
    QT_VEC(double) sorted = {0};
    for (size_t batch = 0; batch < count; batch++) {
        if (sizes[batch] > 0) {
            QT_PUSH(&scratch, sorted, sizes[batch]);
        }
    }
    QT_SORT(sorted, by_size);
    double lowest = 0;
    double highest = INFINITY;
    for (size_t beyond = 1; beyond <= sorted.count / OUTLIER_ONE_IN; beyond++) {
        const double *low = &sorted.items[beyond];
        const double *high = &sorted.items[sorted.count - 1 - beyond];
        lowest = low[0] >= GAP_BELOW * low[-1] ? low[0] : lowest;
        highest = high[1] >= GAP_ABOVE * high[0] ? high[0] : highest;
    }
    for (size_t batch = 0; batch < count; batch++) {
        is_outlier[batch] |= sizes[batch] > highest || (sizes[batch] > 0 && sizes[batch] < lowest);
    }
}

bool *qt_find_outliers(qt_arena *arena, const double *sizes, size_t inputs, size_t batches) {
    bool *is_outlier = QT_NEW_ARRAY(arena, bool, batches);
    for (size_t input = 0; input < inputs; input++) {
        mark_outliers(sizes + input * batches, batches, is_outlier);
    }
    size_t count = 0;
    for (size_t batch = 0; batch < batches; batch++) {
        count += is_outlier[batch];
    }
    return count * ALL_OUTLIERS_ONE_IN > batches ? QT_NEW_ARRAY(arena, bool, batches) : is_outlier;
}

void qt_warn_of_outliers(const qt_strings *origins, const char *fate) {
    QT_SCRATCH(scratch);
    qt_strings named = {origins->items, QT_MIN(origins->count, NAMED_OUTLIERS)};
    if (named.count) {
        qt_warn("far out of line with the other feeds, and %s: %s%s; check for another scale, "
                "such as 0 to 255 among 0 to 1",
                fate, qt_join(&scratch, &named, "; "),
                origins->count > named.count
                    ? qt_format(&scratch, "; and %zu more", origins->count - named.count)
                    : "");
    }
}

static void warn_of(const qt_stats *stats, unsigned check, const char *what, const char *advice) {
    size_t count = 0;
    const char *first = NULL;
    for (size_t index = 0; index < stats->batches.count; index++) {
        const qt_batch_record *batch = &stats->batches.items[index];
        if (batch->failed_checks & check && count++ == 0) {
            first = batch->origin;
        }
    }
    if (first) {
        qt_warn("%s in %zu of %zu calibration feeds, first in %s; %s", what, count,
                stats->batches.count, first, advice);
    }
}

static int by_number(const void *a, const void *b) {
    return QT_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static size_t count_repeats(const qt_stats *stats) {
    uint64_t *hashes = qt_allocate(stats->batches.count, sizeof *hashes);
    for (size_t index = 0; index < stats->batches.count; index++) {
        hashes[index] = stats->batches.items[index].hash;
    }
    qsort(hashes, stats->batches.count, sizeof *hashes, by_number);
    size_t repeats = 0;
    for (size_t index = 1; index < stats->batches.count; index++) {
        repeats += hashes[index] == hashes[index - 1];
    }
    free(hashes);
    return repeats;
}

static void warn_if_few_are_kept(const qt_reservoir *reservoir, size_t distinct) {
    uint64_t wanted = QT_MIN(distinct, reservoir->max_batches);
    if (wanted && !reservoir->count) {
        qt_warn("no feed was kept to measure errors on, as none fits in %" PRIu64 " bytes; raise "
                "calibration.keep_bytes",
                reservoir->max_bytes);
    } else if (reservoir->count < wanted) {
        bool can_validate = reservoir->count >= QT_VALIDATE_EVERY;
        (can_validate ? qt_note
                      : qt_warn)("only %zu of the %" PRIu64
                                 " feeds that are wanted for fitting and measuring fit in %" PRIu64
                                 " bytes%s; raise calibration.keep_bytes",
                                 reservoir->count, wanted, reservoir->max_bytes,
                                 can_validate ? "" : ", too few to validate on");
    }
}

void qt_warn_of_failed_checks(const qt_stats *stats, bool needs_many) {
    size_t count = stats->batches.count;
    if (needs_many && count < ENOUGH_BATCHES) {
        qt_warn("only %zu calibration feed%s, too few for ranges that hold on other data; give "
                "100 or more",
                count, count == 1 ? "" : "s");
    }
    warn_of(stats, QT_BATCH_NOT_FINITE, "inputs are not finite (NaN or infinity)",
            "such numbers are left out of ranges");
    warn_of(stats, QT_BATCH_CONSTANT, "every input is constant", "calibrate on real samples");
    size_t repeats = count_repeats(stats);
    if (repeats) {
        qt_warn("repeated calibration feeds: only %zu of %zu %s distinct; check the data for "
                "duplicates",
                count - repeats, count, count - repeats == 1 ? "is" : "are");
    }
    warn_if_few_are_kept(&stats->reservoir, count - repeats);
}
