/* JSON and JSON Lines: a record for each sample, or one document with a stack for each input. */
#include "core/data/inputs/arrays.h"
#include "core/data/inputs/samples.h"
#include "core/data/records/json_columns.h"
#include "core/data/records/text.h"
#include "core/data/records/text_column.h"
#include "core/text/encoding.h"
#include "core/text/json_read.h"

enum {
    MAX_DOCUMENT_PARTS = 1 << 20, /* a longer list is streamed, whatever it holds */
    SNIFFED_RECORDS = 40,
};

/* What a record gives each input; NULL where it has nothing. */
typedef const cJSON **json_fields;

typedef struct {
    const qt_source *source;
    uint64_t index; /* of the sample that `cursor` or `fields` is at */
    qt_cursor cursor;
    bool by_line;
    bool has_texts;       /* its bare strings are raw text, not quoted numbers */
    const char *text_key; /* if it was found by what it holds */
    qt_strings columns;   /* if the records are rows of a table */
    json_fields fields;
    bool *is_stack;      /* for each field: it moves on to its sibling with each sample */
    const cJSON *record; /* or the document lists whole records */
} json_reader;

static qt_status gather(const cJSON *value, int axis, const qt_shape *shape, double **end,
                        qt_error *error) {
    if (axis == shape->rank && qt_json_number(value, *end)) {
        ++*end;
        return QT_OK;
    }
    if (cJSON_IsString(value)) {
        return QT_FAIL(
            error, QT_BAD_INPUT,
            "has the text '%.40s' where a number belongs; put one there, or token ids for words",
            value->valuestring);
    }
    if (cJSON_IsNull(value) || cJSON_IsObject(value)) {
        return QT_FAIL(error, QT_BAD_INPUT, "has %s where a number belongs; put one there",
                       cJSON_IsNull(value) ? "null" : "an object");
    }
    if (axis == shape->rank || !cJSON_IsArray(value) ||
        cJSON_GetArraySize(value) != shape->dims[axis]) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "has lists of different lengths; make each sample a record of its own");
    }
    for (const cJSON *item = value->child; item; item = item->next) {
        QT_TRY(gather(item, axis + 1, shape, end, error));
    }
    return QT_OK;
}

static int64_t count_leaves(const cJSON *value) {
    int64_t count = !cJSON_IsArray(value);
    for (const cJSON *item = count ? NULL : value->child; item; item = item->next) {
        count += count_leaves(item);
    }
    return count;
}

/* As float64. The first item at each depth gives the shape. */
static qt_status to_tensor(const qt_input *input, const cJSON *value, qt_tensor *tensor,
                           qt_error *error) {
    qt_shape shape = {0};
    for (const cJSON *item = value; cJSON_IsArray(item) && shape.rank < QT_MAX_RANK;
         item = item->child) {
        shape.dims[shape.rank++] = cJSON_GetArraySize(item);
    }
    /* Sized by what is there, since uneven lists could claim any shape. */
    QT_TRY(qt_tensor_create(tensor, QT_FLOAT64, QT_SHAPE(count_leaves(value)), error));
    double *end = tensor->data;
    qt_status status = gather(value, 0, &shape, &end, error);
    if (status != QT_OK) {
        qt_error_set(error, "input '%s' %s", input->name, error->message);
        return status;
    }
    tensor->shape = shape;
    return QT_OK;
}

/* A null leaves an input to its fill rule. Without one, it is a number that is missing. */
static bool is_left_out(const qt_inputs *inputs, const cJSON *member) {
    if (!cJSON_IsNull(member)) {
        return false;
    }
    const qt_input *input = qt_input_find(inputs, member->string);
    return !input || input->fill.kind;
}

/* A bare list or number serves the only input. */
static qt_status find_fields(qt_arena *arena, const qt_inputs *inputs, const cJSON *record,
                             json_fields *fields, qt_error *error) {
    qt_strings keys = {0};
    QT_VEC(const cJSON *) values = {0};
    bool is_object = cJSON_IsObject(record);
    for (const cJSON *item = is_object ? record->child : record; item;
         item = is_object ? item->next : NULL) {
        if (!is_object || (*item->string && !is_left_out(inputs, item))) {
            QT_PUSH(arena, keys, is_object ? item->string : "");
            QT_PUSH(arena, values, item);
        }
    }
    int64_t *key_of_input = NULL;
    QT_TRY(qt_match_keys(arena, inputs, &keys, &key_of_input, error));
    *fields = QT_NEW_ARRAY(arena, const cJSON *, inputs->count);
    for (size_t index = 0; values.count && index < inputs->count; index++) {
        (*fields)[index] = key_of_input[index] < 0 ? NULL : values.items[key_of_input[index]];
    }
    return QT_OK;
}

