/* The geometry that convolution and pooling share: a window of taps that moves over the planes of
 * an image [batch, channels, ...]. Operators work on a padded copy of a plane, where no tap needs a
 * bounds check. */
#ifndef QT_OPS_SUPPORT_WINDOW_H
#define QT_OPS_SUPPORT_WINDOW_H

#include "core/kernels/set.h"
#include "core/kernels/work.h"
#include "core/ops/op.h"

enum {
    QT_WINDOW_AXES = 3
};
#define QT_WINDOW_REFUSES "Over 3 spatial axes"

typedef struct {
    int64_t size;      /* of the image */
    int64_t positions; /* that the window takes */
    int64_t kernel;
    int64_t stride;
    int64_t dilation;
    int64_t before; /* padding */
    int64_t after;
} qt_window_axis;

typedef struct {
    int rank;
    qt_window_axis axes[QT_WINDOW_AXES]; /* the last `rank` count; those before have one element */
    int64_t size;                        /* these three are products over the axes */
    int64_t positions;
    int64_t taps;
} qt_window;

/* The dimensions from the third on. */
qt_ints qt_spatial_dims(const qt_shape *shape);

/* Reads the node's strides, dilations, pads, auto_pad and ceil_mode, and finds the positions. */
qt_status qt_window_over(qt_call *call, qt_ints image, qt_ints kernel, qt_window *window);
/* The reverse, with output_padding and output_shape too: finds the image from the positions. */
qt_status qt_window_under(qt_call *call, qt_ints positions, qt_ints kernel, qt_window *window);

/* Only the shape of that image, from strides and pads, for any number of axes. */
qt_status qt_shape_under(qt_call *call, const qt_shape *positions, qt_ints kernel, qt_shape *image);

/* Refuses a window that would take far too long over so many planes; see qt_call_check_work. */
qt_status qt_window_check_work(qt_call *call, const qt_window *window, double planes,
                               double elements);

/* [batch, channels, ...] with the window's positions, or with the size of its image. */
qt_shape qt_positions_shape(const qt_window *window, int64_t batch, int64_t channels);
qt_shape qt_image_shape(const qt_window *window, int64_t batch, int64_t channels);

/* What AveragePool divides the sum at each position by, in scratch memory. */
const float *qt_pool_divisors(qt_call *call, const qt_window *window);

/* Where things lie in padded planes that follow one another. */
typedef struct {
    qt_window window;
    int64_t extents[QT_WINDOW_AXES];
    int64_t size; /* of one padded plane */
    int64_t planes;
    int64_t width; /* positions in a line, along the last axis */
    int64_t stride;
    int64_t lines;
    const int64_t *line_offsets;
    const int64_t *tap_offsets; /* for each tap in each of the planes */
} qt_padding;

/* Refuses padding that dwarfs both the image and the result, or that memory cannot hold. */
qt_status qt_padding_create(qt_call *call, const qt_window *window, int64_t planes,
                            qt_padding *padding);
/* The offset of each position. */
const int64_t *qt_padding_positions(const qt_padding *padding, qt_arena *arena);
/* Padded planes that hold `fill`, with room for the slide kernel to overrun them: a set for each
 * worker of a loop over so many tasks. */
float **qt_padding_buffers(const qt_padding *padding, float fill, int64_t tasks, qt_arena *arena);
/* Copies a plane of bytes, or of elements of whole words, into a padded one, whose border it leaves
 * alone. */
void qt_pad(const qt_padding *padding, const void *plane, size_t element_size, void *padded);
/* The same for all the planes, of floats. */
void qt_pad_planes(const qt_padding *padding, const float *planes, float *padded);
/* A slide over all the planes, with its weights, start and output left to set. */
qt_slide qt_padding_slide(const qt_padding *padding, const float *padded);
/* plane = start + what columns[tap][position] put on each element. It overwrites `padded`. */
void qt_scatter_windows(const qt_padding *padding, const float *columns, float start, float *padded,
                        float *plane);

#endif
