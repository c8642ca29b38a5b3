#include "core/generate/chain.h"

#include "core/data/inputs/fill.h"
#include "core/tensor/cast.h"

#include <fnmatch.h>

static const char IDS[] = "input_ids";
static const char LOGITS[] = "logits";
static const char BRANCH[] = "use_cache_branch";
static const char ENCODING[] = "encoder_hidden_states";

static size_t place_of_logits(const qt_graph *graph) {
    size_t place = 0;
    while (place < graph->outputs.count && !qt_equal(graph->outputs.items[place]->name, LOGITS)) {
        place++;
    }
    return place;
}

const qt_value *qt_logits_of(const qt_graph *graph) {
    return graph->outputs.items[place_of_logits(graph)];
}

/* The qconfig's rules are for data, so only those for inputs without a default apply. */
static qt_status describe_inputs(qt_arena *arena, qt_input_rules fill, qt_link *link,
                                 qt_error *error) {
    qt_data_options *options = QT_NEW(arena, qt_data_options);
    qt_inputs *inputs = &link->inputs;
    QT_TRY(qt_inputs_describe(arena, link->graph, &(qt_data_request){.options = options}, inputs,
                              error));
    QT_TRY(qt_assign_rules(arena, link->graph, inputs, error));
    for (const qt_input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        for (size_t index = 0; !input->fill.kind && index < fill.count; index++) {
            if (fnmatch(fill.items[index].input, input->name, 0) == 0) {
                QT_PUSH(arena, options->fill, fill.items[index]);
            }
        }
    }
    return qt_assign_rules(arena, link->graph, inputs, error);
}

qt_status qt_chain_create(qt_arena *arena, const qt_model *const models[QT_LINK_COUNT],
                          const qt_generation_config *config, qt_chain *chain, qt_error *error) {
    *chain = (qt_chain){.config = config};
    for (int role = 0; role < QT_LINK_COUNT; role++) {
        qt_link *link = &chain->links[role];
        if (role && models[role] == models[role - 1]) {
            *link = link[-1];
        } else if (models[role]) {
            link->graph = models[role]->graph;
            QT_TRY(describe_inputs(arena, config->fill, link, error));
            bool is_decoder = qt_map_get(&link->inputs.by_name, IDS) &&
                              place_of_logits(link->graph) < link->graph->outputs.count;
            if (role != QT_ENCODER && !is_decoder) {
                return QT_FAIL(error, QT_BAD_INPUT,
                               "%s: is no decoder, which takes '%s' and gives '%s'",
                               models[role]->path, IDS, LOGITS);
            }
            QT_TRY(qt_program_create_fused(arena, models[role], (qt_values){0}, &link->program,
                                           error));
        }
    }
    return QT_OK;
}

static void hand_on(qt_chain_state *state, const char *name, const qt_tensor *tensor) {
    qt_tensor *kept = qt_map_get(&state->by_name, name);
    if (!kept) {
        kept = qt_arena_tensors(state->arena, 1);
        qt_map_put(&state->by_name, state->arena, qt_copy_text(state->arena, name), kept);
    }
    qt_tensor_replace(kept, qt_tensor_share(tensor));
}

/* NULL for an output that feeds nothing. */
static const char *input_fed_by(qt_arena *arena, const char *output) {
    if (qt_starts_with(output, "present")) {
        const char *rest = output + strlen("present");
        return qt_format(arena, "%s%s", *rest == '.' ? "past_key_values" : "past", rest);
    }
    return qt_is_one_of(output,
                        (const char *[]){"last_hidden_state", "hidden_states", ENCODING, NULL})
               ? ENCODING
               : NULL;
}

