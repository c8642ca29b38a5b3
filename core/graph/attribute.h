/* Reading and setting a node's attributes. An attribute of another kind reads as absent. */
#ifndef QT_GRAPH_ATTRIBUTE_H
#define QT_GRAPH_ATTRIBUTE_H

#include "core/graph/graph.h"

typedef struct {
    const int64_t *items;
    size_t count;
} qt_ints;

typedef struct {
    const float *items;
    size_t count;
} qt_floats;

/* NULL if absent. */
qt_attribute *qt_attribute_find(const qt_node *node, const char *name);

int64_t qt_attribute_int(const qt_node *node, const char *name, int64_t fallback);
float qt_attribute_float(const qt_node *node, const char *name, float fallback);
const char *qt_attribute_string(const qt_node *node, const char *name, const char *fallback);
/* Empty or NULL if absent. */
qt_ints qt_attribute_ints(const qt_node *node, const char *name);
qt_floats qt_attribute_floats(const qt_node *node, const char *name);
const qt_tensor *qt_attribute_tensor(const qt_node *node, const char *name);
qt_graph *qt_attribute_graph(const qt_node *node, const char *name);

/* Each adds or replaces, and copies what it is given. */
void qt_attribute_set_int(qt_node *node, const char *name, int64_t value);
void qt_attribute_set_float(qt_node *node, const char *name, float value);
void qt_attribute_set_string(qt_node *node, const char *name, const char *value);
void qt_attribute_set_ints(qt_node *node, const char *name, const int64_t *values, size_t count);
void qt_attribute_remove(qt_node *node, const char *name);

#endif
