#include "core/graph/decoder.h"

static int64_t size_of(const qt_value *value, int axis) {
    return value->type.dims && axis < value->type.rank ? value->type.dims[axis].size : QT_UNKNOWN;
}

qt_decoder_traits qt_decoder_traits_of(const qt_graph *graph) {
    QT_SCRATCH(scratch);
    qt_values inputs = qt_graph_data_inputs(&scratch, graph);
    qt_decoder_traits traits = {.vocabulary = QT_UNKNOWN};
    bool takes_ids = false;
    for (size_t index = 0; index < inputs.count; index++) {
        const qt_value *input = inputs.items[index];
        if (qt_equal(input->name, "input_ids")) {
            takes_ids = input->type.rank == 2 && size_of(input, 0) <= 1 && size_of(input, 1) <= 1;
            traits.takes_many_rows = size_of(input, 0) == QT_UNKNOWN;
        }
        traits.takes_cache |= qt_starts_with(input->name, "past_");
        traits.may_take_cache |= qt_is_float(input->type.dtype) && input->type.rank >= 4;
        traits.has_cache_branch |= qt_equal(input->name, "use_cache_branch");
        traits.takes_encoding |=
            strcasestr(input->name, "encoder") || strcasestr(input->name, "cross");
    }
    for (size_t index = 0; index < graph->outputs.count; index++) {
        const qt_value *output = graph->outputs.items[index];
        if (qt_equal(output->name, "logits") && output->type.rank == 3) {
            traits.is_decoder = takes_ids;
            traits.vocabulary = size_of(output, 2);
        }
        traits.gives_cache |= qt_starts_with(output->name, "present");
    }
    return traits;
}
