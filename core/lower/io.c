#include "core/lower/io.h"

#include "core/graph/clone.h"
#include "core/lower/lowering.h"
#include "core/ops/attention/cache_codes.h"
#include "core/ops/traits.h"
#include "core/passes/passes.h"
#include "core/tensor/cast.h"

#include <float.h>

static const char KEY[] = "qtool.io";

static void describe_end(cJSON *end, const qt_activation_quantizers *quantizers) {
    for (size_t index = 0; index < quantizers->count; index++) {
        const qt_activation_quantizer *quantizer = quantizers->items[index];
        cJSON *entry = cJSON_AddObjectToObject(end, quantizer->value->name);
        qt_json_add_text(entry, "dtype", qt_dtype_name(quantizer->spec.dtype));
        qt_json_add_real(entry, "scale", FLT_DECIMAL_DIG, quantizer->scale);
        qt_json_add_integer(entry, "zero_point", quantizer->zero_point);
    }
}

cJSON *qt_describe_io(const qt_plan *plan) {
    if (!plan->coded_inputs.count && !plan->coded_outputs.count) {
        return NULL;
    }
    cJSON *io = cJSON_CreateObject();
    describe_end(cJSON_AddObjectToObject(io, "inputs"), &plan->coded_inputs);
    describe_end(cJSON_AddObjectToObject(io, "outputs"), &plan->coded_outputs);
    return io;
}

qt_value *qt_value_named(const qt_values *values, const char *name) {
    for (size_t index = 0; index < values->count; index++) {
        if (qt_equal(values->items[index]->name, name)) {
            return values->items[index];
        }
    }
    return NULL;
}

static void expose_input(qt_value *input, qt_dtype dtype) {
    qt_node *quantizer = qt_value_only_reader(input);
    while (qt_node_does(quantizer, QT_CASTS)) {
        quantizer = qt_value_only_reader(quantizer->outputs.items[0]);
    }
    QT_ASSERT(qt_node_is(quantizer, "QuantizeLinear"));
    qt_value_redirect_readers(quantizer->outputs.items[0], input);
    input->type.dtype = dtype;
}

/* `to` becomes the output, with its name and shape. */
static void replace_output(qt_value *from, qt_value *to, qt_dtype dtype, const char *suffix) {
    qt_model *model = from->graph->model;
    const char *name = from->name;
    qt_value_rename(from,
                    qt_fresh_value_name(model, qt_format(&model->arena, "%s_%s", name, suffix)));
    qt_value_rename(to, name);
    to->type = from->type;
    to->type.dtype = dtype;
    to->is_declared = false;
    for (size_t index = 0; index < from->graph->outputs.count; index++) {
        if (from->graph->outputs.items[index] == from) {
            qt_graph_set_output(from->graph, index, to);
        }
    }
}

qt_model *qt_expose_codes(qt_arena *arena, const qt_plan *plan, qt_model *lowered) {
    cJSON *io = qt_describe_io(plan);
    if (!io && !plan->caches.count) {
        return lowered;
    }
    qt_model *model = qt_model_adopt(arena, qt_model_clone(lowered));
    if (!io) {
        qt_expose_caches(model);
        return model;
    }
    for (size_t index = 0; index < plan->coded_inputs.count; index++) {
        const qt_activation_quantizer *coded = plan->coded_inputs.items[index];
        expose_input(qt_value_named(&model->graph->inputs, coded->value->name), coded->spec.dtype);
    }
    for (size_t index = 0; index < plan->coded_outputs.count; index++) {
        const qt_activation_quantizer *coded = plan->coded_outputs.items[index];
        qt_value *output = qt_value_named(&model->graph->outputs, coded->value->name);
        const qt_node *dequantizer = qt_value_behind(output, QT_CASTS)->producer;
        QT_ASSERT(qt_node_is(dequantizer, "DequantizeLinear"));
        replace_output(output, dequantizer->inputs.items[0], coded->spec.dtype, "dequantized");
    }
    qt_remove_unused(model);
    qt_text text = {.arena = arena};
    qt_json_print(&text, io, false);
    qt_property_set(&model->arena, &model->metadata, KEY, text.data);
    return model;
}

/* Gives the node's scale and zero point, or false if the entry does not describe these codes. */
static bool read_entry(const cJSON *entry, qt_value *codes, qt_coded *coded) {
    double scale = qt_json_number_at(entry, "scale");
    double zero = qt_json_number_at(entry, "zero_point");
    qt_dtype dtype = codes ? codes->type.dtype : QT_UNDEFINED;
    if ((dtype != QT_UINT8 && dtype != QT_INT8) || !(scale > 0 && scale <= FLT_MAX) ||
        !(zero >= qt_traits(dtype)->lowest && zero <= qt_traits(dtype)->highest)) {
        return false;
    }
    qt_tensor zero_point = qt_tensor_from(dtype, QT_SCALAR, &(int32_t){0});
    qt_store_doubles(&zero_point, 0, 1, &zero);
    *coded = (qt_coded){codes, qt_float_scalar(codes->graph, codes->name, "scale", (float)scale),
                        qt_constant_derive(codes->graph, codes->name, "zero_point", zero_point)};
    return true;
}

