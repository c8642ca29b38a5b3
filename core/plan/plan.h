/* Which value is quantized how, and why: a plan beside the float graph, which it never changes.
 * qt_plan_create places things; calib/ fills in scales and codes; lower/ writes them out. */
#ifndef QT_PLAN_PLAN_H
#define QT_PLAN_PLAN_H

#include "core/kernels/quantize.h"
#include "core/plan/scheme.h"

enum {
    QT_PER_AXIS_OPSET = 13, /* the first with a scale for each channel; prepared models have it */
    QT_BLOCKS_OPSET = 21,   /* the first with blocks of scales, and with 4 and 16 bits */
    QT_MAX_SAFE_CODE = 64,  /* two products of 255 with such a weight still fit 16 bits */
};

typedef struct {
    float min;
    float max;
} qt_range;

/* The codes that a value may take. */
typedef struct {
    qt_dtype dtype;
    double lowest;
    double highest;
    bool symmetric; /* zero lies at the middle code, rounding up, and the range is centred on it */
    bool has_half_scales;   /* they are stored in float16: see qt_stored_scale */
    bool has_signed_scales; /* symmetric, but a scale's sign turns the extra code to the peak */
} qt_grid;

/* The grid that a spec asks for. QT_REDUCE_IF_NEEDED counts as no reduction. */
qt_grid qt_grid_of(const qt_spec *spec);

/* Whether two specs have the same grid, and whether they are the same altogether. */
bool qt_spec_same_codes(const qt_spec *a, const qt_spec *b);
bool qt_spec_equal(const qt_spec *a, const qt_spec *b);

/* One way of quantizing a computed value. Readers that want different ways get one each. */
typedef struct qt_activation_quantizer {
    qt_value *value;
    qt_spec spec;
    const char *rule;
    struct qt_activation_quantizer *scale_owner; /* whose scale it uses; may be itself */
    struct qt_activation_quantizer *other;       /* the next quantizer of the same value */
    qt_range clamp_range;                        /* its readers treat all beyond this alike */
    qt_range seen;                               /* in calibration */
    qt_range range;                              /* chosen */
    float scale;                                 /* 0 until chosen */
    int32_t zero_point;
    bool is_from_qat; /* the scale came from quantization-aware training */
    bool is_of_io;    /* only `io` asked for it */
} qt_activation_quantizer;
typedef QT_VEC(qt_activation_quantizer *) qt_activation_quantizers;

/* How a weight is arranged before it is encoded, where its own axes will not do. */
typedef enum {
    QT_AS_STORED,
    QT_SWAPPED,        /* the last two axes change places */
    QT_ROW_PER_OUTPUT, /* a convolution's, as [output channel, all that it sums over] */
} qt_arrangement;

typedef struct qt_weight {
    qt_value *value;
    qt_arrangement arrangement;
    int64_t transposed_groups; /* a ConvTranspose's, whose output channels come second; or 0 */
    qt_spec spec;              /* as applied, after what the layer or the target ruled out */
    qt_grid grid;
    qt_encoding encoding; /* axis and block from the start; the rest once chosen */
    qt_tensor codes;      /* may be left out if they are the nearest: see qt_weight_codes */
    bool stored_unsigned; /* int8 codes are written as uint8 around 128, which cannot saturate */
    /* Written with a row for each output channel, against its own layout. Only weights-only
     * products read it, and ONNX Runtime dequantizes it many times as fast that way. */
    bool is_transposed;
    bool is_from_qat;
    struct qt_weight *other; /* the next way of quantizing the same value */
} qt_weight;

void qt_weight_release(qt_weight *weight);

/* The floats that the codes stand for, as arranged; perhaps unaligned. The caller releases them. */
qt_status qt_weight_values(const qt_weight *weight, qt_tensor *values, qt_error *error);

/* Its codes, made now if the plan does not hold them. The caller releases them. */
qt_status qt_weight_codes(const qt_weight *weight, qt_tensor *codes, qt_error *error);

/* The reverse of qt_weight_values: arranged values in the shape that the model stores. */
qt_status qt_weight_as_stored(const qt_weight *weight, const qt_tensor *arranged, qt_tensor *values,
                              qt_error *error);

typedef enum {
    QT_MODE_FLOAT,
    QT_MODE_STATIC,
    QT_MODE_DYNAMIC,
    QT_MODE_WEIGHT_ONLY,
} qt_mode;

/* "float", "static", "dynamic" or "weight_only". */
const char *qt_mode_name(qt_mode mode);

/* Where a weights-only layer's codes become floats. */
typedef enum {
    QT_UNPACK_EACH_RUN,  /* behind a DequantizeLinear, or row by row for a table */
    QT_UNPACK_AT_LOAD,   /* behind Cast and Mul, which the runtime folds */
    QT_UNPACK_IN_KERNEL, /* of MatMulNBits or GatherBlockQuantized */
    QT_UNPACK_NEVER,     /* MatMulNBits rounds its input in blocks, and multiplies integers */
} qt_unpacking;

