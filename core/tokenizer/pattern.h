/* A tokenizer's regular expressions, in Oniguruma's syntax, on PCRE2. */
#ifndef QT_TOKENIZER_PATTERN_H
#define QT_TOKENIZER_PATTERN_H

#include "core/tokenizer/parts.h"

typedef struct qt_token_pattern qt_token_pattern;

/* Patterns of one character. */
extern const char qt_combining_marks[];
extern const char qt_bert_marks[];
extern const char qt_bert_punctuation[];
extern const char qt_bert_controls[];

/* The arena owns it. */
qt_status qt_compile_token_pattern(qt_arena *arena, const char *source,
                                   const qt_token_pattern **pattern, qt_error *error);
/* From a step's {"pattern": {"String": ...}} or {"pattern": {"Regex": ...}}. */
qt_status qt_read_token_pattern(qt_arena *arena, const cJSON *step,
                                const qt_token_pattern **pattern, qt_error *error);

/* Gets the text's matches and what lies between them, in order. Only a match may be empty. */
typedef qt_status qt_segment_sink(void *context, qt_bytes segment, bool is_match, qt_error *error);
qt_status qt_each_segment(const qt_token_pattern *pattern, qt_bytes text, qt_segment_sink *sink,
                          void *context, qt_error *error);

#endif
