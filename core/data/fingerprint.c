#include "core/data/fingerprint.h"

#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/base/hash.h"
#include "core/data/audio/extractor.h"
#include "core/data/image/recipe.h"
#include "core/data/order.h"
#include "core/data/records/text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* These are part of the statistics file's format. */
enum {
    MAX_SAMPLED_FILES = 1024,
    PIECES = 8,
    PIECE_BYTES = 4096,
};

/* The pieces run from the start to the very end, where an .npz keeps the checksums of all that it
 * holds. A file that cannot be read is reported when its batches are. */
static uint64_t hash_pieces(uint64_t state, const char *path, off_t size) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        return state;
    }
    off_t last = QT_MAX(size - PIECE_BYTES, 0);
    for (int piece = 0; piece < (last ? PIECES : 1); piece++) {
        char bytes[PIECE_BYTES];
        ssize_t length = pread(descriptor, bytes, sizeof bytes, last * piece / (PIECES - 1));
        state = qt_hash_bytes(state, bytes, (size_t)QT_MAX(length, 0));
    }
    close(descriptor);
    return state;
}

static uint64_t hash_file(uint64_t state, const char *path, bool is_sampled) {
    struct stat about;
    if (stat(path, &about) != 0 || !S_ISREG(about.st_mode)) {
        return qt_hash_number(state, 0);
    }
    state = qt_hash_number(state, (uint64_t)about.st_size);
    return is_sampled ? hash_pieces(state, path, about.st_size) : state;
}

static uint64_t hash_whole(uint64_t state, const char *path) {
    QT_SCRATCH(scratch);
    qt_bytes bytes = {0};
    qt_error ignored;
    bool is_read = path && qt_file_map(&scratch, path, &bytes, &ignored) == QT_OK;
    return is_read ? qt_hash_bytes(state, bytes.data, bytes.size) : state;
}

/* Only reading tells raw text from ids. */
static void read_first_batch(const qt_inputs *inputs, const char *path) {
    qt_source source = {.path = path, .inputs = inputs, .batch_count = 1, .sample_count = 1};
    qt_error ignored;
    if (qt_open_format(&source, &ignored) == QT_OK && source.batch_count) {
        qt_batch_draft draft = {&source.arena, qt_arena_tensors(&source.arena, inputs->count),
                                .samples = 1};
        source.read(&source, 0, &draft, &ignored);
    }
    qt_arena_free(&source.arena);
}

/* Those that came with the model count only where the data needs them. */
static uint64_t hash_side_files(uint64_t state, const qt_dataset *dataset) {
    QT_SCRATCH(scratch);
    const qt_inputs *inputs = &dataset->inputs;
    const char *first[QT_DATA_KIND_COUNT] = {0};
    for (size_t index = dataset->files.count; index-- > 0;) {
        const qt_data_format *format = qt_format_of(dataset->files.items[index]);
        first[format ? format->kind : QT_DATA_TENSORS] = dataset->files.items[index];
    }
    qt_audio_recipe audio = {0};
    qt_error ignored;
    if (first[QT_DATA_AUDIO] && qt_audio_recipe_for(&scratch, inputs, &audio, &ignored) == QT_OK) {
        state = hash_whole(state, audio.followed);
    }
    qt_image_recipe image = {0};
    if (first[QT_DATA_IMAGES] && qt_image_recipe_for(&scratch, inputs, &image, &ignored) == QT_OK) {
        state = hash_whole(state, image.followed);
    }
    const qt_tokenizer *tokenizer = NULL;
    if (first[QT_DATA_PROSE]) {
        qt_tokenizer_for(inputs, &tokenizer, &ignored);
    } else if (first[QT_DATA_TEXT] && inputs->tokenizer) {
        read_first_batch(inputs, first[QT_DATA_TEXT]);
    }
    return hash_whole(state, qt_tokenizer_in_use(inputs));
}

uint64_t qt_dataset_fingerprint(const qt_dataset *dataset) {
    size_t stride = dataset->files.count / MAX_SAMPLED_FILES + 1;
    uint64_t state = 0;
    for (size_t index = 0; index < dataset->files.count; index++) {
        QT_SCRATCH(scratch);
        const char *path = dataset->files.items[index];
        if (qt_path_is_folder(path)) {
            path = qt_path_join(&scratch, path, "input_0.pb");
        }
        state = hash_file(state, path, index % stride == 0);
    }
    return hash_side_files(state, dataset);
}

static uint64_t hash_texts(uint64_t state, const char *const *texts, size_t count) {
    for (size_t index = 0; index < count; index++) {
        state = qt_hash_text(state, texts[index] ? texts[index] : "");
    }
    return qt_hash_number(state, count);
}

static uint64_t hash_rules(uint64_t state, const qt_input_rules *rules) {
    for (size_t index = 0; index < rules->count; index++) {
        state = qt_hash_text(state, rules->items[index].input);
        state = qt_hash_text(state, rules->items[index].value);
    }
    return qt_hash_number(state, rules->count);
}

uint64_t qt_data_settings_fingerprint(const qt_data_request *request) {
    const qt_data_options *options = request->options;
    const qt_image_options *image = &options->image;
    const int64_t integers[] = {request->batch_size,        image->letterbox,
                                options->audio.sample_rate, options->audio.length,
                                options->audio.normalize,   options->tokens.length,
                                options->tokens.pad_id};
    const qt_numbers *lists[] = {&image->resize, &image->crop, &image->pad_color,  &image->scale,
                                 &image->mean,   &image->std,  &options->raw.shape};
    const char *texts[] = {image->input,           image->interpolation, image->channels,
                           image->layout,          options->audio.input, options->table.separator,
                           options->table.decimal, options->raw.dtype};
    uint64_t state = qt_hash_bytes(0, integers, sizeof integers);
    for (size_t index = 0; index < QT_LENGTH(lists); index++) {
        const qt_numbers *list = lists[index];
        state = qt_hash_bytes(state, list->items, (size_t)list->count * sizeof *list->items);
    }
    state = hash_texts(state, texts, QT_LENGTH(texts));
    state = hash_texts(state, options->table.columns.items, options->table.columns.count);
    const qt_text_options *text = &options->text;
    if (text->input || text->split || text->window ||
        text->columns.count) { /* so that files without them keep their hash */
        state = hash_texts(state, (const char *[]){text->input, text->split}, 2);
        state = hash_texts(state, text->columns.items, text->columns.count);
        state = qt_hash_number(state, (uint64_t)text->window);
    }
    if (image->longest_edge || image->keep_aspect_ratio || image->multiple_of) {
        const int64_t sizing[] = {image->longest_edge, image->keep_aspect_ratio,
                                  image->multiple_of};
        state = hash_texts(qt_hash_bytes(state, sizing, sizeof sizing), &image->rounding, 1);
    }
    const int64_t features[] = {options->audio.mels, options->audio.fft_length,
                                options->audio.hop_length};
    state = features[0] ? qt_hash_bytes(state, features, sizeof features) : state;
    return hash_rules(hash_rules(state, &options->fill), &options->state);
}
