#include "core/data/image/decode.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

enum {
    MAX_SCANS = 256, /* each takes a pass over the whole image */
};

typedef struct {
    struct jpeg_decompress_struct decoder;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    qt_status status; /* why it escaped */
    qt_error *error;
} jpeg_reading;

static void give_up(j_common_ptr decoder) {
    jpeg_reading *reading = decoder->client_data;
    char cause[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, cause);
    if (decoder->err->msg_code == JERR_OUT_OF_MEMORY) {
        reading->status = QT_FAIL(reading->error, QT_SYSTEM_FAILED, "out of memory");
    } else {
        reading->status = qt_damaged_image("JPEG", cause, reading->error);
    }
    longjmp(reading->escape, 1);
}

/* libjpeg only warns of these, and makes up the pixels that it lacks. */
static void on_message(j_common_ptr decoder, int level) {
    int code = decoder->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)) {
        give_up(decoder);
    }
}

static void limit_scans(j_common_ptr decoder) {
    jpeg_reading *reading = decoder->client_data;
    if (reading->decoder.input_scan_number > MAX_SCANS) {
        reading->status = QT_FAIL(
            reading->error, QT_UNSUPPORTED,
            "is a JPEG past the limit of %d scans; save it again, or use --skip-bad", MAX_SCANS);
        longjmp(reading->escape, 1);
    }
}

static void destroy(void *decoder) {
    jpeg_destroy_decompress(decoder);
}

/* As Adobe stores it: 255 is no ink. */
static void cmyk_to_rgb(qt_image *image) {
    for (int64_t index = 0; index < image->height * image->width; index++) {
        int light = image->pixels[4 * index + 3];
        for (int channel = 0; channel < 3; channel++) {
            image->pixels[3 * index + channel] =
                (uint8_t)((image->pixels[4 * index + channel] * light + 127) / 255);
        }
    }
    image->channels = 3;
}

static qt_bytes find_exif(const struct jpeg_decompress_struct *decoder) {
    for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker; marker = marker->next) {
        qt_bytes bytes = {marker->data, marker->data_length};
        if (qt_is_exif(bytes)) {
            return bytes;
        }
    }
    return (qt_bytes){0};
}

static qt_status decode(qt_arena *arena, jpeg_reading *reading, qt_bytes file, qt_image *image,
                        qt_error *error) {
    struct jpeg_decompress_struct *decoder = &reading->decoder;
    jpeg_create_decompress(decoder);
    qt_arena_defer(arena, destroy, decoder);
    decoder->progress = &reading->progress;
    jpeg_mem_src(decoder, file.data, file.size);
    jpeg_save_markers(decoder, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(decoder, TRUE);
    if (decoder->out_color_space == JCS_UNKNOWN) {
        return QT_FAIL(error, QT_UNSUPPORTED, "is not grey, RGB or CMYK; save it as one of those");
    }
    *image = (qt_image){decoder->image_height, decoder->image_width, decoder->num_components};
    QT_TRY(qt_image_allocate(arena, image, error));
    jpeg_start_decompress(decoder);
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = image->pixels + decoder->output_scanline * image->width * image->channels;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    if (image->channels == 4) {
        cmyk_to_rgb(image);
    }
    qt_image_orient(arena, qt_exif_orientation(find_exif(decoder)), image);
    return QT_OK;
}

qt_status qt_decode_jpeg(qt_arena *arena, qt_bytes file, qt_image *image, qt_error *error) {
    jpeg_reading *volatile reading = QT_NEW(arena, jpeg_reading);
    reading->error = error;
    reading->decoder.err = jpeg_std_error(&reading->errors);
    reading->decoder.client_data = reading;
    reading->errors.error_exit = give_up;
    reading->errors.emit_message = on_message;
    reading->progress.progress_monitor = limit_scans;
    if (setjmp(reading->escape)) {
        return reading->status;
    }
    return decode(arena, reading, file, image, error);
}