static qt_status read_fields(const qt_inputs *inputs, json_fields fields, qt_batch_draft *sample,
                             qt_error *error) {
    for (size_t index = 0; index < inputs->count; index++) {
        const qt_input *input = &inputs->items[index];
        if (fields[index]) {
            QT_TRY(to_tensor(input, fields[index], &sample->tensors[index], error));
            QT_TRY(qt_pad_tokens(inputs, input, sample, error));
            QT_TRY(qt_convert_numbers(input, &sample->tensors[index], error));
        }
    }
    return QT_OK;
}

/* A record's raw text, or that of its pair; NULL if it has none, or has the ids as well. */
static const char *text_of(const json_reader *reader, const cJSON *record, size_t index) {
    const qt_inputs *inputs = reader->source->inputs;
    if (!cJSON_IsObject(record)) {
        return reader->has_texts && !index ? cJSON_GetStringValue(record) : NULL;
    }
    const char *name =
        reader->text_key && !index ? reader->text_key : qt_text_column(inputs, index);
    const char *text = name ? cJSON_GetStringValue(cJSON_GetObjectItem(record, name)) : NULL;
    if (!text || (!inputs->tokenizer && qt_input_find(inputs, "text"))) {
        return NULL;
    }
    for (const cJSON *item = record->child; item; item = item->next) {
        if (!cJSON_IsString(item) && !cJSON_IsNull(item) && qt_input_find(inputs, item->string)) {
            return NULL;
        }
    }
    return text;
}

static qt_status read_record(const json_reader *reader, const cJSON *record, qt_batch_draft *sample,
                             qt_error *error) {
    const qt_inputs *inputs = reader->source->inputs;
    qt_bytes texts[2];
    size_t count = 0;
    for (const char *text = NULL; count < 2 && (text = text_of(reader, record, count)); count++) {
        texts[count] = qt_json_bytes(sample->arena, text);
    }
    if (count) {
        return qt_put_texts(inputs, texts, count, sample, error);
    }
    if (reader->columns.count && qt_is_json_row(inputs, record)) {
        QT_TRY(qt_gather_json_columns(sample->arena, &reader->columns, record, &record, error));
    }
    json_fields fields = NULL;
    QT_TRY(find_fields(sample->arena, inputs, record, &fields, error));
    return read_fields(inputs, fields, sample, error);
}

/* Returns the first byte of the next value, or 0. */
static char skip_value(qt_cursor *cursor, bool by_line) {
    qt_json_skip(cursor, by_line);
    if (qt_json_next(cursor) == ',') {
        qt_advance(cursor);
    }
    return qt_json_next(cursor);
}

static qt_status read_from_text(void *context, uint64_t index, qt_batch_draft *sample,
                                qt_error *error) {
    json_reader *reader = context;
    for (; reader->index < index; reader->index++) {
        skip_value(&reader->cursor, reader->by_line);
    }
    qt_cursor cursor = reader->cursor;
    sample->line = cursor.line;
    const cJSON *record = NULL;
    QT_TRY(qt_json_parse(sample->arena, reader->source->path, &cursor, reader->by_line, &record,
                         error));
    return read_record(reader, record, sample, error);
}

static qt_status read_from_list(void *context, uint64_t index, qt_batch_draft *sample,
                                qt_error *error) {
    json_reader *reader = context;
    for (; reader->index < index; reader->index++) {
        reader->record = reader->record->next;
    }
    return read_record(reader, reader->record, sample, error);
}

static qt_status read_from_stacks(void *context, uint64_t index, qt_batch_draft *sample,
                                  qt_error *error) {
    json_reader *reader = context;
    for (; reader->index < index; reader->index++) {
        for (size_t input = 0; input < reader->source->inputs->count; input++) {
            if (reader->is_stack[input]) {
                reader->fields[input] = reader->fields[input]->next;
            }
        }
    }
    return read_fields(reader->source->inputs, reader->fields, sample, error);
}