static void wrap_input(const qt_coded *coded, qt_dtype dtype) {
    qt_value *input = coded->codes;
    qt_insertion_point at = {input->graph, input->graph->first};
    qt_value *codes = qt_value_derive(at.graph, input->name, "quantized");
    qt_value_redirect_readers(input, codes);
    input->type.dtype = dtype;
    qt_node_emit(at.next, "QuantizeLinear", codes,
                 QT_VALUES(qt_emit_cast(at, input, QT_FLOAT32), coded->scale, coded->zero_point));
}

static void wrap_output(const qt_coded *coded, qt_dtype dtype) {
    qt_insertion_point at = {coded->codes->graph};
    qt_value *floats = qt_emit(at, "DequantizeLinear", coded->codes->name, "dequantized",
                               QT_VALUES(coded->codes, coded->scale, coded->zero_point));
    floats->type.dtype = QT_FLOAT32;
    replace_output(coded->codes, qt_emit_cast(at, floats, dtype), dtype, "quantized");
}

static bool wrap_end(const cJSON *end, const qt_values *ours, const qt_values *theirs,
                     void (*wrap)(const qt_coded *, qt_dtype)) {
    for (const cJSON *entry = cJSON_IsObject(end) ? end->child : NULL; entry; entry = entry->next) {
        const qt_value *floats = qt_value_named(theirs, entry->string);
        qt_coded coded = {0};
        if (!floats || !qt_is_float(floats->type.dtype) ||
            !read_entry(entry, qt_value_named(ours, entry->string), &coded)) {
            return false;
        }
        wrap(&coded, floats->type.dtype);
    }
    return cJSON_IsObject(end);
}

qt_status qt_wrap_codes(qt_model *model, const qt_model *reference, qt_error *error) {
    qt_wrap_caches(model, reference);
    const char *text = qt_property_get(&model->metadata, KEY);
    if (!text) {
        return QT_OK;
    }
    cJSON *io = cJSON_Parse(text);
    bool fits = wrap_end(qt_json_at(io, "inputs"), &model->graph->inputs, &reference->graph->inputs,
                         wrap_input) &&
                wrap_end(qt_json_at(io, "outputs"), &model->graph->outputs,
                         &reference->graph->outputs, wrap_output);
    cJSON_Delete(io);
    return fits ? QT_OK
                : QT_FAIL(error, QT_BAD_INPUT,
                          "%s: the metadata '%s' is damaged, or does not fit the float model",
                          model->path, KEY);
}

/* False if the metadata gives that end no codes. */
static bool find_encoding(qt_arena *arena, const qt_model *model, const char *end, const char *name,
                          qt_encoding *encoding) {
    const char *text = qt_property_get(&model->metadata, KEY);
    cJSON *io = text ? cJSON_Parse(text) : NULL;
    const cJSON *entry = qt_json_at(qt_json_at(io, end), name);
    const char *type = cJSON_GetStringValue(qt_json_at(entry, "dtype"));
    if (type) {
        *encoding = qt_unit_encoding(qt_equal(type, "int8") ? QT_INT8 : QT_UINT8);
        encoding->scales.data = qt_arena_copy(
            arena, &(float){(float)qt_json_number_at(entry, "scale")}, 1, sizeof(float));
        encoding->zero_points = (qt_tensor){encoding->dtype, QT_SCALAR, QT_NEW(arena, int32_t)};
        qt_store_doubles(&encoding->zero_points, 0, 1,
                         &(double){qt_json_number_at(entry, "zero_point")});
    }
    cJSON_Delete(io);
    return type != NULL;
}

qt_status qt_encode_input(const qt_model *model, const char *name, const qt_tensor *floats,
                          qt_tensor *codes, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_encoding encoding;
    const qt_tensor *scales = qt_cache_scales(model, name);
    if (scales && qt_is_float(floats->dtype)) {
        return qt_encode_cache(floats, scales, codes, error);
    }
    if (qt_is_float(floats->dtype) && find_encoding(&scratch, model, "inputs", name, &encoding)) {
        return qt_quantize(floats, &encoding, codes, error);
    }
    *codes = qt_tensor_share(floats);
    return QT_OK;
}

qt_status qt_decode_output(const qt_model *model, const char *name, const qt_tensor *codes,
                           qt_tensor *floats, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_encoding encoding;
    const qt_tensor *scales = qt_cache_scales(model, name);
    if (scales && codes->dtype == QT_INT8) {
        return qt_decode_cache(codes, scales, floats, error);
    }
    if (find_encoding(&scratch, model, "outputs", name, &encoding) &&
        encoding.dtype == codes->dtype) {
        return qt_dequantize(codes, &encoding, floats, error);
    }
    *floats = qt_tensor_share(codes);
    return QT_OK;
}
