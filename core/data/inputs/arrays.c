#include "core/data/inputs/arrays.h"

#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/tensor/cast.h"

#include <inttypes.h>

/* An array is a stack of groups, each of which fits its input. A group whose first axis is a
 * dynamic batch may be cut further, into pieces. */
typedef struct {
    const qt_input *input;
    const qt_array *array;
    qt_shape group;
    bool is_stacked; /* otherwise its one group serves every batch */
    int64_t groups;
    qt_tensor *cached; /* that one group, once it has been read */
} binding;

typedef struct {
    QT_VEC(binding) bindings;
    int64_t groups;
    int64_t group_samples;
    int64_t piece_samples;
    int64_t pieces; /* in a group */
} arrangement;

void qt_copy_elements(qt_tensor *to, int64_t place, const qt_tensor *from, int64_t first,
                      int64_t count) {
    size_t size = qt_dtype_size(from->dtype);
    if (size) {
        memcpy((char *)to->data + place * size, (const char *)from->data + first * size,
               count * size);
    }
    for (int64_t index = 0; !size && index < count; index++) {
        qt_store_doubles(to, place + index, 1, &(double){qt_tensor_double(from, first + index)});
    }
}

static qt_status read_memory(const qt_array *array, int64_t first, qt_tensor *piece,
                             qt_error *error) {
    (void)error;
    qt_copy_elements(piece, 0, array->context, first, qt_tensor_count(piece));
    return QT_OK;
}

qt_array qt_array_of(const char *name, qt_tensor *tensor) {
    return (qt_array){.name = name,
                      .dtype = tensor->dtype,
                      .shape = tensor->shape,
                      .context = tensor,
                      .read = read_memory};
}

static bool types_agree(qt_dtype found, qt_dtype expected) {
    if (!expected || found == expected) {
        return found != QT_UNDEFINED && found != QT_STRING;
    }
    return qt_traits(found)->kind != QT_KIND_OPAQUE &&
           qt_traits(expected)->kind != QT_KIND_OPAQUE &&
           (qt_is_float(expected) || !qt_is_float(found));
}

/* Tries in turn: as it is, one sample without the batch axis, rows that make up fixed batches,
 * and whole batches along an axis of their own. */
static bool find_groups(binding *bound) {
    const qt_input *input = bound->input;
    const qt_shape *shape = &bound->array->shape;
    bound->groups = 1;
    bound->group = *shape;
    if (qt_input_fits(input, shape)) {
        return true;
    }
    if (shape->rank < input->type.rank) {
        bound->group = qt_shape_with_first(shape, 1);
        return qt_input_fits(input, &bound->group);
    }
    int64_t rows = shape->rank == input->type.rank ? qt_input_size(input, 0) : 1;
    if (shape->rank == input->type.rank) {
        bound->group.dims[0] = rows;
    } else {
        bound->group = qt_shape_without_first(shape);
    }
    bound->is_stacked = true;
    bound->groups = rows > 0 ? shape->dims[0] / rows : 0;
    return (bound->groups || !shape->dims[0]) && rows > 0 && qt_input_fits(input, &bound->group);
}

bool qt_array_fits(const qt_input *input, const qt_array *array) {
    return types_agree(array->dtype, input->type.dtype) && find_groups(&(binding){input, array});
}

void qt_unname_lone_array(const qt_inputs *inputs, qt_strings *names) {
    static const char *const labels[] = {"label", "labels", "target", "targets", "y", NULL};
    const char **lone = NULL;
    for (size_t index = 0; inputs->only && index < names->count; index++) {
        const char *name = names->items[index];
        const qt_input *input = *name ? qt_input_find(inputs, name) : inputs->only;
        bool is_spare = !input && !qt_is_one_of(name, labels);
        if (input == inputs->only || (is_spare && lone)) {
            return;
        }
        lone = is_spare ? &names->items[index] : lone;
    }
    if (lone) {
        qt_note("input '%s' takes the array '%.80s'", inputs->only->name, *lone);
        *lone = "";
    }
}

