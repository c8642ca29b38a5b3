/* Models that take or give codes. Lowering leaves a Q and a DQ at each such end, so that the model
 * is measured on floats with those roundings in it. Only the file loses the outer one of each pair.
 *
 * The metadata key `qtool.io` then holds, as JSON, under "inputs" and "outputs" and the value's
 * name, its `dtype`, `scale` and `zero_point`: float = (code - zero_point) * scale.
 *
 * The last four functions also serve a key-value cache in int8, whose node has its scales. */
#ifndef QT_LOWER_IO_H
#define QT_LOWER_IO_H

#include "core/plan/plan.h"

/* That JSON object, for the caller to delete; NULL if the plan has no such ends. */
cJSON *qt_describe_io(const qt_plan *plan);

/* The model to save, of one that was lowered from the plan. The arena owns it. */
qt_model *qt_expose_codes(qt_arena *arena, const qt_plan *plan, qt_model *lowered);

/* The reverse, for a model that was loaded: it gets the float types of the ends of `reference`. */
qt_status qt_wrap_codes(qt_model *model, const qt_model *reference, qt_error *error);

/* Between floats and what the file of such a model takes or gives under that name. Other tensors
 * are shared as they are. */
qt_status qt_encode_input(const qt_model *model, const char *name, const qt_tensor *floats,
                          qt_tensor *codes, qt_error *error);
qt_status qt_decode_output(const qt_model *model, const char *name, const qt_tensor *codes,
                           qt_tensor *floats, qt_error *error);

#endif
