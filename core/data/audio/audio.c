/* Sound to tensors: mixed down, resampled, and cut or padded to the model's length. With recurrent
 * state, a clip is played through in pieces of that length instead, and so it is for log-mel
 * features. */
#include "core/data/source.h"

#if QT_AUDIO

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/data/audio/extractor.h"
#include "core/data/audio/mel.h"
#include "core/data/inputs/samples.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <sndfile.h>
#include <stdlib.h>

enum {
    MAX_SAMPLES = 1 << 27,
    MAX_RATE = 1 << 20,
    MAX_UPSAMPLING = 100,
    BLOCK_SAMPLES = 1 << 13,
    OPENING_BYTES = 1 << 20,
    LOG_BYTES = 1 << 12,
    MP3_ESTIMATE_PARTS = 10,   /* its length may be off by one such part */
    UNKNOWN_SIZE = 0x7f000000, /* programs that write to a pipe state this or more */
};

typedef struct {
    qt_source *source;
    const qt_audio_options *options;
    const qt_input *input;
    SNDFILE *file; /* NULL once it is read */
    SF_INFO about;
    int axis;       /* of time */
    int64_t length; /* of a batch */
    qt_sound clip;
    qt_status status; /* of reading it */
    qt_error error;
} audio_reader;

static void close_file(void *object) {
    audio_reader *reader = object;
    if (reader->file) {
        sf_close(reader->file);
    }
    reader->file = NULL;
}

/* libsndfile and its codecs take no allocator, so only errno tells that memory ran out. */
static qt_status unreadable(const char *cause, qt_error *error) {
    if (errno == ENOMEM) {
        return QT_FAIL(error, QT_SYSTEM_FAILED, "out of memory");
    }
    return QT_FAIL(error, QT_BAD_INPUT,
                   "cannot be read as audio (%s); replace it, or use --skip-bad", cause);
}

static void warn_of_cut(const audio_reader *reader) {
    qt_warn("%s: is cut short, or its header is wrong; what is there is read",
            reader->source->path);
}

/* libsndfile makes do with what a file has, and tells only its log that it lacks the rest. */
static bool is_cut_short(SNDFILE *file) {
    static const char *const sizes[] = {"\ndata :", "SSND :", "Data Size   :"}; /* WAV, AIFF, AU */
    char log[LOG_BYTES] = "";
    sf_command(file, SFC_GET_LOG_INFO, log, sizeof log);
    for (size_t index = 0; index < QT_LENGTH(sizes); index++) {
        char *rest = strstr(log, sizes[index]);
        int64_t stated = rest ? strtoll(rest + strlen(sizes[index]), &rest, 10) : 0;
        const char *remark = " (should be ";
        if (rest && qt_starts_with(rest, remark)) {
            return stated < UNKNOWN_SIZE && strtoll(rest + strlen(remark), NULL, 10) < stated;
        }
    }
    return strstr(log, "lacks an end-of-stream") ||
           strstr(log, "match value from 'ds64'"); /* Ogg, RF64 */
}

static qt_status open_file(audio_reader *reader, qt_error *error) {
    /* libsndfile does not check all its small allocations, so first see that there is room. */
    free(qt_reallocate(NULL, 1, OPENING_BYTES));
    errno = 0;
    reader->about = (SF_INFO){0};
    reader->file = sf_open(reader->source->path, SFM_READ, &reader->about);
    return reader->file ? QT_OK : unreadable(sf_strerror(NULL), error);
}

