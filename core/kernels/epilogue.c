#include "core/kernels/epilogue.h"

#include "core/base/checked.h"
#include "core/kernels/work.h"

#include <stdalign.h>

static void take_step(const qt_epilogue *epilogue, const qt_epilogue_step *step,
                      const qt_rectangle *piece) {
    int64_t offset = piece->values - epilogue->result;
    if (!step->addend) {
        qt_kernels()->clamp_rows(piece, step->low, step->high);
    } else if (step->repeats) {
        qt_kernels()->add_rows(piece, step->addend + offset % piece->stride, 0);
    } else {
        qt_kernels()->add_rows(piece, step->addend + offset, piece->stride);
    }
}

static void show(const qt_epilogue *epilogue, int steps, const qt_rectangle *piece) {
    alignas(QT_ALIGNMENT) float gathered[QT_PIECE];
    bool has_gaps = piece->stride != piece->columns;
    if (has_gaps) {
        qt_kernels()->copy(piece->values, piece->stride, piece->rows, piece->columns, gathered,
                           piece->columns);
    }
    epilogue->see(epilogue->context, epilogue->watched[steps], has_gaps ? gathered : piece->values,
                  piece->rows * piece->columns);
}

void qt_finish_block(const qt_epilogue *epilogue, qt_rectangle block) {
    qt_rectangle piece = block;
    for (int64_t row = 0; epilogue && row < block.rows; row += piece.rows) {
        piece.values = block.values + row * block.stride;
        piece.rows = QT_MIN(block.rows - row, QT_PIECE / block.columns);
        for (int steps = 0; steps <= epilogue->count; steps++) {
            if (steps) {
                take_step(epilogue, &epilogue->steps[steps - 1], &piece);
            }
            if (epilogue->watched[steps]) {
                show(epilogue, steps, &piece);
            }
        }
    }
}

typedef struct {
    const qt_epilogue *epilogue;
    float *values;
    int64_t count;
} stretch;

static void finish_piece(void *context, size_t index, int worker) {
    (void)worker;
    const stretch *whole = context;
    int64_t count = QT_MIN(whole->count - (int64_t)index * QT_PIECE, QT_PIECE);
    qt_finish_block(whole->epilogue,
                    (qt_rectangle){whole->values + index * QT_PIECE, 1, count, count});
}

void qt_finish_stretch(const qt_epilogue *epilogue, float *values, int64_t count) {
    if (epilogue) {
        qt_share_work(qt_divide_up(count, QT_PIECE), (double)count * QT_ELEMENT_WORK, finish_piece,
                      &(stretch){epilogue, values, count});
    }
}
