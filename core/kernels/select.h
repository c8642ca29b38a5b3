/* Choosing the kernel set. Every set gives the same bits, so only the speed depends on it. */
#ifndef QT_KERNELS_SELECT_H
#define QT_KERNELS_SELECT_H

#include "core/base/error.h"

/* Call before any parallel work. NULL asks for the best that the CPU has, which is the default. */
qt_status qt_kernels_select(const char *name, qt_error *error);
const char *qt_kernels_name(void);

#endif
