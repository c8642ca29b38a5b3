/* Which of a qconfig's rules win for each node. */
#ifndef QT_PLAN_SCHEME_H
#define QT_PLAN_SCHEME_H

#include "core/graph/graph.h"
#include "core/qconfig/qconfig.h"

/* The rule of a node that has a `choice`. */
#define QT_CHOSEN_RULE "auto"

/* Without `weight.enabled` the node stays in float. */
typedef struct {
    qt_spec activation;
    qt_spec weight;
    bool unpack_at_load;
    bool integer_nbits;
    const char *rule;   /* the strongest that applies: "\"\"", "op_types.Conv" or a `modules` key */
    int strength;       /* of that rule: 0 for "", 1 for op_types, more for modules by depth */
    const char *choice; /* why `choose_modes` gave it its mode; NULL if that did not */
} qt_scheme;

/* A scheme for each node, by id. Fails on a key that matches nothing, and on a combination that
 * makes no sense or that the target cannot run, naming the rule's file and line. */
qt_status qt_resolve_schemes(qt_arena *arena, const qt_model *model, const qt_qconfig *qconfig,
                             const qt_scheme **schemes, qt_error *error);

/* For a qconfig that `is_shared`, and so was not refused for them: those keys. */
qt_strings qt_unmatched_rules(qt_arena *arena, const qt_model *model, const qt_qconfig *qconfig);

#endif
