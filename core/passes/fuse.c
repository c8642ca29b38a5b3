#include "core/passes/fuse.h"

#include "core/ops/traits.h"
#include "core/passes/weights.h"

#include <math.h>

enum {
    TERMS = 4,
    MAX_DEPTH = 6, /* of the arithmetic on either side of an Erf or Tanh */
};

/* Coefficients by power; NaN for what is no such polynomial. */
typedef struct {
    double of[TERMS];
} polynomial;

static const polynomial NONE = {{NAN, NAN, NAN, NAN}};

/* NaN unless it is a constant that broadcasts to any shape as it is. */
static double number(const qt_value *value) {
    return value && qt_is_one_number(value) && value->constant.shape.rank <= 1
               ? qt_tensor_double(&value->constant, 0)
               : NAN;
}

static polynomial multiply(polynomial a, polynomial b) {
    polynomial product = {0};
    for (int left = 0; left < TERMS; left++) {
        for (int right = 0; right < TERMS; right++) {
            double term = a.of[left] * b.of[right];
            if (left + right < TERMS) {
                product.of[left + right] += term;
            } else if (term != 0) {
                return NONE;
            }
        }
    }
    return product;
}

static polynomial polynomial_in(const qt_value *x, const qt_value *value, int depth) {
    if (value == x || !isnan(number(value))) {
        return value == x ? (polynomial){{0, 1}} : (polynomial){{number(value)}};
    }
    const qt_node *node = value ? value->producer : NULL;
    if (!depth || !(qt_node_does(node, QT_ARITHMETIC) || qt_node_is(node, "Pow"))) {
        return NONE;
    }
    polynomial left = polynomial_in(x, qt_node_input(node, 0), depth - 1);
    const qt_value *operand = qt_node_input(node, 1);
    if (qt_node_is(node, "Pow")) {
        return number(operand) == 3 ? multiply(left, multiply(left, left)) : NONE;
    }
    if (qt_node_is(node, "Div")) {
        return multiply(left, (polynomial){{1 / number(operand)}});
    }
    polynomial right = polynomial_in(x, operand, depth - 1);
    if (qt_node_is(node, "Mul")) {
        return multiply(left, right);
    }
    for (int power = 0; power < TERMS; power++) {
        left.of[power] += qt_node_is(node, "Sub") ? -right.of[power] : right.of[power];
    }
    return left;
}

/* As far as float16 holds the constants. */
static bool is_near(polynomial found, polynomial wanted) {
    for (int power = 0; power < TERMS; power++) {
        if (!(fabs(found.of[power] - wanted.of[power]) <= 1e-3 * fabs(wanted.of[power]))) {
            return false;
        }
    }
    return true;
}

static qt_value *other_operand(const qt_node *node, const qt_value *value) {
    return qt_node_input(node, qt_node_input(node, 0) == value);
}

/* The x of which `factor` is a multiple, and the curve's input the right polynomial; or NULL. */
static qt_value *find_gelu_input(const qt_node *curve, qt_value *factor) {
    const double slope = 0.7978845608; /* the root of 2 / pi */
    polynomial wanted = qt_node_is(curve, "Erf") ? (polynomial){{0, 0.7071067812}}
                                                 : (polynomial){{0, slope, 0, 0.044715 * slope}};
    qt_value *candidates[] = {factor, NULL, NULL};
    if (factor && qt_node_does(factor->producer, QT_ARITHMETIC)) {
        candidates[1] = qt_node_input(factor->producer, 0);
        candidates[2] = qt_node_input(factor->producer, 1);
    }
    for (size_t index = 0; index < QT_LENGTH(candidates); index++) {
        qt_value *x = candidates[index];
        if (x && is_near(polynomial_in(x, qt_node_input(curve, 0), MAX_DEPTH), wanted)) {
            return x;
        }
    }
    return NULL;
}

