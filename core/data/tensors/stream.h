/* The bytes of a mapped file or of a member of a zip archive, read in pieces. What has been read
 * leaves resident memory. The arena owns the stream. */
#ifndef QT_DATA_TENSORS_STREAM_H
#define QT_DATA_TENSORS_STREAM_H

#include "core/base/text.h"

typedef struct qt_stream qt_stream;

qt_stream *qt_stream_of_file(qt_arena *arena, qt_bytes file);
/* `size` and `checksum` are those of the unpacked bytes. */
qt_stream *qt_stream_of_member(qt_arena *arena, qt_bytes packed, bool is_deflated, uint64_t size,
                               uint32_t checksum);

uint64_t qt_stream_size(const qt_stream *stream);

/* Going back in a deflated stream starts it again. A member's checksum is tested when its last
 * byte is read. */
qt_status qt_stream_read(qt_stream *stream, uint64_t offset, void *bytes, size_t size,
                         qt_error *error);

/* Goes back to the start, which frees the memory that inflating takes. */
void qt_stream_rewind(qt_stream *stream);

#endif
