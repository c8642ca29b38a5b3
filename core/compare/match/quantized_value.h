/* Reading a quantized graph: which values hold codes, and what those stand for. It knows the
 * operators that qtool and ONNX Runtime's quantizers write. */
#ifndef QT_COMPARE_MATCH_QUANTIZED_VALUE_H
#define QT_COMPARE_MATCH_QUANTIZED_VALUE_H

#include "core/graph/graph.h"
#include "core/kernels/quantize.h"

/* A value and the meaning of its elements. The arena that it was found with owns the encoding. */
typedef struct {
    qt_value *value;      /* NULL if there is no such place */
    qt_encoding encoding; /* without scales if the value holds the numbers themselves */
} qt_quantized_value;

static inline bool qt_quantized_value_has_codes(const qt_quantized_value *quantized) {
    return quantized->encoding.scales.dtype != QT_UNDEFINED;
}

/* NAN unless the whole value has a single one. */
double qt_quantized_value_scale(const qt_quantized_value *quantized);
double qt_quantized_value_zero_point(const qt_quantized_value *quantized);

/* The numbers that a tensor of the value stands for. The caller releases them. */
qt_status qt_quantized_value_read(const qt_quantized_value *quantized, const qt_tensor *tensor,
                                  qt_tensor *numbers, qt_error *error);

/* Codes under a scale and an optional zero point, which must be constants. `axis` matters only if
 * there are several scales. Empty if they do not fit together. */
qt_quantized_value qt_quantized_value_of(qt_arena *arena, qt_value *codes, const qt_value *scale,
                                         const qt_value *zero_point, int64_t axis, int64_t block);

/* The codes that a value is, or was dequantized from; else empty. */
qt_quantized_value qt_codes_behind(qt_arena *arena, qt_value *value);
/* The stored codes that this Mul scales, after a Cast and perhaps a Sub; else empty. */
qt_quantized_value qt_codes_unpacked(qt_arena *arena, const qt_node *scaling);
/* The codes that a value is quantized to next; else empty. */
qt_quantized_value qt_codes_ahead(qt_arena *arena, const qt_value *value);

#endif
