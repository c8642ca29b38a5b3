/* The loss is a sum over the values that leave a block. One that the rest of the model reads costs
 *
 *     sum(importance (actual - target)^2)
 *
 * or, without a measured importance, its squared error as a share of its energy. That is what the
 * model's own outputs cost too. Classes and tokens add the KL divergence of their logits, as in
 * Hinton, Vinyals and Dean, "Distilling the Knowledge in a Neural Network", 2015.
 *
 * The gradient is that of the loss's square root, so that no odd batch outweighs the others. */
#include "core/algorithms/finetune/loss.h"

#include "core/base/hash.h"
#include "core/kernels/rows.h"
#include "core/metrics/softmax_row.h"
#include "core/ops/traits.h"

#include <math.h>

/* A confident row of classes tells little, so the runners-up are given a say. */
static const float CLASS_SHARPNESS = 0.5F;
/* Beside the squared error of the same output. */
static const double CLASS_DIVERGENCE_SHARE = 1;
static const double TOKEN_DIVERGENCE_SHARE = 30;

static const qt_output_spec *output_for(const qt_plan *plan, const qt_task_spec *task,
                                        const qt_value *value) {
    for (size_t index = 0; index < task->count; index++) {
        if (plan->model->graph->outputs.items[index] == value) {
            return &task->outputs[index];
        }
    }
    return NULL;
}

/* It follows the squared error of the same output. Probabilities are judged ahead of their Softmax.
 */
static void add_divergence(qt_arena *arena, qt_block_loss *loss, const qt_tape *tape, size_t slot,
                           const qt_output_spec *output) {
    bool is_text = output->kind == QT_OUTPUT_TOKENS;
    qt_loss_term term = {.slot = slot,
                         .sharpness = is_text ? 1 : output->classes.sharpness * CLASS_SHARPNESS,
                         .axis = output->classes.axis,
                         .share = is_text ? TOKEN_DIVERGENCE_SHARE : CLASS_DIVERGENCE_SHARE};
    if (output->classes.form == QT_PROBABILITIES) {
        const qt_node *source =
            qt_value_behind((qt_value *)tape->slots.items[slot].value, QT_RESHAPES)->producer;
        term.slot = QT_NO_SLOT;
        for (size_t index = 0; qt_node_is(source, "Softmax") && index < tape->steps.count;
             index++) {
            if (tape->steps.items[index].node == source) {
                term.slot = tape->steps.items[index].inputs.items[0];
                term.axis = (int)qt_attribute_int(source, "axis", -1);
            }
        }
    }
    if (term.slot != QT_NO_SLOT && term.sharpness > 0) {
        QT_PUSH(arena, loss->terms, term);
    }
}

/* A cache has many tensors, and they matter only through later outputs. */
static double share_of(const qt_task_spec *task, const qt_output_spec *output) {
    if (!output || output->kind != QT_OUTPUT_STATE) {
        return !output || output->kind != QT_OUTPUT_IGNORE;
    }
    double states = 0;
    for (size_t index = 0; index < task->count; index++) {
        states += task->outputs[index].kind == QT_OUTPUT_STATE;
    }
    return 1 / states;
}

qt_block_loss qt_loss_create(qt_arena *arena, const qt_tape *tape, const qt_task_spec *task,
                             const qt_importance *importances) {
    qt_block_loss loss = {.keeps = QT_NEW_ARRAY(arena, bool, tape->slots.count)};
    bool is_measured = false;
    for (size_t index = 0; importances && index < tape->outputs.count; index++) {
        const qt_value *value = tape->slots.items[tape->outputs.items[index]].value;
        is_measured |=
            !qt_value_is_output(value) && qt_importance_mean(&importances[value->id]) > 0;
    }
    for (size_t index = 0; index < tape->outputs.count; index++) {
        size_t slot = tape->outputs.items[index];
        const qt_value *value = tape->slots.items[slot].value;
        const qt_output_spec *output = output_for(tape->plan, task, value);
        qt_loss_term term = {slot, is_measured ? &importances[value->id] : NULL};
        term.share = is_measured ? qt_importance_mean(term.importance) : share_of(task, output);
        if (term.share > 0) {
            QT_PUSH(arena, loss.terms, term);
        }
        if (!is_measured && output &&
            (output->kind == QT_OUTPUT_CLASSES || output->kind == QT_OUTPUT_TOKENS)) {
            add_divergence(arena, &loss, tape, slot, output);
        }
    }
    for (size_t index = 0; index < loss.terms.count; index++) {
        loss.keeps[loss.terms.items[index].slot] = true;
    }
    return loss;
}

