/* A target's `costs`: for each class of CPU, the nanoseconds of each term of the cost model.
 * core/cost counts the terms, and bench/fit_costs.py fits the numbers. */
#ifndef QT_QCONFIG_TARGET_COSTS_H
#define QT_QCONFIG_TARGET_COSTS_H

#include "core/qconfig/keys.h"

#define QT_EACH_TERM(TERM)                                                                         \
    /* Overheads */                                                                                \
    TERM(RUN)          /* a run of the model */                                                    \
    TERM(CALL)         /* a call of a kernel */                                                    \
    TERM(RESHAPE_CALL) /* one that moves no elements */                                            \
    TERM(CONVERT_CALL) /* one that converts a value */                                             \
    TERM(BRANCH_CALL)  /* one that runs a subgraph */                                              \
    /* Bytes that do not stay in a cache */                                                        \
    TERM(LARGE_VALUE_BYTE) /* of a value past the second level */                                  \
    TERM(HUGE_VALUE_BYTE)  /* and past the third */                                                \
    TERM(WEIGHT_BYTE_L3)   /* of weights, past the second level */                                 \
    TERM(WEIGHT_BYTE_RAM)  /* and past the third */                                                \
    /* Conversions, for each element */                                                            \
    TERM(QUANTIZE)                                                                                 \
    TERM(DEQUANTIZE)                                                                               \
    TERM(DEQUANTIZE_SPELLED) /* as Cast, Sub and Mul */                                            \
    TERM(DEQUANTIZE_WEIGHT)                                                                        \
    TERM(TO_BLOCKS)                                                                                \
    TERM(FROM_BLOCKS)                                                                              \
    TERM(TRANSPOSE)                                                                                \
    TERM(TRANSPOSE_CODES)                                                                          \
    TERM(TRANSPOSE_NARROW) /* more, with fewer than 8 channels */                                  \
    /* Float convolutions on blocks of channels. A MAC is a multiply-add. */                       \
    TERM(BLOCKED_CALL)                                                                             \
    TERM(BLOCKED_MAC)                                                                              \
    TERM(BLOCKED_POINTWISE_MAC)                                                                    \
    TERM(BLOCKED_STEM_MAC) /* on an input of less than a block */                                  \
    TERM(BLOCKED_DEPTHWISE_MAC)                                                                    \
    TERM(BLOCKED_LOAD) /* of an input, for up to four blocks of filters */                         \
    TERM(BLOCKED_STEM_LOAD)                                                                        \
    TERM(BLOCKED_STEM_PASS) /* over an output, for each input channel */                           \
    TERM(BLOCKED_EDGE_MAC)  /* more, where the window meets the padding */                         \
    TERM(BLOCKED_EDGE_LOAD)                                                                        \
    TERM(BLOCKED_DEPTHWISE_EDGE_MAC)                                                               \
    TERM(BLOCKED_ROW)                                                                              \
    TERM(BLOCKED_OUTPUT)                                                                           \
    /* Other float convolutions, as matrix products */                                             \
    TERM(CONV_CALL)                                                                                \
    TERM(CONV_GROUP)                                                                               \
    TERM(CONV_MAC)                                                                                 \
    TERM(CONV_SHORT_MAC) /* more, with fewer than 16 positions */                                  \
    TERM(CONV_INPUT)                                                                               \
    TERM(CONV_IM2COL)                                                                              \
    TERM(CONV_DEPTHWISE_MAC)                                                                       \
    TERM(CONV_COL2IM)                                                                              \
    TERM(CONV_OUTPUT)                                                                              \
    /* Integer convolutions */                                                                     \
    TERM(QCONV_CALL)                                                                               \
    TERM(QCONV_MAC)                                                                                \
    TERM(QCONV_LOAD) /* of an input, for up to 64 filters */                                       \
    TERM(QCONV_WEIGHT)                                                                             \
    TERM(QCONV_TAP)                                                                                \
    TERM(QCONV_OUTPUT)                                                                             \
    TERM(QCONV_GEMM_MAC) /* where the channels do not suit that kernel */                          \
    TERM(QCONV_GEMM_INPUT)                                                                         \
    TERM(QCONV_GEMM_NARROW_INPUT) /* more, with fewer than 16 filters */                           \
    TERM(QCONV_GEMM_TAP)                                                                           \
    TERM(QCONV_GEMM_EDGE_TAP)                                                                      \
    TERM(QCONV_GEMM_GROUP_TAP)                                                                     \
    TERM(QCONV_GEMM_ROW)                                                                           \
    TERM(QCONV_GEMM_OUTPUT)                                                                        \
    TERM(QCONV_DEPTHWISE_MAC) /* on a multiple of 16 channels */                                   \
    TERM(QCONV_DEPTHWISE_OUTPUT)                                                                   \
    TERM(QCONV_DEPTHWISE_ODD_MAC)  /* on any other number */                                       \
    TERM(QCONV_DEPTHWISE_TAIL_MAC) /* on those past a multiple of 8 */                             \
    /* Matrix products. A weight counts once for each product. */                                  \
    TERM(GEMM_CALL)                                                                                \
    TERM(GEMM_MAC)                                                                                 \
    TERM(GEMM_WEIGHT)                                                                              \
    TERM(GEMM_ROW_WEIGHT) /* in a product of one row */                                            \
    TERM(GEMM_PACK)       /* a weight that is not stored */                                        \
    TERM(GEMM_OUTPUT)                                                                              \
    TERM(QGEMM_CALL)                                                                               \
    TERM(QGEMM_MAC)                                                                                \
    TERM(QGEMM_WEIGHT)                                                                             \
    TERM(QGEMM_ROW_WEIGHT)                                                                         \
    TERM(QGEMM_INPUT)                                                                              \
    TERM(QGEMM_OUTPUT)                                                                             \
    TERM(DYNAMIC_CALL)                                                                             \
    TERM(DYNAMIC_INPUT)                                                                            \
    TERM(RECURRENT_CALL)                                                                           \
    TERM(RECURRENT_STEP)                                                                           \
    TERM(RECURRENT_GATE)                                                                           \
    TERM(ATTENTION_CALL)                                                                           \
    TERM(ATTENTION_MAC)                                                                            \
    TERM(ATTENTION_OUTPUT)                                                                         \
    /* MatMulNBits, by the weights' bits, on a float input and on one that it rounds */            \
    TERM(NBITS_CALL)                                                                               \
    TERM(NBITS_INPUT)                                                                              \
    TERM(NBITS_OUTPUT)                                                                             \
    TERM(NBITS4_MAC)                                                                               \
    TERM(NBITS4_WEIGHT)                                                                            \
    TERM(NBITS4_ROW_WEIGHT)                                                                        \
    TERM(NBITS8_MAC)                                                                               \
    TERM(NBITS8_WEIGHT)                                                                            \
    TERM(NBITS8_ROW_WEIGHT)                                                                        \
    TERM(QNBITS4_MAC)                                                                              \
    TERM(QNBITS4_WEIGHT)                                                                           \
    TERM(QNBITS4_ROW_WEIGHT)                                                                       \
    TERM(QNBITS8_MAC)                                                                              \
    TERM(QNBITS8_WEIGHT)                                                                           \
    TERM(QNBITS8_ROW_WEIGHT)                                                                       \
    /* Other operators, for each element */                                                        \
    TERM(COPY)                                                                                     \
    TERM(COPY_CODES)                                                                               \
    TERM(PAD)                                                                                      \
    TERM(SHUFFLE) /* a Transpose of several axes */                                                \
    TERM(SPAN)    /* for each run of elements that is copied or broadcast */                       \
    TERM(ARITHMETIC)                                                                               \
    TERM(CLAMP)                                                                                    \
    TERM(FUSED_CLAMP)                                                                              \
    TERM(SIGMOID)                                                                                  \
    TERM(SILU)                                                                                     \
    TERM(GELU)                                                                                     \
    TERM(SCALAR) /* a function with no vector kernel */                                            \
    TERM(SOFTPLUS)                                                                                 \
    TERM(SOFTMAX)                                                                                  \
    TERM(SOFTMAX_ROW)                                                                              \
    TERM(NORMALIZE)                                                                                \
    TERM(SKIP_NORMALIZE) /* with the sum before it, in one operator */                             \
    TERM(REDUCE)                                                                                   \
    TERM(POOL_TAP)                                                                                 \
    TERM(POOL_AVERAGE_TAP)                                                                         \
    TERM(POOL_BLOCKED_TAP)                                                                         \
    TERM(RESIZE)                                                                                   \
    TERM(RESIZE_BLOCKED)                                                                           \
    TERM(RESIZE_CHANNELS_LAST)                                                                     \
    TERM(QADD)                                                                                     \
    TERM(QMUL)                                                                                     \
    TERM(QLOOKUP)                                                                                  \
    TERM(QSPAN)                                                                                    \
    TERM(QSOFTMAX)                                                                                 \
    TERM(QREDUCE)                                                                                  \
    TERM(QMAXPOOL_TAP)                                                                             \
    TERM(QMAXPOOL_TAIL_TAP)                                                                        \
    TERM(QMAXPOOL_PLAIN_TAP) /* with the channels first */                                         \
    TERM(QPOOL_TAP)

typedef enum {
#define QT_TERM_CONSTANT(name) QT_TERM_##name,
    QT_EACH_TERM(QT_TERM_CONSTANT) QT_TERM_COUNT
} qt_term_kind;

/* In capitals; a file may use either case. */
const char *qt_term_name(qt_term_kind term);

typedef struct qt_costs {
    bool measured;     /* else they are estimated */
    int64_t block;     /* channels in the float kernels' blocked layout; 0 if they have none */
    int64_t alignment; /* the fast integer convolution takes a multiple of so many filters */
    double nanoseconds[QT_TERM_COUNT];
} qt_costs;

extern const qt_key qt_costs_keys[]; /* of an array of `const qt_costs *`, by qt_cpu */

#endif
