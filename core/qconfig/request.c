#include "core/qconfig/request.h"

#include "core/base/checked.h"
#include "core/base/log.h"

static const qt_word observers[] = {
    {"minmax", QT_OBSERVER_MINMAX, "MinMaxObserver PerChannelMinMaxObserver"},
    {"absmax", QT_OBSERVER_ABSMAX,
     "AbsmaxObserver AbsMaxChannelWiseWeightObserver channel_wise_abs_max"},
    {"moving_average", QT_OBSERVER_MOVING_AVERAGE,
     "MovingAverageMinMaxObserver MovingAveragePerChannelMinMaxObserver"},
    {"percentile", QT_OBSERVER_PERCENTILE, "PercentileObserver"},
    {"histogram", QT_OBSERVER_HISTOGRAM, "HistogramObserver"},
    {"entropy", QT_OBSERVER_ENTROPY, "kl KLObserver"},
    {"mse", QT_OBSERVER_MSE, "MSEObserver"},
    {"fixed", QT_OBSERVER_FIXED},
    {"dynamic", QT_OBSERVER_DYNAMIC},
    {"groupwise", QT_OBSERVER_GROUPWISE, "GroupWiseWeightObserver"},
    {0},
};

const qt_word qt_dtype_words[] = {
    {"uint8", QT_UINT8, "quint8"},
    {"int8", QT_INT8, "qint8"},
    {"uint4", QT_UINT4, "quint4 quint4x2"},
    {"int4", QT_INT4, "qint4"},
    {"uint2", QT_UINT2, "quint2x4"},
    {"int2", QT_INT2},
    {"uint16", QT_UINT16, "quint16"},
    {"int16", QT_INT16, "qint16"},
    {"float8e4m3fn", QT_FLOAT8E4M3FN, "float8 fp8 float8_e4m3 e4m3"},
    {"float8e5m2", QT_FLOAT8E5M2, "e5m2"},
    {0},
};

static const qt_word granularities[] = {
    {"per_tensor", QT_PER_TENSOR, "tensor"},
    {"per_channel", QT_PER_CHANNEL, "channel per_axis"},
    {"per_group", QT_PER_GROUP, "group per_block"},
    {0},
};

static const qt_word reductions[] = {
    {"auto", QT_REDUCE_IF_NEEDED},
    {"true", QT_REDUCE_ALWAYS, "yes on"},
    {"false", QT_REDUCE_NEVER, "no off"},
    {0},
};

enum {
    SYMMETRIC = 8 /* added to a granularity */
};

static const qt_word qschemes[] = {
    {"per_tensor_affine", QT_PER_TENSOR},
    {"per_tensor_symmetric", QT_PER_TENSOR + SYMMETRIC},
    {"per_channel_affine", QT_PER_CHANNEL},
    {"per_channel_symmetric", QT_PER_CHANNEL + SYMMETRIC},
    {0},
};

#define SPEC(member) QT_FIELD(qt_request, spec.member)

static const qt_key keys[QT_ASK_COUNT + 1] = {
    [QT_ASK_ENABLED] = {"enabled", &qt_flag_kind, SPEC(enabled),
                        "false is like null, but keeps the other fields for stronger rules."},
    [QT_ASK_OBSERVER] = {"observer", &qt_choice_kind, SPEC(observer), "How the range is chosen.",
                         .words = observers},
    [QT_ASK_DTYPE] = {"dtype", &qt_choice_kind, SPEC(dtype), "The type of the codes.",
                      .words = qt_dtype_words},
    [QT_ASK_BITS] = {"bits", &qt_integer_kind, QT_FIELD(qt_request, bits),
                     "2, 4, 8 or 16: the width of the type, which keeps its sign.",
                     "quant_bits bit_length num_bits", 1, 32},
    [QT_ASK_SYMMETRIC] = {"symmetric", &qt_flag_kind, SPEC(symmetric),
                          "Zero lies at the middle code."},
    [QT_ASK_NARROW_RANGE] = {"narrow_range", &qt_flag_kind, SPEC(narrow_range),
                             "Symmetric codes leave out the lowest: absmax / 127, not / 127.5."},
    [QT_ASK_REDUCE_RANGE] = {"reduce_range", &qt_choice_kind, SPEC(reduce_range),
                             "Give up one bit. auto does so for weights whose kernel saturates.",
                             .words = reductions},
    [QT_ASK_GRANULARITY] = {"granularity", &qt_choice_kind, SPEC(granularity),
                            "What shares a scale.", .words = granularities},
    [QT_ASK_QSCHEME] = {"qscheme", &qt_choice_kind, QT_FIELD(qt_request, qscheme),
                        "PyTorch's word for granularity and symmetric.", .words = qschemes},
    [QT_ASK_GROUP_SIZE] = {"group_size", &qt_integer_kind, SPEC(group_size),
                           "Weights in a group: a power of two.", "block_size", 16, 256},
    [QT_ASK_PERCENTILE] = {"percentile", &qt_number_kind, SPEC(percentile),
                           "The share of values that the percentile observer keeps.", NULL, 50,
                           100},
    [QT_ASK_AVERAGING_CONSTANT] = {"averaging_constant", &qt_number_kind, SPEC(averaging_constant),
                                   "How far each feed moves the moving average.", NULL, 1e-6, 1},
    [QT_ASK_CLIP_PEAKS] =
        {"clip_peaks", &qt_flag_kind, SPEC(clip_peaks),
         "false keeps the histogram observer from clipping what the outputs need.", "clip_gelu"},
    [QT_ASK_MIN] = {"min", &qt_number_kind, SPEC(min), "The fixed observer's lower end.", NULL,
                    -1e38, 1e38},
    [QT_ASK_MAX] = {"max", &qt_number_kind, SPEC(max), "The fixed observer's upper end.", NULL,
                    -1e38, 1e38},
};

