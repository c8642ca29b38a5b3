#include "core/data/encoding.h"

#include "core/base/checked.h"
#include "core/base/file.h"

enum {
    MAX_CONVERTED_BYTES = 1 << 28,
    EVICTION_BYTES = 1 << 20,
    NOT_A_CHARACTER = 0,
};

typedef struct {
    const char *mark;
    size_t mark_size;
    size_t unit;
    bool is_big_endian;
} encoding;

/* A mark that starts with another comes before it. */
static const encoding encodings[] = {
    {"\xff\xfe\0\0", 4, 4, false}, {"\0\0\xfe\xff", 4, 4, true},  {"\xff\xfe", 2, 2, false},
    {"\xfe\xff", 2, 2, true},      {"\xef\xbb\xbf", 3, 1, false},
};

/* Takes the marks off the bytes. Without one, a NUL beside the first letter shows UTF-16. */
static encoding detect(qt_bytes *bytes) {
    for (const encoding *known = encodings; known < encodings + QT_LENGTH(encodings); known++) {
        size_t size = known->mark_size;
        const uint8_t *start = bytes->data;
        while (bytes->size >= size && memcmp(bytes->data, known->mark, size) == 0) {
            *bytes = (qt_bytes){bytes->data + size, bytes->size - size};
        }
        if (bytes->data != start) {
            return *known;
        }
    }
    bool is_wide = bytes->size >= 2 && bytes->size % 2 == 0 && !bytes->data[0] != !bytes->data[1];
    return (encoding){.unit = is_wide ? 2 : 1, .is_big_endian = is_wide && !bytes->data[0]};
}

static size_t utf8_length(qt_bytes bytes, size_t at, uint32_t *code) {
    char character[5] = {0};
    memcpy(character, bytes.data + at, QT_MIN(4, bytes.size - at));
    return qt_utf8_decode(character, code);
}

static bool is_utf8_text(qt_bytes bytes) {
    size_t evicted = 0;
    for (size_t at = 0; at < bytes.size;) {
        uint32_t code = bytes.data[at];
        size_t length = code < 0x80 ? 1 : utf8_length(bytes, at, &code);
        if (!length || !code) {
            return false;
        }
        at += length;
        if (at - evicted >= EVICTION_BYTES) {
            qt_file_evict(bytes.data + evicted, at - evicted);
            evicted = at;
        }
    }
    return true;
}

static uint32_t take_unit(qt_bytes bytes, size_t *at, const encoding *form) {
    if (bytes.size - *at < form->unit) {
        return NOT_A_CHARACTER;
    }
    uint32_t unit = 0;
    for (size_t index = 0; index < form->unit; index++) {
        unit = unit << 8 | bytes.data[*at + (form->is_big_endian ? index : form->unit - 1 - index)];
    }
    *at += form->unit;
    return unit;
}

static uint32_t from_windows_1252(uint32_t byte) {
    static const uint16_t differing[32] = {
        0x20ac, 0,      0x201a, 0x0192, 0x201e, 0x2026, 0x2020, 0x2021, 0x02c6, 0x2030, 0x0160,
        0x2039, 0x0152, 0,      0x017d, 0,      0,      0x2018, 0x2019, 0x201c, 0x201d, 0x2022,
        0x2013, 0x2014, 0x02dc, 0x2122, 0x0161, 0x203a, 0x0153, 0,      0x017e, 0x0178,
    };
    bool differs = byte >= 0x80 && byte < 0xa0 && differing[byte - 0x80];
    return differs ? differing[byte - 0x80] : byte;
}

static uint32_t take_character(qt_bytes bytes, size_t *at, const encoding *form) {
    uint32_t code = 0;
    if (form->unit == 1) {
        size_t length = utf8_length(bytes, *at, &code);
        *at += length;
        return length ? code : from_windows_1252(take_unit(bytes, at, form));
    }
    code = take_unit(bytes, at, form);
    if (form->unit == 2 && code >> 10 == 0xd800 >> 10) {
        uint32_t low = take_unit(bytes, at, form);
        return low >> 10 == 0xdc00 >> 10 ? 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff))
                                         : NOT_A_CHARACTER;
    }
    return code > 0x10ffff || code >> 11 == 0xd800 >> 11 ? NOT_A_CHARACTER : code;
}

static char *put_utf8(char *end, uint32_t code) {
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *end++ = (char)(leads[more] | code >> 6 * more);
    while (more--) {
        *end++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    return end;
}

static qt_status convert(qt_arena *arena, const char *path, qt_bytes bytes, size_t max_bytes,
                         const char **utf8, qt_error *error) {
    if (bytes.size > max_bytes) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "%s: has %zu bytes, past the limit of %zu for such a text; check that it is "
                       "the right file, saved as UTF-8",
                       path, bytes.size, max_bytes);
    }
    encoding form = detect(&bytes);
    char *end = qt_arena_buffer(arena, bytes.size + 1, 3);
    *utf8 = end;
    uint32_t previous = 0;
    for (size_t at = 0; at < bytes.size;) {
        uint32_t code = take_character(bytes, &at, &form);
        if (code == NOT_A_CHARACTER) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "%s: is not text, or is damaged; save it as plain text in UTF-8", path);
        }
        bool is_dos_end = code == 0x1a && at == bytes.size;
        if (!is_dos_end && (code != '\n' || previous != '\r')) {
            end = put_utf8(end, code == '\r' ? '\n' : code);
        }
        previous = code;
    }
    *end = '\0';
    return QT_OK;
}

qt_status qt_read_text(qt_arena *arena, const char *path, size_t max_bytes, const char **utf8,
                       qt_error *error) {
    qt_arena file = {0};
    qt_bytes bytes = {0};
    qt_status status = qt_file_map(&file, path, &bytes, error);
    if (status == QT_OK) {
        status = convert(arena, path, bytes, max_bytes, utf8, error);
    }
    qt_arena_free(&file);
    return status;
}

qt_status qt_map_text(qt_arena *arena, const char *path, qt_bytes *utf8, qt_error *error) {
    qt_bytes bytes = {0};
    QT_TRY(qt_file_map(arena, path, &bytes, error));
    *utf8 = bytes;
    if (detect(utf8).unit == 1 && is_utf8_text(*utf8)) {
        utf8->size -= utf8->size && utf8->data[utf8->size - 1] == 0x1a;
        return QT_OK;
    }
    const char *text = NULL;
    QT_TRY(convert(arena, path, bytes, MAX_CONVERTED_BYTES, &text, error));
    qt_file_evict(bytes.data, bytes.size);
    *utf8 = (qt_bytes){(const uint8_t *)text, strlen(text)};
    return QT_OK;
}
