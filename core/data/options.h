/* How files become tensors: the `data:` section of a qconfig. Zero and NULL mean "not given". */
#ifndef QT_DATA_OPTIONS_H
#define QT_DATA_OPTIONS_H

#include "core/base/text.h"
#include "core/tensor/tensor.h"

enum {
    QT_MAX_SAMPLE_RATE = 1000000,
    QT_MAX_MELS = 512,
    QT_MAX_FFT_LENGTH = 1 << 13,
};

typedef struct {
    int count;
    double items[QT_MAX_RANK];
} qt_numbers;

typedef struct {
    const char *input;
    qt_numbers resize; /* the short side, or height and width */
    qt_numbers crop;   /* a square's side, or height and width */
    /* Four that only a preprocessor_config.json sets. */
    int64_t longest_edge;   /* limits a resize by the short side */
    bool keep_aspect_ratio; /* of `resize`'s height and width, the nearer one sets the scale */
    int64_t multiple_of;    /* each resized side */
    const char *rounding;   /* to that multiple: down, nearest, up */
    bool letterbox;
    qt_numbers pad_color;      /* 0 to 255: one for all channels, or one for each */
    const char *interpolation; /* nearest, bilinear, bicubic, lanczos */
    const char *channels;      /* rgb, bgr, gray */
    const char *layout;        /* nchw, nhwc */
    qt_numbers scale;          /* one number */
    qt_numbers mean;           /* one for all channels, or one for each */
    qt_numbers std;
} qt_image_options;

typedef struct {
    const char *input;
    int64_t sample_rate;
    int64_t length;
    bool normalize; /* each clip to mean 0 and variance 1 */
    /* Whisper's log-mel features, which only a preprocessor_config.json asks for. */
    int64_t mels;
    int64_t fft_length;
    int64_t hop_length;
} qt_audio_options;

typedef struct {
    int64_t length;
    int64_t pad_id;
} qt_token_options;

typedef struct {
    const char *input;
    const char *tokenizer; /* a path */
    qt_strings columns;    /* of a text, and perhaps of its pair */
    const char *split;     /* lines, windows */
    int64_t window;
} qt_text_options;

typedef struct {
    const char *separator;
    const char *decimal;
    qt_strings columns;
} qt_table_options;

typedef struct {
    const char *dtype;
    qt_numbers shape;
} qt_raw_options;

typedef struct {
    const char *input; /* a name or a glob */
    const char *value;
} qt_input_rule;
typedef QT_VEC(qt_input_rule) qt_input_rules;

typedef struct {
    qt_image_options image;
    qt_audio_options audio;
    qt_token_options tokens;
    qt_text_options text;
    qt_table_options table;
    qt_raw_options raw;
    qt_input_rules fill;  /* zeros, ones, range, empty or a number */
    qt_input_rules state; /* the output that feeds the input */
} qt_data_options;

/* Each fills in what `options` does not give from a Hugging Face preprocessor_config.json. */
qt_status qt_read_preprocessor_config(qt_arena *arena, const char *path, qt_image_options *options,
                                      qt_error *error);
qt_status qt_read_feature_extractor(qt_arena *arena, const char *path, qt_audio_options *options,
                                    qt_error *error);

#endif
