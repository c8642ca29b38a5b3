#include "core/pipeline/parts/generating.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/base/progress.h"
#include "core/calib/stats/hold_out.h"
#include "core/calib/stats/reservoir.h"
#include "core/data/listing.h"
#include "core/ops/registry.h"
#include "core/pipeline/runnable.h"

enum {
    CALIBRATION_TEXTS = 64,
    CALIBRATION_LENGTH = 128,
    JUDGING_TEXTS = 8,
    SHORT_LENGTH = 32, /* also without a cache, where time grows with its square */
    PROMPT_LENGTH = 128,
    PROMPTS_FOR_LAYERS = 2, /* where only their errors are to be measured */
    EVALUATION_BATCHES = 32,
};

/* Past this, a model is not run for minutes only to be judged. */
static const uint64_t MOST_BYTES_TO_JUDGE = 3000ULL * 1000 * 1000;

static qt_part *start_of(const qt_part_chain *chain) {
    return chain->links[chain->links[QT_ENCODER] ? QT_ENCODER : QT_FIRST_STEP];
}

static bool can_run(const qt_part_chain *chain, qt_error *cause) {
    for (int role = 0; role < QT_LINK_COUNT; role++) {
        if (chain->links[role] && qt_check_operators(chain->links[role]->model, cause) != QT_OK) {
            return false;
        }
    }
    return true;
}

static qt_status create_chain(qt_arena *arena, const qt_part_chain *parts, qt_chain *chain,
                              qt_error *error) {
    const qt_model *models[QT_LINK_COUNT];
    for (int role = 0; role < QT_LINK_COUNT; role++) {
        models[role] = parts->links[role] ? parts->links[role]->model : NULL;
    }
    return qt_chain_create(arena, models, &parts->config, chain, error);
}

static const char *tokenizer_path(qt_arena *arena, const qt_part *part) {
    const char *named = part->qconfig->data.text.tokenizer;
    return named ? named : qt_find_beside(arena, part->model->path, "tokenizer.json");
}

/* NULL without one that qtool can read: it is only wanted to show text, not to read it. */
static const qt_tokenizer *find_tokenizer(qt_arena *arena, const qt_part *part) {
    const char *path = tokenizer_path(arena, part);
    const qt_tokenizer *tokenizer = NULL;
    qt_error cause;
    if (path && qt_tokenizer_read(arena, path, &tokenizer, &cause) != QT_OK) {
        qt_note("tokens are shown as ids: %s", cause.message);
    }
    return tokenizer;
}

/* Generated batches are few and small, so all are retained. */
static qt_status calibrate_on(qt_arena *arena, qt_part *part, qt_batches batches, qt_error *error) {
    qt_qconfig keeping = *part->plan->qconfig;
    qt_plan plan = *part->plan;
    keeping.calibration.keep_batches = (int64_t)batches.count;
    plan.qconfig = &keeping;
    qt_dataset *dataset = qt_dataset_of(arena, part->model->graph, batches.items, batches.count);
    return qt_calibrate_for_plan(arena, &plan, dataset, &part->stats, error);
}

static bool learns_from_data(const qt_part *part) {
    return qt_plan_needs_data(part->plan) || part->qconfig->algorithms.count ||
           qt_has_budget(&part->qconfig->tune);
}

bool qt_writes_own_text(const qt_parts *parts, const qt_part *part) {
    const qt_part_chain *chain = qt_chain_of(parts, part);
    qt_error cause;
    if (!chain || chain->links[QT_ENCODER] || !can_run(chain, &cause)) {
        return false;
    }
    bool needs_it = learns_from_data(part) && !part->qconfig->choose_modes;
    return needs_it || (parts->folder.path && part->model->file_bytes <= MOST_BYTES_TO_JUDGE);
}

