#include "core/pipeline/parts/parts.h"

#include "core/base/files/file.h"
#include "core/base/log.h"
#include "core/base/progress.h"
#include "core/fidelity/recognize/recognize.h"
#include "core/pipeline/paths.h"
#include "onnx/onnx.h"

static void add_part(qt_parts *parts, const char *name) {
    qt_arena *arena = parts->arena;
    qt_part part = {name, *parts->options, .reads_data = true};
    qt_input_options *input = &part.options.input;
    input->models = (qt_strings){0};
    for (size_t index = 0; index < parts->options->input.models.count; index++) {
        QT_PUSH(arena, input->models,
                qt_path_join(arena, parts->options->input.models.items[index], name));
    }
    input->other_models = parts->folder.models.count - 1;
    part.options.output =
        part.options.output ? qt_path_join(arena, part.options.output, name) : NULL;
    QT_PUSH(arena, parts->list, part);
}

qt_status qt_parts_open(qt_arena *arena, const qt_job_options *options, bool writes_models,
                        qt_parts *parts, qt_error *error) {
    const char *path = options->input.models.items[0];
    *parts = (qt_parts){arena, options};
    if (!qt_path_is_folder(path)) {
        QT_PUSH(arena, parts->list, (qt_part){qt_path_name(path), *options, .reads_data = true});
        return writes_models ? qt_claim_output(options, options->output, path, error) : QT_OK;
    }
    QT_TRY(
        qt_folder_open(arena, path, writes_models ? options->output : NULL, &parts->folder, error));
    for (size_t index = 0; index < parts->folder.models.count; index++) {
        add_part(parts, parts->folder.models.items[index]);
    }
    return writes_models ? qt_folder_claim_output(arena, &parts->folder, options, error) : QT_OK;
}

static double weight_of(const qt_part *part) {
    return 1 + (part->model ? (double)part->model->file_bytes : 0);
}

static qt_status run_stage(qt_parts *parts, qt_part *part, double share, qt_part_stage *stage,
                           qt_error *error) {
    QT_STAGE(NULL, share);
    bool is_named = parts->list.count > 1;
    qt_log_set_subject(is_named ? part->name : NULL);
    qt_status status = stage(parts, part, error);
    qt_log_set_subject(NULL);
    if (status != QT_OK && is_named && !strstr(error->message, part->name)) {
        qt_error_prefix(error, "%s", part->name);
    }
    return status;
}

qt_status qt_each_part(qt_parts *parts, double share, qt_part_stage *stage, qt_error *error) {
    QT_STAGE(NULL, share);
    qt_part *end = parts->list.items + parts->list.count;
    for (qt_part *part = parts->list.items; part < end; part++) {
        double left = 0;
        for (const qt_part *later = part; later < end; later++) {
            left += weight_of(later);
        }
        QT_TRY(run_stage(parts, part, weight_of(part) / left, stage, error));
    }
    return QT_OK;
}

/* With `from` in the file's name replaced, if it has any. */
static const char *renamed(qt_arena *arena, const char *name, const char *from, const char *to) {
    const char *at = strstr(qt_path_name(name), from);
    return at ? qt_format(arena, "%.*s%s%s", (int)(at - name), name, to, at + strlen(from)) : name;
}

/* NULL if `name` is that of `other`, or of none. */
static qt_part *find_part(const qt_parts *parts, const char *name, const qt_part *other) {
    for (qt_part *part = parts->list.items; part < parts->list.items + parts->list.count; part++) {
        if (part != other && qt_equal(part->name, name)) {
            return part;
        }
    }
    return NULL;
}

/* By the files' names, as their loaders do. False if the part ends no chain. */
static bool link_chain(const qt_parts *parts, qt_part *last, qt_part_chain *chain) {
    qt_arena *arena = parts->arena;
    qt_decoder_traits traits = qt_decoder_traits_of(last->model->graph);
    if (!traits.is_decoder ||
        find_part(parts, renamed(arena, last->name, "decoder", "decoder_with_past"), last)) {
        return false;
    }
    const char *plain = renamed(arena, last->name, "_with_past", "");
    const char *encoder =
        renamed(arena, renamed(arena, plain, "_merged", ""), "decoder", "encoder");
    qt_part *first = qt_equal(plain, last->name) ? last : find_part(parts, plain, last);
    chain->links[QT_ENCODER] = traits.takes_encoding ? find_part(parts, encoder, last) : NULL;
    chain->links[QT_FIRST_STEP] = first;
    chain->links[QT_LATER_STEPS] = traits.takes_cache && traits.gives_cache ? last : NULL;
    return first && qt_decoder_traits_of(first->model->graph).is_decoder &&
           (!traits.takes_encoding || chain->links[QT_ENCODER]);
}

