/* Audio and embeddings. */
#include "core/fidelity/kinds/spectrum.h"
#include "core/fidelity/recognize/clues.h"
#include "core/kernels/rows.h"

enum {
    LEAST_CLIP = 2048, /* shorter pieces are joined by the user's code, and so need their phase */
    LEAST_WIDTH = 32,
    MAX_CHANNELS = 2,
};

/* Of an embedding's bound: it is tightened where all vectors point much the same way. */
static const double LEAST_SPREAD = 0.1;
static const double LENGTH_TOLERANCE = 0.01;
/* Of a waveform: the mean's share of the power, the correlation of neighbours, and how often the
 * sign changes. */
static const double MOST_OFFSET = 0.1;
static const double LEAST_CORRELATION = 0.4;
static const double LEAST_CROSSINGS = 0.005;

bool qt_is_waveform(const qt_recognition *work, size_t output) {
    double sum = 0;
    double power = 0;
    double product = 0;
    double count = 0;
    double crossings = 0;
    for (size_t batch = 0; batch < work->examples->count; batch++) {
        QT_SCRATCH(scratch);
        const qt_tensor *tensor = qt_example_of(work, batch, output);
        const float *samples = qt_floats_of(&scratch, tensor);
        for (int64_t index = 1; index < qt_tensor_count(tensor); index++) {
            sum += samples[index];
            power += (double)samples[index] * samples[index];
            product += (double)samples[index] * samples[index - 1];
            crossings += (samples[index] < 0) != (samples[index - 1] < 0);
            count++;
        }
    }
    return sum * sum < MOST_OFFSET * power * count && product > LEAST_CORRELATION * power &&
           crossings > LEAST_CROSSINGS * count;
}

static bool is_clip(const qt_recognition *work, const qt_output_spec *output) {
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    int64_t length = qt_clip_length(shape);
    return length >= LEAST_CLIP &&
           qt_shape_product(shape, 1, shape->rank) <= MAX_CHANNELS * length &&
           !QT_NAME_HAS(output->value, "logit") && qt_is_waveform(work, output->index);
}

bool qt_recognize_audio(const qt_recognition *work, qt_output_spec *output) {
    qt_output_kind asked = work->rules[output->index]->kind;
    bool is_asked = asked == QT_OUTPUT_AUDIO && qt_largest_example(work, output->index)->shape.rank;
    if (asked ? !is_asked : !is_clip(work, output)) {
        return false;
    }
    for (size_t batch = 0; batch < work->examples->count; batch++) {
        QT_SCRATCH(scratch);
        const qt_tensor *tensor = qt_example_of(work, batch, output->index);
        qt_spectrum spectrum =
            qt_mel_spectrum(&scratch, qt_floats_of(&scratch, tensor), qt_tensor_count(tensor));
        double loudest = qt_row_max(spectrum.bands, spectrum.frames * QT_MEL_BANDS);
        output->loudest += isfinite(loudest) ? loudest / (double)work->examples->count : 0;
    }
    qt_give_kind(output, QT_OUTPUT_AUDIO, &qt_spectrum_metric, "it is a waveform");
    return true;
}

const char *qt_embedding_reason(const qt_value *value) {
    static const char *const norms[] = {
        "LayerNormalization", "SkipLayerNormalization", "SimplifiedLayerNormalization",
        "RMSNormalization",   "LpNormalization",        NULL};
    if (qt_is_one_of(qt_origin_of(value), norms)) {
        return "a norm makes it";
    }
    return QT_NAME_HAS(value, "embed", "hidden", "pooler", "feature")
               ? "it is named as an embedding"
               : NULL;
}

bool qt_recognize_embedding(const qt_recognition *work, qt_output_spec *output) {
    qt_output_kind asked = work->rules[output->index]->kind;
    const qt_shape *shape = &qt_largest_example(work, output->index)->shape;
    int axis = qt_last_axis(shape);
    if (asked ? asked != QT_OUTPUT_EMBEDDING : axis > 2 || work->is_picked[output->value->id]) {
        return false;
    }
    qt_row_sample rows = qt_sample_rows(work, output->index, axis);
    if (!rows.count || rows.width < (asked ? 2 : LEAST_WIDTH)) {
        return false;
    }
    bool has_unit_length = true;
    float *mean = QT_NEW_ARRAY(work->scratch, float, (size_t)rows.width);
    for (int64_t index = 0; index < rows.count; index++) {
        const float *row = rows.values + index * rows.width;
        double length = sqrt(qt_row_squares(row, 0, rows.width));
        has_unit_length &= fabs(length - 1) < LENGTH_TOLERANCE;
        qt_row_add(row, length > 0 ? (float)(1 / length / (double)rows.count) : 0, mean,
                   rows.width);
    }
    const char *reason =
        has_unit_length ? "its rows have a length of 1" : qt_embedding_reason(output->value);
    if (!reason && !asked) {
        return false;
    }
    qt_give_kind(output, QT_OUTPUT_EMBEDDING, &qt_cosine_metric, reason);
    output->classes.axis = axis;
    double spread = rows.count > 1 ? (1 - qt_row_squares(mean, 0, rows.width)) *
                                         (double)rows.count / (double)(rows.count - 1)
                                   : 1;
    /* Half is usual, and steps keep the bound from moving with every sample. */
    spread = ceil(10 * QT_CLAMP(2 * spread, LEAST_SPREAD, 1)) / 10;
    output->bounds.good = 1 - (1 - output->bounds.good) * spread;
    output->bounds.poor = 1 - (1 - output->bounds.poor) * spread;
    return true;
}