/* A file that was written to a pipe may not state its length, and then cannot be rewound either. */
static qt_status count_frames(audio_reader *reader, qt_error *error) {
    float block[BLOCK_SAMPLES];
    int64_t frames = 0;
    bool is_whole = true;
    for (int64_t count = 1; count > 0 && frames <= MAX_SAMPLES; frames += count) {
        count = sf_readf_float(reader->file, block, BLOCK_SAMPLES / reader->about.channels);
        is_whole &= sf_error(reader->file) == SF_ERR_NO_ERROR;
    }
    if (!is_whole || (reader->about.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_OGG) {
        warn_of_cut(reader);
    }
    close_file(reader);
    QT_TRY(open_file(reader, error));
    reader->about.frames = frames;
    return QT_OK;
}

/* The last one that is not fixed at 1. */
static int time_axis(const qt_input *input) {
    int axis = input->type.rank == QT_UNKNOWN ? 1 : input->type.rank - 1;
    while (axis > 0 && qt_input_size(input, axis) == 1) {
        axis--;
    }
    return axis;
}

static qt_status mix_down(qt_arena *arena, audio_reader *reader, qt_sound *sound, qt_error *error) {
    int channels = reader->about.channels;
    float block[BLOCK_SAMPLES];
    sound->samples = qt_arena_buffer(arena, (size_t)sound->count, sizeof(float));
    int64_t done = 0;
    errno = 0;
    for (int64_t count = 1; count > 0 && done < sound->count; done += count) {
        count = sf_readf_float(reader->file, block,
                               QT_MIN(sound->count - done, BLOCK_SAMPLES / channels));
        for (int64_t frame = 0; frame < count; frame++) {
            double sum = 0;
            for (int channel = 0; channel < channels; channel++) {
                sum += block[frame * channels + channel];
            }
            sound->samples[done + frame] = (float)(sum / channels);
        }
    }
    /* The length of an MP3 is only an estimate. */
    bool is_estimate = qt_has_ending(reader->source->path, ".mp3") && done > sound->count / 2;
    if (done < sound->count && !is_estimate) {
        return unreadable("it is damaged or cut short", error);
    }
    if (sound->count - done > sound->count / MP3_ESTIMATE_PARTS) {
        warn_of_cut(reader);
    }
    memset(sound->samples + done, 0, (size_t)(sound->count - done) * sizeof(float));
    return QT_OK;
}

/* With the small number that Wav2Vec2's feature extractor adds to the variance. */
static void normalize(const qt_sound *clip) {
    double mean = 0;
    double variance = 0;
    for (int64_t index = 0; index < clip->count; index++) {
        mean += clip->samples[index] / (double)clip->count;
    }
    for (int64_t index = 0; index < clip->count; index++) {
        variance +=
            (clip->samples[index] - mean) * (clip->samples[index] - mean) / (double)clip->count;
    }
    for (int64_t index = 0; index < clip->count; index++) {
        clip->samples[index] = (float)((clip->samples[index] - mean) / sqrt(variance + 1e-7));
    }
}

static qt_status load_clip(qt_arena *scratch, audio_reader *reader, qt_error *error) {
    qt_sound *clip = &reader->clip;
    qt_sound stored = {.rate = reader->about.samplerate};
    stored.count =
        QT_MIN(reader->about.frames, qt_resample_needs(clip->count, stored.rate, clip->rate));
    QT_TRY(mix_down(scratch, reader, &stored, error));
    clip->samples = qt_arena_buffer(&reader->source->arena, (size_t)clip->count, sizeof(float));
    qt_resample(&stored, clip);
    if (reader->options->normalize) {
        normalize(clip);
    }
    return QT_OK;
}

static qt_status read_features(const audio_reader *reader, const qt_sound *piece,
                               qt_batch_draft *sample, qt_error *error) {
    int64_t frames = qt_divide_up(piece->count, reader->options->hop_length);
    sample->lengths = qt_arena_copy(sample->arena, &frames, 1, sizeof frames);
    qt_tensor *tensor = &sample->tensors[reader->input->index];
    QT_TRY(qt_log_mel(piece, reader->options, tensor, error));
    return qt_convert_for(reader->input, tensor, error);
}

static qt_status read_piece(void *context, uint64_t index, qt_batch_draft *sample,
                            qt_error *error) {
    audio_reader *reader = context;
    if (reader->file) {
        reader->status = load_clip(sample->arena, reader, &reader->error);
        close_file(reader);
    }
    if (reader->status != QT_OK) {
        *error = reader->error;
        return reader->status;
    }
    int64_t first = (int64_t)index * reader->length;
    int64_t count = QT_MIN(reader->length, reader->clip.count - first);
    if (reader->options->mels) {
        return read_features(reader, &(qt_sound){reader->clip.samples + first, count}, sample,
                             error);
    }
    const qt_input *input = reader->input;
    qt_shape shape = {QT_MAX(input->type.rank, reader->axis + 1)};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = axis == reader->axis ? reader->length : 1;
    }
    qt_tensor *tensor = &sample->tensors[input->index];
    QT_TRY(qt_tensor_zeros(tensor, QT_FLOAT32, shape, error));
    sample->lengths = qt_arena_copy(sample->arena, &count, 1, sizeof count);
    float *values =
        memcpy(tensor->data, reader->clip.samples + first, (size_t)count * sizeof(float));
    for (int64_t place = 0; qt_is_integer(input->type.dtype) && place < count; place++) {
        values[place] = QT_CLAMP(rintf(values[place] * -INT16_MIN), INT16_MIN, INT16_MAX);
    }
    return qt_convert_for(input, tensor, error);
}

