/* The presets and targets in configs/, which the build embeds. */
#ifndef QT_QCONFIG_BUILTIN_H
#define QT_QCONFIG_BUILTIN_H

/* The text opens with a comment line that sums it up. A list ends with `{0}`. */
typedef struct {
    const char *name;
    const char *text;
} qt_builtin;

extern const qt_builtin qt_presets[];
extern const qt_builtin qt_targets[];

#endif
