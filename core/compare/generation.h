/* Float against quantized, by generating. The float chain answers each prompt greedily. The
 * quantized chain then follows that answer from its own encoder's results and on its own cache, so
 * that every step can be compared, and answers a few prompts freely. */
#ifndef QT_COMPARE_GENERATION_H
#define QT_COMPARE_GENERATION_H

#include "core/compare/compare.h"
#include "core/generate/samples.h"

typedef struct {
    const char *prompt; /* its text, or else where it came from */
    const char *reference;
    const char *quantized;
} qt_continuation;

typedef struct {
    const char *name; /* of the decoder */
    qt_output_spec spec;
    qt_output_figures figures; /* of the logits */
    uint64_t answers;
    uint64_t identical; /* of those: the quantized chain would choose each token too */
    bool has_cache;
    bool is_fitted_data;
    QT_VEC(qt_continuation) examples;
} qt_generation;
typedef QT_VEC(const qt_generation *) qt_generations;

typedef struct {
    const qt_model *reference[QT_LINK_COUNT];
    const qt_model *quantized[QT_LINK_COUNT];
    const qt_generation_config *config;
    const qt_qconfig *qconfig;
    const qt_tokenizer *tokenizer; /* or NULL, which shows ids */
    qt_batches batches;            /* of the chain's first model */
} qt_generation_request;

/* Leaves the name and `is_fitted_data` to the caller. The arena owns the result. */
qt_status qt_compare_generating(qt_arena *arena, const qt_generation_request *request,
                                qt_generation *result, qt_error *error);

#endif
