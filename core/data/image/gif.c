#include "core/data/image/decode.h"

#if QT_WITH_GIF

#include "core/base/checked.h"

#include <errno.h>
#include <gif_lib.h>

static int read_bytes(GifFileType *gif, GifByteType *bytes, int size) {
    return (int)qt_take_bytes(gif->UserData, bytes, (size_t)size);
}

static void destroy(void *gif) {
    DGifCloseFile(gif, NULL);
}

/* Moves past any extensions. */
static bool finds_frame(GifFileType *gif) {
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    while (DGifGetRecordType(gif, &type) && type == EXTENSION_RECORD_TYPE) {
        GifByteType *block = NULL;
        int is_read = DGifGetExtension(gif, &(int){0}, &block);
        while (is_read && block) {
            is_read = DGifGetExtensionNext(gif, &block);
        }
    }
    return type == IMAGE_DESC_RECORD_TYPE;
}

/* Without a palette, an index is a shade of grey. */
static void paint(const ColorMapObject *palette, int index, uint8_t *pixel) {
    if (palette && index < palette->ColorCount) {
        GifColorType colour = palette->Colors[index];
        memcpy(pixel, (uint8_t[]){colour.Red, colour.Green, colour.Blue}, 3);
    } else {
        memset(pixel, palette ? 0 : index, 3);
    }
}

static bool read_frame(qt_arena *arena, GifFileType *gif, const qt_image *image) {
    static const struct {
        int first;
        int step;
    } passes[] = {{0, 1}, {0, 8}, {4, 8}, {2, 4}, {1, 2}}; /* plain, and the four of interlacing */
    const GifImageDesc *frame = &gif->Image;
    const ColorMapObject *palette = frame->ColorMap ? frame->ColorMap : gif->SColorMap;
    for (int64_t index = 0; index < image->height * image->width; index++) {
        paint(palette, 0, image->pixels + 3 * index);
    }
    GifPixelType *line = QT_NEW_ARRAY(arena, GifPixelType, (size_t)frame->Width);
    for (size_t pass = frame->Interlace; pass < (frame->Interlace ? QT_LENGTH(passes) : 1);
         pass++) {
        for (int64_t y = passes[pass].first; y < frame->Height; y += passes[pass].step) {
            if (!DGifGetLine(gif, line, frame->Width)) {
                return false;
            }
            uint8_t *row = image->pixels + 3 * ((frame->Top + y) * image->width + frame->Left);
            for (int64_t x = 0; x < frame->Width; x++) {
                paint(palette, line[x], row + 3 * x);
            }
        }
    }
    return true;
}

qt_status qt_decode_gif(qt_arena *arena, qt_bytes file, qt_image *image, qt_error *error) {
    errno = 0;
    GifFileType *gif = DGifOpen(qt_arena_copy(arena, &file, 1, sizeof file), read_bytes, NULL);
    if (!gif) {
        return qt_decoder_failure("GIF", error);
    }
    qt_arena_defer(arena, destroy, gif);
    const GifImageDesc *frame = &gif->Image;
    if (!finds_frame(gif) || !DGifGetImageDesc(gif) || frame->Width < 1 || frame->Height < 1) {
        return qt_decoder_failure("GIF", error);
    }
    *image = (qt_image){QT_MAX(gif->SHeight, frame->Top + frame->Height),
                        QT_MAX(gif->SWidth, frame->Left + frame->Width), 3};
    QT_TRY(qt_image_allocate(arena, image, error));
    if (!read_frame(arena, gif, image)) {
        return qt_decoder_failure("GIF", error);
    }
    if (finds_frame(gif)) {
        qt_note_other_frames();
    }
    return QT_OK;
}

#endif
