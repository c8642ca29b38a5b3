/* State: the outputs that go back into the model. */
#include "core/data/inputs/fill.h"
#include "core/fidelity/recognize/clues.h"
#include "core/ops/traits.h"

#include <ctype.h>

enum {
    INITIAL_H = 5, /* among a recurrent layer's inputs; an LSTM's initial_c follows */
};

/* Lower case, without the marks and words that tell an input's name from its output's. */
static const char *stem_of(qt_arena *arena, const char *name) {
    static const char *const words[] = {
        "input", "output", "past_key_values", "past", "present", "prev", "next", "new",
        "out",   "in"};
    qt_text stem = {.arena = arena};
    while (*name) {
        size_t word = 0;
        while (word < QT_LENGTH(words) &&
               strncasecmp(name, words[word], strlen(words[word])) != 0) {
            word++;
        }
        if (word == QT_LENGTH(words) && isalnum((unsigned char)*name)) {
            qt_text_print(&stem, "%c", tolower((unsigned char)*name));
        }
        name += word < QT_LENGTH(words) ? strlen(words[word]) : 1;
    }
    return qt_text_string(&stem);
}

/* In every example: the same shape, or as a cache has it, longer along one axis. */
static bool could_feed(const qt_recognition *work, size_t output, size_t input, bool may_grow) {
    for (size_t batch = 0; batch < work->examples->count; batch++) {
        const qt_tensor *from = qt_example_of(work, batch, output);
        const qt_tensor *to = &work->examples->batches[batch].inputs[input];
        int longer = 0;
        for (int axis = 0; axis < to->shape.rank; axis++) {
            if (from->shape.dims[axis] < to->shape.dims[axis]) {
                return false;
            }
            longer += from->shape.dims[axis] > to->shape.dims[axis];
        }
        if (from->dtype != to->dtype || from->shape.rank != to->shape.rank || longer > may_grow) {
            return false;
        }
    }
    return true;
}

typedef enum {
    BY_QCONFIG,
    BY_NAME,
    BY_PATH,
    BY_CELL,
} state_clue;

static const char *const REASONS[] = {
    [BY_QCONFIG] = "data.state feeds it back",
    [BY_NAME] = "an input has its shape and its name",
    [BY_PATH] = "it carries on an input of its shape",
    [BY_CELL] = "a recurrent cell makes it from an input of its shape",
};

/* tanh(W x + U h) as a plain cell has it, or o tanh(c) as an LSTM's. */
static bool is_hidden_state(const qt_value *value) {
    const qt_value *origin = qt_value_behind((qt_value *)value, QT_MOVES | QT_CASTS);
    const qt_node *node = origin ? origin->producer : NULL;
    if (!qt_node_is(node, "Mul")) {
        return qt_node_is(node, "Tanh");
    }
    return qt_node_is(qt_node_source(node, 0), "Tanh") ||
           qt_node_is(qt_node_source(node, 1), "Tanh");
}

/* Both of an LSTM's states reach both of its results, but each carries on only one. */
static bool carries_on(const qt_value *value, const bool *is_reached) {
    const qt_value *origin = qt_value_behind((qt_value *)value, QT_MOVES | QT_CASTS);
    if (origin && origin->producer && qt_layer_kind_of(origin->producer) & QT_RECURRENT) {
        const qt_value *initial =
            qt_node_input(origin->producer, INITIAL_H + (origin->output_index > 1));
        return initial && is_reached[initial->id];
    }
    return is_reached[value->id] && !is_hidden_state(value);
}

