/* The keys of the `data:` section. What they mean for a model is checked when the data is read. */
#include "core/base/files/file.h"
#include "core/base/map.h"
#include "core/data/image/transform.h"
#include "core/data/preprocessor.h"
#include "core/qconfig/sections.h"
#include "core/qconfig/source.h"

#define LARGE 1e9

/* The path that the node gives, or that of the file `name` in it if it is a folder. */
static qt_status read_path(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                           const char *name, const char **path) {
    QT_TRY(qt_expect(reader, key, node, QT_YAML_SCALAR,
                     qt_format(reader->arena, "the path of a %s", name)));
    *path = qt_source_path(reader, node->text);
    *path = qt_path_is_folder(*path) ? qt_path_join(reader->arena, *path, name) : *path;
    return QT_OK;
}

static qt_status read_preprocessor(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                                   void *field, bool is_audio) {
    const char *path = NULL;
    QT_TRY(read_path(reader, key, node, QT_PREPROCESSOR_FILE, &path));
    qt_status status = qt_refuse_stream(path, reader->error);
    if (status == QT_OK) {
        status = is_audio ? qt_read_feature_extractor(reader->arena, path, field, reader->error)
                          : qt_read_preprocessor_config(reader->arena, path, field, reader->error);
    }
    if (status != QT_OK) {
        qt_error_at_mark(reader->error, node->mark);
    }
    return status;
}

static qt_status read_image_processor(const qt_reader *reader, const qt_key *key,
                                      const qt_yaml *node, void *field) {
    return read_preprocessor(reader, key, node, field, false);
}

static qt_status read_feature_extractor(const qt_reader *reader, const qt_key *key,
                                        const qt_yaml *node, void *field) {
    return read_preprocessor(reader, key, node, field, true);
}

/* They go after those of the base, because the last glob that matches an input holds. */
static qt_status read_input_rules(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                                  void *field) {
    QT_TRY(qt_expect(reader, key, node, QT_YAML_MAP, "a mapping from inputs"));
    qt_map named = {0};
    for (size_t index = 0; index < node->entries.count; index++) {
        qt_map_put(&named, reader->arena, node->entries.items[index].key->text, field);
    }
    const qt_input_rules *base = field;
    qt_input_rules rules = {0};
    for (size_t index = 0; index < base->count; index++) {
        if (!qt_map_get(&named, base->items[index].input)) {
            QT_PUSH(reader->arena, rules, base->items[index]);
        }
    }
    for (size_t index = 0; index < node->entries.count; index++) {
        qt_yaml_entry entry = node->entries.items[index];
        qt_input_rule rule = {.input = entry.key->text};
        QT_TRY(qt_text_kind.read(reader, &(qt_key){rule.input}, entry.value, &rule.value));
        const qt_word *word =
            key->words ? qt_find_word(reader->arena, key->words, rule.value) : NULL;
        rule.value = word ? word->name : rule.value;
        QT_PUSH(reader->arena, rules, rule);
    }
    *(qt_input_rules *)field = rules;
    return QT_OK;
}

static void write_input_rules(qt_text *out, const qt_key *key, const void *field) {
    (void)key;
    const qt_input_rules *rules = field;
    qt_text_print(out, "{");
    for (size_t index = 0; index < rules->count; index++) {
        qt_text_print(out, "%s? ", index ? ", " : "");
        qt_yaml_quote(out, rules->items[index].input);
        qt_text_print(out, " : ");
        qt_yaml_quote(out, rules->items[index].value);
    }
    qt_text_print(out, "}");
}

static const qt_kind processor_kind = {read_image_processor, NULL, "\"type\": \"string\""};
static const qt_kind extractor_kind = {read_feature_extractor, NULL, "\"type\": \"string\""};
static const qt_kind input_rules_kind = {
    read_input_rules, write_input_rules,
    "\"type\": \"object\", \"additionalProperties\": {\"type\": [\"string\", \"number\"]}"};

static const qt_word interpolations[] = {
    {"bilinear", 0, "linear"}, {"bicubic", 0, "cubic"}, {"nearest"}, {"lanczos"}, {0}};
static const qt_word roundings[] = {{"down"}, {"nearest"}, {"up"}, {0}};
static const qt_word channel_orders[] = {{"rgb"}, {"bgr"}, {"gray", 0, "grey grayscale"}, {0}};
static const qt_word layouts[] = {{"nchw", 0, "chw"}, {"nhwc", 0, "hwc"}, {0}};

#define IMAGE(member, kind) #member, &qt_##kind##_kind, QT_FIELD(qt_image_options, member)

static const qt_key image_keys[] = {
    {IMAGE(input, text), "The model input that takes the photos."},
    {IMAGE(resize, numbers), "The short side, or height and width.", NULL, 1, QT_MAX_RESIZED_SIDE,
     2},
    {IMAGE(crop, numbers), "The side of a central square, or height and width.", NULL, 1,
     QT_MAX_RESIZED_SIDE, 2},
    {IMAGE(longest_edge, integer), .lowest = 1, .highest = INT32_MAX},
    {IMAGE(keep_aspect_ratio, flag)},
    {IMAGE(multiple_of, integer), .lowest = 1, .highest = QT_MAX_RESIZED_SIDE},
    {IMAGE(rounding, word), .words = roundings},
    {IMAGE(letterbox, flag), "Fit the whole photo and pad the rest."},
    {IMAGE(pad_color, numbers), "The letterbox's colour.", "pad_colour", 0, 255, 3},
    {IMAGE(interpolation, word), "How to resize.", .words = interpolations},
    {IMAGE(channels, word), "The order of the channels.", .words = channel_orders},
    {IMAGE(layout, word), "The order of the axes.", .words = layouts},
    {IMAGE(scale, numbers), "A pixel of 0 to 255 becomes (pixel x scale - mean) / std.",
     .max_count = 1},
    {IMAGE(mean, numbers), "One number, or one for each channel.", .max_count = 3},
    {IMAGE(std, numbers), "One number, or one for each channel.", .max_count = 3},
    {"preprocessor", &processor_kind,
     .help = "A Hugging Face preprocessor_config.json, for what the other keys leave open."},
    {0},
};

