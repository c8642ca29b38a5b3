#include "core/data/number.h"

#include "core/base/checked.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum {
    MAX_NUMBER_BYTES = 400, /* the largest double, written out */
    MAX_EXPONENT = 100000,
};

static const char *const blanks[] = {" ",      "\t",     "\u00a0", "\u202f",
                                     "\u2009", "\u200b", "\ufeff", NULL};
static const char *const minus_signs[] = {"-", "\u2212", "\u2013", NULL};
static const char *const currencies[] = {"$", "\u20ac", "\u00a3", "\u00a5", NULL};
static const char *const apostrophes[] = {"'", "\u2019", NULL};

#define ONLY(word) ((const char *const[]){word, NULL})

/* Takes one of the words off the start or the end of the text. */
static bool take_from(qt_bytes *text, const char *const *words, bool is_end) {
    for (; text->size && *words; words++) {
        if (!is_end && (uint8_t) * *words != text->data[0]) {
            continue;
        }
        size_t size = strlen(*words);
        if (size <= text->size &&
            memcmp(text->data + (is_end ? text->size - size : 0), *words, size) == 0) {
            *text = (qt_bytes){text->data + (is_end ? 0 : size), text->size - size};
            return true;
        }
    }
    return false;
}

static bool take(qt_bytes *text, const char *const *words) {
    return take_from(text, words, false);
}

static bool is_bare(qt_bytes text) {
    return !text.size || (isalnum(text.data[0]) && isalnum(text.data[text.size - 1]));
}

qt_bytes qt_trim(qt_bytes text) {
    while (!is_bare(text) && (take(&text, blanks) || take_from(&text, blanks, true))) {
    }
    return text;
}

static size_t take_digits(qt_bytes *text, char **end) {
    size_t count = 0;
    for (; text->size && isdigit(text->data[0]); count++, text->size--) {
        *(*end)++ = (char)*text->data++;
    }
    return count;
}

static bool take_groups(qt_bytes *text, char decimal, char **end) {
    while (take(text, ONLY(decimal == '.' ? "," : ".")) || take(text, blanks) ||
           take(text, apostrophes)) {
        if (take_digits(text, end) != 3) {
            return false;
        }
    }
    return true;
}

/* The digits go to strtod without a decimal mark, so that the locale plays no part. */
static bool parse_digits(qt_bytes text, char decimal, long exponent, double *value) {
    char digits[MAX_NUMBER_BYTES + 16];
    char *end = digits;
    size_t whole = take_digits(&text, &end);
    if (whole && whole <= 3 && digits[0] != '0' && !take_groups(&text, decimal, &end)) {
        return false;
    }
    if (take(&text, ONLY(decimal == '.' ? "." : ","))) {
        exponent -= (long)take_digits(&text, &end);
    }
    if (end == digits) {
        return false;
    }
    if (take(&text, (const char *const[]){"e", "E", NULL})) {
        long sign = !take(&text, ONLY("+")) && take(&text, minus_signs) ? -1 : 1;
        char *power = end;
        if (!take_digits(&text, &power)) {
            return false;
        }
        *power = '\0';
        long size = strtol(end, NULL, 10);
        exponent += sign * QT_MIN(size, MAX_EXPONENT);
    }
    snprintf(end, 16, "e%ld", exponent);
    *value = strtod(digits, NULL);
    return !text.size;
}

static bool parse_word(qt_bytes text, double *value) {
    static const struct {
        const char *word;
        double value;
    } words[] = {
        {"true", 1}, {"false", 0}, {"nan", NAN}, {"inf", INFINITY}, {"infinity", INFINITY}};
    for (size_t index = 0; index < QT_LENGTH(words); index++) {
        if (text.size == strlen(words[index].word) &&
            strncasecmp((const char *)text.data, words[index].word, text.size) == 0) {
            *value = words[index].value;
            return true;
        }
    }
    return false;
}

/* East Asian keyboards type full-width forms, which mirror ASCII from U+FF01 on. */
static qt_bytes narrow(qt_bytes text, uint8_t *buffer) {
    size_t size = 0;
    for (const uint8_t *next = text.data, *end = next + text.size; next < end; size++) {
        bool is_wide = end - next >= 3 && next[0] == 0xef && next[1] == 0xbc;
        buffer[size] = is_wide ? (uint8_t)(' ' + (next[2] & 0x3f)) : *next;
        next += is_wide ? 3 : 1;
    }
    return (qt_bytes){buffer, size};
}

bool qt_parse_number(qt_bytes text, char decimal, double *value) {
    uint8_t buffer[MAX_NUMBER_BYTES];
    text = qt_trim(text);
    if (text.size > MAX_NUMBER_BYTES) {
        return false;
    }
    text = narrow(text, buffer);
    bool is_negative = false;
    bool is_percentage = false;
    if (!is_bare(text)) {
        take(&text, ONLY("'")); /* a spreadsheet's mark for a number kept as text */
        is_negative = take(&text, ONLY("("));
        if (is_negative && !take_from(&text, ONLY(")"), true)) {
            return false;
        }
        is_negative = is_negative || take(&text, minus_signs);
        if (take(&text, currencies) || take_from(&text, currencies, true)) {
            text = qt_trim(text);
        }
        is_negative = is_negative || (!take(&text, ONLY("+")) && take(&text, minus_signs));
        is_negative = is_negative || take_from(&text, minus_signs, true);
        is_percentage = take_from(&text, ONLY("%"), true);
        text = is_percentage ? qt_trim(text) : text;
    }
    if (!parse_digits(text, decimal, is_percentage ? -2 : 0, value) && !parse_word(text, value)) {
        return false;
    }
    *value = is_negative ? -*value : *value;
    return true;
}
