/* From a command line to its command, or to help. */
#ifndef QT_CLI_DISPATCH_H
#define QT_CLI_DISPATCH_H

#include "core/base/text.h"

/* `words` are without the program's name. */
qt_status cli_dispatch(qt_arena *arena, int count, char **words, qt_error *error);

#endif