static const struct {
    qt_ask field;
    qt_observer observer;
} options[] = {
    {QT_ASK_PERCENTILE, QT_OBSERVER_PERCENTILE},
    {QT_ASK_AVERAGING_CONSTANT, QT_OBSERVER_MOVING_AVERAGE},
    {QT_ASK_CLIP_PEAKS, QT_OBSERVER_HISTOGRAM},
    {QT_ASK_MIN, QT_OBSERVER_FIXED},
    {QT_ASK_MAX, QT_OBSERVER_FIXED},
};

/* The fields on which an observer has its own view, as bits. */
static const unsigned settled_by[QT_OBSERVER_COUNT] = {
    [QT_OBSERVER_ABSMAX] = 1U << QT_ASK_SYMMETRIC,
    [QT_OBSERVER_GROUPWISE] = 1U << QT_ASK_GRANULARITY,
    [QT_OBSERVER_DYNAMIC] =
        1U << QT_ASK_DTYPE | 1U << QT_ASK_BITS | 1U << QT_ASK_SYMMETRIC | 1U << QT_ASK_REDUCE_RANGE,
};

const char *qt_observer_name(qt_observer observer) {
    return qt_word_name(observers, (int)observer);
}

const char *qt_granularity_name(qt_granularity granularity) {
    return qt_word_name(granularities, (int)granularity);
}

qt_dtype qt_with_bits(qt_dtype dtype, int64_t bits) {
    bool is_unsigned = qt_traits(dtype)->kind == QT_KIND_UNSIGNED;
    if (qt_traits(dtype)->bits == bits) {
        return dtype;
    }
    if (bits == 2) {
        return is_unsigned ? QT_UINT2 : QT_INT2;
    }
    if (bits == 4) {
        return is_unsigned ? QT_UINT4 : QT_INT4;
    }
    if (bits == 8) {
        return is_unsigned ? QT_UINT8 : QT_INT8;
    }
    return is_unsigned ? QT_UINT16 : QT_INT16;
}

void qt_request_overlay(qt_request *request, const qt_request *stronger) {
    unsigned stale = qt_asks(stronger, QT_ASK_OBSERVER) ? settled_by[stronger->spec.observer] : 0;
    stale |= qt_asks(stronger, QT_ASK_DTYPE) ? 1U << QT_ASK_BITS : 0;
    for (qt_ask field = 0; field < QT_ASK_COUNT; field++) {
        size_t offset = keys[field].offset;
        if (qt_asks(stronger, field)) {
            memcpy((char *)request + offset, (const char *)stronger + offset, keys[field].size);
            request->marks[field] = stronger->marks[field];
        } else if (stale >> field & 1) {
            request->marks[field] = (qt_mark){0};
        }
    }
}

/* Whether `field` is still open. If so, it now counts as named at `mark`. */
static bool implies(qt_request *request, qt_ask field, qt_mark mark) {
    if (!mark.file || qt_asks(request, field)) {
        return false;
    }
    request->marks[field] = mark;
    return true;
}

static qt_status expand_qscheme(const qt_reader *reader, qt_request *request) {
    qt_spec *spec = &request->spec;
    qt_mark mark = request->marks[QT_ASK_QSCHEME];
    request->marks[QT_ASK_QSCHEME] = (qt_mark){0};
    qt_granularity granularity = request->qscheme % SYMMETRIC;
    bool symmetric = request->qscheme >= SYMMETRIC;
    if (implies(request, QT_ASK_GRANULARITY, mark)) {
        spec->granularity = granularity;
    }
    if (implies(request, QT_ASK_SYMMETRIC, mark)) {
        spec->symmetric = symmetric;
    }
    if (mark.file && (spec->granularity != granularity || spec->symmetric != symmetric)) {
        return QT_FAIL_AT(reader->error, mark,
                          "qscheme contradicts 'granularity' or 'symmetric'; give one of them");
    }
    return QT_OK;
}