qt_status qt_calibrate_on_own_text(qt_parts *parts, qt_part *part, qt_error *error) {
    const qt_part_chain *linked = qt_chain_of(parts, part);
    bool learns = learns_from_data(part);
    size_t count = learns ? CALIBRATION_TEXTS : JUDGING_TEXTS;
    size_t length = learns && linked->links[QT_LATER_STEPS] ? CALIBRATION_LENGTH : SHORT_LENGTH;
    uint64_t asked = part->options.input.max_batches;
    qt_batches batches;
    {
        QT_STAGE("writing text", 0.75);
        QT_SCRATCH(scratch);
        const qt_tokenizer *tokenizer = find_tokenizer(&scratch, part);
        qt_chain chain;
        QT_TRY(create_chain(&scratch, linked, &chain, error));
        QT_TRY(qt_sample_text(parts->arena, &chain, asked ? QT_MIN(asked, count) : count, length,
                              tokenizer && qt_special_token_count(tokenizer, 1), &batches, error));
    }
    QT_TRY(calibrate_on(parts->arena, part, batches, error));
    qt_note("there is no data, so the model is %s on %zu texts that it wrote itself, by seeded "
            "sampling; -d DATA gives it others",
            learns ? "calibrated" : "judged", batches.count);
    part->is_self_calibrated = true;
    return QT_OK;
}

static qt_status answer_prompts(qt_arena *arena, const qt_part_chain *linked,
                                qt_batches lists[QT_LINK_COUNT], qt_error *error) {
    QT_STAGE("generating", 0.6);
    QT_SCRATCH(scratch);
    qt_split split = qt_split_create(&scratch, start_of(linked)->prompt_stats);
    qt_chain chain;
    qt_sequence_list prompts;
    bool is_merged = linked->links[QT_LATER_STEPS] == linked->links[QT_FIRST_STEP];
    size_t most = learns_from_data(linked->links[QT_FIRST_STEP]) ? SIZE_MAX : PROMPTS_FOR_LAYERS;
    QT_TRY(create_chain(&scratch, linked, &chain, error));
    QT_TRY(qt_prompts_of(&scratch, &chain,
                         (qt_batches){(qt_batch *)split.batches, split.train_count}, most,
                         PROMPT_LENGTH, &prompts, error));
    return qt_answer_batches(arena, &chain, prompts, &lists[QT_FIRST_STEP],
                             &lists[is_merged ? QT_FIRST_STEP : QT_LATER_STEPS], error);
}

/* optimum leaves a merged decoder beside its halves, which would give the same answers again. */
typedef struct {
    const qt_part_chain *chain; /* the last that generated, or NULL */
    qt_batches batches;
} earlier_answers;

static bool share_answers(qt_arena *arena, const earlier_answers *earlier,
                          const qt_part_chain *chain, qt_batches lists[QT_LINK_COUNT]) {
    if (!earlier->chain || start_of(earlier->chain) != start_of(chain)) {
        return false;
    }
    const qt_graph *merged = earlier->chain->links[QT_FIRST_STEP]->model->graph;
    bool is_shared = chain->links[QT_FIRST_STEP] != chain->links[QT_LATER_STEPS];
    for (int role = QT_FIRST_STEP; is_shared && role < QT_LINK_COUNT; role++) {
        const qt_part *half = chain->links[role];
        is_shared = !half || qt_share_answers(arena, merged, earlier->batches, half->model->graph,
                                              &lists[role]);
    }
    return is_shared;
}

static qt_status calibrate_chain(qt_arena *arena, const qt_part_chain *chain,
                                 earlier_answers *earlier, qt_error *error) {
    qt_batches lists[QT_LINK_COUNT] = {0};
    if (!share_answers(arena, earlier, chain, lists)) {
        memset(lists, 0, sizeof lists);
        QT_TRY(answer_prompts(arena, chain, lists, error));
        *earlier = (earlier_answers){chain, lists[QT_FIRST_STEP]};
    }
    for (int role = QT_FIRST_STEP; role < QT_LINK_COUNT; role++) {
        qt_part *part = chain->links[role];
        if (lists[role].count) {
            QT_STAGE(NULL, 0.5);
            part->is_self_calibrated = start_of(chain)->is_self_calibrated;
            qt_log_set_subject(part->name);
            qt_status status = calibrate_on(arena, part, lists[role], error);
            qt_log_set_subject(NULL);
            QT_TRY(status);
            QT_TRY(qt_stats_hold_out(arena, part->plan, part->stats, &part->stats, error));
        }
    }
    return QT_OK;
}

