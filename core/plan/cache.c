/* `kv_cache`: the keys and values that each GroupQueryAttention keeps. A runtime gives all layers'
 * caches one type, so it is all of them or none. */
#include "core/graph/decoder.h"
#include "core/ops/attention/cache_codes.h"
#include "core/ops/traits.h"
#include "core/plan/stages.h"

/* Readers of its elements, apart from graph outputs. */
static size_t count_readers(const qt_value *value) {
    size_t count = 0;
    for (size_t index = 0; index < value->uses.count; index++) {
        const qt_node *reader = value->uses.items[index].node;
        count += reader && !qt_node_does(reader, QT_READS_SHAPE);
    }
    return count;
}

static bool owns_its_cache(const qt_node *node, size_t part) {
    const qt_value *past = qt_node_input(node, QT_PAST_KEY_INPUT + part);
    const qt_value *present = qt_node_output(node, QT_PRESENT_KEY_OUTPUT + part);
    return !node->graph->owner && !qt_node_input(node, QT_KEY_SCALE_INPUT + part) && past &&
           qt_is_quantizable(past->type.dtype) && !past->producer && !qt_value_constant(past) &&
           !qt_value_is_output(past) && count_readers(past) == 1 && present &&
           qt_value_is_output(present) && !count_readers(present);
}

static qt_status check_qconfig(const qt_qconfig *qconfig, qt_error *error) {
    if (!qconfig->target.quantized_cache) {
        return QT_FAIL(error, QT_BAD_USAGE, "the target %s cannot run 'kv_cache: int8'",
                       qconfig->target.name);
    }
    if (qconfig->release.no_quantized_cache) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "version %s of the target cannot run 'kv_cache: int8'; raise "
                       "'runtime_version'",
                       qconfig->runtime_version);
    }
    if (qconfig->io.inputs || qconfig->io.outputs) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "'kv_cache' and 'io' would both give the cache a type; leave one out");
    }
    return QT_OK;
}

qt_status qt_plan_caches(qt_plan *plan, qt_error *error) {
    if (!plan->qconfig->kv_cache) {
        return QT_OK;
    }
    QT_TRY(check_qconfig(plan->qconfig, error));
    for (size_t index = 0; index < plan->nodes.count; index++) {
        qt_node *node = plan->nodes.items[index];
        for (size_t part = 0; qt_is_group_query(node) && part < 2; part++) {
            if (!owns_its_cache(node, part)) {
                return QT_FAIL(error, QT_UNSUPPORTED,
                               "'kv_cache: int8' needs each cache to be a float input and output "
                               "of the model that one node reads, unlike that of '%.200s'",
                               qt_node_label(node));
            }
            QT_PUSH(plan->arena, plan->caches, ((qt_cache){node, part}));
        }
    }
    if (plan->caches.count && plan->model->interface) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "'kv_cache: int8' needs a model that qtool can run to its end");
    }
    if (!plan->caches.count && qt_decoder_traits_of(plan->model->graph).gives_cache) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "'kv_cache: int8' needs GroupQueryAttention, and the model keeps its cache "
                       "without it; export it with onnxruntime-genai's builder");
    }
    return QT_OK;
}