static qt_status find_chain(qt_parts *parts, qt_part *last, qt_error *error) {
    qt_part_chain chain = {0};
    if (!link_chain(parts, last, &chain)) {
        return QT_OK;
    }
    qt_decoder_traits traits = qt_decoder_traits_of(last->model->graph);
    qt_status status = qt_read_generation_config(parts->arena, last->model->path, traits.vocabulary,
                                                 &chain.config, error);
    QT_TRY(parts->folder.path ? status : QT_OK); /* what lies beside a file may not be its own */
    if (status != QT_OK) {
        qt_note("the configs beside the model are not used: %s", error->message);
    }
    chain.config.fill = last->qconfig->data.fill;
    qt_part *encoder = chain.links[QT_ENCODER];
    qt_part *first = chain.links[QT_FIRST_STEP];
    if (!encoder && !traits.gives_cache && !chain.config.is_stated) {
        return QT_OK; /* it may as well score masked words */
    }
    QT_PUSH(parts->arena, parts->chains, chain);
    if (parts->folder.path && (encoder || first != last || traits.has_cache_branch)) {
        last->reads_data = false;
        first->reads_data = !encoder;
        first->is_fed_answers = last->is_fed_answers = true;
        first->is_in_chain = last->is_in_chain = (encoder ? encoder : first)->is_in_chain = true;
    }
    return QT_OK;
}

static bool any_has_output(const qt_parts *parts, qt_output_rule *rule, qt_error *error) {
    qt_qconfig alone = {.outputs = {rule, 1}};
    bool is_found = false;
    for (size_t index = 0; index < parts->list.count && !is_found; index++) {
        is_found = qt_check_output_rules(parts->list.items[index].model, &alone, error) == QT_OK;
    }
    return is_found;
}

static qt_status check_shared_rules(const qt_parts *parts, qt_error *error) {
    QT_SCRATCH(scratch);
    const qt_qconfig *qconfig = parts->list.items->qconfig;
    for (size_t index = 0; index < qconfig->outputs.count; index++) {
        if (!any_has_output(parts, &qconfig->outputs.items[index], error)) {
            return QT_BAD_USAGE;
        }
    }
    qt_map misses = {0};
    for (size_t index = 0; index < parts->list.count && parts->list.items[index].plan; index++) {
        const qt_part *part = &parts->list.items[index];
        qt_strings keys = qt_unmatched_rules(&scratch, part->model, part->qconfig);
        for (size_t key = 0; key < keys.count; key++) {
            size_t *count = qt_map_get(&misses, keys.items[key]);
            count = count ? count : QT_NEW(&scratch, size_t);
            qt_map_put(&misses, &scratch, keys.items[key], count);
            if (++*count == parts->list.count) {
                return QT_FAIL(error, QT_BAD_USAGE,
                               "%s: '%.200s' matches no module or node of any model in %s; `qtool "
                               "inspect` lists each one's",
                               qconfig->name, keys.items[key], parts->folder.path);
            }
        }
    }
    return QT_OK;
}

const qt_part_chain *qt_chain_of(const qt_parts *parts, const qt_part *part) {
    for (size_t index = 0; index < parts->chains.count; index++) {
        const qt_part_chain *chain = &parts->chains.items[index];
        if (chain->links[QT_FIRST_STEP] == part || chain->links[QT_LATER_STEPS] == part) {
            return chain;
        }
    }
    return NULL;
}

static qt_status note_lone_decoder(qt_parts *parts, qt_part *part, qt_error *error) {
    (void)error;
    if (strstr(qt_path_name(part->name), "decoder") && !qt_chain_of(parts, part)) {
        qt_note(
            "it forms no chain, so it reads the data itself; a chain's decoder takes 'input_ids' "
            "of any length, gives 'logits', and is named as optimum names it");
    }
    return QT_OK;
}

qt_status qt_parts_link(qt_parts *parts, qt_error *error) {
    for (size_t index = 0; index < parts->list.count; index++) {
        QT_TRY(find_chain(parts, &parts->list.items[index], error));
    }
    if (parts->list.count == 1) {
        return QT_OK;
    }
    QT_TRY(qt_each_part(parts, 0, note_lone_decoder, error));
    return check_shared_rules(parts, error);
}

qt_status qt_parts_stage(qt_parts *parts, qt_output_set *outputs, qt_error *error) {
    outputs->makes_folders = parts->folder.path;
    QT_TRY(qt_folder_stage_others(&parts->folder, parts->options->output, outputs, error));
    for (qt_part *part = parts->list.items; part < parts->list.items + parts->list.count; part++) {
        QT_TRY(qt_onnx_stage(outputs, part->file.model, part->file.path, &part->bytes, error));
    }
    return QT_OK;
}