#define AUDIO(member, kind) #member, &qt_##kind##_kind, QT_FIELD(qt_audio_options, member)

static const qt_key audio_keys[] = {
    {AUDIO(input, text), "The model input that takes the sound."},
    {AUDIO(sample_rate, integer), "The rate that the model expects, in Hz.", NULL, 1,
     QT_MAX_SAMPLE_RATE},
    {AUDIO(length, integer), "Cut or pad each clip to this many samples.", NULL, 1, LARGE},
    {AUDIO(normalize, flag), "Bring each clip to mean 0 and variance 1."},
    {AUDIO(mels, integer), .lowest = 1, .highest = QT_MAX_MELS},
    {AUDIO(fft_length, integer), .lowest = 1, .highest = QT_MAX_FFT_LENGTH},
    {AUDIO(hop_length, integer), .lowest = 1, .highest = QT_MAX_FFT_LENGTH},
    {"preprocessor", &extractor_kind,
     .help = "The preprocessor_config.json of Whisper or Wav2Vec2, if none lies beside the model."},
    {0},
};

static const qt_key token_keys[] = {
    {"length", &qt_integer_kind, QT_FIELD(qt_token_options, length),
     "Cut or pad each row to this many tokens.", NULL, 1, 1e7},
    {"pad_id", &qt_integer_kind, QT_FIELD(qt_token_options, pad_id), "The token that pads.", NULL,
     -LARGE, LARGE},
    {0},
};

/* In full, so that a prepared model finds it from any folder. */
static qt_status read_tokenizer(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                                void *field) {
    const char *path = NULL;
    QT_TRY(read_path(reader, key, node, "tokenizer.json", &path));
    const char *real = qt_path_real(reader->arena, path);
    *(const char **)field = real ? real : path;
    return QT_OK;
}

static void write_tokenizer(qt_text *out, const qt_key *key, const void *field) {
    qt_text_kind.write(out, key, field);
}

static qt_status read_text_columns(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                                   void *field) {
    QT_TRY(qt_texts_kind.read(reader, key, node, field));
    return ((const qt_strings *)field)->count <= 2
               ? QT_OK
               : qt_mismatch(reader, key, node, "one name or two");
}

static void write_text_columns(qt_text *out, const qt_key *key, const void *field) {
    qt_texts_kind.write(out, key, field);
}

static const qt_kind tokenizer_kind = {read_tokenizer, write_tokenizer, "\"type\": \"string\""};
static const qt_kind text_columns_kind = {read_text_columns, write_text_columns,
                                          "\"type\": [\"array\", \"string\"], \"maxItems\": 2"};
static const qt_word splits[] = {{"lines"}, {"windows"}, {0}};

#define TEXT(member, kind) #member, &(kind), QT_FIELD(qt_text_options, member)

static const qt_key text_keys[] = {
    {TEXT(input, qt_text_kind), "The model input that takes the token ids."},
    {TEXT(tokenizer, tokenizer_kind), "A tokenizer.json, if none lies beside the model."},
    {TEXT(columns, text_columns_kind), "The field or column of a text, and that of its pair."},
    {TEXT(split, qt_word_kind), "What a sample of a .txt is.", .words = splits},
    {TEXT(window, qt_integer_kind), "The most tokens in a sample of a .txt.", NULL, 1, 1e7},
    {0},
};

#define TABLE(member, kind) #member, &qt_##kind##_kind, QT_FIELD(qt_table_options, member)

static const qt_key table_keys[] = {
    {TABLE(separator, text), "What divides the columns."},
    {TABLE(decimal, text), "The decimal mark: a point or a comma."},
    {TABLE(columns, texts), "The columns that feed the model, in order."},
    {0},
};

static const qt_word element_types[] = {
    {"float32"}, {"float64"}, {"float16"}, {"bfloat16"}, {"int8"},   {"int16"}, {"int32"},
    {"int64"},   {"uint8"},   {"uint16"},  {"uint32"},   {"uint64"}, {"bool"},  {0},
};

static const qt_key raw_keys[] = {
    {"dtype", &qt_word_kind, QT_FIELD(qt_raw_options, dtype), "The type of the elements.",
     .words = element_types},
    {"shape", &qt_numbers_kind, QT_FIELD(qt_raw_options, shape), "The shape of one sample.", NULL,
     0, LARGE, QT_MAX_RANK},
    {0},
};

static const qt_word fills[] = {{"zeros"}, {"ones"}, {"range"}, {"empty"}, {0}};

#define SECTION(member) #member, &qt_section_kind, QT_FIELD(qt_data_options, member)

const qt_key qt_data_keys[] = {
    {SECTION(image), "Photos.", .keys = image_keys},
    {SECTION(audio), "Sound files.", .keys = audio_keys},
    {SECTION(tokens), "Rows of token ids.", .keys = token_keys},
    {SECTION(text), "Raw text.", .keys = text_keys},
    {SECTION(table), "CSV and TSV files.", .keys = table_keys},
    {SECTION(raw), "Binary files without a header.", .keys = raw_keys},
    {"fill", &input_rules_kind, QT_FIELD(qt_data_options, fill),
     "For inputs that the data lacks: zeros, ones, range, empty or a number.", .words = fills},
    {"state", &input_rules_kind, QT_FIELD(qt_data_options, state),
     "For recurrent inputs: the output that feeds each."},
    {0},
};
