/* A qconfig, from YAML to rules. */
#include "tests/fuzz/fuzz.h"

#include "core/qconfig/qconfig.h"

qt_status fuzz_target(qt_arena *arena, qt_bytes input, qt_error *error) {
    const qt_qconfig *qconfig = NULL;
    return qt_qconfig_load(arena, fuzz_file(arena, "qconfig.yaml", input), &qconfig, error);
}