static qt_status serve_as_arrays(qt_source *source, json_fields fields, qt_error *error) {
    qt_arrays arrays = {0};
    qt_tensor *tensors = qt_arena_tensors(&source->arena, source->inputs->count);
    for (size_t index = 0; index < source->inputs->count; index++) {
        const qt_input *input = &source->inputs->items[index];
        if (fields[index]) {
            QT_TRY(to_tensor(input, fields[index], &tensors[index], error));
            QT_TRY(qt_convert_numbers(input, &tensors[index], error));
            QT_PUSH(&source->arena, arrays, qt_array_of(input->name, &tensors[index]));
        }
    }
    return qt_serve_arrays(source, &arrays, error);
}

/* Lists of lists, or pandas' objects by row number, are stacks; else the document is one sample. */
static qt_status serve_stacks(qt_source *source, json_reader *reader, qt_error *error) {
    const qt_inputs *inputs = source->inputs;
    int count = -1;
    for (size_t index = 0; count < 0 && index < inputs->count; index++) {
        const cJSON *field = reader->fields[index];
        if (field && (cJSON_IsObject(field) || cJSON_IsArray(field->child))) {
            count = cJSON_GetArraySize(field);
        }
    }
    reader->is_stack = QT_NEW_ARRAY(&source->arena, bool, inputs->count);
    for (size_t index = 0; count >= 0 && index < inputs->count; index++) {
        const cJSON *field = reader->fields[index];
        reader->is_stack[index] = field && (cJSON_IsArray(field) || cJSON_IsObject(field));
        if (reader->is_stack[index] && cJSON_GetArraySize(field) != count) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "input '%s' has %d samples where another has %d; give as many for each",
                           inputs->items[index].name, cJSON_GetArraySize(field), count);
        }
        reader->fields[index] = reader->is_stack[index] ? field->child : field;
    }
    qt_serve_samples(source, &(qt_samples){count < 0 ? 1 : (uint64_t)count, .fills_batch = true,
                                           .context = reader, .read = read_from_stacks});
    return QT_OK;
}

/* The list of records in a document such as {"data": [{...}, {...}]}, or NULL. */
static const cJSON *wrapped_records(const qt_inputs *inputs, const cJSON *root) {
    const cJSON *found = NULL;
    for (const cJSON *item = cJSON_IsObject(root) ? root->child : NULL; item; item = item->next) {
        if (cJSON_IsArray(item) && cJSON_IsObject(item->child)) {
            if (found) {
                return NULL;
            }
            found = item;
        } else if (qt_input_find(inputs, item->string)) {
            return NULL;
        }
    }
    return found;
}

static qt_status choose_columns(qt_source *source, json_reader *reader,
                                const qt_json_records *first, qt_error *error) {
    if (first->count && !text_of(reader, first->items[0], 0) &&
        qt_seeks_text_column(source->inputs)) {
        const char *key = NULL;
        QT_TRY(qt_find_text_key(source->inputs, first, &key, error));
        reader->text_key = key ? qt_copy_text(&source->arena, key) : NULL;
    }
    if (!first->count || text_of(reader, first->items[0], 0) ||
        !qt_is_json_row(source->inputs, first->items[0])) {
        return QT_OK;
    }
    qt_status status =
        qt_choose_json_columns(&source->arena, source->inputs, first, &reader->columns, error);
    /* It may be one bad record above others that name the input. */
    return status == QT_BAD_INPUT && source->inputs->request.skip_bad ? QT_OK : status;
}

static qt_status open_document(qt_source *source, json_reader *reader, qt_error *error) {
    const cJSON *root = NULL;
    QT_TRY(qt_json_parse(&source->arena, source->path, &reader->cursor, false, &root, error));
    const cJSON *records = wrapped_records(source->inputs, root);
    qt_json_records first = {0};
    QT_PUSH(&source->arena, first, records ? records->child : root);
    for (const cJSON *item = records ? records->child->next : NULL;
         item && first.count < SNIFFED_RECORDS; item = item->next) {
        QT_PUSH(&source->arena, first, item);
    }
    QT_TRY(choose_columns(source, reader, &first, error));
    if (records || reader->columns.count || text_of(reader, root, 0)) {
        reader->record = records ? records->child : root;
        uint64_t count = records ? (uint64_t)cJSON_GetArraySize(records) : 1;
        qt_serve_samples(source, &(qt_samples){count, .fills_batch = true,
                                               .is_uniform = reader->columns.count > 0,
                                               .context = reader, .read = read_from_list});
        return QT_OK;
    }
    QT_TRY(find_fields(&source->arena, source->inputs, root, &reader->fields, error));
    if (!source->inputs->request.options->tokens.length) {
        qt_status status = serve_as_arrays(source, reader->fields, error);
        if (status == QT_OK || status == QT_SYSTEM_FAILED) {
            return status;
        }
    }
    return serve_stacks(source, reader, error); /* it may yet fit, once padded or reshaped */
}

