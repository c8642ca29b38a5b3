/* The normalizer "Precompiled": the size of a double-array trie, the trie, and the replacements
 * that its leaves point to, each ending with a NUL. */
#include "core/tokenizer/parts.h"

#include <stdlib.h>
#include <unigbrk.h>
#include <unistr.h>

enum {
    UNIT = 4,
    LONGEST_CLUSTER = 5, /* in bytes, of those that are looked up whole */
};

struct qt_charsmap {
    qt_bytes units;
    qt_bytes replacements;
};

static bool decode_base64(const char *text, qt_text *out) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits = 0;
    for (int count = 0; *text && *text != '='; text++) {
        const char *digit = strchr(digits, *text);
        if (!digit) {
            return false;
        }
        bits = bits << 6 | (uint32_t)(digit - digits);
        count += 6;
        if (count >= 8) {
            count -= 8;
            qt_text_add(out, &(uint8_t){(uint8_t)(bits >> count)}, 1);
        }
    }
    return true;
}

/* Past the end, one that matches no byte. */
static uint32_t unit_at(qt_bytes units, size_t index) {
    uint32_t unit = 0;
    for (size_t byte = 0; index < units.size / UNIT && byte < UNIT; byte++) {
        unit |= (uint32_t)units.data[index * UNIT + byte] << 8 * byte;
    }
    return unit;
}

qt_status qt_read_charsmap(qt_arena *arena, const char *base64, const qt_charsmap **map,
                           qt_error *error) {
    qt_text blob = {.arena = arena};
    bool is_decoded = decode_base64(base64, &blob);
    qt_bytes all = {(const uint8_t *)qt_text_string(&blob), blob.length};
    size_t end = UNIT + (size_t)unit_at(all, 0);
    if (!is_decoded || end > all.size || u8_check(all.data + end, all.size - end)) {
        return QT_FAIL(error, QT_BAD_INPUT, "its precompiled_charsmap is damaged");
    }
    qt_charsmap *made = QT_NEW(arena, qt_charsmap);
    *made = (qt_charsmap){qt_span(all, UNIT, end), qt_span(all, end, all.size)};
    *map = made;
    return QT_OK;
}

static uint32_t offset_of(uint32_t unit) {
    return unit >> 10 << ((unit & 1U << 9) >> 6);
}

/* That of the key's shortest start which has one; else NULL. */
static const char *replacement_for(const qt_charsmap *map, qt_bytes key) {
    const uint32_t top = 1U << 31;
    uint32_t place = offset_of(unit_at(map->units, 0));
    for (size_t at = 0; at < key.size && key.data[at]; at++) {
        place ^= key.data[at];
        uint32_t unit = unit_at(map->units, place);
        if ((unit & (top | 0xFF)) != key.data[at]) {
            return NULL;
        }
        place ^= offset_of(unit);
        if (unit >> 8 & 1) {
            size_t start = unit_at(map->units, place) & ~top;
            bool is_sound =
                start < map->replacements.size && (map->replacements.data[start] & 0xC0) != 0x80;
            return is_sound ? (const char *)map->replacements.data + start : NULL;
        }
    }
    return NULL;
}

static void add_replaced(const qt_charsmap *map, qt_bytes character, qt_text *out) {
    const char *replacement = replacement_for(map, character);
    qt_bytes added = replacement ? qt_bytes_of(replacement) : character;
    qt_text_add(out, added.data, added.size);
}

void qt_apply_charsmap(const qt_charsmap *map, qt_bytes text, size_t limit, qt_text *out) {
    char *starts_cluster = qt_allocate(text.size, 1);
    u8_grapheme_breaks(text.data, text.size, starts_cluster);
    for (size_t at = 0, end = 0; at < text.size && out->length <= limit;) {
        bool is_whole = false;
        if (at == end) {
            for (end++; end < text.size && !starts_cluster[end];) {
                end++;
            }
            is_whole = end - at <= LONGEST_CLUSTER && replacement_for(map, qt_span(text, at, end));
        }
        size_t next = is_whole ? end : qt_character_end(text, at);
        add_replaced(map, qt_span(text, at, next), out);
        at = next;
    }
    free(starts_cluster);
}
