/* Qconfig lines for findings to suggest, safe to show in a terminal and in Markdown. */
#ifndef QT_REPORT_FINDINGS_ADVICE_H
#define QT_REPORT_FINDINGS_ADVICE_H

#include "core/base/map.h"
#include "core/qconfig/qconfig.h"

typedef struct {
    const char *layer;
    const char *rule;   /* YAML on one line */
    bool is_incidental; /* it only serves another layer's rule */
} qt_advised_rule;

/* `{0}` is none. */
typedef struct {
    const char *target; /* or NULL */
    const char *recipe; /* whole lines for keys other than rules, or NULL */
    QT_VEC(qt_advised_rule *) rules;
    qt_map advised; /* the rules, by layer */
} qt_advice;

/* The first rule for a layer stands, unless it is incidental. */
void qt_advise(qt_arena *arena, qt_advice *advice, qt_advised_rule rule);
void qt_advice_merge(qt_arena *arena, qt_advice *advice, const qt_advice *more);

/* "" for no advice. With `base`, a whole file that extends it. */
const char *qt_advice_text(qt_arena *arena, const qt_advice *advice, const qt_qconfig *base);

#endif