/* Bits, so that a test may name several. */
typedef enum {
    QT_CONV = 1 << 0,
    QT_CONV_TRANSPOSE = 1 << 1,
    QT_GEMM = 1 << 2,
    QT_MATMUL = 1 << 3,
    QT_LSTM = 1 << 4,
    QT_GRU_OR_RNN = 1 << 5,
    QT_EMBEDDING = 1 << 6, /* a Gather on a table */

    QT_CONVOLUTION = QT_CONV | QT_CONV_TRANSPOSE,
    QT_LINEAR = QT_GEMM | QT_MATMUL,
    QT_RECURRENT = QT_LSTM | QT_GRU_OR_RNN,
} qt_layer_kind;

/* The kind of layer that the node would be if its weight were stored; 0 for any other operator. */
qt_layer_kind qt_layer_kind_of(const qt_node *node);
/* A recurrent layer may leave its first outputs out. NULL if it has none. */
qt_value *qt_first_output(const qt_node *node);

/* A node that multiplies by stored weights or looks them up. */
typedef struct qt_layer {
    qt_node *node;
    qt_layer_kind kind;
    size_t data_index; /* which of the node's inputs is computed, and which is the weight */
    size_t weight_index;
    int channel_axis;   /* of the weight: its output channels, or QT_NO_AXIS */
    int reduction_axis; /* of the weight: the one that groups run along, or QT_NO_AXIS */
    qt_value *bias;     /* constant, or NULL */
    qt_node *bias_node; /* the Add that applies a MatMul's bias, or NULL */
    int64_t parameters; /* elements of its weights and bias */
    qt_value *stored;   /* the float weight: that input, or what its Q and DQ wrap */
    qt_value *result;   /* the output, after the bias */

    const qt_scheme *scheme;
    qt_mode mode;
    const char *reason; /* why the mode or the weight is not what the rule asks; "" if it is */
    qt_weight *weight;  /* NULL in float; shared by layers that use a weight in the same way */
    qt_weight *recurrent_weight;     /* an LSTM's second one, or NULL */
    const struct qt_layer *tied;     /* a Gather's Gemm or a Gemm's Gather, which share `weight` */
    qt_activation_quantizer *input;  /* NULL unless static */
    qt_activation_quantizer *output; /* of `result` or its folded clamp; NULL if left in float */
    qt_tensor new_bias;              /* float32: an algorithm's, in place of `bias`; or no tensor */
    qt_weight *integer_bias;         /* NULL if the bias stays float */
    bool is_uncalibrated;            /* static by its rule, but no batch reached it */
    qt_unpacking unpacking;          /* of weights that meet a float input */
    bool scales_result;      /* the kernel takes one scale, so the channels' are applied after it */
    bool has_integer_kernel; /* the target will run it on integers */
    const char *kernel_reason; /* why not; "" if it will */
} qt_layer;
typedef QT_VEC(qt_layer) qt_layers;

/* The layers of a float model in order, subgraphs included, with the fields down to `result`. */
qt_layers qt_find_layers(qt_arena *arena, const qt_model *model);

/* Names in one message everything that the layers depend on and that cannot be run. */
qt_status qt_check_layers_runnable(const qt_model *model, const qt_layers *layers, qt_error *error);

static inline bool qt_layer_is(const qt_layer *layer, qt_layer_kind kinds) {
    return layer->kind & kinds;
}

/* Whether its kernel takes weights in groups as they are stored. */
static inline bool qt_layer_reads_blocks(const qt_layer *layer) {
    return layer->unpacking == QT_UNPACK_IN_KERNEL || layer->unpacking == QT_UNPACK_NEVER;
}

/* Whether its codes are stored as MatMulNBits takes them. */
bool qt_layer_is_packed(const qt_layer *layer);
/* The block that such a layer's kernel works in, with a scale for each channel too. */
int64_t qt_packed_block(const qt_layer *layer);
/* The lowest that can express its input and its weight. */
int qt_layer_opset(const qt_layer *layer);

/* A Gemm or MatMul whose weight is a matrix on the right: the case that most kernels want. */
bool qt_layer_is_dense(const qt_layer *layer);
bool qt_layer_is_depthwise(const qt_layer *layer);
int64_t qt_layer_channels(const qt_layer *layer);
/* Where the channels lie in its computed input and in its result; from the end if negative. */
void qt_layer_value_axes(const qt_layer *layer, int *input_axis, int *result_axis);
/* Whether it has, or could be given, a bias of one number for each output channel. */
bool qt_layer_takes_bias(const qt_layer *layer);
/* Among the inputs of `bias_node`, or else of the layer's own node. */
size_t qt_layer_bias_index(const qt_layer *layer);
/* The bias as it now stands, perhaps unaligned and of any float type; NULL if there is none. */
const qt_tensor *qt_layer_bias(const qt_layer *layer);