/* From the last output on, since state follows the results. */
static qt_output_spec *output_for(const qt_recognition *work, const qt_data_options *data,
                                  const qt_value *input, size_t place, state_clue clue) {
    QT_SCRATCH(scratch);
    const qt_graph *graph = work->examples->graph;
    const char *named = qt_state_output(&scratch, data, input->name);
    const char *stem = stem_of(&scratch, input->name);
    bool *is_reached = QT_NEW_ARRAY(&scratch, bool, graph->model->values.count);
    if (clue >= BY_PATH) {
        is_reached[input->id] = true;
        qt_mark_followers(graph, clue == BY_CELL, is_reached);
    }
    for (size_t index = work->task->count; index-- > 0;) {
        qt_output_spec *output = &work->task->outputs[index];
        const qt_value *value = output->value;
        bool is_paired = false;
        switch (clue) {
        case BY_QCONFIG:
            is_paired = named && qt_equal(named, value->name);
            break;
        case BY_NAME:
            is_paired = stem[strspn(stem, "0123456789")] &&
                        qt_equal(stem, stem_of(&scratch, value->name)) &&
                        could_feed(work, index, place, true);
            break;
        case BY_PATH:
            is_paired = carries_on(value, is_reached) &&
                        could_feed(work, index, place, qt_equal(qt_origin_of(value), "Concat"));
            break;
        case BY_CELL:
            is_paired = is_reached[value->id] && is_hidden_state(value) &&
                        could_feed(work, index, place, false);
            break;
        }
        if (is_paired && output->feeds == QT_NO_INDEX) {
            return output;
        }
    }
    return NULL;
}

/* The first input that is not named as state is the data, even where an output has its shape. */
static size_t data_input_of(qt_values inputs) {
    for (size_t place = 0; place < inputs.count; place++) {
        const qt_value *input = inputs.items[place];
        if (!QT_NAME_HAS(input, "state", "cache", "past") || QT_NAME_HAS(input, "hidden_states")) {
            return place;
        }
    }
    return 0;
}

/* A second picture beside the first is data too, as when a model blends or matches two. */
static bool may_be_state(const qt_batch *batch, size_t place, size_t data, state_clue clue) {
    const qt_shape *shape = &batch->inputs[place].shape;
    bool is_twin = shape->rank == 4 && qt_shape_equal(shape, &batch->inputs[data].shape);
    return place != data && (clue == BY_NAME || !is_twin);
}

/* State has no say of its own, but its noise shows the tuner which layers spoil later steps. A
 * cache has no such noise: what it holds has been used by the time that it is given out. */
static void make_state(const qt_recognition *work, qt_output_spec *output, const char *reason) {
    bool is_recurrent = output->feeds != QT_NO_INDEX &&
                        could_feed(work, output->index, (size_t)output->feeds, false) &&
                        qt_is_float(qt_example_of(work, 0, output->index)->dtype);
    if (is_recurrent) {
        qt_recognize_values(work, output);
    }
    output->guess = 0;
    qt_give_kind(output, QT_OUTPUT_STATE, output->metric, reason);
    work->task->has_state |= is_recurrent;
}

void qt_recognize_state(const qt_recognition *work, const qt_data_options *data) {
    qt_task_spec *task = work->task;
    qt_values inputs = qt_graph_data_inputs(work->scratch, work->examples->graph);
    bool *is_fed = QT_NEW_ARRAY(work->scratch, bool, inputs.count);
    const char **reasons = QT_NEW_ARRAY(work->scratch, const char *, task->count);
    size_t data_input = data_input_of(inputs);
    for (state_clue clue = BY_QCONFIG; clue <= BY_CELL; clue++) {
        for (size_t place = inputs.count; place-- > 0;) {
            bool may_be =
                clue == BY_QCONFIG ||
                (task->count > 1 && may_be_state(work->examples->batches, place, data_input, clue));
            if (is_fed[place] || !may_be) {
                continue;
            }
            qt_output_spec *output = output_for(work, data, inputs.items[place], place, clue);
            qt_output_kind asked = output ? work->rules[output->index]->kind : 0;
            if (output && (clue == BY_QCONFIG || !asked || asked == QT_OUTPUT_STATE)) {
                is_fed[place] = true;
                output->feeds = (int64_t)place;
                reasons[output->index] = REASONS[clue];
                task->has_state |= clue == BY_QCONFIG;
            }
        }
    }
    size_t others = 0;
    for (size_t index = 0; index < task->count; index++) {
        const char *name = task->outputs[index].value->name;
        if (!reasons[index] &&
            (qt_starts_with(name, "present") || qt_starts_with(name, "past_key"))) {
            reasons[index] = "it is named as a key-value cache";
        }
        others += !reasons[index] && !task->outputs[index].kind;
    }
    for (size_t index = 0; index < task->count; index++) {
        qt_output_kind asked = work->rules[index]->kind;
        if (asked == QT_OUTPUT_STATE || (!asked && reasons[index] && others)) {
            make_state(work, &task->outputs[index], reasons[index]);
        }
    }
}
