#include "core/report/gates.h"

#include "core/report/verdict.h"
#include <math.h>

static const struct {
    const char *name;
    int factor;
    int decimals;
    const char *unit;
    bool is_ceiling;
} FIGURES[] = {
    [QT_FIGURE_SQNR] = {"SQNR", 1, 2, " dB"},
    [QT_FIGURE_COSINE] = {"cosine", 1, 7, ""},
    [QT_FIGURE_TOP1] = {"top-1 agreement", 100, 2, "%"},
    [QT_FIGURE_EQUAL] = {"share of equal values", 100, 2, "%"},
    [QT_FIGURE_ACCURACY] = {"accuracy", 100, 2, "%"},
    [QT_FIGURE_SIZE] = {"size", 1, 0, " bytes", true},
    [QT_FIGURE_FIDELITY] = {"fidelity", 1, 6, ""},
    [QT_FIGURE_KL] = {"KL divergence", 1, 6, "", true},
    [QT_FIGURE_DROP] = {"drop of the score", 1, 6, "", true},
    [QT_FIGURE_SPEED_UP] = {"speed-up", 1, 2, ""},
};

const char *qt_figure_value_text(qt_arena *arena, qt_figure figure, double value) {
    return qt_format(arena, "%.*f%s", FIGURES[figure].decimals, value * FIGURES[figure].factor,
                     FIGURES[figure].unit);
}

void qt_add_gate_result(qt_report *report, const char *gate, qt_check check) {
    qt_arena *arena = report->arena;
    const char *name = FIGURES[check.figure].name;
    const char *subject = check.output ? qt_format(arena, "%s of '%s'", name, check.output) : name;
    const char *obstacle = check.obstacle && *check.obstacle ? check.obstacle : NULL;
    if (!obstacle && isnan(check.value)) {
        obstacle = report->unmeasured ? report->unmeasured : "it was not measured";
    }
    bool is_ceiling = FIGURES[check.figure].is_ceiling;
    bool passed =
        !obstacle && (is_ceiling ? check.value <= check.limit : check.value >= check.limit);
    qt_text message = {.arena = arena};
    qt_text_print(&message, "--%s: the %s ", gate, subject);
    if (obstacle) {
        qt_text_print(&message, "cannot be judged: %s", obstacle);
    } else {
        const char *relation =
            is_ceiling ? (passed ? "at most" : "above") : (passed ? "at least" : "below");
        qt_text_print(&message, "is %s, %s %s%s",
                      qt_figure_value_text(arena, check.figure, check.value), relation,
                      qt_figure_value_text(arena, check.figure, check.limit),
                      check.remark ? check.remark : "");
    }
    QT_PUSH(arena, report->gates,
            (qt_gate_result){.gate = gate,
                             .subject = subject,
                             .limit = check.limit,
                             .value = check.value,
                             .passed = passed,
                             .message = message.data});
}

qt_check qt_check_of_output(const qt_output_row *output, qt_figure figure, double limit) {
    QT_ASSERT(figure <= QT_FIGURE_KL);
    const double values[] = {
        [QT_FIGURE_SQNR] = output->sqnr_db,
        [QT_FIGURE_COSINE] = output->cosine,
        [QT_FIGURE_TOP1] = output->top1_agreement,
        [QT_FIGURE_EQUAL] = output->equal_share,
        [QT_FIGURE_FIDELITY] = isnan(output->min_fidelity) ? NAN : output->fidelity,
        [QT_FIGURE_KL] = output->kl_divergence,
    };
    /* Fidelity takes a change of shape, or a number that is lost, into account. */
    return (qt_check){.figure = figure,
                      .output = output->name,
                      .value = values[figure],
                      .limit = limit,
                      .obstacle = figure < QT_FIGURE_FIDELITY ? output->problem : ""};
}