/* After the curve c, exporters reach x (c + 1) / 2 in any order. */
bool qt_fuse_gelu(qt_node *node, bool only_asks) {
    if (!qt_node_is(node, "Erf") && !qt_node_is(node, "Tanh")) {
        return false;
    }
    qt_value *x = NULL;
    const qt_value *value = qt_node_output(node, 0);
    polynomial of_x = {{1}};
    polynomial of_curve = {{0, 1}};
    for (int depth = 0; value && depth < MAX_DEPTH; depth++) {
        qt_node *reader = qt_value_only_reader(value);
        qt_value *operand = reader ? other_operand(reader, value) : NULL;
        if (!x && qt_node_is(reader, "Add")) {
            of_curve.of[0] += number(operand);
        } else if (qt_node_is(reader, "Mul") && !isnan(number(operand))) {
            of_curve = multiply(of_curve, (polynomial){{number(operand)}});
        } else if (!x && qt_node_is(reader, "Mul") && find_gelu_input(node, operand)) {
            x = find_gelu_input(node, operand);
            of_x = polynomial_in(x, operand, 1);
        } else {
            return false;
        }
        if (x && of_x.of[0] == 0 &&
            is_near(multiply(of_x, of_curve), (polynomial){{0, 0.5, 0.5}})) {
            if (!only_asks) {
                qt_become(reader, "Gelu", QT_VALUES(x));
                qt_note_fused(reader, node);
                if (qt_node_is(node, "Tanh")) {
                    qt_attribute_set_string(reader, "approximate", "tanh");
                }
            }
            return true;
        }
        value = qt_node_output(reader, 0);
    }
    return false;
}

/* The input of a ReduceMean over the last axis that keeps it; else NULL. */
static qt_value *averaged(const qt_value *mean) {
    const qt_node *node = mean ? mean->producer : NULL;
    if (!qt_node_is(node, "ReduceMean") || !qt_attribute_int(node, "keepdims", 1)) {
        return NULL;
    }
    qt_value *input = qt_node_input(node, 0);
    qt_ints axes = qt_attribute_ints(node, "axes");
    double axis = axes.count == 1 ? (double)axes.items[0] : number(qt_node_input(node, 1));
    return input && (axis == -1 || (axis >= 0 && axis == input->type.rank - 1)) ? input : NULL;
}

/* The x in x - mean(x); else NULL. */
static qt_value *uncentred(const qt_value *value) {
    const qt_node *node = value ? value->producer : NULL;
    qt_value *x = qt_node_is(node, "Sub") ? averaged(qt_node_input(node, 1)) : NULL;
    return x && x == qt_node_input(node, 0) ? x : NULL;
}

/* The v in v * v; else NULL. */
static qt_value *unsquared(const qt_value *value) {
    const qt_node *node = value ? value->producer : NULL;
    bool squares = (qt_node_is(node, "Pow") && number(qt_node_input(node, 1)) == 2) ||
                   (qt_node_is(node, "Mul") && qt_node_input(node, 0) == qt_node_input(node, 1));
    return squares ? qt_node_input(node, 0) : NULL;
}

/* The vector that the only reader of a node's result applies to it by that operator; or NULL. */
static qt_value *vector_after(const qt_node *node, const char *op_type) {
    const qt_value *result = qt_node_output(node, 0);
    const qt_node *reader = result ? qt_value_only_reader(result) : NULL;
    qt_value *operand = qt_node_is(reader, op_type) ? other_operand(reader, result) : NULL;
    const qt_tensor *vector = qt_float_constant(operand);
    return vector && vector->shape.rank == 1 && vector->shape.dims[0] > 1 ? operand : NULL;
}

bool qt_fuse_layer_norm(qt_node *node, bool only_asks) {
    const qt_node *root = qt_node_is(node, "Div") ? qt_node_source(node, 1) : NULL;
    const qt_node *sum = qt_node_is(root, "Sqrt") ? qt_node_source(root, 0) : NULL;
    if (!qt_node_is(sum, "Add")) {
        return false;
    }
    size_t side = isnan(number(qt_node_input(sum, 0)));
    double epsilon = number(qt_node_input(sum, side));
    qt_value *x = uncentred(qt_node_input(node, 0));
    qt_value *scale = vector_after(node, "Mul");
    if (!x || !scale || !(epsilon >= 0) ||
        x != uncentred(unsquared(averaged(qt_node_input(sum, 1 - side))))) {
        return false;
    }
    if (!only_asks) {
        qt_node *last = qt_value_only_reader(qt_node_output(node, 0));
        qt_value *bias = vector_after(last, "Add");
        last = bias ? qt_value_only_reader(qt_node_output(last, 0)) : last;
        qt_become(last, "LayerNormalization", (qt_value *[]){x, scale, bias}, bias ? 3 : 2);
        qt_attribute_set_float(last, "epsilon", (float)epsilon);
        qt_note_fused(last, node);
    }
    return true;
}
