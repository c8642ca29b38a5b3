#include "core/ops/matmul.h"

#include "core/kernels/work.h"
#include "core/ops/broadcast.h"
#include "core/ops/infer.h"

/* A tensor seen as a stack of matrices. */
typedef struct {
    qt_shape batch;
    int64_t batch_strides[QT_MAX_RANK];
    qt_matrix matrix; /* without data */
} stack;

typedef struct {
    qt_matmul_operands operands;
    stack left;
    stack right;
    qt_shape batch;
    void *result;
} matmul_job;

/* For a rank of 1 or more. A vector is a row on the left and a column on the right. */
static stack stack_of(const qt_node *node, const qt_shape *shape, bool is_left) {
    if (shape->rank == 1) {
        qt_matrix row = qt_dense_matrix(NULL, 1, shape->dims[0]);
        return (stack){.matrix = is_left ? row : qt_transposed(row)};
    }
    qt_layout layout = qt_dense_layout(shape);
    /* With transBatch, the rows come first and the batch after them. */
    bool rows_first = qt_attribute_int(node, is_left ? "transBatchA" : "transBatchB", 0);
    int last = shape->rank - 1;
    int rows = rows_first ? 0 : last - 1;
    stack found = {.batch.rank = last - 1,
                   .matrix = {NULL, shape->dims[rows], shape->dims[last], layout.strides[rows], 1}};
    for (int axis = 0; axis < found.batch.rank; axis++) {
        found.batch.dims[axis] = shape->dims[axis + rows_first];
        found.batch_strides[axis] = layout.strides[axis + rows_first];
    }
    if (qt_attribute_int(node, is_left ? "transA" : "transB", 0)) {
        found.matrix = qt_transposed(found.matrix);
    }
    return found;
}

const qt_factor *qt_pack_right(const qt_node *node, const qt_tensor *right, qt_arena *arena) {
    if (!right || right->dtype != QT_FLOAT32 || right->shape.rank != 2) {
        return NULL;
    }
    qt_matrix matrix = stack_of(node, &right->shape, false).matrix;
    matrix.data = right->data;
    qt_factor packed = qt_pack(arena, matrix);
    return qt_arena_copy(arena, &packed, 1, sizeof packed);
}

/* Where the matrix lies that serves an index of the broadcast batch. */
static int64_t matrix_offset(const stack *side, const qt_shape *batch, int64_t index) {
    int64_t offset = 0;
    for (int back = 1; back <= side->batch.rank; back++) {
        int64_t size = batch->dims[batch->rank - back];
        int axis = side->batch.rank - back;
        offset += side->batch.dims[axis] == 1 ? 0 : index % size * side->batch_strides[axis];
        index /= size;
    }
    return offset;
}

static void multiply_floats(void *context, size_t index, int worker) {
    (void)worker;
    const matmul_job *job = context;
    const qt_matmul_operands *operands = &job->operands;
    int64_t columns = job->right.matrix.columns;
    qt_product product = {
        .left = job->left.matrix,
        .right = operands->packed ? *operands->packed : (qt_factor){job->right.matrix},
        .result = (float *)job->result + (int64_t)index * job->left.matrix.rows * columns,
        .result_stride = columns,
        .integers = operands->integers};
    product.left.data = (const float *)operands->left->data +
                        matrix_offset(&job->left, &job->batch, (int64_t)index);
    if (!operands->packed) {
        product.right.matrix.data = (const float *)operands->right->data +
                                    matrix_offset(&job->right, &job->batch, (int64_t)index);
    }
    qt_multiply(&product);
}

/* Doubles, or integers of 64 bits, which wrap. The result starts as zeros. */
static void multiply_wide(void *context, size_t index, int worker) {
    (void)worker;
    const matmul_job *job = context;
    qt_matrix a = job->left.matrix;
    qt_matrix b = job->right.matrix;
    const void *left = job->operands.left->data;
    const void *right = job->operands.right->data;
    int64_t left_start = matrix_offset(&job->left, &job->batch, (int64_t)index);
    int64_t right_start = matrix_offset(&job->right, &job->batch, (int64_t)index);
    bool is_float = job->operands.left->dtype == QT_FLOAT64;
    for (int64_t row = 0; row < a.rows; row++) {
        for (int64_t step = 0; step < a.columns; step++) {
            int64_t x = left_start + row * a.row_stride + step * a.column_stride;
            int64_t y = right_start + step * b.row_stride;
            int64_t sum = ((int64_t)index * a.rows + row) * b.columns;
            for (int64_t end = sum + b.columns; sum < end; sum++, y += b.column_stride) {
                if (is_float) {
                    ((double *)job->result)[sum] +=
                        ((const double *)left)[x] * ((const double *)right)[y];
                } else {
                    ((uint64_t *)job->result)[sum] +=
                        ((const uint64_t *)left)[x] * ((const uint64_t *)right)[y];
                }
            }
        }
    }
}

