#include "core/report/fields.h"

#include <math.h>

#define LAYER(member, kind) #member, QT_FIELD_##kind, offsetof(qt_layer_row, member)
#define OUTPUT(member, kind) #member, QT_FIELD_##kind, offsetof(qt_output_row, member)
#define CONSTANT(member, kind) #member, QT_FIELD_##kind, offsetof(qt_constant_row, member)
#define GATE(member, kind) #member, QT_FIELD_##kind, offsetof(qt_gate_result, member)
#define CHANGE(member, kind) #member, QT_FIELD_##kind, offsetof(qt_change, member)

const qt_field qt_layer_fields[] = {
    {LAYER(name, TEXT)},
    {LAYER(module, TEXT)},
    {LAYER(op_type, TEXT)},
    {LAYER(rule, TEXT)},
    {LAYER(status, TEXT)},
    {LAYER(reason, TEXT)},
    {LAYER(weight.dtype, TEXT)},
    {LAYER(weight.observer, TEXT)},
    {LAYER(weight.granularity, TEXT)},
    {LAYER(weight.sqnr_db, DECIBELS)},
    {LAYER(activation.dtype, TEXT)},
    {LAYER(activation.observer, TEXT)},
    {LAYER(activation.min, NUMBER)},
    {LAYER(activation.max, NUMBER)},
    {LAYER(activation.scale, NUMBER)},
    {LAYER(activation.zero_point, NUMBER)},
    {LAYER(activation.seen_min, NUMBER)},
    {LAYER(activation.seen_max, NUMBER)},
    {LAYER(activation.clipped_share, SHARE)},
    {LAYER(activation.channel_imbalance, SHARE)},
    {LAYER(sqnr_db, DECIBELS)},
    {LAYER(own_sqnr_db, DECIBELS)},
    {LAYER(error_share, SHARE)},
    {LAYER(error_share_is_estimated, FLAG)},
    {LAYER(error_rank, COUNT)},
    {LAYER(parameters, COUNT)},
    {LAYER(float_bytes, COUNT)},
    {LAYER(bytes, COUNT)},
    {LAYER(bytes_share, SHARE)},
    {LAYER(multiply_adds, COUNT)},
    {LAYER(multiply_adds_share, SHARE)},
    {LAYER(has_integer_kernel, FLAG)},
    {LAYER(kernel_reason, TEXT)},
    {NULL},
};

const qt_field qt_output_fields[] = {
    {OUTPUT(name, TEXT)},
    {OUTPUT(kind, TEXT)},
    {OUTPUT(kind_reason, TEXT)},
    {OUTPUT(kind_qconfig, TEXT)},
    {OUTPUT(measure, TEXT)},
    {OUTPUT(fidelity, NUMBER)},
    {OUTPUT(fidelity_low, SHARE)},
    {OUTPUT(fidelity_high, SHARE)},
    {OUTPUT(min_fidelity, SHARE)},
    {OUTPUT(agreement, SHARE)},
    {OUTPUT(kl_divergence, SHARE)},
    {OUTPUT(perplexity, SHARE)},
    {OUTPUT(float_perplexity, SHARE)},
    {OUTPUT(detections, COUNT)},
    {OUTPUT(recall, SHARE)},
    {OUTPUT(score_error, SHARE)},
    {OUTPUT(log_mel_db, DECIBELS)},
    {OUTPUT(sqnr_db, DECIBELS)},
    {OUTPUT(cosine, NUMBER)},
    {OUTPUT(max_error, NUMBER)},
    {OUTPUT(top1_agreement, SHARE)},
    {OUTPUT(equal_share, SHARE)},
    {OUTPUT(problem, TEXT)},
    {NULL},
};

const qt_field qt_constant_fields[] = {
    {CONSTANT(name, TEXT)},
    {CONSTANT(bytes, COUNT)},
    {CONSTANT(reason, TEXT)},
    {NULL},
};

const qt_field qt_gate_fields[] = {
    {GATE(gate, TEXT)},
    {GATE(subject, TEXT)},
    {GATE(limit, NUMBER)},
    {GATE(value, NUMBER)},
    {GATE(passed, FLAG)},
    {GATE(message, TEXT)},
    {NULL},
};

const qt_field qt_change_fields[] = {{CHANGE(layer, TEXT)}, {CHANGE(message, TEXT)}, {NULL}};

const char *qt_number_text(qt_arena *arena, qt_field_kind kind, double number) {
    if (!isfinite(number)) {
        return NULL;
    }
    number += 0.0; /* no minus zero, whose presence could depend on the order of batches */
    if (kind == QT_FIELD_FLAG) {
        return number != 0 ? "true" : "false";
    }
    if (kind == QT_FIELD_COUNT || (number == floor(number) && fabs(number) < 1e15)) {
        return qt_format(arena, "%.0f", number);
    }
    return kind == QT_FIELD_DECIBELS
               ? qt_format(arena, "%.2f", number)
               : qt_format(arena, "%.*g", kind == QT_FIELD_SHARE ? 6 : 9, number);
}

const char *qt_field_value(qt_arena *arena, const qt_field *field, const void *row) {
    const void *member = (const char *)row + field->offset;
    return field->kind == QT_FIELD_TEXT
               ? *(const char *const *)member
               : qt_number_text(arena, field->kind, *(const double *)member);
}
