/* Finding and parsing the text that a name stands for: something built in, or a file. */
#ifndef QT_QCONFIG_SOURCE_H
#define QT_QCONFIG_SOURCE_H

#include "core/qconfig/builtin.h"
#include "core/qconfig/keys.h"

/* Ignores case. NULL if there is none. */
const qt_builtin *qt_find_builtin(qt_arena *arena, const qt_builtin *list, const char *name);

/* A path that the reader's text gives. */
const char *qt_source_path(const qt_reader *reader, const char *path);

/* Opens what `name` stands for in the parent's text: one of `list`, which is qt_presets or
 * qt_targets, or else a file. The root is a mapping. Refuses a cycle. */
qt_status qt_open_source(const qt_reader *parent, const qt_builtin *list, const qt_yaml *name,
                         qt_reader *reader, const qt_yaml **root);

#endif
