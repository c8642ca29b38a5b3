/* Block reconstruction, or quantization-aware training without labels. By gradient descent on its
 * codes, scales, biases and ranges, each block minimizes the loss of loss.c, which is in essence
 *
 *     importance |quantized block(Xq) - float block(X)|^2
 *
 * where X and Xq are its inputs in the float and the quantized model. After Li and others, "BRECQ:
 * Pushing the Limit of Post-Training Quantization by Block Reconstruction", 2021, but with latent
 * weights in place of soft rounding. Short blocks go first, since their wide outputs tell much from
 * few batches. Then the whole model learns from its own outputs, as in Chen and others,
 * "EfficientQAT", 2024. */
#include "core/algorithms/algorithms.h"
#include "core/algorithms/finetune/blocks.h"
#include "core/algorithms/finetune/probe.h"
#include "core/algorithms/finetune/train.h"
#include "core/base/log.h"
#include "core/base/progress.h"
#include "core/metrics/error_stats.h"
#include "core/sim/augment.h"
#include "core/sim/snapshot.h"

enum {
    PROBES = 16,
    LEAST_STEPS = 16,
    MOST_STEPS = 300,
    MAX_BATCHES_PAID_FOR = 128,
    /* Short blocks get augmented batches, up to so many times their own, while each would still
     * serve so many steps. */
    MOST_AUGMENTED = 4,
    STEPS_PER_BATCH = 2,
    MAX_LEARNED_CODES = 1 << 26, /* in a block */
};

/* Of each round, in multiply-adds. More batches are worth more work. */
static const double WORK_PER_BATCH = 5e10;

/* Rates three times as high gained less on FastestDet and on SqueezeNet in 4 bits, and ranges that
 * the whole model learned at such a rate clipped the peaks of new photos. */
static const struct {
    const char *name;
    qt_rates rates;
} rounds[] = {
    [QT_SHORT_BLOCKS] =
        {"finetune blocks",
         {.codes = 0.003F, .weight_scales = 0.002F, .biases = 0.003F, .ranges = 0.01F}},
    [QT_LONG_BLOCKS] =
        {"finetune whole",
         {.codes = 0.005F, .weight_scales = 0.001F, .biases = 0.001F, .ranges = 0.002F}},
};

typedef struct {
    const qt_sim_state *sim;
    const qt_importance *importances;
    qt_schedule schedule;
    qt_block_size size;
} round_work;

static qt_status train_block(void *context, const qt_sequential_pass *pass, qt_nodes nodes,
                             qt_arena *scratch, qt_error *error) {
    const round_work *work = context;
    const qt_plan *plan = work->sim->plan;
    int64_t parameters = 0;
    for (size_t index = 0; index < nodes.count; index++) {
        const qt_layer *layer = plan->steps[nodes.items[index]->id].layer;
        parameters += layer && !qt_layer_is(layer, QT_EMBEDDING) ? layer->parameters : 0;
    }
    bool is_long = work->size == QT_LONG_BLOCKS;
    qt_training_block block = {pass};
    QT_TRY(qt_tape_record(scratch, plan, qt_pass_runner(pass), nodes,
                          parameters <= MAX_LEARNED_CODES, &block.tape, error));
    block.loss = qt_loss_create(scratch, &block.tape, work->sim->evaluator->task,
                                is_long ? NULL : work->importances);
    qt_block_prepare(scratch, &block, is_long);
    double share = 1;
    QT_TRY(qt_train(&block, &work->schedule, &share, error));
    qt_log_detail("%s: '%s' to '%s': %+.2f dB, %s", rounds[work->size].name,
                  qt_node_label(nodes.items[0]), qt_node_label(nodes.items[nodes.count - 1]),
                  qt_decibels(share), share < 1 ? "kept" : "undone");
    return QT_OK;
}

