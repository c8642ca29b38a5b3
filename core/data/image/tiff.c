/* Plain grey and RGB are read as they are stored, which keeps 16 bits and keeps alpha out of the
 * colours. libtiff turns the other kinds into RGB of 8 bits. */
#include "core/data/image/decode.h"

#if QT_WITH_TIFF

#include "core/base/checked.h"

#include <errno.h>
#include <pthread.h>
#include <tiffio.h>

enum {
    CAUSE_BYTES = 1024 /* as TIFFRGBAImageOK wants */
};

typedef struct {
    qt_bytes file;
    uint64_t at;
} tiff_input;

/* A tile, or a strip as one that is as wide as the photo. */
typedef struct {
    uint32_t height;
    uint32_t width;
    int planes;
    int samples; /* of a pixel, in one plane */
    uint8_t *bytes;
    tmsize_t size;
} tiff_block;

static tmsize_t read_bytes(thandle_t handle, void *bytes, tmsize_t size) {
    tiff_input *input = handle;
    size_t at = QT_MIN(input->at, input->file.size);
    qt_bytes left = {input->file.data + at, input->file.size - at};
    size_t taken = qt_take_bytes(&left, bytes, (size_t)size);
    input->at += taken;
    return (tmsize_t)taken;
}

static toff_t size_of(thandle_t handle) {
    return ((const tiff_input *)handle)->file.size;
}

static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    tiff_input *input = handle;
    input->at = offset + (whence == SEEK_CUR ? input->at : whence == SEEK_END ? size_of(input) : 0);
    return input->at;
}

static int close_nothing(thandle_t handle) {
    (void)handle;
    return 0;
}

static void destroy(void *tiff) {
    TIFFClose(tiff);
}

static void silence(void) {
    TIFFSetErrorHandler(NULL);
    TIFFSetWarningHandler(NULL);
}

static int short_field(TIFF *tiff, uint32_t tag) {
    uint16_t value = 0;
    TIFFGetFieldDefaulted(tiff, tag, &value);
    return value;
}

static uint32_t long_field(TIFF *tiff, uint32_t tag) {
    uint32_t value = 0;
    TIFFGetFieldDefaulted(tiff, tag, &value);
    return value;
}

static qt_status measure_blocks(TIFF *tiff, const qt_image *image, tiff_block *block,
                                qt_error *error) {
    bool is_tiled = TIFFIsTiled(tiff);
    bool is_planar = short_field(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    *block = (tiff_block){
        .height = is_tiled ? long_field(tiff, TIFFTAG_TILELENGTH)
                           : QT_MIN(long_field(tiff, TIFFTAG_ROWSPERSTRIP), image->height),
        .width = is_tiled ? long_field(tiff, TIFFTAG_TILEWIDTH) : image->width,
        .planes = is_planar ? image->channels : 1,
        .samples = is_planar ? 1 : short_field(tiff, TIFFTAG_SAMPLESPERPIXEL),
        .size = is_tiled ? TIFFTileSize(tiff) : TIFFStripSize(tiff)};
    QT_TRY(qt_image_check_size(image->height, image->width, error));
    QT_TRY(qt_image_check_size(block->height, block->width, error));
    if (!image->height || !image->width || !block->height || !block->width || block->size <= 0 ||
        long_field(tiff, TIFFTAG_TILEDEPTH) > 1) {
        return qt_damaged_image("TIFF", "its header is wrong", error);
    }
    return QT_OK;
}

static bool read_block(TIFF *tiff, const tiff_block *block, uint32_t top, uint32_t left,
                       uint16_t plane, const qt_image *image) {
    tmsize_t found = TIFFIsTiled(tiff)
                         ? TIFFReadTile(tiff, block->bytes, left, top, 0, plane)
                         : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane),
                                                block->bytes, block->size);
    int64_t rows = QT_MIN(block->height, image->height - top);
    int64_t columns = QT_MIN(block->width, image->width - left);
    int64_t pixel_bytes = (int64_t)qt_pixel_bytes(image);
    int64_t sample_bytes = pixel_bytes / image->channels;
    int64_t stride = block->samples * sample_bytes;
    if (found < rows * block->width * stride) {
        return false;
    }
    for (int64_t y = 0; y < rows; y++) {
        uint8_t *row = image->pixels + ((top + y) * image->width + left) * pixel_bytes;
        for (int64_t x = 0; x < columns; x++) {
            memcpy(row + x * pixel_bytes + plane * sample_bytes,
                   block->bytes + (y * block->width + x) * stride,
                   (size_t)(pixel_bytes / block->planes));
        }
    }
    return true;
}

