/* How much an error in each element of a value costs at the model's outputs. */
#ifndef QT_ALGORITHMS_FINETUNE_IMPORTANCE_H
#define QT_ALGORITHMS_FINETUNE_IMPORTANCE_H

#include "core/plan/plan.h"

/* `{0}` has seen nothing. */
typedef struct qt_importance {
    qt_shape shape;                /* with 0 for an axis whose length varied */
    double *sums[QT_MAX_RANK];     /* of squared gradients, at each index of each axis */
    qt_range *ranges[QT_MAX_RANK]; /* of the value itself, likewise */
    double total;
    double count;
} qt_importance;

/* Adds one batch's gradient of the model's loss. Elements that are zero, as rectifiers leave
 * them, have no rounding error and do not count. The arena owns the sums. */
void qt_importance_add(qt_arena *arena, qt_importance *importance, const qt_tensor *value,
                       const float *gradient);

/* The mean over the elements; 0 if no gradient came. */
double qt_importance_mean(const qt_importance *importance);

/* Multiplies each number by its element's importance over that mean. */
void qt_importance_apply(const qt_importance *importance, const qt_shape *shape, float *numbers);

#endif
