/* How large a model may be, as it is read and as passes make it grow. */
#ifndef QT_GRAPH_LIMITS_H
#define QT_GRAPH_LIMITS_H

#include "core/base/error.h"

#include <stddef.h>
#include <stdint.h>

enum {
    QT_MAX_NODES = 1000 * 1000,
    QT_MAX_NAME_BYTES = 1 << 16, /* a name may be repeated once for each node */
    QT_MAX_ATTRIBUTES = 1024,    /* they are searched from end to end, */
    QT_MAX_OPSETS = 1024,        /* and so are these */
    QT_MAX_NESTING = 30,         /* of subgraphs; protobuf's own readers stop just above it */
};

static inline qt_status qt_check_node_count(size_t count, qt_error *error) {
    if (count > QT_MAX_NODES) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "is past the limit of %d nodes; export loops as Loop, or the model in parts",
                       QT_MAX_NODES);
    }
    return QT_OK;
}

/* For what is stored once and copied for each use, so that a small file cannot fill the memory or
 * the disk. QT_GROWTH_LIMIT says it in words. */
static inline uint64_t qt_growth_limit(uint64_t stored_bytes) {
    return 16 * stored_bytes + (256 << 20);
}

#define QT_GROWTH_LIMIT "the limit of 256 MiB and 16 times what is stored"

#endif
