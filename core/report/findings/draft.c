#include "core/report/findings/draft.h"

#include <math.h>

enum {
    NAMED_LAYERS = 3
};

bool qt_pick_where(qt_finding_draft *found,
                   bool (*applies)(const qt_report *, const qt_layer_row *)) {
    for (size_t index = 0; index < found->report->layers.count; index++) {
        if (applies(found->report, &found->report->layers.items[index])) {
            QT_PUSH(found->arena, found->rows, &found->report->layers.items[index]);
        }
    }
    return found->rows.count > 0;
}

const char *qt_picked_names(const qt_finding_draft *found) {
    qt_text text = {.arena = found->arena};
    size_t count = found->rows.count;
    size_t named = count > NAMED_LAYERS ? NAMED_LAYERS - 1 : count;
    for (size_t index = 0; index < named; index++) {
        qt_text_print(&text, "%s'%s'",
                      !index               ? ""
                      : index + 1 == count ? " and "
                                           : ", ",
                      found->rows.items[index]->name);
    }
    if (named < count) {
        qt_text_print(&text, " and %zu more layers", count - named);
    }
    return qt_text_string(&text);
}

void qt_advise_layer(qt_finding_draft *found, const qt_layer_row *row, const char *rule) {
    qt_advise(found->arena, &found->advice, (qt_advised_rule){row->name, rule});
}

void qt_advise_float_input(qt_finding_draft *found, const qt_layer_row *row, const char *rule) {
    const qt_qconfig *qconfig = found->report->qconfig;
    const qt_layer_match *source = row->match->source;
    qt_advise_layer(found, row, rule);
    if (source && (!qconfig || qt_lists_node(&qconfig->target.needs_output, source->layer->node))) {
        qt_advise(
            found->arena, &found->advice,
            (qt_advised_rule){source->layer->node->name, QT_WEIGHTS_ONLY, .is_incidental = true});
    }
}

double qt_task_decibels(const qt_report *report) {
    const qt_output_row *worst = qt_worst_output(report);
    return worst ? qt_decibels(QT_NOISE_AT_BOUND * qt_output_excess(worst)) : NAN;
}
