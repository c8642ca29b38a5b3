/* Random numbers that are the same in every run, so that outputs repeat and a quantized model is
 * measured on the draws that the float one had. Each element follows from its place and from the
 * node's seed or, without one, the name of its output. */
#include "core/base/hash.h"
#include "core/kernels/functions.h"
#include "core/kernels/rows.h"
#include "core/ops/operands.h"
#include "core/ops/ranks.h"

#include <math.h>

typedef struct {
    double (*draw)(uint64_t state, double first, double second);
    const char *first; /* the attributes, which default to 0 and 1 */
    const char *second;
} random_distribution;

/* From 0 up to 1, and exact in a float. */
static double fraction_of(uint64_t bits) {
    return (double)(bits & 0xffffff) * 0x1p-24;
}

static double draw_uniform(uint64_t state, double low, double high) {
    return low + fraction_of(state) * (high - low);
}

/* Marsaglia's polar method, which needs no function that differs between machines. */
static double draw_normal(uint64_t state, double mean, double scale) {
    for (;; state = qt_hash_number(state, 0)) {
        double x = 2 * fraction_of(state) - 1;
        double y = 2 * fraction_of(state >> 32) - 1;
        float square = (float)(x * x + y * y);
        if (square > 0 && square < 1) {
            float logarithm = 0;
            qt_log(&square, &logarithm, 1);
            return mean + scale * x * sqrt(-2.0 * logarithm / square);
        }
    }
}

static uint64_t seed_of(const qt_node *node) {
    float seed = qt_attribute_float(node, "seed", NAN);
    const qt_value *output = qt_node_output(node, 0);
    return isnan(seed) && output ? qt_hash_text(0, output->name)
                                 : qt_hash_bytes(0, &seed, sizeof seed);
}

static qt_status run_random(qt_call *call) {
    const random_distribution *how = call->op->detail;
    const qt_tensor *like = qt_call_input(call, 0);
    qt_dtype dtype = qt_attribute_dtype(call->node, "dtype", like ? like->dtype : QT_FLOAT32);
    if (!qt_is_float(dtype)) {
        return QT_INVALID(call, "the result must be of a float type, not %s", qt_dtype_name(dtype));
    }
    qt_shape shape = like ? like->shape : QT_SCALAR;
    if (!like) {
        QT_TRY(qt_call_shape_from(call, qt_attribute_ints(call->node, "shape"), &shape));
    }
    QT_TRY(qt_call_output(call, 0, dtype, shape));
    double first = qt_attribute_float(call->node, how->first, 0);
    double second = qt_attribute_float(call->node, how->second, 1);
    double mean = how->draw == draw_normal ? first : (first + second) / 2;
    uint64_t seed = seed_of(call->node);
    for (int64_t index = 0, count = qt_tensor_count(call->outputs); index < count; index++) {
        double value = call->is_noiseless
                           ? mean
                           : how->draw(qt_hash_number(seed, (uint64_t)index), first, second);
        qt_store_doubles(call->outputs, index, 1, &value);
    }
    return QT_OK;
}

static qt_status run_bernoulli(qt_call *call) {
    const qt_tensor *chances = call->inputs[0];
    qt_dtype dtype = qt_attribute_dtype(call->node, "dtype", chances->dtype);
    if (!qt_is_float(chances->dtype) || qt_traits(dtype)->kind == QT_KIND_OPAQUE) {
        return QT_INVALID(call, "needs floats, and a type of number for the result");
    }
    QT_TRY(qt_call_output(call, 0, dtype, chances->shape));
    uint64_t seed = seed_of(call->node);
    for (int64_t index = 0, count = qt_tensor_count(chances); index < count; index++) {
        double draw = fraction_of(qt_hash_number(seed, (uint64_t)index));
        qt_store_doubles(call->outputs, index, 1,
                         &(double){draw < qt_tensor_double(chances, index)});
    }
    return QT_OK;
}

/* The first class whose running sum of chances passes `point`. */
static int64_t class_at(const double *sums, int64_t classes, double point) {
    int64_t low = 0;
    for (int64_t high = classes - 1; low < high;) {
        int64_t middle = (low + high) / 2;
        if (sums[middle] > point) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

static qt_status run_multinomial(qt_call *call) {
    QT_TRY(qt_expect_rank(call, 0, 2, 2));
    int64_t rows = call->inputs[0]->shape.dims[0];
    int64_t classes = call->inputs[0]->shape.dims[1];
    int64_t samples = qt_attribute_int(call->node, "sample_size", 1);
    qt_dtype dtype = qt_attribute_dtype(call->node, "dtype", QT_INT32);
    if (classes < 1 || samples < 1 || (dtype != QT_INT32 && dtype != QT_INT64)) {
        return QT_INVALID(call,
                          "needs a class, a positive sample_size, and int32 or int64 as dtype");
    }
    QT_TRY(qt_call_output(call, 0, dtype, QT_SHAPE(rows, samples)));
    size_t room = rows ? (size_t)classes : 0;
    float *chances = QT_NEW_ARRAY(call->scratch, float, room);
    double *sums = QT_NEW_ARRAY(call->scratch, double, room);
    uint64_t seed = seed_of(call->node);
    for (int64_t row = 0; row < rows; row++) {
        qt_row_softmax((const float *)call->inputs[0]->data + row * classes, chances, classes);
        double total = 0;
        for (int64_t index = 0; index < classes; index++) {
            sums[index] = total += chances[index];
        }
        for (int64_t index = row * samples; index < (row + 1) * samples; index++) {
            double point = fraction_of(qt_hash_number(seed, (uint64_t)index)) * total;
            qt_store_integers(call->outputs, index, 1, &(int64_t){class_at(sums, classes, point)});
        }
    }
    return QT_OK;
}

static void infer_multinomial(qt_node *node) {
    qt_infer_output(node, 0, qt_attribute_dtype(node, "dtype", QT_INT32), 2);
}

static void infer_random(qt_node *node) {
    size_t rank = QT_MIN(qt_attribute_ints(node, "shape").count, QT_MAX_RANK + 1);
    qt_infer_output(node, 0, qt_attribute_dtype(node, "dtype", QT_FLOAT32), (int)rank);
}

static void infer_random_like(qt_node *node) {
    qt_infer_output(node, 0, qt_attribute_dtype(node, "dtype", qt_input_dtype(node, 0)),
                    qt_input_rank(node, 0));
}

static const random_distribution normal = {draw_normal, "mean", "scale"};
static const random_distribution uniform = {draw_uniform, "low", "high"};

const qt_op qt_random_ops[] = {
    {"Bernoulli", run_bernoulli, 1, 1, .infer = infer_random_like, .attributes = "dtype seed"},
    {"Multinomial", run_multinomial, 1, 1, QT_OP_FLOAT32, .infer = infer_multinomial,
     .attributes = "dtype sample_size seed"},
    {"RandomNormal", run_random, 0, 0, .detail = &normal, infer_random,
     .attributes = "dtype mean scale seed shape"},
    {"RandomNormalLike", run_random, 1, 1, QT_OP_READS_SHAPE_ONLY, NULL, &normal, infer_random_like,
     .attributes = "dtype mean scale seed"},
    {"RandomUniform", run_random, 0, 0, .detail = &uniform, infer_random,
     .attributes = "dtype high low seed shape"},
    {"RandomUniformLike", run_random, 1, 1, QT_OP_READS_SHAPE_ONLY, NULL, &uniform,
     infer_random_like, .attributes = "dtype high low seed"},
    {0},
};
