/* What the cost model's estimates have to say. */
#include "core/report/findings/draft.h"

/* The estimate is not exact, so a narrow win may be a loss. */
static const double SURE_GAIN = 1.1;
static const double CLEAR_GAIN = 1.15;
static const double CLEAR_SAVING = 0.2; /* of the file */

static double kernel_time(const qt_report *report, const qt_layer_row *row) {
    return report->speed->layer_times[row - report->layers.items];
}

static bool has_slow_kernel(const qt_report *report, const qt_layer_row *row) {
    return kernel_time(report, row) > 1;
}

static bool has_other_kernel(const qt_report *report, const qt_layer_row *row) {
    return kernel_time(report, row) < 1;
}

const char *qt_find_slowness(qt_finding_draft *found) {
    const qt_speed *speed = found->report->speed;
    /* Choosing has allowed for that already. */
    if (!speed || speed->speed_up >= (found->report->qconfig->choices.count ? 1 : SURE_GAIN)) {
        return NULL;
    }
    bool blames_kernels = qt_pick_where(found, has_slow_kernel);
    if (!blames_kernels && !qt_pick_where(found, has_other_kernel)) {
        return NULL;
    }
    return qt_format(found->arena,
                     "The quantized model may run slower than the float one: it is estimated at "
                     "%.2f times its speed, as %s %s. Time both in your runtime if speed matters "
                     "more than size.",
                     speed->speed_up,
                     blames_kernels ? "float is faster at"
                                    : "converting values takes what integers save at",
                     qt_picked_names(found));
}

const char *qt_find_gain_from_auto(qt_finding_draft *found) {
    const qt_speed *speed = found->report->speed;
    if (!speed) {
        return NULL;
    }
    qt_strings gains = {0};
    double saving = speed->bytes_saved_by_auto / (double)found->report->quantized_bytes;
    if (speed->if_auto >= CLEAR_GAIN * speed->speed_up) {
        QT_PUSH(
            found->arena, gains,
            qt_format(found->arena, "about %.1f times as fast", speed->if_auto / speed->speed_up));
    }
    if (saving >= CLEAR_SAVING) {
        QT_PUSH(found->arena, gains,
                qt_format(found->arena,
                          "%.0f%% smaller, with dynamic or weights-only recurrent layers",
                          100 * saving));
    }
    found->advice.recipe = "extends: auto\n";
    return gains.count ? qt_format(found->arena, "'-c auto' would make this model %s.",
                                   qt_join(found->arena, &gains, " and "))
                       : NULL;
}

const char *qt_find_gain_from_unpacking(qt_finding_draft *found) {
    const qt_speed *speed = found->report->speed;
    if (!speed || !(speed->if_unpacked >= SURE_GAIN * speed->speed_up)) {
        return NULL;
    }
    found->advice.recipe = "unpack_at_load: true\n";
    return qt_format(found->arena,
                     "'unpack_at_load: true' would make this model about %.1f times as fast, with "
                     "the same file size but float's memory.",
                     speed->if_unpacked / speed->speed_up);
}
