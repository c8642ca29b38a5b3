/* Each post-processor is a template: special tokens around the texts, each with a type. */
#include "core/base/checked.h"
#include "core/tokenizer/parts.h"

enum {
    MAX_ITEMS = 256
};

/* Version 2 has an item's members in the item itself. */
static qt_status read_item(qt_arena *arena, const cJSON *step, const cJSON *item, size_t texts,
                           qt_template *template, qt_error *error) {
    const cJSON *body = cJSON_IsObject(item->child) ? item->child : item;
    const char *name = qt_member_text(body, "id", qt_member_text(body, "seq", ""));
    bool is_special = qt_member(item, "SpecialToken") || qt_member(item, "ids");
    qt_template_item made = {QT_NO_TOKEN, .text = qt_equal(name, "B")};
    if (qt_member(body, "type_id")) {
        QT_TRY(
            qt_read_count(qt_member(body, "type_id"), "a template's type_id", &made.type, error));
    }
    const cJSON *named = qt_member(qt_member(step, "special_tokens"), name);
    const cJSON *ids = qt_member(named ? named : item, "ids");
    if (is_special ? !ids : made.text >= texts) {
        return QT_FAIL(error, QT_BAD_INPUT, "its template has no '%.80s' to put in", name);
    }
    if (!is_special) {
        QT_PUSH(arena, *template, made);
    }
    for (const cJSON *id = is_special ? ids->child : NULL; id; id = id->next) {
        QT_TRY(qt_read_count(id, "a special token's id", &made.id, error));
        QT_PUSH(arena, *template, made);
    }
    return template->count <= MAX_ITEMS
               ? QT_OK
               : QT_FAIL(error, QT_UNSUPPORTED, "its template is past the limit of %d tokens",
                         MAX_ITEMS);
}

static qt_status read_spelled_out(qt_arena *arena, const cJSON *step, qt_template templates[2],
                                  qt_error *error) {
    for (size_t texts = 1; texts <= 2; texts++) {
        const cJSON *items = qt_member(step, texts == 1 ? "single" : "pair");
        templates[texts - 1] = (qt_template){0};
        for (const cJSON *item = items ? items->child : NULL; item; item = item->next) {
            QT_TRY(read_item(arena, step, item, texts, &templates[texts - 1], error));
        }
    }
    return QT_OK;
}

static qt_template copy_of(qt_arena *arena, const qt_template_item *items, size_t count) {
    return (qt_template){qt_arena_copy(arena, items, count, sizeof *items), count, count};
}

/* RoBERTa's has the separator twice between two texts, and one type. */
static qt_status read_bert(qt_arena *arena, const cJSON *step, bool is_roberta,
                           qt_template templates[2], qt_error *error) {
    int32_t start = 0;
    int32_t end = 0;
    QT_TRY(qt_read_count(cJSON_GetArrayItem(qt_member(step, "cls"), 1), "its cls", &start, error));
    QT_TRY(qt_read_count(cJSON_GetArrayItem(qt_member(step, "sep"), 1), "its sep", &end, error));
    const qt_template_item single[] = {{start}, {QT_NO_TOKEN}, {end}};
    templates[0] = copy_of(arena, single, QT_LENGTH(single));
    templates[1] = copy_of(arena, single, QT_LENGTH(single));
    if (is_roberta) {
        QT_PUSH(arena, templates[1], (qt_template_item){end});
    }
    QT_PUSH(arena, templates[1], (qt_template_item){QT_NO_TOKEN, !is_roberta, 1});
    QT_PUSH(arena, templates[1], (qt_template_item){end, !is_roberta});
    return QT_OK;
}

qt_status qt_read_templates(qt_arena *arena, const cJSON *stage, qt_template templates[2],
                            qt_error *error) {
    const qt_template_item bare[] = {{QT_NO_TOKEN}, {QT_NO_TOKEN, 1, 1}};
    templates[0] = copy_of(arena, bare, 1);
    templates[1] = copy_of(arena, bare, 2);
    qt_json_steps steps = {0};
    QT_TRY(qt_list_steps(arena, stage, "processors", &steps, error));
    bool has_template = false;
    for (size_t index = 0; index < steps.count; index++) {
        const cJSON *step = steps.items[index];
        const char *type = qt_member_text(step, "type", "");
        bool is_roberta = qt_equal(type, "RobertaProcessing");
        if (qt_equal(type, "ByteLevel")) { /* which changes only offsets */
            continue;
        }
        if (!has_template && qt_equal(type, "TemplateProcessing")) {
            QT_TRY(read_spelled_out(arena, step, templates, error));
        } else if (!has_template && (is_roberta || qt_equal(type, "BertProcessing"))) {
            QT_TRY(read_bert(arena, step, is_roberta, templates, error));
        } else {
            return qt_unknown_part(has_template ? "second post_processor" : "post_processor", type,
                                   error);
        }
        has_template = true;
    }
    return QT_OK;
}
