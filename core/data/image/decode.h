/* Photo files to pixels, which the arena owns. A photo comes upright, by its EXIF orientation, and
 * without alpha. Of several pages or frames, it is the first. */
#ifndef QT_DATA_IMAGE_DECODE_H
#define QT_DATA_IMAGE_DECODE_H

#include "core/data/image/transform.h"

typedef qt_status qt_image_decoder(qt_arena *arena, qt_bytes file, qt_image *image,
                                   qt_error *error);

/* By the first bytes, since photos often have the wrong ending. */
qt_image_decoder qt_decode_image;
/* By the ending: whether it is a photo for which this build has no decoder. */
bool qt_lacks_decoder(const char *path);

qt_image_decoder qt_decode_jpeg;
qt_image_decoder qt_decode_png;
qt_image_decoder qt_decode_ppm;
/* These are there if CODECS in build.mk has them. */
qt_image_decoder qt_decode_bmp;
qt_image_decoder qt_decode_gif;
qt_image_decoder qt_decode_tiff;
qt_image_decoder qt_decode_webp;

/* For the decoders. */
qt_status qt_damaged_image(const char *format, const char *cause, qt_error *error);
/* For a library that takes no allocator, so that only errno tells that memory ran out. */
qt_status qt_decoder_failure(const char *format, qt_error *error);
void qt_note_other_frames(void);
/* Copies as many of `size` bytes as are left, and moves past them. */
size_t qt_take_bytes(qt_bytes *left, void *bytes, size_t size);

#endif
