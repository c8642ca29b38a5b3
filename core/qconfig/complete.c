/* The defaults behind every rule, and the combinations that are refused. */
#include "core/base/checked.h"
#include "core/qconfig/rules.h"

/* The named type, or else `natural`; either in the named width. */
static qt_dtype choose_type(const qt_request *request, qt_dtype natural) {
    qt_dtype dtype = qt_asks(request, QT_ASK_DTYPE) ? request->spec.dtype : natural;
    return qt_asks(request, QT_ASK_BITS) ? qt_with_bits(dtype, request->bits) : dtype;
}

/* The named fields over `defaults`. */
static qt_spec fill(const qt_request *request, qt_spec defaults) {
    defaults.enabled = true;
    defaults.narrow_range = true;
    defaults.group_size = 128;
    defaults.percentile = 99.99;
    defaults.averaging_constant = 0.01;
    defaults.clip_peaks = true;
    qt_request filled = {.spec = defaults};
    qt_request_overlay(&filled, request);
    filled.spec.dtype = defaults.dtype;
    filled.spec.narrow_range &= filled.spec.symmetric;
    return filled.spec;
}

static qt_spec complete_activation(const qt_target *target, const qt_request *request) {
    qt_observer observer = request->spec.observer;
    qt_dtype natural = observer == QT_OBSERVER_DYNAMIC ? QT_UINT8 : target->default_activation_type;
    if (observer == QT_OBSERVER_ABSMAX && qt_type_in(target->activation_types, QT_INT8)) {
        natural = QT_INT8;
    }
    qt_dtype dtype = choose_type(request, natural);
    bool symmetric = observer == QT_OBSERVER_ABSMAX || qt_is_float(dtype) || target->symmetric_only;
    return fill(request, (qt_spec){.dtype = dtype, .symmetric = symmetric});
}

static qt_spec complete_weight(const qt_request *request) {
    /* Symmetric codes of 2 bits would use three of their four levels. */
    bool is_affine = qt_asks(request, QT_ASK_SYMMETRIC)
                         ? !request->spec.symmetric
                         : qt_asks(request, QT_ASK_BITS) && request->bits == 2;
    bool is_groupwise = request->spec.observer == QT_OBSERVER_GROUPWISE;
    qt_dtype dtype = choose_type(request, is_affine ? QT_UINT8 : QT_INT8);
    bool symmetric =
        request->spec.observer == QT_OBSERVER_ABSMAX || qt_traits(dtype)->kind != QT_KIND_UNSIGNED;
    qt_spec spec =
        fill(request, (qt_spec){.dtype = dtype,
                                .symmetric = symmetric,
                                .granularity = is_groupwise ? QT_PER_GROUP : QT_PER_CHANNEL});
    if (is_groupwise && spec.granularity != QT_PER_GROUP) {
        spec.observer = QT_OBSERVER_MINMAX;
    }
    return spec;
}

void qt_complete_settings(const qt_qconfig *qconfig, const qt_settings *settings,
                          qt_spec *activation, qt_spec *weight) {
    *activation = complete_activation(&qconfig->target, &settings->activation);
    *weight = complete_weight(&settings->weight);
    weight->enabled &= !settings->disabled;
    activation->enabled &= weight->enabled;
}

/* One side of a layer under examination. */
typedef struct {
    const qt_qconfig *qconfig;
    const qt_request *request;
    qt_spec spec;
    const char *noun;
    qt_error *error;
} side;

/* The user's own line: that of the field, of the observer that implied it, of the target or
 * of the format. */
static qt_mark blame(const side *s, qt_ask field) {
    const qt_mark *marks = s->request->marks;
    qt_mark suspects[] = {marks[field == QT_ASK_DTYPE ? QT_ASK_BITS : field], marks[field],
                          marks[QT_ASK_OBSERVER], s->qconfig->rules->target,
                          s->qconfig->rules->format};
    for (size_t index = 0; index < QT_LENGTH(suspects); index++) {
        if (suspects[index].file && !suspects[index].is_builtin) {
            return suspects[index];
        }
    }
    return marks[QT_ASK_ENABLED];
}

#define REFUSE(s, field, ...) QT_FAIL_AT((s)->error, blame(s, field), __VA_ARGS__)