/* By row of a tensor shaped [batch, positions, ...]; NULL if all of it counts. */
static const bool *real_rows(const qt_batch_padding *padding, const qt_shape *shape) {
    bool fits = shape->rank == 3 && shape->dims[0] == padding->batch_size &&
                shape->dims[1] == padding->positions;
    return fits ? padding->is_real : NULL;
}

/* These two return the term's sum, and leave half its gradient in `slope`. */
static double squared_error(const qt_loss_term *term, const qt_tensor *target, const float *actual,
                            const bool *is_real, float *slope) {
    int64_t count = qt_tensor_count(target);
    qt_kernels()->combine(QT_SUBTRACT, actual, 1, target->data, 1, slope, count);
    int64_t width = target->shape.dims[2];
    for (int64_t row = 0; is_real && row < count / width; row++) {
        if (!is_real[row]) {
            qt_row_fill(0, slope + row * width, width);
        }
    }
    if (!term->importance) {
        return qt_row_squares(slope, 0, count);
    }
    qt_importance_apply(term->importance, &target->shape, slope);
    QT_SCRATCH(scratch);
    float *misses = qt_arena_buffer(&scratch, (size_t)count, sizeof *misses);
    qt_kernels()->combine(QT_SUBTRACT, actual, 1, target->data, 1, misses, count);
    return qt_row_dot(misses, slope, count);
}

static double divergence(const qt_loss_term *term, const qt_tensor *target, const float *actual,
                         const bool *is_real, float *slope) {
    int64_t count = qt_tensor_count(target);
    qt_row_fill(0, slope, count);
    int axis = term->axis < 0 ? term->axis + target->shape.rank : term->axis;
    if (axis >= target->shape.rank ||
        qt_shape_product(&target->shape, axis + 1, target->shape.rank) != 1) {
        return 0;
    }
    QT_SCRATCH(scratch);
    int64_t size = target->shape.dims[axis];
    qt_softmax_row wanted = qt_softmax_row_create(&scratch, size);
    qt_softmax_row given = qt_softmax_row_create(&scratch, size);
    double sum = 0;
    for (int64_t start = 0; start < count; start += size) {
        if (!is_real || axis != 2 || is_real[start / size]) {
            qt_softmax_row_set(&wanted, (const float *)target->data + start, term->sharpness);
            qt_softmax_row_set(&given, actual + start, term->sharpness);
            sum += qt_softmax_divergence(&wanted, &given);
            qt_row_add(given.weights, (float)(term->sharpness / 2 / given.total), slope + start,
                       size);
            qt_row_add(wanted.weights, (float)(-term->sharpness / 2 / wanted.total), slope + start,
                       size);
        }
    }
    return sum;
}

/* The slope is left as no tensor if the two cannot be compared. */
static double compare(const qt_block_loss *loss, size_t index, const qt_comparison *pair,
                      qt_tensor *slope) {
    const qt_loss_term *term = &loss->terms.items[index];
    const qt_tensor *target = &pair->targets[index];
    const qt_tensor *actual = &pair->run->values[term->slot];
    qt_error ignored; /* a tensor of this size exists */
    if (target->dtype != QT_FLOAT32 || !qt_tensor_count(target) ||
        !qt_shape_equal(&actual->shape, &target->shape) ||
        qt_tensor_create(slope, QT_FLOAT32, target->shape, &ignored) != QT_OK) {
        return 0;
    }
    return (term->sharpness ? divergence : squared_error)(
        term, target, actual->data, real_rows(&pair->padding, &target->shape), slope->data);
}

