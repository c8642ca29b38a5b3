/* A model, as far as it goes without data: prepared, outlined, converted, saved and loaded. */
#include "tests/fuzz/fuzz.h"

#include "core/base/checked.h"
#include "core/base/hash.h"
#include "core/calib/choose.h"
#include "core/graph/fingerprint.h"
#include "core/graph/verify.h"
#include "core/inspect/outline.h"
#include "core/lower/lower.h"
#include "core/pipeline/metadata.h"
#include "core/pipeline/prepare.h"
#include "onnx/onnx.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_OUTLINED_NODES = 32,
    MAX_OUTLINED_ELEMENTS = 4096,
};

/* A fixed range makes a static plan that needs no data. */
#define STATIC(type)                                                                               \
    "modules: {'': {activation: {observer: fixed, min: 0, max: 4, dtype: " type "}}}\n"

static const char *const qconfig_texts[] = {
    "extends: dynamic",
    "extends: w8",
    "extends: w4g128",
    "extends: w4g128\ntarget: openvino",
    STATIC("uint8"),
    STATIC("int8") "format: qoperator",
    STATIC("int8") "target: tensorrt\nactivation_products: true",
    STATIC("uint16") "target: qnn",
};

/* For a failure that no input may cause. */
static void require(bool holds, const qt_error *error) {
    if (!holds) {
        fprintf(stderr, "%s\n", error->message);
        abort();
    }
}

static const qt_qconfig *qconfig_at(size_t index) {
    static qt_arena arena;
    static const qt_qconfig *loaded[QT_LENGTH(qconfig_texts)];
    if (!loaded[index]) {
        qt_error error;
        qt_bytes text = {(const uint8_t *)qconfig_texts[index], strlen(qconfig_texts[index])};
        const char *path = fuzz_file(&arena, "qconfig.yaml", text);
        require(qt_qconfig_load(&arena, path, &loaded[index], &error) == QT_OK, &error);
    }
    return loaded[index];
}

static qt_status save_and_load(qt_arena *arena, const char *name, qt_model **model,
                               qt_error *error) {
    const char *path = fuzz_file(arena, name, (qt_bytes){(const uint8_t *)"", 0});
    QT_TRY(qt_onnx_save(*model, path, error));
    require(qt_onnx_load(arena, path, model, error) == QT_OK, error);
    return QT_OK;
}

/* An outline runs the model on zeros, and long runs belong to the target `run`. */
static bool runs_quickly(qt_arena *arena, const qt_plan *plan) {
    qt_values inputs = qt_graph_data_inputs(arena, plan->model->graph);
    bool is_quick = plan->nodes.count <= MAX_OUTLINED_NODES;
    for (size_t index = 0; index < plan->nodes.count; index++) {
        is_quick &= !qt_node_is(plan->nodes.items[index], "Loop");
    }
    for (size_t index = 0; index < inputs.count; index++) {
        const qt_type *type = &inputs.items[index]->type;
        double elements = 1;
        for (int axis = 0; type->dims && axis < type->rank; axis++) {
            elements *= (double)QT_MAX(type->dims[axis].size, 1);
        }
        is_quick &= elements <= MAX_OUTLINED_ELEMENTS;
    }
    return is_quick;
}

static void inspect(qt_arena *arena, const qt_plan *plan) {
    qt_outline outline = qt_outline_create(arena, plan->model, plan);
    qt_outline_text(arena, &outline);
    qt_outline_json(arena, &outline);
}

static qt_status convert(qt_arena *arena, qt_plan *plan, bool debug, qt_error *error) {
    if (qt_plan_needs_data(plan)) {
        return QT_OK;
    }
    QT_TRY(qt_choose_activations(plan, NULL, error));
    QT_TRY(qt_choose_weight_scales(plan, error));
    qt_model *quantized = NULL;
    qt_status status = qt_lower(arena, plan, debug, &quantized, error);
    require(status != QT_BAD_INPUT, error); /* planning has to find that */
    QT_TRY(status);
    return save_and_load(arena, "quantized.onnx", &quantized, error);
}

static qt_status prepare(qt_model *model, qt_error *error) {
    QT_TRY(qt_prepare_graph(model, NULL, &(qt_changes){0}, error));
    require(qt_model_verify(model, error) != QT_BAD_INPUT, error);
    return QT_OK;
}

/* Takes the next choice among `count` from the input's hash. */
static size_t choose(uint64_t *hash, size_t count) {
    size_t choice = *hash % count;
    *hash /= count;
    return choice;
}

qt_status fuzz_target(qt_arena *arena, qt_bytes input, qt_error *error) {
    uint64_t hash = qt_hash_bytes(0, input.data, input.size);
    const qt_qconfig *qconfig = qconfig_at(choose(&hash, QT_LENGTH(qconfig_texts)));
    bool debug = choose(&hash, 4) == 0;
    bool inspects = choose(&hash, 8) == 0;
    bool skips_passes = choose(&hash, 4) == 0;
    bool saves_prepared = choose(&hash, 4) == 0;

    qt_model *model = NULL;
    QT_TRY(qt_onnx_load(arena, fuzz_file(arena, "model.onnx", input), &model, error));
    if (qt_is_prepared(model) && choose(&hash, 4) == 0) {
        QT_TRY(qt_embedded_qconfig(arena, model, &qconfig, error));
    }
    /* `convert` runs no pass over a model that claims to be prepared. */
    QT_TRY(skips_passes ? QT_OK : prepare(model, error));
    if (saves_prepared) {
        qt_embed_metadata(model, qconfig);
        QT_TRY(save_and_load(arena, "prepared.onnx", &model, error));
    } else if (skips_passes && !qt_is_prepared(model)) {
        qt_embed_metadata(model, qconfig);
    }
    QT_TRY(qt_is_prepared(model) ? qt_reopen_prepared(model, error) : QT_OK);
    QT_TRY(qt_rewrite_for_target(model, &qconfig->target, &(qt_changes){0}, error));
    QT_TRY(qt_fit_to_target(model, qconfig, &(qt_changes){0}, error));
    qt_model_fingerprint(model);
    qt_plan *plan = NULL;
    QT_TRY(qt_plan_create(arena, model, qconfig, &plan, error));
    if (inspects && runs_quickly(arena, plan)) {
        inspect(arena, plan);
    }
    return convert(arena, plan, debug, error);
}
