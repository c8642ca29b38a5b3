/* The work of each node by itself, in each form, as counts of the cost model's terms. Private to
 * this folder. The kernels that it describes are ONNX Runtime's. */
#ifndef QT_COST_WORK_H
#define QT_COST_WORK_H

#include "core/cost/form.h"
#include "core/qconfig/target/costs.h"

#include <math.h>

typedef struct {
    qt_term_kind term;
    double count;
} qt_charge;
typedef QT_VEC(qt_charge) qt_charges;

/* How a node meets the runtime's layouts and fusions, as bits. */
enum {
    QT_TAKES_BLOCKS = 1 << 0,  /* a Conv always does; any other node, if its inputs come so */
    QT_MAKES_BLOCKS = 1 << 1,  /* from any input */
    QT_ANY_ORDER = 1 << 2,     /* it works with the channels last too */
    QT_CHANNELS_LAST = 1 << 3, /* which its integer kernel needs */
    QT_RESETS_ORDER = 1 << 4,  /* a Transpose, which takes up another one */
    QT_READS_NO_ELEMENTS = 1 << 5,
    QT_HOSTS_FUSION = 1 << 6,
    QT_FUSES_ACTIVATION = 1 << 7, /* into a float layer before it */
    QT_FUSES_IF_BLOCKED = 1 << 8,
    QT_FUSES_SUM = 1 << 9,
    QT_PASSES_QUANTIZER = 1 << 10, /* the runtime moves a Q from after it to before it */
    QT_IS_ABSORBED = 1 << 11, /* by the float kernel of a function that it helps to spell out */
};

typedef struct {
    double runs; /* in a batch, as are all counts */
    unsigned traits;
    qt_charges forms[QT_FORM_COUNT];
    qt_charges fused;         /* in place of those, inside a layer's kernel */
    qt_charges channels_last; /* on top of those, if its input comes in that order */
    qt_charges plain_codes;   /* likewise on codes in the model's own order */
} qt_node_work;

/* One node in one traced run. */
typedef struct {
    qt_arena *arena;
    const qt_costs *costs;
    const qt_node *node;
    const qt_shape *shapes; /* by value id */
    double runs;            /* by which each count is multiplied */
    qt_node_work *work;
} qt_tally;

void qt_charge_to(const qt_tally *tally, qt_charges *charges, qt_term_kind term, double count);
#define QT_CHARGE(tally, form, term, count)                                                        \
    qt_charge_to(tally, &(tally)->work->forms[form], QT_TERM_##term, count)

/* A scalar's for a value that is left out. */
qt_shape qt_tally_shape(const qt_tally *tally, const qt_value *value);

static inline double qt_elements(const qt_shape *shape, int first, int end) {
    double count = 1;
    for (int axis = first < 0 ? 0 : first; axis < end && axis < shape->rank; axis++) {
        count *= (double)shape->dims[axis];
    }
    return count;
}

static inline double qt_padded(double count, double multiple) {
    return ceil(count / multiple) * multiple;
}

void qt_tally_convolution(const qt_tally *tally, bool has_stored_weight);
void qt_tally_dense(const qt_tally *tally, const qt_layer *layer);
void qt_tally_recurrent(const qt_tally *tally);
/* A product of computed values, or attention. False for any other node. */
bool qt_tally_product(const qt_tally *tally);
void qt_tally_operator(const qt_tally *tally);

/* Any node; `layer` may be NULL. */
void qt_tally_node(const qt_tally *tally, const qt_layer *layer);

#endif
