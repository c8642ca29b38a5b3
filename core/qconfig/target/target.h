/* What a runtime needs from a quantized graph: a file in configs/targets/. */
#ifndef QT_QCONFIG_TARGET_TARGET_H
#define QT_QCONFIG_TARGET_TARGET_H

#include "core/base/text.h"
#include "core/data/options.h"
#include "core/tensor/dtype.h"

typedef enum {
    QT_PLACE_REGIONS, /* layers' inputs, and outputs and operators between them where it pays */
    QT_PLACE_INPUTS,  /* layers' inputs and residual branches; never an output for its own sake */
    QT_PLACE_EVERYWHERE, /* every operator */
} qt_placement;

typedef enum {
    QT_CPU_ANY,
    QT_CPU_AVX2,
    QT_CPU_VNNI,
    QT_CPU_ARM,
    QT_CPU_COUNT,
} qt_cpu;

enum {
    QT_LOWEST_NEWEST_OPSET = 21,  /* the newest that a plan may need */
    QT_LOWEST_RELEASE_OPSET = 20, /* the oldest that a model can be lowered to */
    QT_NEWEST_IR_VERSION = 14,
};

/* What one version of a runtime can load. */
typedef struct {
    const char *version; /* NULL for the newest */
    int64_t newest_opset;
    int64_t newest_ir_version;
    bool nbits_4_only;    /* MatMulNBits takes no 8-bit weights */
    bool no_block_gather; /* it lacks GatherBlockQuantized */
    bool no_quantized_cache;
} qt_release;
typedef QT_VEC(qt_release) qt_releases;

/* Sets of types hold bit 1 << dtype. */
typedef struct {
    const char *name;
    qt_placement placement;
    qt_dtype default_activation_type;   /* where no rule names one */
    qt_dtype attention_activation_type; /* likewise in a transformer, unless it is undefined */
    uint32_t activation_types;
    uint32_t weight_types; /* beside static activations */
    uint32_t weight_only_types;
    uint32_t kernel_activation_types; /* those that get an integer kernel; others run in float */
    uint32_t kernel_weight_types;
    qt_strings kernel_layers;          /* layer operators that have an integer kernel */
    qt_strings ungrouped_layers;       /* those of them whose kernel takes no groups of channels */
    qt_strings needs_output;           /* those of them whose kernel needs a quantized output */
    qt_strings any_scale_ops;          /* run on integers whatever their scales */
    qt_strings same_scale_ops;         /* run on integers if input and output share scales */
    qt_strings weight_only_layers;     /* that may have quantized weights alone; empty for all */
    qt_strings operators;              /* that its device runs; empty for all */
    qt_strings wide_operators;         /* take uint16 where no rule names a type */
    qt_strings rewrites;               /* see qt_rewrite_operator */
    bool uniform_types;                /* a layer's output has the type of its input */
    bool per_tensor_grouped_transpose; /* one weight scale for a ConvTranspose with groups */
    bool per_tensor_left_weights;      /* one scale for a weight on the left of a product */
    bool left_weights_in_float;        /* its kernels take none there */
    bool misreads_transposed_conv; /* a 1 x 1 Conv of quantized weights alone, before a Transpose */
    bool convolutions_need_sizes;  /* static ones may be wrong if the input's sides are open */
    bool signed_wide_products;     /* the right one of two 16-bit factors is symmetric int16 */
    bool half_scales;              /* a float16 model keeps to float16 throughout */
    bool symmetric_only;           /* zero points must be 0 */
    bool saturates;                /* uint8 x int8 products are summed in pairs in 16 bits */
    bool integer_bias;
    bool quantizes_float_layers; /* it would quantize a float layer between a DQ and a Q */
    bool per_tensor_matmul;      /* MatMul weights cannot have a scale for each channel */
    bool fixed_output_scales;    /* 16-bit Sigmoid and Tanh have set scales */
    bool static_shapes;
    bool dynamic;           /* DynamicQuantizeLinear and MatMulInteger */
    bool blocks;            /* blocked DequantizeLinear */
    bool dynamic_in_float;  /* it computes a MatMulInteger in float */
    bool whole_blocks;      /* a block must divide its axis */
    qt_numbers block_sizes; /* if any: weights alone need such blocks, and no others have blocks */
    bool qoperator;
    bool folds_constants; /* it computes what depends on stored values alone when it loads */
    bool microsoft_ops;   /* MatMulNBits, GatherBlockQuantized, DynamicQuantizeLSTM */
    bool nbits_4_only;
    bool quantized_cache; /* its GroupQueryAttention takes one in int8 */
    double min_range;
    int64_t newest_opset;
    int64_t newest_ir_version;
    qt_releases releases;
    bool int8_opset_20;                         /* int8 activations may not load in a later one */
    qt_strings opset_21_ops;                    /* have no kernel in a later one */
    const struct qt_costs *costs[QT_CPU_COUNT]; /* NULL where they are not known */
} qt_target;

static inline bool qt_type_in(uint32_t types, qt_dtype dtype) {
    return types >> dtype & 1;
}

#endif
