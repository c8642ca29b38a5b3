/* Token ids back to text, for people to read. A decoder's steps come down to a few flags, and one
 * that qtool does not know leaves the tokens as they are spelled. */
#include "core/tokenizer/parts.h"

#include <stdlib.h>
#include <unistr.h>

struct qt_detokenizer {
    bool spells_bytes;
    bool has_byte_tokens;
    bool strips_first_space;
    const char *space;  /* what stands for one, or NULL */
    const char *prefix; /* of a token that continues a word, or NULL */
};

const qt_detokenizer *qt_read_detokenizer(qt_arena *arena, const cJSON *stage) {
    qt_detokenizer *made = QT_NEW(arena, qt_detokenizer);
    qt_json_steps steps = {0};
    qt_error ignored; /* the ids do not depend on it */
    qt_list_steps(arena, stage, "decoders", &steps, &ignored);
    for (size_t index = 0; index < steps.count; index++) {
        const cJSON *step = steps.items[index];
        const char *type = qt_member_text(step, "type", "");
        const char *space = "";
        made->spells_bytes |= qt_equal(type, "ByteLevel");
        made->has_byte_tokens |= qt_equal(type, "ByteFallback");
        made->strips_first_space |=
            qt_is_one_of(type, (const char *[]){"Metaspace", "Strip", "WordPiece", NULL});
        if (qt_equal(type, "Metaspace")) {
            space = qt_member_text(step, "replacement", "");
        } else if (qt_equal(type, "Replace") &&
                   qt_equal(qt_member_text(step, "content", ""), " ")) {
            space = qt_member_text(qt_member(step, "pattern"), "String", "");
        } else if (qt_equal(type, "WordPiece")) {
            made->prefix = qt_copy_text(arena, qt_member_text(step, "prefix", "##"));
        }
        made->space = *space ? qt_copy_text(arena, space) : made->space;
    }
    return made;
}

static void add_spelled(qt_text *out, const char *token) {
    for (const uint8_t *at = (const uint8_t *)token; *at;) {
        ucs4_t code = 0;
        int length = u8_mbtouc(&code, at, strlen((const char *)at));
        int byte = 0;
        while (byte <= UINT8_MAX && qt_spelling_of_byte((uint8_t)byte) != code) {
            byte++;
        }
        qt_text_add(out, byte <= UINT8_MAX ? &(uint8_t){(uint8_t)byte} : at,
                    byte <= UINT8_MAX ? 1 : (size_t)length);
        at += length;
    }
}

static void add_token(const qt_detokenizer *how, const char *token, qt_text *out) {
    if (how->spells_bytes) {
        add_spelled(out, token);
        return;
    }
    if (how->has_byte_tokens && strlen(token) == strlen("<0x00>") && qt_starts_with(token, "<0x")) {
        qt_text_add(out, &(uint8_t){(uint8_t)strtoul(token + 1, NULL, 16)}, 1);
        return;
    }
    if (how->prefix) {
        bool continues = qt_starts_with(token, how->prefix);
        qt_text_add(out, " ", !continues);
        token += continues ? strlen(how->prefix) : 0;
    }
    while (*token) {
        bool is_space = how->space && qt_starts_with(token, how->space);
        qt_text_add(out, is_space ? " " : token, 1);
        token += is_space ? strlen(how->space) : 1;
    }
}

const char *qt_join_tokens(qt_arena *arena, const qt_detokenizer *how, const qt_strings *tokens) {
    qt_text bytes = {.arena = arena};
    for (size_t index = 0; index < tokens->count; index++) {
        add_token(how, tokens->items[index], &bytes);
    }
    /* A text may end in the middle of a character. */
    qt_text text = {.arena = arena};
    size_t first = how->strips_first_space && *qt_text_string(&bytes) == ' ';
    for (size_t at = first; at < bytes.length;) {
        ucs4_t code = 0;
        uint8_t spelled[4];
        at += (size_t)u8_mbtouc(&code, (const uint8_t *)bytes.data + at, bytes.length - at);
        qt_text_add(&text, spelled,
                    (size_t)u8_uctomb(spelled, code ? code : 0xFFFD, sizeof spelled));
    }
    return qt_text_string(&text);
}
