#include "core/report/formats/samples.h"

#include "core/fidelity/kinds/boxes.h"
#include "core/fidelity/kinds/metrics.h"
#include "core/fidelity/kinds/spectrum.h"
#include "core/kernels/rows.h"
#include "core/tensor/cast.h"
#include "core/text/json_write.h"

enum {
    MAX_SIDE = 192, /* pixels */
    MAX_BOXES = 30,
    MAX_CHANGES = 12,
    MAX_NUMBERS = 256,
    LEAST_SIDE = 8, /* of a map */
    DIGITS = 4,
    LABEL_DIGITS = 9,
};

static const char *const SIDES[] = {"float", "quantized"};

/* Numbers with strides, of which one channel or three are shown. */
typedef struct {
    const float *values;
    int64_t height;
    int64_t width;
    int64_t channels;
    int64_t steps[3]; /* between rows, columns and channels */
} strided_picture;

static qt_range range_of(const float *values, int64_t count) {
    qt_range range = QT_EMPTY_RANGE;
    int64_t left_out = 0;
    qt_finite_range(values, count, -INFINITY, &range.min, &range.max, &left_out);
    return range;
}

/* Its pixels are hexadecimal bytes, with the range spread over all of them. */
static cJSON *add_picture(cJSON *sample, const char *title, strided_picture picture,
                          qt_range range) {
    QT_SCRATCH(scratch);
    int64_t step = qt_divide_up(QT_MAX(picture.height, picture.width), MAX_SIDE);
    int64_t down = picture.height <= QT_MEL_BANDS ? 1 : step;
    int64_t channels = picture.channels == 3 ? 3 : 1;
    qt_text pixels = {.arena = &scratch};
    for (int64_t y = 0; y < picture.height; y += down) {
        for (int64_t x = 0; x < picture.width; x += step) {
            for (int64_t channel = 0; channel < channels; channel++) {
                double value = picture.values[y * picture.steps[0] + x * picture.steps[1] +
                                              channel * picture.steps[2]];
                double level = 255 * (value - range.min) / ((double)range.max - range.min);
                qt_text_print(&pixels, "%02x", (unsigned)fmin(fmax(level, 0), 255));
            }
        }
    }
    cJSON *object =
        qt_json_add(cJSON_GetObjectItem(sample, "pictures"), NULL, cJSON_CreateObject());
    qt_json_add_text(object, "title", title);
    qt_json_add_integer(object, "width", qt_divide_up(picture.width, step));
    qt_json_add_integer(object, "height", qt_divide_up(picture.height, down));
    qt_json_add_text(object, "pixels", qt_text_string(&pixels));
    return object;
}

/* The first image of a batch, with its channels first or last. No values if it is none. */
static strided_picture picture_of(qt_arena *arena, const qt_tensor *tensor) {
    const qt_shape *shape = &tensor->shape;
    if (shape->rank < 3 || shape->rank > 4 || !qt_tensor_count(tensor) ||
        !qt_is_comparable(tensor, tensor)) {
        return (strided_picture){0};
    }
    const float *values = qt_floats_of(arena, tensor);
    const int64_t *last = &shape->dims[shape->rank - 1];
    if (shape->rank == 4 && *last <= 4) {
        return (strided_picture){values, last[-2], last[-1], *last, {last[-1] * *last, *last, 1}};
    }
    return (strided_picture){
        values, last[-1], *last, shape->rank == 4 ? last[-2] : 1, {*last, 1, last[-1] * *last}};
}

static qt_range range_of_picture(strided_picture picture) {
    return range_of(picture.values, picture.height * picture.width * picture.channels);
}

/* NULL if no input is a picture. */
static cJSON *add_photo(cJSON *sample, const qt_batch *batch, int64_t image) {
    for (size_t index = 0; index < batch->input_count; index++) {
        QT_SCRATCH(scratch);
        strided_picture photo = picture_of(&scratch, &batch->inputs[index]);
        if (batch->inputs[index].shape.rank == 4 && (photo.channels == 1 || photo.channels == 3) &&
            image < batch->inputs[index].shape.dims[0]) {
            photo.values += image * photo.height * photo.width * photo.channels;
            return add_picture(sample, "input", photo, range_of_picture(photo));
        }
    }
    return NULL;
}

/* The image of the batch that has lost the most. */
static int64_t worst_image(const qt_detection_layout *layout, const qt_decoded_rows *rows) {
    int64_t worst = 0;
    double least = INFINITY;
    for (int64_t image = 0; image < rows[0].images; image++) {
        qt_score score = qt_score_image(layout, rows, image);
        if (qt_score_fidelity(&score) < least) {
            least = qt_score_fidelity(&score);
            worst = image;
        }
    }
    return worst;
}