static qt_status measure_clip(audio_reader *reader, qt_error *error) {
    const SF_INFO *about = &reader->about;
    qt_sound *clip = &reader->clip;
    clip->rate = reader->options->sample_rate ? reader->options->sample_rate : about->samplerate;
    int64_t fixed = qt_input_size(reader->input, reader->axis);
    reader->length = reader->options->length ? reader->options->length : fixed;
    if (about->frames <= 0 || about->channels > BLOCK_SAMPLES) {
        return QT_FAIL(error, QT_BAD_INPUT, "holds no sound; replace it, or use --skip-bad");
    }
    if (QT_MAX(clip->rate, about->samplerate) > MAX_RATE) {
        return QT_FAIL(error, QT_UNSUPPORTED, "a sample rate is past the limit of %d Hz", MAX_RATE);
    }
    if (clip->rate > (int64_t)MAX_UPSAMPLING * about->samplerate) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "its rate of %d Hz is past the limit of %d times below "
                       "data.audio.sample_rate, or damaged; replace it, or use --skip-bad",
                       about->samplerate, MAX_UPSAMPLING);
    }
    clip->count =
        qt_divide_up(QT_MIN(about->frames, QT_MAX_ELEMENTS) * clip->rate, about->samplerate);
    reader->length = reader->length > 0 ? reader->length : clip->count;
    if (!reader->source->inputs->has_state && !reader->options->mels) {
        if (clip->count > reader->length) {
            qt_note("input '%s': longer clips are cut to %" PRId64 " samples", reader->input->name,
                    reader->length);
        }
        clip->count = QT_MIN(clip->count, reader->length);
    }
    if (QT_MAX(clip->count, reader->length) > MAX_SAMPLES ||
        clip->count * about->samplerate / clip->rate > MAX_SAMPLES) {
        return QT_FAIL(
            error, QT_UNSUPPORTED,
            "is past the limit of %d samples, or damaged; split it, or set data.audio.length",
            MAX_SAMPLES);
    }
    if (!reader->options->sample_rate) {
        qt_warn("audio of %d Hz is not resampled; set data.audio.sample_rate in the qconfig to the "
                "model's rate",
                about->samplerate);
    }
    return QT_OK;
}

qt_status qt_open_audio(qt_source *source, qt_error *error) {
    audio_reader *reader = QT_NEW(&source->arena, audio_reader);
    reader->source = source;
    qt_audio_recipe *recipe = QT_NEW(&source->arena, qt_audio_recipe);
    QT_TRY(qt_audio_recipe_for(&source->arena, source->inputs, recipe, error));
    if (recipe->followed) {
        qt_note("sound is prepared as %s says", recipe->followed);
    }
    reader->options = &recipe->options;
    reader->input = recipe->input;
    reader->axis = time_axis(reader->input);
    if (reader->axis < 0) {
        return qt_misfit(reader->input, "sound, whose channels are", &QT_SHAPE(1), error);
    }
    qt_arena_defer(&source->arena, close_file, reader);
    QT_TRY(open_file(reader, error));
    if (reader->about.frames == SF_COUNT_MAX) {
        QT_TRY(count_frames(reader, error));
    } else if (is_cut_short(reader->file)) {
        warn_of_cut(reader);
    }
    QT_TRY(measure_clip(reader, error));
    uint64_t count = (uint64_t)qt_divide_up(reader->clip.count, reader->length);
    qt_serve_samples(source, &(qt_samples){count, .context = reader, .read = read_piece});
    return QT_OK;
}

#else

qt_status qt_open_audio(qt_source *source, qt_error *error) {
    (void)source;
    return QT_FAIL(error, QT_UNSUPPORTED,
                   "this qtool was built without audio, as the static binary always is; use the "
                   ".deb or a build with libsndfile, or save the samples as .npy");
}

#endif
