/* The model's inputs as the data sees them: what fits each, and what stands in where the data
 * has nothing. It lives in the dataset's arena and never changes, so threads share it. */
#ifndef QT_DATA_INPUTS_INPUTS_H
#define QT_DATA_INPUTS_INPUTS_H

#include "core/data/dataset.h"

typedef enum {
    QT_FILL_NONE,
    QT_FILL_NUMBER,
    QT_FILL_RANGE, /* counts along the last axis */
    QT_FILL_EMPTY, /* no elements along the dynamic axes other than the batch */
    QT_FILL_MASK,  /* ones, and zeros over padding */
} qt_fill_kind;

typedef struct {
    double number;
    const char *text; /* for the note */
    qt_fill_kind kind;
    bool is_per_token; /* it has the shape of the token ids */
} qt_fill;

typedef struct {
    const char *name;
    size_t index;
    qt_type type;
    qt_fill fill;
    const qt_value *state; /* the output that feeds it, or NULL */
    size_t state_index;    /* among the outputs */
} qt_input;

typedef struct {
    qt_input *items;
    size_t count;
    qt_map by_name;
    qt_map by_folded_name;
    const qt_input *only; /* the one input that needs data, or NULL */
    bool has_state;
    int64_t head_size;     /* of a key-value cache that leaves it open; or 0 */
    size_t most_positions; /* by the model's config; or 0 */
    size_t output_count;
    qt_data_request request;
    struct qt_lazy_tokenizer *tokenizer; /* NULL if the model has none */
} qt_inputs;

/* Names and types; qt_assign_rules then adds the rest. */
qt_status qt_inputs_describe(qt_arena *arena, const qt_graph *graph, const qt_data_request *request,
                             qt_inputs *inputs, qt_error *error);

/* In lower case, with one "_" for each run of spaces, hyphens and underscores inside it. */
const char *qt_fold_name(qt_arena *arena, const char *name);
/* By its name, or else by its folded name. NULL if there is none. */
const qt_input *qt_input_find(const qt_inputs *inputs, const char *name);
/* The input for data that names none: that of the qconfig's `key`, or else the only one. */
qt_status qt_input_choose(const qt_inputs *inputs, const char *name, const char *key,
                          const qt_input **input, qt_error *error);

/* Finds for each input the index of its key, or -1 if a rule stands in. A key of "" serves the
 * only input. Keys that no input takes get a note. */
qt_status qt_match_keys(qt_arena *arena, const qt_inputs *inputs, const qt_strings *keys,
                        int64_t **key_of_input, qt_error *error);

/* The size that the model fixes, or QT_UNKNOWN. A negative axis counts from the end. */
int64_t qt_input_size(const qt_input *input, int axis);
/* Whether the axis is dynamic and its name, where it has one, does not speak against a batch. */
bool qt_is_batch_axis(const qt_input *input, int axis);
bool qt_input_fits(const qt_input *input, const qt_shape *shape);
/* Fails with the input's name, and the expected and found type and shape. */
qt_status qt_misfit(const qt_input *input, const char *found_type, const qt_shape *found,
                    qt_error *error);

/* Replaces the tensor with one of the input's type, unless a value would be lost: floats may be
 * rounded, but nothing may overflow or lose a fraction. */
qt_status qt_convert_for(const qt_input *input, qt_tensor *tensor, qt_error *error);

/* The caller leaves room for the new axis. */
qt_shape qt_shape_with_first(const qt_shape *shape, int64_t size);
qt_shape qt_shape_without_first(const qt_shape *shape);

#endif