/* The photo, with boxes in shares of its sides. False if there is none, or the boxes are lost. */
static bool add_boxes(cJSON *view, const qt_worst_sample *sample) {
    QT_SCRATCH(scratch);
    const qt_detection_layout *layout = &sample->output->detections;
    qt_decoded_rows rows[2];
    if (!qt_decode_rows(&scratch, layout, &sample->batch, sample->expected, &rows[0]) ||
        !qt_decode_rows(&scratch, layout, &sample->batch, sample->actual, &rows[1]) ||
        rows[0].images != rows[1].images) {
        return false;
    }
    int64_t image = worst_image(layout, rows);
    cJSON *photo = add_photo(view, &sample->batch, image);
    if (!photo || layout->form == QT_ANCHOR_OFFSETS) {
        return photo;
    }
    cJSON *boxes = cJSON_AddArrayToObject(photo, "boxes");
    int64_t height = 1;
    int64_t width = 1;
    qt_picture_size(&sample->batch, &height, &width);
    for (int side = 0; side < 2; side++) {
        qt_detections found = qt_suppress(
            &scratch, layout, qt_candidates_of(&scratch, &rows[side], image, layout->threshold), 0);
        for (size_t index = 0; index < QT_MIN(found.count, MAX_BOXES); index++) {
            qt_box box = found.items[index].box;
            bool is_in_pixels = QT_MAX(box.right, box.bottom) > 2;
            double across = is_in_pixels ? (double)width : 1;
            double down = is_in_pixels ? (double)height : 1;
            cJSON *object = qt_json_add(boxes, NULL, cJSON_CreateObject());
            qt_json_add_text(object, "side", SIDES[side]);
            qt_json_add_real(object, "left", DIGITS, box.left / across);
            qt_json_add_real(object, "top", DIGITS, box.top / down);
            qt_json_add_real(object, "right", DIGITS, box.right / across);
            qt_json_add_real(object, "bottom", DIGITS, box.bottom / down);
            qt_json_add_real(object, "label", LABEL_DIGITS, found.items[index].label);
            qt_json_add_real(object, "score", 2, found.items[index].score);
        }
    }
    return true;
}

static void add_spectra(cJSON *object, const qt_output_spec *output,
                        const qt_tensor *const *sides) {
    for (int side = 0; side < 2 && qt_tensor_count(sides[side]); side++) {
        QT_SCRATCH(scratch);
        qt_spectrum spectrum = qt_mel_spectrum(&scratch, qt_floats_of(&scratch, sides[side]),
                                               qt_clip_length(&sides[side]->shape));
        qt_spectrum_to_decibels(spectrum, output->loudest);
        /* The highest band is at the top. */
        strided_picture picture = {spectrum.bands + QT_MEL_BANDS - 1,
                                   QT_MEL_BANDS,
                                   spectrum.frames,
                                   1,
                                   {-1, QT_MEL_BANDS}};
        cJSON_AddTrueToObject(
            add_picture(object, SIDES[side], picture, (qt_range){0, QT_SPECTRUM_RANGE_DB}),
            "is_spectrum");
    }
}

/* The class of each row, which for labels is the element itself. */
static float *picks_of(qt_arena *arena, const qt_output_spec *output, const qt_tensor *tensor,
                       int64_t *count) {
    *count = qt_tensor_count(tensor);
    if (output->metric != &qt_distribution_metric) {
        return qt_floats_of(arena, tensor);
    }
    qt_channel_layout layout = qt_channel_layout_of(&tensor->shape, output->classes.axis);
    *count = layout.outer * layout.inner;
    float *picks = QT_NEW_ARRAY(arena, float, (size_t)*count);
    float *row = QT_NEW_ARRAY(arena, float, (size_t)layout.channels);
    for (int64_t index = 0; index < *count; index++) {
        qt_load_channels(tensor, layout, index, row);
        picks[index] = (float)qt_top_of(row, layout.channels);
    }
    return picks;
}

