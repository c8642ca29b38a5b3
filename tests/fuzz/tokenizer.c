/* A tokenizer.json, which then takes some odd text, and its own bytes. */
#include "tests/fuzz/fuzz.h"

#include "core/text/number.h"
#include "core/tokenizer/tokenizer.h"

#include <stdlib.h>
#include <unistr.h>

qt_status fuzz_target(qt_arena *arena, qt_bytes input, qt_error *error) {
    const qt_tokenizer *tokenizer = NULL;
    QT_TRY(qt_tokenizer_read(arena, fuzz_file(arena, "tokenizer.json", input), &tokenizer, error));
    qt_token_ids texts[2] = {0};
    qt_bytes odd = qt_bytes_of("  \u0130t's <s>e\u0301 \u4e2d 12\t[SEP]\ufb01\U0001F600 <mask>  ");
    QT_TRY(qt_tokenize(arena, tokenizer, odd, &texts[0], error));
    if (!u8_check(input.data, input.size)) {
        QT_TRY(qt_tokenize(arena, tokenizer, input, &texts[1], error));
    }
    qt_token_row row = qt_make_row(arena, tokenizer, texts, 2, qt_row_lengths_of(tokenizer).most);
    for (size_t index = 0; index < row.ids.count; index++) {
        if (row.ids.items[index] < 0) {
            abort();
        }
    }
    qt_bytes text = qt_bytes_of(qt_detokenize(arena, tokenizer, row.ids));
    if (u8_check(text.data, text.size)) {
        abort();
    }
    return QT_OK;
}
