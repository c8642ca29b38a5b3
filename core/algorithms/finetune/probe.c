/* Takes a few augmented batches forwards and backwards through the long blocks, learning nothing.
 */
#include "core/algorithms/finetune/probe.h"

#include "core/algorithms/finetune/blocks.h"
#include "core/algorithms/finetune/samples.h"
#include "core/base/progress.h"

enum {
    BALANCING_BATCHES = 2,
    PRODUCTS = 4,       /* in float, forwards, back to the input, and back to the weight */
    ELEMENT_WORK = 100, /* of taking one element forwards and backwards, in multiply-adds */
};

typedef struct {
    qt_arena *arena;
    const qt_sim_state *sim;
    size_t batches;
    qt_probe_results *results;
    const qt_tape *tape;
} prober;

static void note_gradient(void *context, size_t slot, const qt_tensor *value,
                          const float *gradient) {
    const prober *work = context;
    const qt_value *computed = work->tape->slots.items[slot].value;
    double each = ELEMENT_WORK;
    if (computed) {
        qt_importance_add(work->arena, &work->results->importances[computed->id], value, gradient);
        const qt_layer *layer = work->sim->plan->steps[computed->producer->id].layer;
        each += layer ? PRODUCTS * (double)layer->parameters / (double)qt_layer_channels(layer) : 0;
    }
    work->results->step_work += each * (double)qt_tensor_count(value) / (double)work->batches;
}

static qt_status probe_block(void *context, const qt_sequential_pass *pass, qt_nodes nodes,
                             qt_arena *scratch, qt_error *error) {
    prober work = *(const prober *)context;
    qt_training_block block = {pass, .is_probed = true};
    QT_TRY(qt_tape_record(scratch, work.sim->plan, qt_pass_runner(pass), nodes, false, &block.tape,
                          error));
    block.loss = qt_loss_create(scratch, &block.tape, work.sim->evaluator->task, NULL);
    qt_block_prepare(scratch, &block, true);
    qt_term_sums *sums = NULL;
    QT_TRY(qt_block_measure(scratch, &block, 0,
                            QT_MIN(BALANCING_BATCHES, qt_pass_split(pass).train_count), &sums,
                            error));
    bool teaches = qt_loss_balance(&block.loss, sums);
    work.tape = &block.tape;
    for (uint64_t step = 0; teaches && step < work.batches && !qt_time_is_up(); step++) {
        qt_progress(step, work.batches);
        QT_TRY(qt_block_differentiate(&block, step, note_gradient, &work, error));
    }
    return QT_OK;
}

qt_status qt_probe(qt_arena *arena, const qt_sim_state *sim, size_t batches,
                   qt_probe_results *results, qt_error *error) {
    *results =
        (qt_probe_results){QT_NEW_ARRAY(arena, qt_importance, sim->plan->model->values.count)};
    prober work = {arena, sim, batches, results};
    return qt_visit_blocks(sim, QT_LONG_BLOCKS, probe_block, &work, error);
}