qt_status qt_calibrate_on_answers(qt_parts *parts, qt_error *error) {
    earlier_answers earlier = {0};
    for (size_t index = 0; index < parts->chains.count; index++) {
        const qt_part_chain *chain = &parts->chains.items[index];
        const qt_part *first = chain->links[QT_FIRST_STEP];
        size_t retained = 0;
        qt_stats_retained(start_of(chain)->prompt_stats, &retained);
        if (!first->is_fed_answers || !retained) {
            continue;
        }
        if (!can_run(chain, error)) {
            qt_note("the samples do not reach %s: %s", first->name, error->message);
            continue;
        }
        QT_STAGE(NULL, 0.1);
        QT_TRY(calibrate_chain(parts->arena, chain, &earlier, error));
    }
    return QT_OK;
}

static qt_status offer(void *reservoir, const qt_batch *batch, qt_tensor *outputs, int worker,
                       qt_error *error) {
    (void)outputs, (void)worker, (void)error;
    qt_reservoir_offer(reservoir, 0, batch);
    return QT_OK;
}

static void release_reservoir(void *reservoir) {
    qt_reservoir_release(reservoir);
}

static qt_status pick_evaluation(qt_arena *arena, qt_dataset *dataset, qt_batches *batches,
                                 qt_error *error) {
    qt_reservoir *reservoir = QT_NEW(arena, qt_reservoir);
    *reservoir = (qt_reservoir){EVALUATION_BATCHES, UINT64_MAX};
    qt_arena_defer(arena, release_reservoir, reservoir);
    QT_TRY(qt_dataset_visit(dataset, &(qt_visitor){reservoir, offer, .takes_turns = true}, error));
    qt_reservoir_settle(reservoir);
    const qt_retained_batch *picked = qt_reservoir_in_order(arena, reservoir);
    for (size_t index = 0; index < reservoir->count; index++) {
        QT_PUSH(arena, *batches, picked[index].batch);
    }
    return QT_OK;
}

/* The validation batches, unless there are too few of them. */
static qt_batches pick_retained(qt_arena *arena, const qt_part *start, bool *is_fitted) {
    qt_split split = qt_split_create(arena, start->prompt_stats);
    bool spares = split.count - split.train_count >= QT_LEAST_EVIDENCE;
    size_t first = spares ? split.train_count : 0;
    *is_fitted = learns_from_data(start) && !(spares && split.is_held_out);
    return (qt_batches){(qt_batch *)split.batches + first, split.count - first};
}

static qt_status judge_chain(qt_arena *arena, const qt_part_chain *chain,
                             qt_generations *generations, qt_error *error) {
    QT_SCRATCH(scratch);
    const qt_part *start = start_of(chain);
    qt_generation *result = QT_NEW(arena, qt_generation);
    qt_generation_request request = {.config = &chain->config, .qconfig = start->qconfig};
    if (start->evaluation) {
        QT_TRY(pick_evaluation(&scratch, start->evaluation, &request.batches, error));
    } else if (start->prompt_stats) {
        request.batches = pick_retained(&scratch, start, &result->is_fitted_data);
    }
    for (int role = 0; role < QT_LINK_COUNT; role++) {
        const qt_part *part = chain->links[role];
        request.reference[role] = part ? part->model : NULL;
        request.quantized[role] = part ? part->quantized : NULL;
        result->name = part ? part->name : result->name;
    }
    if (!request.batches.count || !can_run(chain, error)) {
        return QT_OK;
    }
    request.tokenizer = find_tokenizer(&scratch, start);
    qt_status status = qt_compare_generating(arena, &request, result, error);
    if (status != QT_OK && !start->is_in_chain) { /* it has a verdict without */
        qt_warn("the model is not judged by generating: %s", error->message);
        return QT_OK;
    }
    QT_TRY(status);
    QT_PUSH(arena, *generations, result);
    for (int role = 0; role < QT_LINK_COUNT; role++) {
        if (chain->links[role]) {
            chain->links[role]->report->is_in_chain = start->is_in_chain;
        }
    }
    return QT_OK;
}

qt_status qt_judge_chains(qt_parts *parts, qt_generations *generations, qt_error *error) {
    for (size_t index = 0; index < parts->chains.count; index++) {
        const qt_part_chain *chain = &parts->chains.items[index];
        if (parts->folder.path || tokenizer_path(parts->arena, start_of(chain))) {
            QT_STAGE(NULL, 0.9 / (double)(parts->chains.count - index));
            QT_TRY(judge_chain(parts->arena, chain, generations, error));
        }
    }
    return QT_OK;
}