/* For one run of the layer's node, given the shapes of its computed input and its output. */
int64_t qt_layer_multiply_adds(const qt_layer *layer, const qt_shape *input,
                               const qt_shape *output);

/* Whether one of a target's lists holds the node's operator. */
bool qt_lists_node(const qt_strings *op_types, const qt_node *node);

/* Whether the target lets such a layer have quantized weights alone. */
bool qt_may_be_weight_only(const qt_target *target, const qt_node *node);

/* How one node, a layer or not, meets quantized values. */
typedef struct {
    qt_layer *layer;                  /* or NULL */
    bool is_integer;                  /* it reads dequantized inputs */
    qt_activation_quantizer **inputs; /* for each input: how it is quantized, or NULL */
    qt_activation_quantizer **outputs;
    qt_node *folded;  /* a Relu or Clip after it that the output's range stands in for, or NULL */
    bool is_absorbed; /* it is some layer's bias_node, or folded */
} qt_step;

/* The keys or the values that a GroupQueryAttention keeps in int8. */
typedef struct {
    qt_node *node;
    size_t part;      /* 0 for keys, 1 for values */
    qt_tensor scales; /* [1, heads, 1, size] in the plan's arena; no tensor until chosen */
} qt_cache;

typedef struct {
    double sqnr_db;
    double fidelity;
    double task_db; /* of the noise in the fidelity, like an SQNR: 20 at the default bound */
} qt_effect_figures;

/* What an algorithm did to the worst output, on the validation split. */
typedef struct {
    const char *algorithm;
    bool is_kept;
    qt_effect_figures before;
    qt_effect_figures after;
    size_t batches;       /* that it was fitted to or validated on */
    bool is_of_transform; /* which rescaled the model; else the plan's numbers were optimized */
} qt_effect;
typedef QT_VEC(qt_effect) qt_effects;

/* What a budget bounds. */
typedef struct {
    double sqnr_db;
    double cosine;
    double agreement;
    uint64_t bytes;
    double fidelity;
    double default_excess; /* of noise over what each output's default bound allows */
    double kl_divergence;
    double score; /* the user's own */
} qt_figures;

/* The rule of a layer whose precision `tune` raised. */
#define QT_TUNED_RULE "tune"

typedef struct {
    const char *layer;
    const char *key; /* of the rule that does it */
    const char *precision;
    const char *description;
    const char *why;
    double noise_share; /* that it had a part in */
} qt_precision_change;

typedef struct {
    qt_budget budget;
    qt_figures before;
    qt_figures after;
    size_t trials;
    const char *shortfall; /* "" if the budget holds */
    QT_VEC(qt_precision_change) raises;
} qt_tuning;

typedef struct {
    qt_arena *arena;
    const qt_model *model;
    const qt_qconfig *qconfig;
    const qt_scheme *schemes; /* by node id */
    qt_step *steps;           /* by node id */
    qt_layers layers;
    qt_activation_quantizers activations;
    qt_activation_quantizers coded_inputs; /* among those: of the model's own, as `io` asks */
    qt_activation_quantizers coded_outputs;
    QT_VEC(qt_weight *) weights;
    QT_VEC(qt_cache) caches;
    qt_nodes nodes;            /* all of the model's, in order */
    bool *is_shape_arithmetic; /* by value id: arithmetic on shapes or positions */
    bool *has_no_range;        /* by value id: calibration gave it none */
    bool *holds_masks;         /* by value id: only a layer may quantize it */
    bool *is_made_in_float;    /* by value id: only its readers may quantize it */
    qt_effects effects;
    const qt_tuning *tuning; /* NULL without a budget */
    int opset;               /* the lowest that can express it */
    bool has_half_scales;    /* for `float_type`, or for the target of a float16 model */
} qt_plan;

/* For a prepared model; one that cannot be is refused. The arena owns the plan. */
qt_status qt_plan_create(qt_arena *arena, const qt_model *model, const qt_qconfig *qconfig,
                         qt_plan **plan, qt_error *error);

/* Decides everything again, after the marks on values have changed. */
qt_status qt_plan_revise(qt_plan *plan, qt_error *error);

/* Gives each activation its scale owner's range, scale and zero point. */
void qt_plan_share_scales(qt_plan *plan);
/* Frees the weights' and biases' tensors ahead of the arena. */
void qt_plan_release_numbers(qt_plan *plan);

bool qt_has_dynamic_kernel(const qt_plan *plan, const qt_layer *layer);

/* Whether any scale has to come from data. */
bool qt_plan_needs_data(const qt_plan *plan);
/* A calibrated layer in a branch or loop: only its result tells whether it ever ran. */
bool qt_layer_may_be_skipped(const qt_layer *layer);
/* False for a constant, and for a scale that is fixed or from QAT. */
bool qt_activation_needs_data(const qt_activation_quantizer *activation);

#endif
