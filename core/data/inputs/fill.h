/* Inputs that the data lacks: the qconfig's `fill` and `state` rules, and the defaults. */
#ifndef QT_DATA_INPUTS_FILL_H
#define QT_DATA_INPUTS_FILL_H

#include "core/data/source.h"

/* Sets each input's `fill` and `state`, and so `only`. A rule that matches nothing is an error. */
qt_status qt_assign_rules(qt_arena *arena, const qt_graph *graph, qt_inputs *inputs,
                          qt_error *error);

/* The name of the output that `state` feeds to this input, or NULL. */
const char *qt_state_output(qt_arena *arena, const qt_data_options *options, const char *input);

/* Makes the tensors that the draft lacks, in shapes that go with those it has. */
qt_status qt_fill_draft(const qt_inputs *inputs, qt_batch_draft *draft, qt_error *error);

#endif
