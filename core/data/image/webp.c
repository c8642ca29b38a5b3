#include "core/data/image/decode.h"

#if QT_WITH_WEBP

#include <errno.h>
#include <webp/demux.h>

static void destroy(void *decoder) {
    WebPAnimDecoderDelete(decoder);
}

static int find_orientation(const WebPDemuxer *chunks) {
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(chunks, "EXIF", 1, &found)) {
        return 1;
    }
    int code = qt_exif_orientation((qt_bytes){found.chunk.bytes, found.chunk.size});
    WebPDemuxReleaseChunkIterator(&found);
    return code;
}

/* The decoder of animations takes still pictures too. */
qt_status qt_decode_webp(qt_arena *arena, qt_bytes file, qt_image *image, qt_error *error) {
    int width = 0;
    int height = 0;
    if (!WebPGetInfo(file.data, file.size, &width, &height)) {
        return qt_damaged_image("WebP", "its header is wrong", error);
    }
    QT_TRY(qt_image_check_size(height, width, error));
    errno = 0;
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){file.data, file.size}, NULL);
    qt_arena_defer(arena, destroy, decoder);
    WebPAnimInfo about;
    uint8_t *rgba = NULL;
    if (!WebPAnimDecoderGetInfo(decoder, &about) ||
        !WebPAnimDecoderGetNext(decoder, &rgba, &(int){0})) {
        return qt_decoder_failure("WebP", error);
    }
    *image = (qt_image){about.canvas_height, about.canvas_width, 3};
    QT_TRY(qt_image_allocate(arena, image, error));
    for (int64_t index = 0; index < image->height * image->width; index++) {
        memcpy(image->pixels + 3 * index, rgba + 4 * index, 3);
    }
    if (about.frame_count > 1) {
        qt_note_other_frames();
    }
    qt_image_orient(arena, find_orientation(WebPAnimDecoderGetDemuxer(decoder)), image);
    return QT_OK;
}

#endif