static qt_status bind(binding *bound, qt_error *error) {
    const qt_array *array = bound->array;
    qt_dtype expected = bound->input->type.dtype;
    if (!types_agree(array->dtype, expected) || !find_groups(bound)) {
        return qt_misfit(bound->input,
                         array->dtype ? qt_dtype_name(array->dtype) : array->type_name,
                         &array->shape, error);
    }
    if (bound->groups > 1 && !qt_shape_product(&array->shape, 0, array->shape.rank)) {
        bound->groups = 1; /* an empty array is no evidence of how many batches there are */
        bound->is_stacked = false;
    }
    if (qt_is_float(expected) && !qt_is_float(array->dtype)) {
        qt_warn("input '%s' is %s, but the data is %s, which is converted without scaling; if "
                "these are pixels, normalize them as the model was trained",
                bound->input->name, qt_dtype_name(expected), qt_dtype_name(array->dtype));
    }
    bool has_rows = bound->is_stacked && bound->group.rank == array->shape.rank;
    if (has_rows && array->shape.dims[0] % bound->group.dims[0]) {
        qt_warn("input '%s' takes %" PRId64 " samples at a time; those left over at the end of a "
                "file are not used",
                bound->input->name, bound->group.dims[0]);
    }
    return QT_OK;
}

static qt_status uneven(const binding *a, const binding *b, qt_error *error) {
    return QT_FAIL(error, QT_BAD_INPUT,
                   "inputs '%s' and '%s' have different numbers of samples, in shapes %s and %s; "
                   "stack as many for each",
                   a->input->name, b->input->name, qt_shape_text(&a->array->shape).text,
                   qt_shape_text(&b->array->shape).text);
}

/* Beside a stacked array, one with a dynamic batch axis is stacked too, unless it has one row. */
static qt_status follow_stack(const binding *first_stack, binding *bound, qt_error *error) {
    if (bound->is_stacked) {
        return bound->groups == first_stack->groups ? QT_OK : uneven(first_stack, bound, error);
    }
    int64_t rows = bound->group.dims[0];
    if (first_stack->groups > 1 && qt_is_batch_axis(bound->input, 0) && rows > 1) {
        if (rows % first_stack->groups) {
            return uneven(first_stack, bound, error);
        }
        bound->group.dims[0] /= first_stack->groups;
        bound->is_stacked = true;
    } else if (first_stack->groups > 1) {
        qt_note("input '%s' is not stacked like '%s', so its one value serves each sample",
                bound->input->name, first_stack->input->name);
    }
    return QT_OK;
}

static qt_status count_groups(arrangement *plan, qt_error *error) {
    const binding *first_stack = NULL;
    for (size_t index = 0; !first_stack && index < plan->bindings.count; index++) {
        first_stack = plan->bindings.items[index].is_stacked ? &plan->bindings.items[index] : NULL;
    }
    plan->groups = first_stack ? first_stack->groups : 1;
    for (size_t index = 0; first_stack && index < plan->bindings.count; index++) {
        QT_TRY(follow_stack(first_stack, &plan->bindings.items[index], error));
    }
    return QT_OK;
}

/* The name of the first axis, or "" for those that exporters make up for each input alone. */
static const char *batch_symbol(const qt_input *input) {
    const char *symbol = input->type.dims ? input->type.dims[0].symbol : "";
    return qt_starts_with(symbol, "unk__") || strcasestr(symbol, "dynamic") ? "" : symbol;
}