/* JSON Lines, as against values that are spread over indented lines. */
static bool has_value_on_each_line(qt_cursor cursor) {
    qt_cursor whole = cursor;
    qt_json_skip(&whole, false);
    qt_json_skip(&cursor, true);
    char next = qt_json_next(&cursor);
    bool is_closed = whole.at == cursor.at;
    return next &&
           (is_closed || (next == '{' && qt_ends_line((char)cursor.text.data[cursor.at - 1])));
}

/* Whether every value from the cursor to the end of its list is a number, quoted or not. */
static bool are_numbers(qt_cursor cursor) {
    for (char next = qt_json_next(&cursor); next && next != ']';
         next = skip_value(&cursor, false)) {
        QT_SCRATCH(scratch);
        qt_cursor copy = cursor;
        const cJSON *value = NULL;
        qt_error ignored;
        if (next == '{' || next == '[' ||
            qt_json_parse(&scratch, "", &copy, false, &value, &ignored) != QT_OK ||
            !qt_json_number(value, &(double){0})) {
            return false;
        }
    }
    return true;
}

/* The first few records that are not damaged, as long as they may be rows of a table. */
static qt_json_records first_rows(qt_arena *arena, const json_reader *reader) {
    const qt_inputs *inputs = reader->source->inputs;
    qt_json_records rows = {0};
    qt_cursor cursor = reader->cursor;
    for (int tried = 0; tried < SNIFFED_RECORDS && qt_json_next(&cursor) == '{'; tried++) {
        qt_cursor copy = cursor;
        const cJSON *record = NULL;
        qt_error ignored;
        if (qt_json_parse(arena, "", &copy, reader->by_line, &record, &ignored) == QT_OK) {
            if (!qt_is_json_row(inputs, record) && !qt_seeks_text_column(inputs)) {
                break;
            }
            QT_PUSH(arena, rows, record);
        }
        skip_value(&cursor, reader->by_line);
    }
    return rows;
}

qt_status qt_open_json(qt_source *source, qt_error *error) {
    json_reader *reader = QT_NEW(&source->arena, json_reader);
    *reader = (json_reader){source, .cursor.line = 1};
    QT_TRY(qt_map_text(&source->arena, source->path, &reader->cursor.text, error));
    char first = qt_json_next(&reader->cursor);
    qt_cursor after = reader->cursor;
    qt_cursor inside = reader->cursor;
    size_t parts = qt_json_skip(&after, false).parts;
    bool is_single = first && !qt_json_next(&after);
    qt_advance(&inside);
    char second = qt_json_next(&inside);
    reader->has_texts = source->inputs->tokenizer &&
                        !are_numbers(is_single && first == '[' ? inside : reader->cursor);
    bool is_list = is_single && first == '[' &&
                   (second == '{' || second == ']' || (second == '"' && reader->has_texts) ||
                    (second == '[' && parts > MAX_DOCUMENT_PARTS));
    reader->by_line = !is_list && has_value_on_each_line(reader->cursor);
    reader->cursor = is_list ? inside : reader->cursor;
    if (is_single && !is_list && !reader->by_line) {
        return open_document(source, reader, error);
    }
    uint64_t count = 0;
    qt_cursor cursor = reader->cursor;
    char next = qt_peek(&cursor, 0);
    for (; next && !(is_list && next == ']'); count++) {
        next = skip_value(&cursor, reader->by_line);
    }
    if (is_list && !next && !source->inputs->request.skip_bad) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "%s:%zu: is not valid JSON, as its list never ends; check its brackets, and "
                       "that it is not cut short",
                       source->path, cursor.line);
    }
    QT_SCRATCH(scratch);
    qt_json_records rows = first_rows(&scratch, reader);
    QT_TRY(choose_columns(source, reader, &rows, error));
    qt_serve_samples(source, &(qt_samples){count, .fills_batch = true,
                                           .is_uniform = reader->columns.count > 0,
                                           .context = reader, .read = read_from_text});
    return QT_OK;
}
