#include "core/calib/observers/observer.h"
#include "core/calib/stats/ranges.h"
#include "core/tensor/narrow.h"

/* The product of two such scales, which a bias takes, is still a normal float. */
#define SMALLEST_SCALE 0x1p-60

float qt_stored_scale(const qt_grid *grid, float scale) {
    if (!grid->has_half_scales) {
        return scale;
    }
    float size = QT_CLAMP(fabsf(scale), QT_FLOAT16_LEAST, QT_FLOAT16_LARGEST);
    return copysignf(qt_narrow_decode(QT_FLOAT16, qt_narrow_encode(QT_FLOAT16, size, true)), scale);
}

/* The peak takes the lowest code, which has no mirror image. The other end may lie half a step
 * beyond the highest, as rounding would cost it that much anyway. */
static double signed_step(const qt_grid *grid, qt_range range) {
    double below = (grid->highest - grid->lowest + 1) / 2;
    return QT_MAX(qt_range_reach(range) / below, QT_MIN(-range.min, range.max) / (below - 0.5));
}

qt_scale qt_scale_for(const qt_grid *grid, qt_range range) {
    range = qt_range_with_zero(range);
    if (range.min == range.max) {
        range.max = 1; /* any scale holds zeros; this one suits a bias as well */
    }
    bool is_centred = grid->symmetric || qt_is_float(grid->dtype);
    double span = is_centred ? 2.0 * qt_range_reach(range) : (double)range.max - range.min;
    double step =
        grid->has_signed_scales ? signed_step(grid, range) : span / (grid->highest - grid->lowest);
    float scale = (float)QT_MAX(step, SMALLEST_SCALE);
    /* Among float16's subnormals, rounding down could cut off much of the range. */
    bool is_coarse = grid->has_half_scales && scale < QT_FLOAT16_LEAST_NORMAL;
    scale = qt_stored_scale(grid, is_coarse ? scale + QT_FLOAT16_LEAST / 2 : scale);
    double zero_point = is_centred ? ceil((grid->lowest + grid->highest) / 2)
                                   : grid->lowest - rintf(range.min / scale);
    scale = grid->has_signed_scales && range.max > -range.min ? -scale : scale;
    return (qt_scale){scale, (int32_t)QT_CLAMP(zero_point, grid->lowest, grid->highest)};
}
