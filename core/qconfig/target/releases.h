/* What the releases of a runtime can load, and which of them `runtime_version` means. */
#ifndef QT_QCONFIG_TARGET_RELEASES_H
#define QT_QCONFIG_TARGET_RELEASES_H

#include "core/qconfig/keys.h"
#include "core/qconfig/target/target.h"

extern const qt_kind qt_version_kind;  /* const char *, as in "1.17" or "1.17.3" */
extern const qt_kind qt_releases_kind; /* qt_releases, oldest first */

/* The newest release in the target's list that is no newer than `version`, or for NULL the target's
 * own limits. The message lacks the place of the key. */
qt_status qt_find_release(const qt_target *target, const char *version, qt_release *release,
                          qt_error *error);

#endif