/* The cache branch of a merged decoder gives empty tensors for what stays as it is. */
static qt_status run_link(qt_arena *arena, const qt_link *link, const qt_tensor *inputs,
                          qt_chain_state *state, qt_tensor **outputs, qt_error *error) {
    *outputs = qt_arena_tensors(arena, link->graph->outputs.count);
    QT_TRY_IN(qt_program_run(link->program, inputs, *outputs, NULL, error), error,
              "%s, while generating", link->graph->model->path);
    for (size_t index = 0; index < link->graph->outputs.count; index++) {
        const char *name = input_fed_by(arena, link->graph->outputs.items[index]->name);
        if (name && qt_tensor_count(&(*outputs)[index])) {
            hand_on(state, name, &(*outputs)[index]);
        }
    }
    return QT_OK;
}

qt_status qt_chain_encode(const qt_chain *chain, const qt_tensor *source, qt_chain_state *state,
                          qt_error *error) {
    const qt_link *encoder = &chain->links[QT_ENCODER];
    if (!encoder->graph) {
        return QT_OK;
    }
    const qt_input *mask = qt_map_get(&encoder->inputs.by_name, "attention_mask");
    if (mask) {
        hand_on(state, "encoder_attention_mask", &source[mask->index]);
    }
    QT_SCRATCH(scratch);
    return run_link(&scratch, encoder, source, state, &(qt_tensor *){0}, error);
}

qt_status qt_chain_inputs(qt_arena *arena, const qt_link *link, const qt_chain_state *state,
                          const qt_tensor *ids, bool needs_cache, qt_tensor **inputs,
                          qt_error *error) {
    const qt_inputs *all = &link->inputs;
    qt_batch_draft draft = {arena, qt_arena_tensors(arena, all->count), .is_continued = true};
    bool has_cache = false;
    for (const qt_input *input = all->items; input < all->items + all->count; input++) {
        const qt_tensor *known = qt_equal(input->name, IDS) ? ids : NULL;
        for (const qt_chain_state *at = state; at && !known; at = at->base) {
            known = qt_map_get(&at->by_name, input->name);
        }
        if (known) {
            QT_TRY(qt_tensor_cast(known, input->type.dtype, &draft.tensors[input->index], error));
            has_cache |= input->fill.kind == QT_FILL_EMPTY;
        } else if (!input->fill.kind || (needs_cache && input->fill.kind == QT_FILL_EMPTY)) {
            return QT_FAIL(error, QT_UNSUPPORTED,
                           "%s: nothing feeds input '%s' while it generates; quantize that file by "
                           "itself, with tensors for data",
                           link->graph->model->path, input->name);
        }
    }
    const qt_input *branch = qt_map_get(&all->by_name, BRANCH);
    if (branch) {
        draft.tensors[branch->index] =
            qt_tensor_from(QT_BOOL, branch->type.rank ? QT_SHAPE(1) : QT_SCALAR, &has_cache);
    }
    *inputs = draft.tensors;
    return qt_fill_draft(all, &draft, error);
}

qt_status qt_chain_step(const qt_link *link, const qt_tensor *inputs, qt_chain_state *state,
                        qt_tensor *logits, qt_error *error) {
    QT_SCRATCH(scratch);
    qt_tensor *all = NULL;
    QT_TRY(run_link(&scratch, link, inputs, state, &all, error));
    all += place_of_logits(link->graph);
    const int64_t *dims = all->shape.dims;
    const qt_input *ids = qt_map_get(&link->inputs.by_name, IDS);
    if (all->shape.rank != 3 || !qt_tensor_count(all) || !qt_is_float(all->dtype) ||
        dims[0] != inputs[ids->index].shape.dims[0] || dims[2] > INT32_MAX) {
        return QT_FAIL(error, QT_BAD_INPUT, "%s: its logits of shape %s score no next token",
                       link->graph->model->path, qt_shape_text(&all->shape).text);
    }
    QT_TRY(qt_tensor_create(logits, QT_FLOAT32, QT_SHAPE(dims[0], dims[2]), error));
    for (int64_t row = 0; row < dims[0]; row++) {
        qt_load_floats(all, ((row + 1) * dims[1] - 1) * dims[2], dims[2],
                       (float *)logits->data + row * dims[2]);
    }
    return QT_OK;
}
