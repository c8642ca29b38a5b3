#include "core/data/records/columns.h"

#include "core/base/checked.h"
#include "core/base/log.h"

#include <ctype.h>

typedef struct {
    qt_arena *arena;
    const qt_inputs *inputs;
    const qt_table_layout *layout;
    qt_strings names; /* one for each column, "" where the header has none */
    qt_columns *columns;
} chooser;

/* The numbers in one sample, or 0 if the model leaves that open. */
static int64_t sample_width(const qt_input *input) {
    int64_t width = input->type.rank != QT_UNKNOWN;
    for (int axis = input->type.rank > 1; axis < input->type.rank; axis++) {
        if (!qt_checked_multiply(width, QT_MAX(qt_input_size(input, axis), 0), &width)) {
            return 0;
        }
    }
    return width;
}

static bool has_list(const chooser *choice, const qt_input *input, size_t column) {
    qt_bytes cell = qt_cell(&choice->layout->example, column);
    qt_bytes rest = cell;
    qt_bytes item;
    bool has_several = qt_take_item(&rest, &item) && rest.size && rest.data[0] == ' ';
    bool is_open = !sample_width(input) && input->type.rank > 1;
    bool is_tokens = qt_is_integer(input->type.dtype) && input->type.rank == 2 &&
                     (choice->inputs->count > 1 || choice->names.count == 1);
    return (cell.size && cell.data[0] == '[') ||
           (sample_width(input) != 1 && (has_several || is_open || is_tokens));
}

static qt_status choose_listed(chooser *choice, const qt_strings *wanted, qt_error *error) {
    qt_arena *arena = choice->arena;
    const qt_input *input = choice->inputs->only;
    if (!input) {
        return QT_FAIL(error, QT_BAD_USAGE,
                       "data.table.columns serves a model with one input; head each column with "
                       "its input's name instead");
    }
    qt_map places = {0};
    for (size_t column = 0; column < choice->names.count; column++) {
        const char *name = choice->layout->header.cells.count
                               ? qt_fold_name(arena, choice->names.items[column])
                               : qt_format(arena, "%zu", column + 1);
        /* The chooser itself stands for a name that is there twice. */
        void *place = qt_map_get(&places, name) ? (void *)choice : &choice->names.items[column];
        qt_map_put(&places, arena, name, place);
    }
    for (size_t index = 0; index < wanted->count; index++) {
        void *place = qt_map_get(&places, qt_fold_name(arena, wanted->items[index]));
        if (!place || place == choice) {
            const char *nearest =
                qt_nearest(wanted->items[index], choice->names.items, choice->names.count);
            return QT_FAIL(error, QT_BAD_INPUT,
                           "has %s column '%s' for data.table.columns (the nearest is '%.80s'); "
                           "without a header, columns are numbered from 1",
                           place ? "more than one" : "no", wanted->items[index], nearest);
        }
        QT_PUSH(arena, choice->columns[input->index].indices,
                (size_t)((const char **)place - choice->names.items));
    }
    return QT_OK;
}

/* The input of a column such as "x_0" or "x[0]". */
static const qt_input *numbered_input(const chooser *choice, const char *name) {
    size_t length = strlen(name);
    length -= length && name[length - 1] == ']';
    size_t end = length;
    while (length && isdigit((uint8_t)name[length - 1])) {
        length--;
    }
    if (length == end) {
        return NULL;
    }
    length -= length && strchr("[.", name[length - 1]);
    return length ? qt_input_find(choice->inputs, qt_copy_span(choice->arena, name, length)) : NULL;
}

/* Sorting by letters puts x_10 before x_2. */
static void warn_of_disorder(const chooser *choice, const qt_input *input) {
    const qt_columns *chosen = &choice->columns[input->index];
    for (size_t index = 1; index < chosen->indices.count; index++) {
        const char *before = choice->names.items[chosen->indices.items[index - 1]];
        const char *name = choice->names.items[chosen->indices.items[index]];
        if (strverscmp(before, name) > 0) {
            qt_warn("input '%s' takes its columns in the file's order, where '%.80s' comes before "
                    "'%.80s'; reorder them if the model was trained otherwise",
                    input->name, before, name);
            return;
        }
    }
}

static qt_status choose_by_name(chooser *choice, qt_error *error) {
    qt_strings keys = {0};
    for (size_t column = 0; column < choice->names.count; column++) {
        const char *name = choice->names.items[column];
        const qt_input *input = *name ? qt_input_find(choice->inputs, name) : NULL;
        const qt_input *whole = input ? input : numbered_input(choice, name);
        if (*name && (input || !whole || !choice->columns[whole->index].indices.count)) {
            QT_PUSH(choice->arena, keys, whole ? whole->name : name);
        }
        if (whole) {
            QT_PUSH(choice->arena, choice->columns[whole->index].indices, column);
        }
    }
    for (size_t index = 0; index < choice->inputs->count; index++) {
        warn_of_disorder(choice, &choice->inputs->items[index]);
    }
    int64_t *key_of_input = NULL;
    return qt_match_keys(choice->arena, choice->inputs, &keys, &key_of_input, error);
}

