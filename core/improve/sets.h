/* Variables whose scales bear on one another, because they meet in a rounded value or in a layer,
 * and the search for a set's scales. */
#ifndef QT_IMPROVE_SETS_H
#define QT_IMPROVE_SETS_H

#include "core/improve/channels.h"

/* A value that is rounded with one scale. */
typedef struct {
    int64_t count;
    const int32_t *ids;
    const qt_range *ranges; /* of its channels, over all the calibration data */
    qt_grid grid;
    qt_range useful;
    bool loses_clamp; /* a Mul would come between it and the reader that makes `useful` narrow */
} qt_rounding;

typedef struct {
    QT_VEC(int32_t) variables; /* roots */
    qt_sites sinks;
    qt_sites sources;
    QT_VEC(qt_rounding) roundings;
    bool needs_mul;
} qt_set;
typedef QT_VEC(qt_set) qt_sets;

/* In the order of the graph. This also sets every scale to 1. */
qt_sets qt_find_sets(qt_channels *channels, const qt_stats *stats);

/* The scales tried are spread^strength / weight^(1 - strength). Both are by root variable. */
typedef struct {
    const float *spread;
    const float *weight; /* NULL: ones */
    const float *strengths;
    size_t count;
} qt_family;

typedef struct {
    const qt_family *families;
    size_t family_count;
    double strength; /* if not 0: applied to the first family, with no search */
    /* The error with the scales as they stand, which are all 1 unless `is_scaled`. */
    double (*cost)(void *context, bool is_scaled);
    void *context;
} qt_search;

/* Leaves the set with the best scales, or with ones if none wins enough. */
void qt_search_scales(qt_arena *scratch, qt_channels *channels, const qt_set *set,
                      const qt_search *search);

#endif
