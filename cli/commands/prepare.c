#include "cli/commands.h"

static void print_result(qt_arena *arena, const char *path, const qt_plan *plan,
                         const qt_changes *changes) {
    size_t counts[QT_MODE_WEIGHT_ONLY + 1] = {0};
    for (size_t index = 0; index < plan->layers.count; index++) {
        counts[plan->layers.items[index].mode]++;
    }
    printf("Prepared %s with the qconfig %s\n", qt_printable(arena, path),
           qt_printable(arena, plan->qconfig->name));
    for (size_t index = 0; index < changes->count; index++) {
        printf("  %s\n", qt_printable(arena, changes->items[index]));
    }
    printf("Layers: %zu static, %zu dynamic, %zu weights only, %zu float\n", counts[QT_MODE_STATIC],
           counts[QT_MODE_DYNAMIC], counts[QT_MODE_WEIGHT_ONLY], counts[QT_MODE_FLOAT]);
}

qt_status cli_prepare(qt_arena *arena, const cli_arguments *arguments, qt_error *error) {
    qt_parts parts;
    QT_TRY(qt_prepare_job(arena, &arguments->job, &parts, error));
    if (arguments->quiet) {
        return QT_OK;
    }
    bool needs_data = false;
    for (const qt_part *part = parts.list.items; part < parts.list.items + parts.list.count;
         part++) {
        print_result(arena, part->file.path, part->plan, &part->changes);
        needs_data |= qt_plan_needs_data(part->plan);
    }
    printf("Next: qtool %s\n", needs_data ? "calibrate" : "convert");
    return QT_OK;
}
