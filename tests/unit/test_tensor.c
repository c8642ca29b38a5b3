#include "tests/unit/unit.h"

#include "core/base/checked.h"
#include "core/tensor/cast.h"
#include "core/tensor/narrow.h"

#include <math.h>
#include <string.h>

static const qt_dtype narrow_types[] = {QT_FLOAT16,        QT_BFLOAT16,   QT_FLOAT8E4M3FN,
                                        QT_FLOAT8E4M3FNUZ, QT_FLOAT8E5M2, QT_FLOAT8E5M2FNUZ,
                                        QT_FLOAT4E2M1};

TEST(every_narrow_code_round_trips_and_ties_go_to_even) {
    for (size_t index = 0; index < QT_LENGTH(narrow_types); index++) {
        qt_dtype dtype = narrow_types[index];
        uint32_t code = 0;
        for (; qt_narrow_decode(dtype, code) < qt_traits(dtype)->highest; code++) {
            float low = qt_narrow_decode(dtype, code);
            float middle = low + (qt_narrow_decode(dtype, code + 1) - low) / 2;
            assert_int_equal(qt_narrow_encode(dtype, low, false), code);
            assert_int_equal(qt_narrow_encode(dtype, middle, false), code + code % 2);
            assert_int_equal(qt_narrow_encode(dtype, nextafterf(middle, INFINITY), false),
                             code + 1);
        }
        assert_true(qt_narrow_decode(dtype, code) == qt_traits(dtype)->highest);
        assert_int_equal(qt_narrow_encode(dtype, INFINITY, true), code);
    }
}

TEST(float16_has_the_standard_codes) {
    assert_int_equal(qt_narrow_encode(QT_FLOAT16, -2, false), 0xc000);
    assert_int_equal(qt_narrow_encode(QT_FLOAT16, 0x1p-24F, false), 1);
    assert_int_equal(qt_narrow_encode(QT_FLOAT16, 65520, false), 0x7c00);
    assert_true(isnan(qt_narrow_decode(QT_FLOAT16, 0x7c01)));
}

TEST(int4_packs_the_first_element_low) {
    qt_error error;
    qt_tensor packed = {0};
    qt_tensor source = qt_tensor_from(QT_INT32, QT_SHAPE(3), (int32_t[]){-8, 7, -1});
    assert_ok(qt_tensor_cast(&source, QT_INT4, &packed, &error));
    assert_memory_equal(packed.data, "\x78\x0f", 2);
    assert_int_equal(qt_tensor_integer(&packed, 0), -8);
    qt_tensor_release(&source);
    qt_tensor_release(&packed);
}

TEST(shapes_past_the_limit_are_refused_even_when_empty) {
    qt_error error;
    assert_ok(qt_shape_check(&QT_SHAPE(0, 5), &error));
    assert_int_equal(qt_shape_check(&QT_SHAPE(0, INT64_MAX, 4), &error), QT_UNSUPPORTED);
    assert_int_equal(qt_shape_check(&QT_SHAPE(2, -1), &error), QT_BAD_INPUT);
}

TEST(runs_of_halves_convert_as_single_ones_do) {
    static const qt_dtype types[] = {QT_FLOAT16, QT_BFLOAT16};
    for (size_t type = 0; type < 2; type++) {
        for (uint32_t code = 0; code <= UINT16_MAX; code++) {
            float expected = qt_narrow_decode(types[type], code);
            float actual = 0;
            qt_halves_decode(types[type], &(uint16_t){(uint16_t)code}, 1, &actual);
            assert_memory_equal(&actual, &expected, sizeof actual);
        }
        /* Every tie of either type, and its neighbours. */
        for (uint32_t step = 0; step < 3U << 20; step++) {
            uint32_t bits = (step / 3 << 12) + step % 3 - 1;
            float value = 0;
            uint16_t code = 0;
            memcpy(&value, &bits, sizeof value);
            qt_halves_encode(types[type], &value, 1, &code);
            assert_int_equal(code, qt_narrow_encode(types[type], value, false));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_narrow_code_round_trips_and_ties_go_to_even),
        cmocka_unit_test(float16_has_the_standard_codes),
        cmocka_unit_test(runs_of_halves_convert_as_single_ones_do),
        cmocka_unit_test(int4_packs_the_first_element_low),
        cmocka_unit_test(shapes_past_the_limit_are_refused_even_when_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
