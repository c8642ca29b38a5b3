#include "core/data/audio/extractor.h"

#include "core/data/listing.h"
#include "core/data/preprocessor.h"

enum {
    MAX_CHUNK_SECONDS = 600,
    MAX_FRAMES = 1 << 16,
    MAX_OVERLAP = 16, /* frames that a sample is in */
};

/* The defaults are those of transformers. */
static qt_status read_whisper(const qt_preprocessor *file, qt_audio_options *options) {
    int64_t seconds = 30;
    double dither = 0;
    options->mels = 80;
    options->fft_length = 400;
    options->hop_length = 160;
    QT_TRY(qt_preprocessor_integer(file, "feature_size", QT_MAX_MELS, &options->mels));
    QT_TRY(qt_preprocessor_integer(file, "n_fft", QT_MAX_FFT_LENGTH, &options->fft_length));
    QT_TRY(qt_preprocessor_integer(file, "hop_length", QT_MAX_FFT_LENGTH, &options->hop_length));
    QT_TRY(qt_preprocessor_integer(file, "chunk_length", MAX_CHUNK_SECONDS, &seconds));
    QT_TRY(qt_preprocessor_number(file, "dither", &dither));
    options->length = options->length ? options->length : seconds * options->sample_rate;
    return dither == 0 ? QT_OK : qt_preprocessor_refuse(file, "dither");
}

qt_status qt_read_feature_extractor(qt_arena *arena, const char *path, qt_audio_options *options,
                                    qt_error *error) {
    qt_preprocessor file;
    QT_TRY(qt_preprocessor_open(arena, path, &file, error));
    bool is_whisper = qt_equal(file.type, "WhisperFeatureExtractor");
    /* The first Wav2Vec2 models were saved without a class. */
    bool is_wav2vec2 = qt_equal(file.type, "Wav2Vec2FeatureExtractor") ||
                       (!*file.type && qt_preprocessor_member(file.root, "sampling_rate") &&
                        qt_preprocessor_member(file.root, "do_normalize"));
    if (!is_whisper && !is_wav2vec2) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "%s: is of '%.80s', but for sound qtool knows only WhisperFeatureExtractor "
                       "and Wav2Vec2FeatureExtractor; save the features as .npz",
                       path, file.type);
    }
    int64_t rate = 16000;
    double padding = 0;
    QT_TRY(qt_preprocessor_integer(&file, "sampling_rate", QT_MAX_SAMPLE_RATE, &rate));
    QT_TRY(qt_preprocessor_number(&file, "padding_value", &padding));
    const char *side = cJSON_GetStringValue(qt_preprocessor_member(file.root, "padding_side"));
    if (padding != 0 || (side && !qt_equal(side, "right"))) {
        return qt_preprocessor_refuse(&file, padding != 0 ? "padding_value" : "padding_side");
    }
    options->sample_rate = options->sample_rate ? options->sample_rate : rate;
    if (is_whisper) {
        return read_whisper(&file, options);
    }
    bool normalizes = true;
    QT_TRY(qt_preprocessor_flag(&file, "do_normalize", &normalizes));
    options->normalize |= normalizes;
    return QT_OK;
}

static bool takes_features(const qt_input *input) {
    return input->type.rank == 3 && qt_input_size(input, 1) != 1 && qt_input_size(input, 2) != 1;
}

static qt_status check_frames(const qt_audio_options *options, qt_error *error) {
    if (!options->sample_rate || options->fft_length < 2 || options->length < options->fft_length ||
        options->fft_length < options->hop_length ||
        options->fft_length > MAX_OVERLAP * options->hop_length ||
        options->length > MAX_FRAMES * options->hop_length) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "log-mel features need 1 to %d frames, each 1 to %d hops long; check "
                       "data.audio.length, and chunk_length, n_fft and hop_length "
                       "in " QT_PREPROCESSOR_FILE,
                       MAX_FRAMES, MAX_OVERLAP);
    }
    return QT_OK;
}

static qt_status plan_features(qt_arena *arena, const char *beside, qt_audio_recipe *recipe,
                               qt_error *error) {
    if (!recipe->options.mels && beside) {
        QT_TRY(qt_read_feature_extractor(arena, beside, &recipe->options, error));
        recipe->followed = beside;
    }
    if (recipe->options.mels) {
        return check_frames(&recipe->options, error);
    }
    const qt_input *input = recipe->input;
    if (qt_input_size(input, 1) == QT_UNKNOWN && !qt_equal(input->name, "input_features")) {
        return QT_OK; /* it may count channels */
    }
    qt_misfit(input, "sound, whose channels are", &QT_SHAPE(1), error);
    return QT_FAIL(error, QT_BAD_INPUT,
                   "%s. Whisper's features need its " QT_PREPROCESSOR_FILE
                   " beside the model, or data.audio.preprocessor",
                   error->message);
}

/* A waveform can be made without the file, so one that qtool cannot follow is no error. */
static void plan_waveform(qt_arena *arena, const char *beside, qt_audio_recipe *recipe) {
    qt_audio_options *options = &recipe->options;
    qt_audio_options found = *options;
    qt_error ignored;
    if (beside && !options->sample_rate && !options->length && !options->normalize &&
        qt_is_float(recipe->input->type.dtype) &&
        qt_read_feature_extractor(arena, beside, &found, &ignored) == QT_OK) {
        options->sample_rate = found.sample_rate;
        options->normalize = found.normalize;
        recipe->followed = beside;
    }
    options->mels = 0;
}

qt_status qt_audio_recipe_for(qt_arena *arena, const qt_inputs *inputs, qt_audio_recipe *recipe,
                              qt_error *error) {
    *recipe = (qt_audio_recipe){.options = inputs->request.options->audio};
    const char *name = recipe->options.input;
    recipe->input = name || inputs->only ? NULL : qt_input_find(inputs, "input_features");
    if (!recipe->input) {
        QT_TRY(qt_input_choose(inputs, name, "data.audio.input", &recipe->input, error));
    }
    const char *beside = qt_find_beside(arena, inputs->request.model_path, QT_PREPROCESSOR_FILE);
    if (takes_features(recipe->input)) {
        return plan_features(arena, beside, recipe, error);
    }
    plan_waveform(arena, beside, recipe);
    return QT_OK;
}
