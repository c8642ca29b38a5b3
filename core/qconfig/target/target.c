#include "core/qconfig/target/target.h"

#include "core/ops/registry.h"
#include "core/qconfig/request.h"
#include "core/qconfig/sections.h"
#include "core/qconfig/source.h"
#include "core/qconfig/target/costs.h"
#include "core/qconfig/target/releases.h"

static const qt_word placements[] = {
    {"regions", QT_PLACE_REGIONS},
    {"inputs", QT_PLACE_INPUTS},
    {"everywhere", QT_PLACE_EVERYWHERE},
    {0},
};

static qt_status read_named(const qt_reader *parent, const qt_key *key, const qt_yaml *node,
                            void *field);

static const qt_kind extends_kind = {read_named, NULL, "\"type\": \"string\""};

#define TYPES(member, help)                                                                        \
    { #member, &qt_set_kind, QT_FIELD(qt_target, member), help, .words = qt_dtype_words }
#define OPERATORS(member, help)                                                                    \
    { #member, &qt_texts_kind, QT_FIELD(qt_target, member), help }
#define FLAG(member, help)                                                                         \
    { #member, &qt_flag_kind, QT_FIELD(qt_target, member), help }

const qt_key qt_target_keys[] = {
    {"extends", &extends_kind, .help = "The target or file that this one changes."},
    {"name", &qt_text_kind, QT_FIELD(qt_target, name), "Its name in messages."},
    {"placement", &qt_choice_kind, QT_FIELD(qt_target, placement), "Where Q/DQ pairs go.",
     .words = placements},
    {"default_activation_type", &qt_choice_kind, QT_FIELD(qt_target, default_activation_type),
     "The type of activations where no rule names one.", .words = qt_dtype_words},
    {"attention_activation_type", &qt_choice_kind, QT_FIELD(qt_target, attention_activation_type),
     "Likewise from the first normalization or attention of a transformer on.",
     .words = qt_dtype_words},
    TYPES(activation_types, "The types that static activations may have."),
    TYPES(weight_types, "The types that weights may have beside quantized activations."),
    TYPES(weight_only_types, "The types that weights may have beside float activations."),
    TYPES(kernel_activation_types, "The activation types that get an integer kernel."),
    TYPES(kernel_weight_types, "The weight types that get an integer kernel."),
    OPERATORS(kernel_layers, "Layer operators that have an integer kernel."),
    OPERATORS(ungrouped_layers, "Those whose kernel takes no groups of channels."),
    OPERATORS(needs_output, "Those whose kernel needs a quantized output."),
    OPERATORS(any_scale_ops, "Operators that run on integers whatever their scales."),
    OPERATORS(same_scale_ops, "Operators that run on integers if input and output share scales."),
    OPERATORS(weight_only_layers, "If only some layer operators may have quantized weights alone."),
    OPERATORS(operators, "If its device runs only some operators, and the CPU the rest."),
    OPERATORS(wide_operators, "Operators that take uint16 where no rule names a type."),
    OPERATORS(rewrites, "Operators that prepare puts in the form that it takes."),
    FLAG(uniform_types, "A layer's output has the type of its input."),
    FLAG(per_tensor_grouped_transpose, "A ConvTranspose with groups takes one weight scale."),
    FLAG(per_tensor_left_weights, "A weight on the left of a product takes one scale."),
    FLAG(left_weights_in_float, "It computes a product with a weight on the left in float."),
    FLAG(misreads_transposed_conv,
         "A weights-only 1 x 1 Conv before a Transpose must stay in float."),
    FLAG(convolutions_need_sizes, "Static convolutions may be wrong if an input's sides are open."),
    FLAG(signed_wide_products, "Of two computed 16-bit factors, the right one is symmetric int16."),
    FLAG(half_scales, "A float16 model gets float16 scales, and no Casts."),
    FLAG(symmetric_only, "Zero points must be 0."),
    FLAG(saturates, "Pairs of uint8 x int8 products are summed in 16 bits."),
    FLAG(integer_bias, "Biases are stored as int32."),
    FLAG(quantizes_float_layers, "It would quantize a float layer between a DQ and a Q."),
    FLAG(per_tensor_matmul, "MatMul weights cannot have a scale for each channel."),
    FLAG(fixed_output_scales, "16-bit Sigmoid and Tanh have set scales."),
    FLAG(static_shapes, "Input shapes must be fixed."),
    FLAG(dynamic, "It runs DynamicQuantizeLinear and MatMulInteger."),
    FLAG(blocks, "It runs blocked DequantizeLinear."),
    FLAG(dynamic_in_float, "It computes a MatMulInteger in float."),
    FLAG(whole_blocks, "A block must divide its axis."),
    {"block_sizes", &qt_numbers_kind, QT_FIELD(qt_target, block_sizes),
     "If weights alone need blocks of these sizes, and no others may have blocks.", NULL, 2, 65536,
     QT_MAX_RANK},
    FLAG(qoperator, "It runs the QLinear operators."),
    FLAG(folds_constants, "It turns weights behind Cast and Mul to float once, when it loads."),
    FLAG(microsoft_ops, "It runs MatMulNBits and other com.microsoft operators."),
    FLAG(quantized_cache, "Its GroupQueryAttention takes a key-value cache in int8."),
    FLAG(nbits_4_only, "Its MatMulNBits takes 4-bit weights alone."),
    {"min_range", &qt_number_kind, QT_FIELD(qt_target, min_range),
     "The narrowest range of an activation.", NULL, 0, 1},
    {"newest_opset", &qt_integer_kind, QT_FIELD(qt_target, newest_opset),
     "A model of a newer opset is lowered to this one.", NULL, QT_LOWEST_NEWEST_OPSET,
     QT_NEWEST_OPSET},
    {"newest_ir_version", &qt_integer_kind, QT_FIELD(qt_target, newest_ir_version),
     "Likewise for the IR version.", NULL, 3, QT_NEWEST_IR_VERSION},
    {"releases", &qt_releases_kind, QT_FIELD(qt_target, releases),
     "The limits of its older versions, oldest first, for runtime_version."},
    FLAG(int8_opset_20, "A model with int8 activations is written in opset 20 where it can be."),
    OPERATORS(opset_21_ops, "Operators that have no kernel past opset 21."),
    {"costs", &qt_section_kind, QT_FIELD(qt_target, costs),
     "The nanoseconds of each term of the cost model, by class of CPU.", .keys = qt_costs_keys},
    {0},
};

static qt_status read_mapping(const qt_reader *reader, const char *name, const qt_yaml *map,
                              qt_target *target) {
    *target = (qt_target){.name = name,
                          .default_activation_type = QT_UINT8,
                          .newest_opset = QT_NEWEST_OPSET,
                          .newest_ir_version = QT_NEWEST_IR_VERSION};
    QT_TRY(qt_read_keys(reader, qt_target_keys, map, target, NULL));
    if (!qt_find_value(reader->arena, map, &(qt_key){"name"})) {
        target->name = name;
    }
    return QT_OK;
}

static qt_status read_named(const qt_reader *parent, const qt_key *key, const qt_yaml *node,
                            void *field) {
    QT_TRY(qt_expect(parent, key, node, QT_YAML_SCALAR, "the name of a target, or a file"));
    qt_reader reader;
    const qt_yaml *root = NULL;
    QT_TRY(qt_open_source(parent, qt_targets, node, &reader, &root));
    return read_mapping(&reader, reader.name, root, field);
}

static qt_status read_target(const qt_reader *reader, const qt_key *key, const qt_yaml *node,
                             void *field) {
    if (node->type != QT_YAML_MAP && !reader->is_stored) {
        return read_named(reader, key, node, field);
    }
    QT_TRY(qt_expect(reader, key, node, QT_YAML_MAP, "a mapping"));
    return read_mapping(reader, "custom", node, field);
}

const qt_kind qt_target_kind = {read_target, qt_write_section, "\"type\": [\"string\", \"object\"]",
                                qt_describe_section};
