/* The keys of a Hugging Face preprocessor_config.json. Messages name the file. */
#ifndef QT_DATA_PREPROCESSOR_H
#define QT_DATA_PREPROCESSOR_H

#include "core/data/options.h"

#include <cJSON.h>

#define QT_PREPROCESSOR_FILE "preprocessor_config.json"

typedef struct {
    const char *path;
    const cJSON *root; /* an object, in the arena */
    const char *type;  /* the processor's class, or "" */
    qt_error *error;
} qt_preprocessor;

qt_status qt_preprocessor_open(qt_arena *arena, const char *path, qt_preprocessor *file,
                               qt_error *error);

/* NULL where it is absent or null. */
const cJSON *qt_preprocessor_member(const cJSON *object, const char *key);
/* Leaves `*number` alone if the key is absent. True and false are 1 and 0. */
qt_status qt_preprocessor_number(const qt_preprocessor *file, const char *key, double *number);
qt_status qt_preprocessor_integer(const qt_preprocessor *file, const char *key, int64_t highest,
                                  int64_t *integer);
qt_status qt_preprocessor_flag(const qt_preprocessor *file, const char *key, bool *flag);
/* A number, a list or a size. Leaves the numbers empty if the key is absent. */
qt_status qt_preprocessor_numbers(const qt_preprocessor *file, const char *key,
                                  qt_numbers *numbers);

/* Fails with "KEY must be WANTED". */
qt_status qt_preprocessor_wrong(const qt_preprocessor *file, const char *key, const char *wanted);
/* Fails for a key that would change the tensor in a way that qtool cannot. */
qt_status qt_preprocessor_refuse(const qt_preprocessor *file, const char *key);

#endif
