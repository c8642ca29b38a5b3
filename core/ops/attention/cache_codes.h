/* A key-value cache in int8, as GroupQueryAttention keeps it: shaped [batch, heads, tokens, size],
 * with one float32 scale, or one for each head and element. The caller releases the results. */
#ifndef QT_OPS_ATTENTION_CACHE_CODES_H
#define QT_OPS_ATTENTION_CACHE_CODES_H

#include "core/graph/graph.h"

/* The operator's inputs and outputs for keys. Those for values come next. */
enum {
    QT_PAST_KEY_INPUT = 3,
    QT_KEY_SCALE_INPUT = 12,
    QT_PRESENT_KEY_OUTPUT = 1,
};

static inline bool qt_is_group_query(const qt_node *node) {
    return node && qt_equal(node->op_type, "GroupQueryAttention") &&
           qt_equal(node->domain, QT_MICROSOFT_DOMAIN);
}

qt_status qt_encode_cache(const qt_tensor *floats, const qt_tensor *scales, qt_tensor *codes,
                          qt_error *error);
qt_status qt_decode_cache(const qt_tensor *codes, const qt_tensor *scales, qt_tensor *floats,
                          qt_error *error);

#endif
