/* Tells AddressSanitizer which bytes of a larger block are out of bounds, so that it also sees
 * overruns inside arenas, aligned buffers and mapped files. In other builds this does nothing. */
#ifndef QT_BASE_POISON_H
#define QT_BASE_POISON_H

#include <stddef.h>

#ifndef __has_feature
#define __has_feature(name) 0 /* NOLINT(bugprone-reserved-identifier): GCC before 14 lacks it */
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define QT_POISON_GAP 16 /* bytes to leave between neighbours */
#define QT_POISON(start, size) __asan_poison_memory_region(start, size)
#define QT_UNPOISON(start, size) __asan_unpoison_memory_region(start, size)
#else
#define QT_POISON_GAP 0
#define QT_POISON(start, size) ((void)(start), (void)(size))
#define QT_UNPOISON(start, size) ((void)(start), (void)(size))
#endif

#endif
