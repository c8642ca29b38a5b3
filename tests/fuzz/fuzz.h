/* What a fuzz target is. Each C file beside this one is a program of its own, but for harness.c. */
#ifndef QT_TESTS_FUZZ_H
#define QT_TESTS_FUZZ_H

#include "core/base/text.h"

/* Does with `input` what qtool would. It may refuse it, but must then give a cause. */
qt_status fuzz_target(qt_arena *arena, qt_bytes input, qt_error *error);

/* The path of a file in the harness's own folder, which now holds `contents`. */
const char *fuzz_file(qt_arena *arena, const char *name, qt_bytes contents);

#endif
