/* A 64-bit hash for tables, fingerprints and choosing by content. Stored files depend on its
 * values. It is no defence against someone who looks for collisions. */
#ifndef QT_BASE_HASH_H
#define QT_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

/* Each continues from `state`; start from 0. */
uint64_t qt_hash_number(uint64_t state, uint64_t number);
uint64_t qt_hash_bytes(uint64_t state, const void *bytes, size_t size);
uint64_t qt_hash_text(uint64_t state, const char *text);

#endif