static void add_changes(cJSON *object, const qt_output_spec *output,
                        const qt_tensor *const *sides) {
    QT_SCRATCH(scratch);
    int64_t count = 0;
    const float *wanted = picks_of(&scratch, output, sides[0], &count);
    const float *given = picks_of(&scratch, output, sides[1], &count);
    cJSON *changes = cJSON_AddArrayToObject(object, "changes");
    int64_t changed = 0;
    for (int64_t index = 0; index < count; index++) {
        if (wanted[index] != given[index] && changed++ < MAX_CHANGES) {
            cJSON *change = qt_json_add(changes, NULL, cJSON_CreateObject());
            qt_json_add_integer(change, "position", index);
            qt_json_add_real(change, SIDES[0], LABEL_DIGITS, wanted[index]);
            qt_json_add_real(change, SIDES[1], LABEL_DIGITS, given[index]);
        }
    }
    qt_json_add_integer(object, "changed", changed);
    qt_json_add_integer(object, "positions", count);
}

/* Both sides, and where they differ. False if the output is no picture. */
static bool add_maps(cJSON *object, const qt_output_spec *output, const qt_tensor *const *sides) {
    QT_SCRATCH(scratch);
    strided_picture maps[3];
    for (int side = 0; side < 2; side++) {
        qt_tensor shown = *sides[side];
        if (output->metric == &qt_distribution_metric) {
            int64_t count = 0;
            shown = (qt_tensor){QT_FLOAT32, shown.shape,
                                picks_of(&scratch, output, sides[side], &count)};
            shown.shape.dims[output->classes.axis] = 1;
        }
        maps[side] = picture_of(&scratch, &shown);
    }
    if (!maps[0].values || !maps[1].values || QT_MIN(maps[0].height, maps[0].width) < LEAST_SIDE) {
        return false;
    }
    int64_t count = maps[0].height * maps[0].width * maps[0].channels;
    float *errors = QT_NEW_ARRAY(&scratch, float, (size_t)count);
    for (int64_t index = 0; index < count; index++) {
        errors[index] = fabsf(maps[0].values[index] - maps[1].values[index]);
    }
    maps[2] = maps[0];
    maps[2].values = errors;
    add_picture(object, SIDES[0], maps[0], range_of_picture(maps[0]));
    add_picture(object, SIDES[1], maps[1], range_of_picture(maps[0]));
    add_picture(object, "difference", maps[2], range_of_picture(maps[2]));
    return true;
}

static void add_series(cJSON *object, const qt_tensor *const *sides) {
    cJSON *series = cJSON_AddObjectToObject(object, "series");
    for (int side = 0; side < 2; side++) {
        cJSON *numbers = cJSON_AddArrayToObject(series, SIDES[side]);
        for (int64_t index = 0; index < QT_MIN(qt_tensor_count(sides[side]), MAX_NUMBERS);
             index++) {
            qt_json_add_real(numbers, NULL, 6, qt_tensor_double(sides[side], index));
        }
    }
}

static void add_views(cJSON *object, const qt_worst_sample *sample) {
    QT_SCRATCH(scratch);
    const qt_output_spec *output = sample->output;
    qt_batch_padding padding = qt_padding_of(&scratch, output->value->graph, &sample->batch);
    const qt_tensor *sides[] = {qt_real_part(&scratch, &padding, &sample->expected[output->index]),
                                qt_real_part(&scratch, &padding, &sample->actual[output->index])};
    if (output->kind == QT_OUTPUT_DETECTIONS && add_boxes(object, sample)) {
        return;
    }
    add_photo(object, &sample->batch, 0);
    bool picks = output->metric == &qt_distribution_metric || output->metric == &qt_label_metric;
    if (output->kind == QT_OUTPUT_AUDIO && qt_is_comparable(sides[1], sides[1])) {
        add_spectra(object, output, sides);
    } else if (!qt_is_comparable(sides[0], sides[1]) || !qt_tensor_count(sides[0])) {
        return;
    } else if (picks && output->kind != QT_OUTPUT_MASK) {
        add_changes(object, output, sides);
    } else if (output->kind == QT_OUTPUT_EMBEDDING || !add_maps(object, output, sides)) {
        add_series(object, sides);
    }
}

void qt_write_worst_samples(const qt_report *report, qt_text *text) {
    cJSON *samples = cJSON_CreateArray();
    for (size_t index = 0; index < report->measurement->worst_samples.count; index++) {
        const qt_worst_sample *sample = &report->measurement->worst_samples.items[index];
        cJSON *object = qt_json_add(samples, NULL, cJSON_CreateObject());
        qt_json_add_text(object, "origin", sample->batch.origin);
        qt_json_add_text(object, "output", sample->output->value->name);
        qt_json_add_real(object, "fidelity", DIGITS, sample->fidelity);
        cJSON_AddArrayToObject(object, "pictures");
        add_views(object, sample);
    }
    qt_json_print(text, samples, false);
}