static qt_status check_type(const side *s, uint32_t types) {
    if (qt_type_in(types, s->spec.dtype)) {
        return QT_OK;
    }
    QT_SCRATCH(scratch);
    qt_text taken = {.arena = &scratch};
    for (const qt_word *word = qt_dtype_words; word->name; word++) {
        if (qt_type_in(types, (qt_dtype)word->value)) {
            qt_text_print(&taken, "%s%s", taken.length ? ", " : "", word->name);
        }
    }
    qt_status status = REFUSE(s, QT_ASK_DTYPE, "the target %s cannot run %s %s; it takes %s",
                              s->qconfig->target.name, qt_dtype_name(s->spec.dtype), s->noun,
                              taken.length ? taken.data : "none");
    return status;
}

static qt_status check_side(const side *s, uint32_t types) {
    const qt_spec *spec = &s->spec;
    const qt_target *target = &s->qconfig->target;
    QT_TRY(check_type(s, types));
    if (!spec->symmetric && qt_is_float(spec->dtype)) {
        return REFUSE(s, QT_ASK_SYMMETRIC, "float8 has no zero point; set 'symmetric: true'");
    }
    if (!spec->symmetric && target->symmetric_only) {
        return REFUSE(s, QT_ASK_SYMMETRIC,
                      "the target %s needs zero points of 0; set 'symmetric: true' for %s",
                      target->name, s->noun);
    }
    if (spec->reduce_range == QT_REDUCE_ALWAYS && qt_is_float(spec->dtype)) {
        return REFUSE(s, QT_ASK_REDUCE_RANGE, "'reduce_range' is for integers, not float8");
    }
    if (spec->reduce_range == QT_REDUCE_ALWAYS && qt_traits(spec->dtype)->bits == 2) {
        return REFUSE(s, QT_ASK_REDUCE_RANGE, "'reduce_range' would leave codes of 1 bit");
    }
    bool has_range = qt_asks(s->request, QT_ASK_MIN) && qt_asks(s->request, QT_ASK_MAX);
    if (spec->observer == QT_OBSERVER_FIXED && (!has_range || spec->min >= spec->max)) {
        return REFUSE(s, QT_ASK_MAX, "the fixed observer needs a 'min' and a larger 'max'");
    }
    return QT_OK;
}

static qt_status check_dynamic(const side *s) {
    const qt_spec *spec = &s->spec;
    if (!s->qconfig->target.dynamic) {
        return REFUSE(s, QT_ASK_OBSERVER,
                      "the target %s cannot run dynamic quantization; name another observer",
                      s->qconfig->target.name);
    }
    if (spec->dtype != QT_UINT8 || spec->symmetric || spec->reduce_range == QT_REDUCE_ALWAYS) {
        qt_ask other = spec->symmetric ? QT_ASK_SYMMETRIC : QT_ASK_REDUCE_RANGE;
        return REFUSE(s, spec->dtype != QT_UINT8 ? QT_ASK_DTYPE : other,
                      "dynamic activations are always affine uint8 of full range, as ONNX's "
                      "DynamicQuantizeLinear makes them");
    }
    return QT_OK;
}

static qt_status check_activation(const side *s) {
    if (!s->qconfig->target.activation_types && !s->qconfig->target.dynamic) {
        return REFUSE(s, QT_ASK_OBSERVER,
                      "the target %s takes quantized weights alone; extend w4g128 or w8, or write "
                      "'activation: null'",
                      s->qconfig->target.name);
    }
    if (s->spec.observer == QT_OBSERVER_GROUPWISE) {
        return REFUSE(s, QT_ASK_OBSERVER, "the groupwise observer is for weights, not activations");
    }
    if (s->spec.granularity != QT_PER_TENSOR) {
        return REFUSE(s, QT_ASK_GRANULARITY, "activations are quantized per_tensor, not %s",
                      qt_granularity_name(s->spec.granularity));
    }
    if (s->spec.observer == QT_OBSERVER_DYNAMIC) {
        return check_dynamic(s);
    }
    return check_side(s, s->qconfig->target.activation_types);
}