/* False for a header such as "x, y, z" above the three numbers of an input called x. */
static bool is_headed_by_inputs(const chooser *choice) {
    const qt_input *only = choice->inputs->only;
    int64_t count = 0;
    for (size_t column = 0; only && column < choice->names.count; column++) {
        const char *name = choice->names.items[column];
        if (*name && qt_input_find(choice->inputs, name) == only &&
            has_list(choice, only, column)) {
            return true;
        }
        count += *name && (qt_input_find(choice->inputs, name) == only ||
                           numbered_input(choice, name) == only);
    }
    return !only || (count && (!sample_width(only) || count == sample_width(only) ||
                               (count > 1 && qt_is_integer(only->type.dtype))));
}

/* 2 for a column that is never a feature, 1 for one that seldom is. */
static int doubt_of(const chooser *choice, size_t column) {
    static const char *const never[] = {"", "label", "labels", "target", "unnamed:_0", NULL};
    static const char *const seldom[] = {"id", "index", "idx", "row",     "no", "no.",
                                         "#",  "class", "y",   "outcome", NULL};
    const char *name = qt_fold_name(choice->arena, choice->names.items[column]);
    if (qt_is_one_of(name, never)) {
        return 2;
    }
    qt_bytes cell = qt_cell(&choice->layout->example, column);
    return qt_is_one_of(name, seldom) || !qt_cell_is_numeric(cell);
}

static qt_status choose_features(chooser *choice, qt_error *error) {
    const qt_input *input = choice->inputs->only;
    qt_columns *chosen = &choice->columns[input->index];
    int64_t width = sample_width(input);
    qt_strings keys = {0};
    for (int limit = 2; limit > 0 && (int64_t)chosen->indices.count != (width ? width : -1);
         limit--) {
        chosen->indices.count = keys.count = 0;
        QT_PUSH(choice->arena, keys, "");
        for (size_t column = 0; column < choice->names.count; column++) {
            if (doubt_of(choice, column) < limit) {
                QT_PUSH(choice->arena, chosen->indices, column);
            } else if (*choice->names.items[column]) {
                QT_PUSH(choice->arena, keys, choice->names.items[column]);
            }
        }
    }
    size_t count = chosen->indices.count;
    if (!count || (width && (int64_t)count != width &&
                   !(count == 1 && has_list(choice, input, chosen->indices.items[0])))) {
        qt_misfit(input, "rows of numbers of shape", &QT_SHAPE((int64_t)count), error);
        qt_error_set(error, "%s, or list its columns as data.table.columns", error->message);
        return QT_BAD_INPUT;
    }
    qt_note("input '%s' takes %zu column%s, in the file's order from '%s' to '%s'; "
            "data.table.columns sets another",
            input->name, count, count == 1 ? "" : "s",
            choice->names.items[chosen->indices.items[0]],
            choice->names.items[chosen->indices.items[count - 1]]);
    int64_t *key_of_input = NULL;
    return qt_match_keys(choice->arena, choice->inputs, &keys, &key_of_input, error);
}

static qt_status choose_all(chooser *choice, qt_error *error) {
    const qt_input *input = choice->inputs->only;
    if (!input) {
        return QT_FAIL(error, QT_BAD_INPUT,
                       "has no header, but the model has several inputs; head each column with its "
                       "input's name");
    }
    qt_columns *chosen = &choice->columns[input->index];
    for (size_t column = 0; column < choice->names.count; column++) {
        if (qt_cell(&choice->layout->example, column).size) {
            QT_PUSH(choice->arena, chosen->indices, column);
        }
    }
    size_t count = chosen->indices.count;
    bool has_label =
        count > 1 && (int64_t)count != sample_width(input) &&
        !qt_cell_is_numeric(qt_cell(&choice->layout->example, choice->names.count - 1));
    if (has_label) {
        qt_note("column %zu has no numbers, and is passed over as a label", choice->names.count);
        chosen->indices.count--;
    }
    chosen->is_open = !has_label;
    chosen->has_label = has_label;
    return QT_OK;
}

qt_status qt_choose_columns(qt_arena *arena, const qt_inputs *inputs, const qt_table_layout *layout,
                            qt_columns **columns, qt_error *error) {
    chooser choice = {arena, inputs, layout,
                      .columns = QT_NEW_ARRAY(arena, qt_columns, inputs->count)};
    size_t count = QT_MAX(layout->header.cells.count, layout->example.cells.count);
    for (size_t column = 0; column < count; column++) {
        qt_bytes cell = qt_cell(&layout->header, column);
        QT_PUSH(arena, choice.names, qt_copy_span(arena, (const char *)cell.data, cell.size));
    }
    const qt_strings *listed = &inputs->request.options->table.columns;
    if (listed->count) {
        QT_TRY(choose_listed(&choice, listed, error));
    } else if (!layout->header.cells.count) {
        QT_TRY(choose_all(&choice, error));
    } else {
        QT_TRY((is_headed_by_inputs(&choice) ? choose_by_name : choose_features)(&choice, error));
    }
    for (size_t index = 0; index < inputs->count; index++) {
        qt_columns *chosen = &choice.columns[index];
        chosen->is_list = chosen->indices.count == 1 &&
                          has_list(&choice, &inputs->items[index], chosen->indices.items[0]);
    }
    *columns = choice.columns;
    return QT_OK;
}