/* Scalars do not stand in the way of a shared batch axis. */
static void count_pieces(arrangement *plan, int64_t batch_size) {
    const binding *first = NULL;
    bool is_shared = true;
    bool has_elements = false;
    for (size_t index = 0; index < plan->bindings.count; index++) {
        const binding *bound = &plan->bindings.items[index];
        if (bound->group.rank) {
            first = first ? first : bound;
            const char *a = batch_symbol(first->input);
            const char *b = batch_symbol(bound->input);
            is_shared &= qt_is_batch_axis(bound->input, 0) && (!*a || !*b || qt_equal(a, b)) &&
                         bound->group.dims[0] == first->group.dims[0];
            has_elements |= qt_shape_product(&bound->group, 0, bound->group.rank) > 0;
        }
    }
    bool has_batch = first && (qt_is_batch_axis(first->input, 0) ||
                               (first->group.rank > 1 && qt_input_size(first->input, 0) > 0));
    plan->piece_samples = plan->group_samples = has_batch ? first->group.dims[0] : 1;
    plan->pieces = 1;
    if (first && is_shared && batch_size > 0 && (has_elements || !plan->group_samples)) {
        plan->piece_samples = QT_MIN(batch_size, plan->group_samples);
        plan->pieces = qt_divide_up(plan->group_samples, batch_size);
    }
}

static qt_status read_piece(const binding *bound, int64_t first, qt_shape shape, qt_tensor *tensor,
                            qt_error *error) {
    QT_TRY(qt_tensor_create(tensor, bound->array->dtype, shape, error));
    if (qt_tensor_count(tensor)) {
        QT_TRY(bound->array->read(bound->array, first, tensor, error));
    }
    return qt_convert_for(bound->input, tensor, error);
}

static qt_status read_batch(qt_source *source, uint64_t index, qt_batch_draft *draft,
                            qt_error *error) {
    const arrangement *plan = source->context;
    int64_t group = (int64_t)index / plan->pieces;
    int64_t row = (int64_t)index % plan->pieces * plan->piece_samples;
    draft->first_sample = (uint64_t)(group * plan->group_samples + row);
    draft->entry = plan->pieces == 1 ? index + 1 : 0;
    draft->samples = (uint64_t)QT_MIN(plan->piece_samples, plan->group_samples - row);
    for (size_t number = 0; number < plan->bindings.count; number++) {
        const binding *bound = &plan->bindings.items[number];
        qt_tensor *tensor = &draft->tensors[bound->input->index];
        qt_shape shape = bound->group;
        int64_t first = bound->is_stacked ? group * qt_shape_product(&shape, 0, shape.rank) : 0;
        bool is_cut = plan->pieces > 1 && shape.rank;
        if (is_cut) {
            first += row * qt_shape_product(&shape, 1, shape.rank);
            shape.dims[0] = (int64_t)draft->samples;
        }
        if (bound->cached->dtype) {
            *tensor = qt_tensor_share(bound->cached);
            continue;
        }
        QT_TRY(read_piece(bound, first, shape, tensor, error));
        if (!bound->is_stacked && !is_cut && source->batch_count > 1) {
            *bound->cached = qt_tensor_share(tensor);
        }
    }
    return QT_OK;
}

qt_status qt_serve_arrays(qt_source *source, const qt_arrays *arrays, qt_error *error) {
    qt_arena *arena = &source->arena;
    const qt_inputs *inputs = source->inputs;
    qt_strings names = {0};
    for (size_t index = 0; index < arrays->count; index++) {
        QT_PUSH(arena, names, arrays->items[index].name);
    }
    int64_t *array_of_input = NULL;
    QT_TRY(qt_match_keys(arena, inputs, &names, &array_of_input, error));
    arrangement *plan = QT_NEW(arena, arrangement);
    for (size_t index = 0; index < inputs->count; index++) {
        if (array_of_input[index] >= 0) {
            binding bound = {&inputs->items[index], &arrays->items[array_of_input[index]],
                             .cached = qt_arena_tensors(arena, 1)};
            QT_TRY(bind(&bound, error));
            QT_PUSH(arena, plan->bindings, bound);
        }
    }
    QT_TRY(count_groups(plan, error));
    /* State runs from one sample to the next, so they cannot share a batch. */
    count_pieces(plan, inputs->has_state ? QT_MIN(inputs->request.batch_size, 1)
                                         : inputs->request.batch_size);
    source->batch_count = (uint64_t)plan->groups * (uint64_t)plan->pieces;
    source->sample_count = (uint64_t)plan->groups * (uint64_t)plan->group_samples;
    source->context = plan;
    source->read = read_batch;
    return QT_OK;
}