static bool is_plain_8_bit(const qt_spec *spec) {
    return (spec->dtype == QT_INT8 || spec->dtype == QT_UINT8) && spec->granularity != QT_PER_GROUP;
}

/* For the operators that take integers themselves, which `user` stands for. */
static qt_status check_8_bit(const side *s, const char *user) {
    bool is_grouped = s->spec.granularity == QT_PER_GROUP;
    if (is_plain_8_bit(&s->spec)) {
        return QT_OK;
    }
    return REFUSE(s, is_grouped ? QT_ASK_GRANULARITY : QT_ASK_DTYPE,
                  "%s needs int8 or uint8 without groups, but the %s are %s%s", user, s->noun,
                  qt_dtype_name(s->spec.dtype), is_grouped ? " in groups" : "");
}

static qt_status check_block_size(const side *s, bool is_alone) {
    const qt_numbers *sizes = &s->qconfig->target.block_sizes;
    bool is_grouped = s->spec.granularity == QT_PER_GROUP;
    bool is_taken = !sizes->count || (!is_alone && !is_grouped);
    QT_SCRATCH(scratch);
    qt_strings taken = {0};
    for (int index = 0; index < sizes->count; index++) {
        is_taken |= is_alone && is_grouped && sizes->items[index] == (double)s->spec.group_size;
        QT_PUSH(&scratch, taken, qt_format(&scratch, "%g", sizes->items[index]));
    }
    return is_taken ? QT_OK
                    : REFUSE(s, is_grouped ? QT_ASK_GROUP_SIZE : QT_ASK_GRANULARITY,
                             "the target %s takes weights beside float activations in groups of "
                             "%s, and no others in groups",
                             s->qconfig->target.name, qt_join(&scratch, &taken, " or "));
}

static qt_status check_weight(const side *s, const side *activation) {
    const qt_target *target = &s->qconfig->target;
    if (s->spec.observer == QT_OBSERVER_DYNAMIC) {
        return REFUSE(s, QT_ASK_OBSERVER,
                      "weights do not change at run time; write 'activation: dynamic'");
    }
    if (s->spec.granularity == QT_PER_GROUP && !target->blocks) {
        return REFUSE(s, QT_ASK_GRANULARITY,
                      "the target %s cannot run weights in groups; use per_channel", target->name);
    }
    if (!activation->spec.enabled) {
        QT_TRY(check_side(s, target->weight_only_types));
        if (qt_traits(s->spec.dtype)->bits == 2 && s->spec.granularity != QT_PER_GROUP) {
            return REFUSE(s, QT_ASK_DTYPE, "weights of 2 bits need groups; give a 'group_size'");
        }
        return check_block_size(s, true);
    }
    QT_TRY(check_side(s, target->weight_types));
    QT_TRY(check_block_size(s, false));
    if (activation->spec.observer == QT_OBSERVER_DYNAMIC) {
        return check_8_bit(s, "dynamic quantization");
    }
    if (qt_is_float(s->spec.dtype) != qt_is_float(activation->spec.dtype)) {
        return REFUSE(qt_is_float(s->spec.dtype) ? s : activation, QT_ASK_DTYPE,
                      "float8 must be on both sides of a layer, but %s meets %s weights",
                      qt_dtype_name(activation->spec.dtype), qt_dtype_name(s->spec.dtype));
    }
    if (s->qconfig->format == QT_FORMAT_QOPERATOR) {
        const char *user = "'format: qoperator'";
        QT_TRY(check_8_bit(activation, user));
        return check_8_bit(s, user);
    }
    return QT_OK;
}

qt_status qt_check_settings(const qt_qconfig *qconfig, const qt_settings *settings, bool is_layer,
                            qt_error *error) {
    side activation = {qconfig, &settings->activation, .noun = "activations", .error = error};
    side weight = {qconfig, &settings->weight, .error = error};
    qt_complete_settings(qconfig, settings, &activation.spec, &weight.spec);
    weight.noun = activation.spec.enabled ? "weights" : "weights beside float activations";
    if (activation.spec.enabled) {
        QT_TRY(check_activation(&activation));
    }
    return is_layer && weight.spec.enabled ? check_weight(&weight, &activation) : QT_OK;
}
