/* cmocka with the headers that it needs first, and checks on statuses. */
#ifndef QT_TESTS_UNIT_H
#define QT_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

#define assert_ok(expression) assert_int_equal(expression, QT_OK)

#endif
