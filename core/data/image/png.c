#include "core/data/image/decode.h"

#include <png.h>
#include <stdlib.h>

typedef struct {
    png_structp decoder;
    png_infop info;
    qt_bytes left;
    qt_error *error;
} png_reading;

static void give_up(png_structp decoder, png_const_charp message) {
    const png_reading *reading = png_get_error_ptr(decoder);
    qt_damaged_image("PNG", message, reading->error);
    png_longjmp(decoder, 1);
}

/* libpng warns only of what does not change the pixels, such as colour profiles. */
static void ignore(png_structp decoder, png_const_charp message) {
    (void)decoder;
    (void)message;
}

static void read_bytes(png_structp decoder, png_bytep bytes, size_t size) {
    png_reading *reading = png_get_io_ptr(decoder);
    if (qt_take_bytes(&reading->left, bytes, size) < size) {
        png_error(decoder, "it is cut short");
    }
}

static png_voidp allocate(png_structp decoder, png_alloc_size_t size) {
    (void)decoder;
    return qt_reallocate(NULL, 1, size);
}

static void release(png_structp decoder, png_voidp memory) {
    (void)decoder;
    free(memory);
}

static void destroy(void *object) {
    png_reading *reading = object;
    png_destroy_read_struct(&reading->decoder, &reading->info, NULL);
}

static qt_status decode(qt_arena *arena, png_reading *reading, qt_image *image) {
    png_structp decoder = reading->decoder;
    png_infop info = reading->info;
    png_set_read_fn(decoder, reading, read_bytes);
    png_set_user_limits(decoder, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours name the cause */
    /* Text and colour profiles are of no use here, and could unpack to gigabytes. */
    png_set_keep_unknown_chunks(decoder, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(decoder, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(decoder, info);
    int64_t height = png_get_image_height(decoder, info);
    int64_t width = png_get_image_width(decoder, info);
    QT_TRY(qt_image_check_size(height, width, reading->error)); /* before libpng makes its rows */
    png_set_expand(decoder);
    png_set_swap(decoder);
    png_set_strip_alpha(decoder);
    int passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    *image = (qt_image){height, width, png_get_channels(decoder, info),
                        .is_deep = png_get_bit_depth(decoder, info) == 16};
    QT_TRY(qt_image_allocate(arena, image, reading->error));
    for (int64_t row = 0; row < passes * height; row++) {
        png_read_row(decoder,
                     image->pixels + (size_t)(row % height * width) * qt_pixel_bytes(image), NULL);
    }
    png_read_end(decoder, info);
    png_uint_32 size = 0;
    png_bytep exif = NULL;
    if (png_get_eXIf_1(decoder, info, &size, &exif)) {
        qt_image_orient(arena, qt_exif_orientation((qt_bytes){exif, size}), image);
    }
    return QT_OK;
}

qt_status qt_decode_png(qt_arena *arena, qt_bytes file, qt_image *image, qt_error *error) {
    png_reading *volatile reading = QT_NEW(arena, png_reading);
    *reading = (png_reading){.left = file, .error = error};
    reading->decoder = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, reading, give_up, ignore,
                                                NULL, allocate, release);
    reading->info = png_create_info_struct(reading->decoder);
    qt_arena_defer(arena, destroy, reading);
    if (!reading->info) {
        return QT_FAIL(error, QT_SYSTEM_FAILED, "libpng cannot start");
    }
    if (setjmp(png_jmpbuf(reading->decoder))) {
        return QT_BAD_INPUT;
    }
    return decode(arena, reading, image);
}