static void warn_unused(const qt_reader *reader, const qt_request *request, qt_ask field,
                        const char *setting) {
    qt_warn("%s: '%s' has no effect beside %s", qt_mark_text(reader->arena, request->marks[field]),
            keys[field].name, setting);
}

/* An option names the observer or granularity that it belongs to, so that none is lost. */
static void imply_by_options(const qt_reader *reader, qt_request *request) {
    qt_spec *spec = &request->spec;
    for (size_t index = 0; index < QT_LENGTH(options); index++) {
        qt_ask field = options[index].field;
        if (implies(request, QT_ASK_OBSERVER, request->marks[field])) {
            spec->observer = options[index].observer;
        } else if (qt_asks(request, field) && spec->observer != options[index].observer) {
            warn_unused(reader, request, field, qt_observer_name(spec->observer));
        }
    }
    if (implies(request, QT_ASK_GRANULARITY, request->marks[QT_ASK_GROUP_SIZE])) {
        spec->granularity = QT_PER_GROUP;
    } else if (qt_asks(request, QT_ASK_GROUP_SIZE) && spec->granularity != QT_PER_GROUP) {
        warn_unused(reader, request, QT_ASK_GROUP_SIZE, qt_granularity_name(spec->granularity));
    }
}

static qt_status check_widths(const qt_reader *reader, const qt_request *request) {
    int bits = (int)request->bits;
    int64_t group = request->spec.group_size;
    qt_dtype dtype = request->spec.dtype;
    if (bits && bits != 2 && bits != 4 && bits != 8 && bits != 16) {
        return QT_FAIL_AT(reader->error, request->marks[QT_ASK_BITS],
                          "'bits' takes 2, 4, 8 or 16, not %d%s", bits,
                          bits == 7 ? "; 'reduce_range: true' gives 7" : "");
    }
    if (bits && dtype && qt_traits(dtype)->bits != bits && !reader->is_stored) {
        return QT_FAIL_AT(reader->error, request->marks[QT_ASK_BITS],
                          "%s does not have %d bits; give 'dtype' or 'bits'", qt_dtype_name(dtype),
                          bits);
    }
    if (group & (group - 1)) {
        return QT_FAIL_AT(reader->error, request->marks[QT_ASK_GROUP_SIZE],
                          "'group_size' takes 16, 32, 64, 128 or 256, not %d", (int)group);
    }
    return QT_OK;
}

static qt_status read_request(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                              void *field) {
    qt_request *request = field;
    const qt_key *observer_key = &keys[QT_ASK_OBSERVER];
    const qt_yaml *observer = qt_find_value(reader->arena, node, observer_key);
    if (node->type == QT_YAML_SCALAR) {
        observer = node;
        request->marks[QT_ASK_OBSERVER] = node->mark;
        QT_TRY(qt_choice_kind.read(reader, observer_key, node, &request->spec.observer));
    } else if (node->type != QT_YAML_NULL) {
        QT_TRY(qt_expect(reader, key, node, QT_YAML_MAP, "an observer, a mapping or null"));
        QT_TRY(qt_read_keys(reader, keys, node, request, request->marks));
    }
    if (implies(request, QT_ASK_ENABLED, node->mark)) {
        request->spec.enabled = node->type != QT_YAML_NULL;
    }
    QT_TRY(expand_qscheme(reader, request));
    if (observer && strcasestr(observer->text, "channel") &&
        implies(request, QT_ASK_GRANULARITY, observer->mark)) {
        request->spec.granularity = QT_PER_CHANNEL;
    }
    if (!reader->is_stored) {
        imply_by_options(reader, request);
    }
    return check_widths(reader, request);
}

static void write_request(qt_text *out, const qt_key *key, const void *field) {
    (void)key;
    qt_request request = *(const qt_request *)field;
    bool names_more = false;
    for (qt_ask ask = QT_ASK_ENABLED + 1; ask < QT_ASK_COUNT; ask++) {
        names_more |= qt_asks(&request, ask);
    }
    if (request.spec.enabled) {
        request.marks[QT_ASK_ENABLED] = (qt_mark){0}; /* a mapping implies it */
    } else if (!names_more) {
        qt_text_print(out, "null");
        return;
    }
    if (qt_asks(&request, QT_ASK_DTYPE) && qt_asks(&request, QT_ASK_BITS)) {
        request.spec.dtype = qt_with_bits(request.spec.dtype, request.bits); /* from two files */
    }
    qt_write_keys(out, keys, &request, request.marks);
}

const qt_kind qt_request_kind = {read_request, write_request, "\"$ref\": \"#/$defs/spec\""};

void qt_describe_request(qt_arena *arena, cJSON *schema) {
    cJSON *choices = cJSON_AddArrayToObject(schema, "anyOf");
    qt_describe_choice(choices, "null");
    qt_describe_words(arena, qt_describe_choice(choices, "string"), &keys[QT_ASK_OBSERVER]);
    qt_describe_keys(arena, qt_describe_choice(choices, "object"), keys);
}
