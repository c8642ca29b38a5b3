/* The ways in which a runtime can compute a node, each of which has its own price. */
#ifndef QT_COST_FORM_H
#define QT_COST_FORM_H

#include "core/plan/plan.h"

typedef enum {
    QT_FORM_FLOAT,   /* also with weights that are unpacked at load */
    QT_FORM_BLOCKED, /* float on blocks of channels, which the runtime chooses by itself */
    QT_FORM_INTEGER, /* static */
    QT_FORM_DYNAMIC,
    QT_FORM_DEQUANTIZED, /* float, on weights that are dequantized in each run */
    QT_FORM_NBITS4,      /* MatMulNBits on a float input */
    QT_FORM_NBITS8,
    QT_FORM_QNBITS4, /* and on one that it rounds */
    QT_FORM_QNBITS8,
    QT_FORM_COUNT,
} qt_form;

/* Never QT_FORM_BLOCKED. */
qt_form qt_form_of(const qt_layer *layer);
/* That of each layer. */
qt_form *qt_forms_of(qt_arena *arena, const qt_plan *plan);

#endif