/* With one matrix on the right, evenly spaced rows on the left are one tall matrix. */
static void merge_batch(matmul_job *job) {
    stack *left = &job->left;
    int64_t rows = left->matrix.rows;
    for (int axis = left->batch.rank - 1; axis >= 0; rows *= left->batch.dims[axis--]) {
        if (left->batch_strides[axis] != rows * left->matrix.row_stride) {
            return;
        }
    }
    if (qt_shape_product(&job->right.batch, 0, job->right.batch.rank) == 1) {
        left->matrix.rows = rows;
        job->batch = left->batch = job->right.batch = QT_SCALAR;
    }
}

static qt_status find_shape(qt_call *call, matmul_job *job, qt_shape *shape) {
    const qt_shape *left = &job->operands.left->shape;
    const qt_shape *right = &job->operands.right->shape;
    if (left->rank && right->rank) {
        job->left = stack_of(call->node, left, true);
        job->right = stack_of(call->node, right, false);
    }
    if (!left->rank || !right->rank || job->left.matrix.columns != job->right.matrix.rows ||
        qt_broadcast_shapes(&job->left.batch, &job->right.batch, &job->batch, call->error)) {
        return QT_INVALID(call, "cannot multiply %s by %s", qt_shape_text(left).text,
                          qt_shape_text(right).text);
    }
    *shape = job->batch;
    if (left->rank > 1) {
        shape->dims[shape->rank++] = job->left.matrix.rows;
    }
    if (right->rank > 1) {
        shape->dims[shape->rank++] = job->right.matrix.columns;
    }
    return QT_OK;
}

static qt_status multiply(qt_call *call, const qt_matmul_operands *operands, qt_tensor *result) {
    matmul_job job = {*operands};
    qt_shape shape;
    QT_TRY(find_shape(call, &job, &shape));
    qt_dtype dtype = operands->left->dtype;
    bool is_wide = dtype != QT_FLOAT32;
    QT_TRY((is_wide ? qt_tensor_zeros : qt_tensor_create)(
        result, operands->integers ? QT_INT32 : dtype, shape, call->error));
    if (qt_tensor_count(result)) {
        job.result = result->data;
        merge_batch(&job);
        qt_share_work(qt_shape_product(&job.batch, 0, job.batch.rank),
                      (double)qt_tensor_count(result) * (double)job.left.matrix.columns,
                      is_wide ? multiply_wide : multiply_floats, &job);
    }
    return QT_OK;
}

qt_status qt_matmul(qt_call *call, const qt_matmul_operands *operands, qt_tensor *result) {
    qt_dtype dtype = operands->left->dtype;
    if (operands->right->dtype != dtype) {
        return QT_INVALID(call, "cannot multiply %s by %s", qt_dtype_name(dtype),
                          qt_dtype_name(operands->right->dtype));
    }
    if (dtype == QT_FLOAT32 || dtype == QT_FLOAT64) {
        return multiply(call, operands, result);
    }
    if (!qt_is_integer(dtype)) {
        return QT_REFUSE(call, "%s is not supported", qt_dtype_name(dtype));
    }
    qt_tensor *wide = qt_arena_tensors(call->scratch, 3);
    QT_TRY(qt_tensor_cast(operands->left, QT_INT64, &wide[0], call->error));
    QT_TRY(qt_tensor_cast(operands->right, QT_INT64, &wide[1], call->error));
    QT_TRY(multiply(call, &(qt_matmul_operands){&wide[0], &wide[1]}, &wide[2]));
    return qt_tensor_cast(&wide[2], dtype, result, call->error);
}

qt_status qt_walk_beside(qt_call *call, const qt_tensor *const *tensors, int count,
                         const char *name, qt_walk *walk) {
    const qt_shape *whole = &tensors[0]->shape;
    qt_shape shape;
    for (int index = 1; index < count; index++) {
        if (qt_broadcast_shapes(whole, &tensors[index]->shape, &shape, call->error) ||
            !qt_shape_equal(&shape, whole)) {
            return QT_INVALID(call, "the %s of shape %s does not fit %s", name,
                              qt_shape_text(&tensors[index]->shape).text,
                              qt_shape_text(whole).text);
        }
    }
    return qt_broadcast_walk(tensors, count, &shape, walk, call->error);
}

