/* The outline for programs. docs/formats.md lists the members. */
#include "core/inspect/outline.h"
#include "core/text/json_write.h"

static void add_count(cJSON *object, const char *key, int64_t count) {
    if (count == QT_UNKNOWN) {
        cJSON_AddNullToObject(object, key);
    } else {
        qt_json_add_integer(object, key, count);
    }
}

static cJSON *shape_of(const qt_type *type) {
    cJSON *shape = type->rank == QT_UNKNOWN ? cJSON_CreateNull() : cJSON_CreateArray();
    for (int axis = 0; axis < type->rank; axis++) {
        const qt_dimension *dim = type->dims ? &type->dims[axis] : NULL;
        if (dim && dim->size != QT_UNKNOWN) {
            qt_json_add_integer(shape, NULL, dim->size);
        } else {
            qt_json_add_text(shape, NULL, dim && *dim->symbol ? dim->symbol : NULL);
        }
    }
    return shape;
}

static void add_values(cJSON *root, const char *key, qt_values values) {
    cJSON *array = cJSON_AddArrayToObject(root, key);
    for (size_t index = 0; index < values.count; index++) {
        const qt_value *value = values.items[index];
        cJSON *object = qt_json_add(array, NULL, cJSON_CreateObject());
        qt_json_add_text(object, "name", value->name);
        qt_json_add_text(object, "dtype", qt_dtype_name(value->type.dtype));
        qt_json_add(object, "shape", shape_of(&value->type));
    }
}

static void add_tallies(cJSON *root, const char *key, qt_named_counts tallies) {
    cJSON *object = cJSON_AddObjectToObject(root, key);
    for (size_t index = 0; index < tallies.count; index++) {
        qt_json_add_integer(object, tallies.items[index].name, tallies.items[index].count);
    }
}

static void add_spec(cJSON *layer, const char *key, const qt_spec *spec) {
    cJSON *object = qt_json_add_optional(layer, key, spec);
    if (spec) {
        qt_json_add_text(object, "dtype", qt_dtype_name(spec->dtype));
        qt_json_add_text(object, "observer", qt_observer_name(spec->observer));
        qt_json_add_text(object, "granularity", qt_granularity_name(spec->granularity));
        add_count(object, "group_size",
                  spec->granularity == QT_PER_GROUP ? spec->group_size : QT_UNKNOWN);
        cJSON_AddBoolToObject(object, "symmetric", spec->symmetric);
    }
}

static void add_layer(cJSON *object, const qt_outline_row *row) {
    const qt_layer *layer = row->layer;
    qt_json_add_text(object, "module", row->node->module);
    qt_json_add_text(object, "op_type", row->node->op_type);
    qt_json_add_text(object, "stored",
                     qt_dtype_name(layer ? layer->stored->constant.dtype : row->stored));
    if (!layer || !layer->scheme) {
        return;
    }
    qt_json_add_text(object, "status", qt_mode_name(layer->mode));
    qt_json_add_text(object, "rule", layer->scheme->rule);
    qt_json_add_text(object, "reason", layer->reason);
    const qt_spec *dynamic = layer->mode == QT_MODE_DYNAMIC ? &layer->scheme->activation : NULL;
    add_spec(object, "weight", layer->weight ? &layer->weight->spec : NULL);
    add_spec(object, "activation", layer->input ? &layer->input->spec : dynamic);
}

/* Adds the row and those below it. */
static void add_rows(cJSON *modules, cJSON *layers, const qt_outline_row *row) {
    cJSON *object = qt_json_add(row->node ? layers : modules, NULL, cJSON_CreateObject());
    qt_json_add_text(object, "name", row->name);
    add_count(object, "parameters", row->parameters);
    add_count(object, "multiply_adds", row->multiply_adds);
    if (row->node) {
        add_layer(object, row);
    }
    for (size_t index = 0; index < row->children.count; index++) {
        add_rows(modules, layers, row->children.items[index]);
    }
}

const char *qt_outline_json(qt_arena *arena, const qt_outline *outline) {
    const qt_graph *graph = outline->model->graph;
    cJSON *root = cJSON_CreateObject();
    qt_json_add_integer(root, "format", 1);
    cJSON_AddBoolToObject(root, "quantized", !outline->plan);
    qt_json_add_qconfig(root, outline->plan ? outline->plan->qconfig : NULL);
    add_values(root, "inputs", qt_graph_data_inputs(arena, graph));
    add_values(root, "outputs", qt_model_interface(graph->model)->outputs);
    add_tallies(root, "weight_bytes", outline->stored_bytes);
    add_tallies(root, "operators", outline->operators);
    add_tallies(root, "unsupported", outline->unsupported);
    cJSON_AddBoolToObject(root, "dynamic_dimensions_taken_as_1", outline->work.took_ones);
    qt_json_add_text(root, "run_failure", outline->work.obstacle);
    cJSON *modules = cJSON_AddArrayToObject(root, "modules");
    add_rows(modules, cJSON_AddArrayToObject(root, "layers"), outline->root);
    qt_text text = {.arena = arena};
    qt_json_print(&text, root, true);
    return text.data;
}