void qt_loss_measure(const qt_block_loss *loss, const qt_comparison *pair, qt_term_sums *sums) {
    for (size_t index = 0; index < loss->terms.count; index++) {
        qt_tensor slope = {0};
        sums[index].error += compare(loss, index, pair, &slope);
        if (slope.data) {
            sums[index].signal +=
                qt_row_squares(pair->targets[index].data, 0, qt_tensor_count(&slope));
        }
        qt_tensor_release(&slope);
    }
}

double qt_loss_total(const qt_block_loss *loss, const qt_term_sums *sums) {
    double total = 0;
    for (size_t index = 0; index < loss->terms.count; index++) {
        double weight = loss->terms.items[index].weight;
        total += weight ? weight * sums[index].error : 0;
    }
    return total;
}

bool qt_loss_balance(qt_block_loss *loss, const qt_term_sums *sums) {
    qt_loss_term *terms = loss->terms.items;
    for (size_t index = 0; index < loss->terms.count; index++) {
        double unit = terms[index].importance ? 1
                      : terms[index].sharpness
                          ? terms[index - 1].weight * sums[index - 1].error / sums[index].error
                          : 1 / sums[index].signal;
        /* A value that is not finite does not count. */
        terms[index].weight =
            unit > 0 && isfinite(unit * sums[index].error) ? terms[index].share * unit : 0;
    }
    double total = qt_loss_total(loss, sums);
    for (size_t index = 0; isnormal(total) && index < loss->terms.count; index++) {
        terms[index].weight /= total;
    }
    return isnormal(total);
}

/* The true errors lie where the noisiest layers put them, so their gradients would overrate those
 * layers. Random signs weigh every direction as the loss does, as in Hutchinson's estimate of a
 * trace. A divergence counts each class by its probability, which the sizes keep; zeros, such as
 * those of padding, stay. */
static void randomize(const qt_loss_term *term, uint64_t seed, qt_tensor *slope) {
    float *numbers = slope->data;
    int64_t count = qt_tensor_count(slope);
    float typical = (float)sqrt(qt_row_squares(numbers, 0, count) / (double)count);
    uint64_t signs = 0;
    for (int64_t index = 0; index < count; index++) {
        signs = index % 64 ? signs >> 1 : qt_hash_number(seed, (uint64_t)index);
        float size = term->sharpness || numbers[index] == 0 ? numbers[index] : typical;
        numbers[index] = signs & 1 ? size : -size;
    }
}

bool qt_loss_backward(const qt_block_loss *loss, const qt_tape *tape, const qt_comparison *pair) {
    QT_SCRATCH(scratch);
    qt_tensor *slopes = qt_arena_tensors(&scratch, loss->terms.count);
    double total = 0;
    for (size_t index = 0; index < loss->terms.count; index++) {
        double weight = loss->terms.items[index].weight;
        total += weight ? weight * compare(loss, index, pair, &slopes[index]) : 0;
    }
    if (!(total > 0 && isfinite(total))) {
        return false;
    }
    for (size_t index = 0; index < loss->terms.count; index++) {
        const qt_loss_term *term = &loss->terms.items[index];
        float *gradient = slopes[index].data ? qt_tape_gradient(tape, pair->run, term->slot) : NULL;
        if (gradient && pair->noise_seed) {
            randomize(term, qt_hash_number(pair->noise_seed, index), &slopes[index]);
        }
        if (gradient) {
            qt_row_add(slopes[index].data, (float)(term->weight / sqrt(total)), gradient,
                       qt_tensor_count(&slopes[index]));
        }
    }
    return true;
}
