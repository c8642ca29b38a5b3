#include "core/base/hash.h"

#include <string.h>

uint64_t qt_hash_number(uint64_t state, uint64_t number) {
    uint64_t mixed = (state ^ number) + 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebU;
    return mixed ^ (mixed >> 31);
}

uint64_t qt_hash_bytes(uint64_t state, const void *bytes, size_t size) {
    enum {
        LANES = 4 /* independent chains hide the latency of the multiplications */
    };
    uint64_t lanes[LANES] = {0};
    for (size_t done = 0; done < size; done += sizeof lanes) {
        uint64_t words[LANES] = {0};
        if (size - done >= sizeof words) {
            memcpy(words, (const char *)bytes + done, sizeof words);
        } else {
            memcpy(words, (const char *)bytes + done, size - done);
        }
        for (int lane = 0; lane < LANES; lane++) {
            lanes[lane] = qt_hash_number(lanes[lane], words[lane]);
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        state = qt_hash_number(state, lanes[lane]);
    }
    return qt_hash_number(state, size);
}

uint64_t qt_hash_text(uint64_t state, const char *text) {
    return qt_hash_bytes(state, text, strlen(text));
}
