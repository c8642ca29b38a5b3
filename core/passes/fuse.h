/* Operators that exporters spell out, made whole again. */
#ifndef QT_PASSES_FUSE_H
#define QT_PASSES_FUSE_H

#include "core/graph/graph.h"

/* Returns whether the node is one to rewrite, and does so unless `only_asks`. The nodes that it
 * leaves unread are the caller's to remove. */
typedef bool qt_node_rewrite(qt_node *node, bool only_asks);

qt_node_rewrite qt_fuse_gelu;       /* at its Erf or Tanh */
qt_node_rewrite qt_fuse_layer_norm; /* at its Div */

#endif