/* A range is learned only in a block that holds all its reads; none holds an output's. */
static const size_t *count_reads(qt_arena *arena, const qt_plan *plan) {
    size_t *reads = QT_NEW_ARRAY(arena, size_t, plan->model->values.count);
    const qt_node_runner *runner = qt_node_runner_create(arena, plan);
    for (size_t position = 0; position < plan->nodes.count; position++) {
        const qt_node *node = plan->nodes.items[position];
        for (size_t input = 0; input < node->inputs.count; input++) {
            qt_quantizer_chain found = node->inputs.items[input]
                                           ? qt_input_quantizers(runner, node, input)
                                           : (qt_quantizer_chain){0};
            for (size_t index = 0; index < found.count; index++) {
                if (found.items[index]) {
                    reads[found.items[index]->scale_owner->value->id]++;
                }
            }
        }
    }
    for (size_t index = 0; index < plan->activations.count; index++) {
        const qt_activation_quantizer *activation = plan->activations.items[index];
        reads[activation->scale_owner->value->id] += qt_value_is_output(activation->value);
    }
    return reads;
}

static qt_status run_round(round_work work, qt_block_size size, qt_error *error) {
    QT_STAGE(rounds[size].name, size == QT_SHORT_BLOCKS ? 0.55 : 1);
    QT_SCRATCH(scratch);
    size_t count = work.sim->evaluator->split.train_count;
    if (size == QT_SHORT_BLOCKS) {
        count = QT_MIN(MOST_AUGMENTED * count, (size_t)work.schedule.steps / STEPS_PER_BATCH);
    }
    qt_sim_state augmented;
    QT_TRY(qt_sim_augment(&scratch, work.sim, count, &augmented, error));
    work.size = size;
    work.schedule.rates = rounds[size].rates;
    QT_TRY(qt_visit_blocks(&augmented, size, train_block, &work, error));
    qt_plan_share_scales(work.sim->plan);
    return QT_OK;
}

static qt_status prepare_rounds(qt_arena *arena, const qt_sim_state *sim,
                                const qt_algorithm *options, round_work *work, qt_error *error) {
    QT_STAGE(NULL, 0.05);
    qt_probe_results probed;
    QT_TRY(qt_probe(arena, sim, PROBES, &probed, error));
    double budget =
        WORK_PER_BATCH * (double)QT_MIN(sim->evaluator->split.train_count, MAX_BATCHES_PAID_FOR);
    double affordable = QT_CLAMP(budget / (1 + probed.step_work), LEAST_STEPS, MOST_STEPS);
    *work = (round_work){sim,
                         probed.importances,
                         {.steps = options->steps ? options->steps : (int64_t)affordable,
                          .reads = count_reads(arena, sim->plan)}};
    qt_log_detail("finetune: %d steps for each block", (int)work->schedule.steps);
    return QT_OK;
}

/* Short blocks can each get better while the outputs get worse, so their round is evaluated too. */
qt_status qt_finetune(const qt_sim_state *sim, const qt_algorithm *options, qt_error *error) {
    QT_SCRATCH(scratch);
    round_work work;
    QT_TRY(prepare_rounds(&scratch, sim, options, &work, error));
    qt_snapshot before = qt_snapshot_take(&scratch, sim->plan);
    QT_TRY(run_round(work, QT_SHORT_BLOCKS, error));
    if (!options->always && qt_snapshot_differs(&before)) {
        QT_STAGE(NULL, 0.05);
        qt_evaluation evaluation = {sim->evaluator};
        QT_TRY(qt_evaluate_plan(&scratch, sim->plan, sim->evaluation.count, &evaluation, error));
        bool is_kept = qt_evaluation_improves(&evaluation, &sim->evaluation) ||
                       qt_evaluation_generalizes(&evaluation, &sim->evaluation);
        qt_log_detail("%s: %.1f dB to %.1f dB, %s", rounds[QT_SHORT_BLOCKS].name,
                      qt_evaluation_summary(&sim->evaluation).task_db,
                      qt_evaluation_summary(&evaluation).task_db, is_kept ? "kept" : "undone");
        if (!is_kept) {
            qt_snapshot_restore(&before);
        }
    }
    return run_round(work, QT_LONG_BLOCKS, error);
}