/* To every output that has the figure or a problem. If there is none, the gate fails. */
static void limit_outputs(qt_report *report, const char *gate, qt_figure figure, double limit,
                          const char *if_none) {
    if (isnan(limit)) {
        return;
    }
    size_t before = report->gates.count;
    for (size_t index = 0; index < report->outputs.count; index++) {
        const qt_output_row *output = &report->outputs.items[index];
        bool picks_itself = figure == QT_FIGURE_TOP1 && !isnan(output->equal_share);
        qt_check check = qt_check_of_output(output, picks_itself ? QT_FIGURE_EQUAL : figure, limit);
        if (!isnan(check.value) || *check.obstacle) {
            qt_add_gate_result(report, gate, check);
        }
    }
    if (report->gates.count == before) {
        const char *obstacle = report->unmeasured ? report->unmeasured : if_none;
        qt_add_gate_result(report, gate,
                           (qt_check){figure, .value = NAN, .limit = limit, .obstacle = obstacle});
    }
}

static void require_good(qt_report *report) {
    QT_PUSH(report->arena, report->gates,
            (qt_gate_result){"strict", "verdict", NAN, NAN, report->verdict == QT_GOOD,
                             qt_format(report->arena, "--strict: the verdict is %s: %s",
                                       qt_verdict_name(report->verdict), report->verdict_reason)});
}

static void require_runtime(qt_report *report) {
    const qt_runtime_trial *trial = report->runtime;
    const char *message =
        trial->refusal
            ? qt_format(report->arena, "--runtime: %s", trial->refusal)
            : qt_format(report->arena, "--runtime: ONNX Runtime %s loads it", trial->version);
    QT_PUSH(report->arena, report->gates,
            (qt_gate_result){"runtime", "model", NAN, NAN, !trial->refusal, message});
}

static void limit_speed(qt_report *report, double limit) {
    qt_check check = {QT_FIGURE_SPEED_UP, .value = NAN, .limit = limit};
    if (report->runtime) {
        check.value = qt_measured_speed_up(report->runtime);
        check.obstacle = isnan(check.value) ? "the models were not timed" : NULL;
        check.remark = ", as measured";
    } else if (report->speed) {
        check.value = report->speed->speed_up;
        check.remark = ", as estimated";
    } else {
        check.obstacle =
            report->qconfig ? "the target has no costs for this CPU" : "give --runtime LIBRARY";
    }
    qt_add_gate_result(report, "min-speed-up", check);
}

void qt_apply_limits(qt_report *report, const qt_limits *limits) {
    if (report->runtime) {
        require_runtime(report);
    }
    if (limits->is_strict) {
        require_good(report);
    }
    limit_outputs(report, "min-fidelity", QT_FIGURE_FIDELITY, limits->min_fidelity,
                  "no output is judged");
    limit_outputs(report, "max-kl", QT_FIGURE_KL, limits->max_kl,
                  "no output scores classes or tokens; give one that kind under 'outputs'");
    const qt_user_scores *scores = &report->user_scores;
    if (!isnan(scores->max_drop)) {
        qt_add_gate_result(
            report, "max-drop",
            (qt_check){QT_FIGURE_DROP, .value = scores->reference - scores->quantized,
                       .limit = scores->max_drop,
                       .obstacle = isnan(scores->quantized) ? "the command failed" : NULL});
    }
    static const char no_floats[] = "no output holds floats";
    limit_outputs(report, "min-sqnr", QT_FIGURE_SQNR, limits->min_sqnr, no_floats);
    limit_outputs(report, "min-cosine", QT_FIGURE_COSINE, limits->min_cosine, no_floats);
    limit_outputs(report, "min-agreement", QT_FIGURE_TOP1, limits->min_agreement,
                  "no output holds classes or their scores");
    if (!isnan(limits->min_speed_up)) {
        limit_speed(report, limits->min_speed_up);
    }
    if (!isnan(limits->max_size)) {
        qt_add_gate_result(report, "max-size",
                           (qt_check){QT_FIGURE_SIZE, .value = (double)report->quantized_bytes,
                                      .limit = limits->max_size});
    }
}