static bool read_plain(qt_arena *arena, TIFF *tiff, tiff_block *block, const qt_image *image) {
    block->bytes = QT_NEW_ARRAY(arena, uint8_t, (size_t)block->size);
    bool is_read = true;
    for (int plane = 0; plane < block->planes; plane++) {
        for (uint32_t top = 0; is_read && top < image->height; top += block->height) {
            for (uint32_t left = 0; is_read && left < image->width; left += block->width) {
                is_read = read_block(tiff, block, top, left, (uint16_t)plane, image);
            }
        }
    }
    return is_read;
}

/* Asking for the file's own orientation leaves the rows as they are stored. */
static bool read_converted(qt_arena *arena, TIFF *tiff, const qt_image *image) {
    uint32_t *raster = QT_NEW_ARRAY(arena, uint32_t, (size_t)(image->height * image->width));
    if (!TIFFReadRGBAImageOriented(tiff, (uint32_t)image->width, (uint32_t)image->height, raster,
                                   short_field(tiff, TIFFTAG_ORIENTATION), true)) {
        return false;
    }
    for (int64_t index = 0; index < image->height * image->width; index++) {
        uint32_t pixel = raster[index];
        memcpy(image->pixels + 3 * index,
               (uint8_t[]){TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}, 3);
    }
    return true;
}

static qt_status decode(qt_arena *arena, TIFF *tiff, qt_image *image, qt_error *error) {
    int kind = short_field(tiff, TIFFTAG_PHOTOMETRIC);
    int bits = short_field(tiff, TIFFTAG_BITSPERSAMPLE);
    int samples = short_field(tiff, TIFFTAG_SAMPLESPERPIXEL);
    bool is_grey = kind == PHOTOMETRIC_MINISBLACK;
    char cause[CAUSE_BYTES] = "it has other samples than the unsigned ones of a photo";
    if (short_field(tiff, TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT ||
        samples > (is_grey ? 2 : 4) || !TIFFRGBAImageOK(tiff, cause)) {
        return QT_FAIL(
            error, QT_UNSUPPORTED,
            "is a TIFF that qtool does not read (%s); save it as .npy, or use --skip-bad", cause);
    }
    bool is_plain = (is_grey || (kind == PHOTOMETRIC_RGB && samples >= 3)) && bits % 8 == 0;
    *image = (qt_image){long_field(tiff, TIFFTAG_IMAGELENGTH), long_field(tiff, TIFFTAG_IMAGEWIDTH),
                        is_plain && is_grey ? 1 : 3, .is_deep = is_plain && bits == 16};
    tiff_block block;
    QT_TRY(measure_blocks(tiff, image, &block, error));
    QT_TRY(qt_image_allocate(arena, image, error));
    if (!(is_plain ? read_plain(arena, tiff, &block, image) : read_converted(arena, tiff, image))) {
        if (short_field(tiff, TIFFTAG_COMPRESSION) == COMPRESSION_JBIG) {
            return QT_FAIL(error, QT_UNSUPPORTED,
                           "has JBIG compression and could not be read, as in any wheel of qtool; "
                           "save it as PNG, or use --skip-bad");
        }
        return qt_decoder_failure("TIFF", error);
    }
    if (!TIFFLastDirectory(tiff)) {
        qt_note_other_frames();
    }
    qt_image_orient(arena, short_field(tiff, TIFFTAG_ORIENTATION), image);
    return QT_OK;
}

qt_status qt_decode_tiff(qt_arena *arena, qt_bytes file, qt_image *image, qt_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, silence);
    tiff_input *input = qt_arena_copy(arena, &(tiff_input){file}, 1, sizeof *input);
    errno = 0;
    TIFF *tiff = TIFFClientOpen("", "rm", input, read_bytes, read_bytes, seek, close_nothing,
                                size_of, NULL, NULL);
    if (!tiff) {
        return qt_decoder_failure("TIFF", error);
    }
    qt_arena_defer(arena, destroy, tiff);
    return decode(arena, tiff, image, error);
}

#endif
