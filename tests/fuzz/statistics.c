/* Statistics files: read, merged, and turned into a quantized model. Each input first gets the
 * right fingerprint and checksum, which keep out accidents but not malice. */
#include "tests/fuzz/fuzz.h"

#include "core/base/checked.h"
#include "core/calib/file/file.h"
#include "core/graph/edit.h"
#include "core/graph/fingerprint.h"
#include "core/pipeline/convert.h"
#include "core/pipeline/prepare.h"
#include "core/pipeline/runnable.h"
#include "core/text/number.h"
#include "onnx/onnx.h"

#include <stdlib.h>
#include <zlib.h>

enum {
    HEADER_START = QT_STATS_MAGIC_BYTES + 4,
    CHECKSUM_BYTES = 4,
};

static const char *const qconfigs[] = {
    "modules: {'': {activation: minmax}}",
    "modules: {'': {activation: absmax}}",
    "modules: {'': {activation: {averaging_constant: 0.5}}}",
    "modules: {'': {activation: {percentile: 90}}}",
    "modules: {'': {activation: {percentile: 99, symmetric: true, bits: 16}}}",
    "modules: {'': {activation: {observer: mse, reduce_range: true}}}",
    "modules: {'': {activation: {observer: histogram, bits: 16}}}",
    ("modules: {'': {activation: {observer: histogram, bits: 4}}}\n"
     "target: {extends: tvm, activation_types: uint4}"),
    "modules: {'': {activation: {observer: entropy, reduce_range: true}}}",
    "modules: {'': {activation: mse}}\nextends: fp8",
    "algorithms: [{name: equalize, always: true}, {name: smoothquant, alpha: 0.5}]\ntune: null",
};

static qt_value *add_node(qt_graph *graph, const char *op_type, const char *output,
                          qt_value *const *inputs, size_t count) {
    qt_node *node = qt_node_create(graph, NULL, op_type, output);
    qt_node_set_inputs(node, inputs, count);
    qt_node_set_output(node, 0, qt_value_create(graph, output));
    return node->outputs.items[0];
}

static qt_value *add_weight(qt_graph *graph, qt_shape shape) {
    float numbers[64];
    for (size_t index = 0; index < QT_LENGTH(numbers); index++) {
        numbers[index] = (float)(index * index % 23) / 16 - 0.7F;
    }
    return qt_constant_derive(graph, "layer", "weight", qt_tensor_from(QT_FLOAT32, shape, numbers));
}

/* That of test_damaged_statistics_are_refused, whose files are the seeds that fit. */
static const qt_model *make_model(qt_arena *arena, qt_error *error) {
    static qt_dimension dims[] = {{3, ""}, {8, ""}};
    qt_model *model = qt_model_adopt(arena, qt_model_create());
    model->path = "model";
    model->ir_version = 8;
    qt_model_set_opset(model, "", 17);
    qt_graph *graph = model->graph;
    qt_value *value = qt_value_create(graph, "x");
    value->type = (qt_type){QT_FLOAT32, 2, dims};
    qt_graph_add_input(graph, value);
    value = add_node(graph, "MatMul", "y", QT_VALUES(value, add_weight(graph, QT_SHAPE(8, 5))));
    value = add_node(graph, "Relu", "positive", QT_VALUES(value));
    value = add_node(
        graph, "Gemm", "z",
        QT_VALUES(value, add_weight(graph, QT_SHAPE(5, 4)), add_weight(graph, QT_SHAPE(4))));
    qt_graph_set_output(graph, 0, value);
    if (qt_prepare_graph(model, NULL, &(qt_changes){0}, error) != QT_OK) {
        abort();
    }
    return model;
}

static const char *write_mended(qt_arena *arena, const char *name, qt_bytes contents,
                                const qt_model *model) {
    uint8_t *bytes = qt_arena_copy(arena, contents.data, contents.size, 1);
    if (contents.size >= HEADER_START + sizeof(uint64_t) + CHECKSUM_BYTES) {
        memcpy(bytes + HEADER_START, &(uint64_t){qt_model_fingerprint(model)}, sizeof(uint64_t));
        size_t size = contents.size - CHECKSUM_BYTES;
        memcpy(bytes + size, &(uint32_t){(uint32_t)crc32_z(0, bytes, size)}, CHECKSUM_BYTES);
    }
    return fuzz_file(arena, name, (qt_bytes){bytes, contents.size});
}

/* An input is two files if the magic word comes again. */
static qt_strings write_files(qt_arena *arena, qt_bytes input, const qt_model *model) {
    const uint8_t *second =
        input.size ? memmem(input.data + 1, input.size - 1, QT_STATS_MAGIC, QT_STATS_MAGIC_BYTES)
                   : NULL;
    size_t size = second ? (size_t)(second - input.data) : input.size;
    qt_strings paths = {0};
    QT_PUSH(arena, paths, write_mended(arena, "1.stats", (qt_bytes){input.data, size}, model));
    if (second) {
        qt_bytes rest = {second, input.size - size};
        QT_PUSH(arena, paths, write_mended(arena, "2.stats", rest, model));
    }
    return paths;
}

qt_status fuzz_target(qt_arena *arena, qt_bytes input, qt_error *error) {
    static qt_arena lasting;
    static const qt_model *model;
    model = model ? model : make_model(&lasting, error);
    qt_strings paths = write_files(arena, input, model);
    const qt_stats *stats = NULL;
    QT_TRY(qt_stats_load(arena, model, &paths, &stats, error));

    /* The contents pick one qconfig, since all would take too long. */
    const char *text = qconfigs[crc32_z(0, input.data, input.size) % QT_LENGTH(qconfigs)];
    const qt_qconfig *qconfig = NULL;
    qt_plan *plan = NULL;
    if (qt_qconfig_load(arena, fuzz_file(arena, "qconfig.yaml", qt_bytes_of(text)), &qconfig,
                        error) != QT_OK ||
        qt_plan_checked(arena, model, qconfig, &plan, error) != QT_OK) {
        abort();
    }
    qt_model *quantized = NULL;
    qt_sim_state sim = {plan, stats};
    QT_TRY(qt_convert(&sim, &(qt_job_options){0}, &quantized, error));
    plan = sim.plan;
    for (size_t index = 0; index < plan->activations.count; index++) {
        float scale = plan->activations.items[index]->scale;
        if (!isfinite(scale) || scale <= 0) {
            abort();
        }
    }
    return QT_OK;
}