qt_status qt_add_into(qt_call *call, qt_tensor *result, float weight, const qt_tensor *addend,
                      const char *name) {
    if (addend->dtype != result->dtype) {
        return QT_INVALID(call, "the %s must be %s, not %s", name, qt_dtype_name(result->dtype),
                          qt_dtype_name(addend->dtype));
    }
    qt_walk walk;
    QT_TRY(qt_walk_beside(call, (const qt_tensor *[]){result, addend}, 2, name, &walk));
    for (; walk.rows; qt_walk_next(&walk)) {
        int64_t step = walk.steps[1];
        if (result->dtype == QT_FLOAT32) {
            float *sums = (float *)result->data + walk.position;
            const float *values = (const float *)addend->data + walk.offsets[1];
            for (int64_t index = 0; index < walk.length; index++) {
                sums[index] += weight * values[index * step];
            }
        } else {
            uint32_t *sums = (uint32_t *)result->data + walk.position;
            const uint32_t *values = (const uint32_t *)addend->data + walk.offsets[1];
            for (int64_t index = 0; index < walk.length; index++) {
                sums[index] += values[index * step];
            }
        }
    }
    return QT_OK;
}

static qt_status prepare_matmul(qt_call *call, qt_preparation *preparation) {
    preparation->state = qt_pack_right(call->node, call->inputs[1], preparation->arena);
    preparation->consumed = preparation->state ? 1U << 1 : 0;
    return QT_OK;
}

static qt_status run_matmul(qt_call *call) {
    qt_matmul_operands operands = {call->inputs[0], call->inputs[1], call->state};
    return qt_matmul(call, &operands, &call->outputs[0]);
}

static qt_status run_scaled_matmul(qt_call *call) {
    QT_TRY(run_matmul(call));
    float alpha = qt_attribute_float(call->node, "alpha", 1);
    float *values = call->outputs[0].data;
    int64_t count = alpha == 1 ? 0 : qt_tensor_count(&call->outputs[0]);
    for (int64_t index = 0; index < count; index++) {
        values[index] *= alpha;
    }
    return QT_OK;
}

static qt_status run_gemm(qt_call *call) {
    if (call->inputs[0]->shape.rank != 2 || call->inputs[1]->shape.rank != 2) {
        return QT_INVALID(call, "needs two matrices, not %s and %s",
                          qt_shape_text(&call->inputs[0]->shape).text,
                          qt_shape_text(&call->inputs[1]->shape).text);
    }
    QT_TRY(run_scaled_matmul(call));
    float beta = qt_attribute_float(call->node, "beta", 1);
    const qt_tensor *bias = qt_call_input(call, 2);
    return bias && beta != 0 ? qt_add_into(call, &call->outputs[0], beta, bias, "bias") : QT_OK;
}

int qt_matmul_rank(int left, int right) {
    if (left == QT_UNKNOWN || right == QT_UNKNOWN) {
        return QT_UNKNOWN;
    }
    return QT_MAX(left, right) - (left == 1 || right == 1);
}

static void infer_matmul(qt_node *node, int opset) {
    (void)opset;
    qt_infer_output(node, 0, qt_input_dtype(node, 0),
                    qt_matmul_rank(qt_input_rank(node, 0), qt_input_rank(node, 1)));
    qt_infer_output(node, 0, qt_input_dtype(node, 1), QT_UNKNOWN);
}

static void infer_gemm(qt_node *node, int opset) {
    infer_matmul(node, opset);
    qt_infer_output(node, 0, QT_UNDEFINED, 2);
}

const qt_op qt_matmul_ops[] = {
    {"MatMul", run_matmul, 2, 2, QT_OP_WIDENS_HALVES, .infer = infer_matmul,
     .prepare = prepare_matmul},
    {"Gemm", run_gemm, 2, 3, QT_OP_FLOAT32, .infer = infer_gemm, .prepare = prepare_matmul},
    {"FusedMatMul", run_scaled_matmul, 2, 2, QT_OP_FLOAT32, QT_MICROSOFT_DOMAIN,
     .infer = infer_matmul, .prepare = prepare_matmul},
    {0},
};
