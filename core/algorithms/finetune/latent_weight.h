/* A weight while it is trained: its scales move, and its codes may drift between the integers. They
 * are rounded for every use, and the gradient passes straight through. */
#ifndef QT_ALGORITHMS_FINETUNE_LATENT_WEIGHT_H
#define QT_ALGORITHMS_FINETUNE_LATENT_WEIGHT_H

#include "core/plan/plan.h"

typedef struct qt_latent_weight qt_latent_weight;

/* Its codes are integers, and serve one layer. */
bool qt_weight_can_learn(const qt_weight *weight);

/* From the numbers that the plan holds. Coarse codes that an algorithm has chosen stay even
 * if it `learns_codes`. The arena owns it. */
qt_status qt_latent_weight_create(qt_arena *arena, qt_weight *weight, bool learns_codes,
                                  qt_latent_weight **created, qt_error *error);

/* What it now stands for: float32, in the shape that the model stores. The caller releases them. */
qt_status qt_latent_weight_values(const qt_latent_weight *latent, qt_tensor *values,
                                  qt_error *error);

/* How far one step goes. */
typedef struct {
    float codes;         /* as a share of their root mean square */
    float nearest_codes; /* the least for codes that came as the nearest, in steps of the scale */
    float pull;          /* towards the nearest integer, as a share of that step */
    float scales;        /* as a share of each */
    float group_scales;  /* in its place, for a weight in groups */
} qt_weight_rates;

/* Goes down the gradient of those values. */
void qt_latent_weight_step(qt_latent_weight *latent, qt_weight_rates rates, const float *values,
                           const float *gradient);

/* Rounds it into the plan. */
qt_status qt_latent_weight_store(const qt_latent_weight *latent, qt_error *error);

#endif
