/* The `tokenizers` package has the marks and controls of Unicode 8, and the punctuation
 * of Unicode 17. These patterns make up the difference from a PCRE2 that has Unicode 14. */
#include "core/tokenizer/pattern.h"

#define NO_NEWER_MARK                                                                              \
    "(?<!["                                                                                        \
    "\\x{7fd}\\x{898}-\\x{8e1}\\x{9fe}\\x{afa}-\\x{aff}\\x{b55}\\x{c04}-\\x{c3c}\\x{d00}"          \
    "\\x{d3b}-\\x{d3c}\\x{d81}\\x{eba}\\x{180f}-\\x{1886}\\x{1abf}-\\x{1ace}\\x{1df6}-\\x{1dfb}"   \
    "\\x{a82c}\\x{a8c5}\\x{a8ff}\\x{a9bd}\\x{10d24}-\\x{10f85}\\x{11070}-\\x{11074}\\x{110c2}"     \
    "\\x{111c9}\\x{111cf}\\x{1123e}\\x{1133b}\\x{11438}-\\x{1145e}\\x{1182f}-\\x{11ef4}\\x{16f4f}" \
    "\\x{16fe4}\\x{1cf00}-\\x{1cf46}\\x{1e000}-\\x{1e2ef}\\x{1e944}-\\x{1e94a}"                    \
    "])"

const char qt_bert_marks[] = "[\\p{Mn}\\x{1734}]" NO_NEWER_MARK;
const char qt_combining_marks[] = "\\p{M}" NO_NEWER_MARK;

const char qt_bert_punctuation[] =
    "[\\p{P}!-/:-@\\[-`{-~\\x{1b4e}\\x{1b4f}\\x{1b7f}\\x{10d6e}\\x{113d4}\\x{113d5}\\x{113d7}"
    "\\x{113d8}\\x{11b00}-\\x{11b09}\\x{11be1}\\x{11f43}-\\x{11f4f}\\x{16d6d}-\\x{16d6f}\\x{1e5ff}"
    "]";

const char qt_bert_controls[] = "[\\p{Cc}\\p{Cf}\\p{Co}\\x{fffd}](?<![\\t\\n\\r"
                                "\\x{890}-\\x{8e2}\\x{110cd}-\\x{13438}"
                                "])";
