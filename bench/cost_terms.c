/* cost_terms MODEL QCONFIG: prints, as JSON, the cost model's counts for the plan on each class of
 * CPU. fit_costs.py fits the costs to them, so the counting has one source. */
#include "core/cost/estimate.h"
#include "core/pipeline/load.h"

#include <stdio.h>

static void print_counts(const qt_cost_model *costs, qt_cpu cpu, const qt_execution *execution) {
    double counts[QT_TERM_COUNT];
    qt_count_terms(costs, cpu, execution, counts);
    for (qt_term_kind term = 0; term < QT_TERM_COUNT; term++) {
        printf("%s\"%s\": %.17g", term ? ", " : "", qt_term_name(term), counts[term]);
    }
}

int main(int count, char **words) {
    QT_SCRATCH(arena);
    if (count != 3) {
        fputs("usage: cost_terms MODEL QCONFIG\n", stderr);
        return QT_BAD_USAGE;
    }
    qt_input_options input = {.models = {(const char **)&words[1], 1}, .qconfig = words[2]};
    qt_model *model = NULL;
    qt_plan *plan = NULL;
    qt_error error;
    qt_status status = qt_load_and_prepare(&arena, &input, &model, &plan, &(qt_changes){0}, &error);
    if (status != QT_OK) {
        fprintf(stderr, "cost_terms: %s\n", error.message);
        return (int)status;
    }
    const qt_cost_model *costs = qt_cost_model_create(&arena, plan, NULL, 0);
    qt_execution execution = qt_execution_of(&arena, plan);
    const char *separator = "";
    printf("{");
    for (qt_cpu cpu = 0; costs && cpu < QT_CPU_COUNT; cpu++) {
        if (qt_cost_model_covers(costs, cpu)) {
            printf("%s\"%s\": {", separator, qt_cpu_name(cpu));
            print_counts(costs, cpu, &execution);
            printf("}");
            separator = ", ";
        }
    }
    printf("}\n");
    return 0;
}
