/* Loading, completing and storing qconfigs, for the fields that no command shows. */
#include "core/base/files/output.h"
#include "core/qconfig/builtin.h"
#include "core/qconfig/rules.h"
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <unistd.h>

static qt_arena arena;
static qt_error error;

static const qt_qconfig *load(const char *source) {
    const qt_qconfig *qconfig = NULL;
    if (qt_qconfig_load(&arena, source, &qconfig, &error) != QT_OK) {
        fail_msg("%s", error.message);
    }
    return qconfig;
}

static const qt_qconfig *load_text(const char *text) {
    char path[] = "/tmp/qtool-qconfig-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    assert_ok(qt_write_file(path, text, strlen(text), &error));
    const qt_qconfig *qconfig = load(path);
    unlink(path);
    return qconfig;
}

typedef struct {
    qt_spec activation;
    qt_spec weight;
} specs;

/* For the whole model, or under one rule more. */
static specs specs_of(const qt_qconfig *qconfig, const char *key) {
    const qt_map *rules = &qconfig->rules->modules.by_key;
    qt_settings settings = ((const qt_rule *)qt_map_get(rules, ""))->settings;
    qt_settings_overlay(&settings, &((const qt_rule *)qt_map_get(rules, key))->settings);
    assert_ok(qt_check_settings(qconfig, &settings, true, &error));
    specs found;
    qt_complete_settings(qconfig, &settings, &found.activation, &found.weight);
    return found;
}

static const qt_qconfig *restored(const qt_qconfig *qconfig) {
    const char *text = qt_qconfig_store(&arena, qconfig);
    const qt_qconfig *copy = NULL;
    if (qt_qconfig_restore(&arena, text, "stored", &copy, &error) != QT_OK) {
        fail_msg("%s", error.message);
    }
    assert_string_equal(qt_qconfig_store(&arena, copy), text);
    return copy;
}

TEST(every_preset_runs_on_its_target_and_survives_storing) {
    for (const qt_builtin *preset = qt_presets; preset->name; preset++) {
        const qt_qconfig *qconfig = restored(load(preset->name));
        assert_string_equal(qconfig->name, preset->name);
        assert_string_equal(qconfig->base, preset->name);
        assert_true(specs_of(qconfig, "").weight.enabled);
        assert_int_equal(qconfig->calibration.keep_bytes, 1 << 30);
        assert_int_equal(qconfig->calibration.batch_size, 1);
    }
}

TEST(every_target_takes_the_default_preset) {
    for (const qt_builtin *target = qt_targets; target->name; target++) {
        const qt_qconfig *qconfig =
            restored(load_text(qt_format(&arena, "target: %s", target->name)));
        assert_string_equal(qconfig->target.name, target->name);
        if (!qconfig->target.activation_types) { /* it takes weights alone */
            continue;
        }
        qt_spec activation = specs_of(qconfig, "").activation;
        assert_true(qt_type_in(qconfig->target.kernel_activation_types, activation.dtype));
        assert_int_equal(activation.symmetric, qconfig->target.symmetric_only);
    }
}

TEST(a_target_changes_only_what_it_names) {
    qt_target target = load_text("target: onnxruntime-vnni")->target;
    assert_false(target.saturates);
    assert_true(load(NULL)->target.saturates);
    assert_int_equal(target.kernel_layers.count, 4);
    assert_string_equal(target.needs_output.items[0], "Conv");
}

TEST(the_framework_presets_set_the_codes) {
    specs fbgemm = specs_of(load("fbgemm"), "");
    assert_int_equal(fbgemm.activation.reduce_range, QT_REDUCE_ALWAYS);
    assert_int_equal(fbgemm.weight.reduce_range, QT_REDUCE_NEVER);
    assert_false(fbgemm.weight.narrow_range);
    specs absmax = specs_of(load("absmax"), "");
    assert_true(absmax.activation.narrow_range && absmax.weight.narrow_range);
    assert_int_equal(absmax.weight.reduce_range, QT_REDUCE_NEVER);
    assert_int_equal(specs_of(load(NULL), "").weight.reduce_range, QT_REDUCE_IF_NEEDED);
}

TEST(options_are_inherited_and_select_their_observer) {
    const qt_qconfig *qconfig = restored(load_text("modules:\n"
                                                   "  '': {activation: {percentile: 99.3}}\n"
                                                   "  a: {activation: {dtype: int8}}\n"
                                                   "  b: {activation: {min: 0, max: 1/3}}\n"
                                                   "  c: {activation: moving_average}\n"));
    assert_int_equal(specs_of(qconfig, "a").activation.observer, QT_OBSERVER_PERCENTILE);
    assert_true(specs_of(qconfig, "a").activation.percentile == 99.3);
    assert_int_equal(specs_of(qconfig, "b").activation.observer, QT_OBSERVER_FIXED);
    assert_true(specs_of(qconfig, "b").activation.max == 1.0 / 3);
    assert_true(specs_of(qconfig, "c").activation.averaging_constant == 0.01);
}

TEST(a_null_keeps_the_fields_of_its_base) {
    const qt_qconfig *qconfig = restored(load_text("{extends: w4g128, modules: {'': ~, a: {}}}"));
    assert_false(specs_of(qconfig, "").weight.enabled);
    specs below = specs_of(qconfig, "a");
    assert_true(below.weight.enabled && !below.activation.enabled);
    assert_int_equal(below.weight.dtype, QT_INT4);
}

TEST(data_and_calibration_survive_storing) {
    const qt_qconfig *qconfig = restored(
        load_text("calibration: {keep_feeds: 0, keep_bytes: 1.5 kB}\n"
                  "data:\n"
                  "  image: {resize: [32, 48], scale: 1/255, channels: Grey, letterbox: yes}\n"
                  "  audio: {sample_rate: 16000}\n"
                  "  table: {separator: \"\\t\", columns: ['a \"b\"', \xc3\xa9, 'null']}\n"
                  "  fill: {'past.*': Empty, mask: 1}\n"));
    const qt_data_options *data = &qconfig->data;
    assert_int_equal(qconfig->calibration.keep_batches, 0);
    assert_int_equal(qconfig->calibration.keep_bytes, 1500);
    assert_true(data->image.resize.count == 2 && data->image.resize.items[1] == 48);
    assert_true(data->image.scale.items[0] == 1.0 / 255 && data->image.letterbox);
    assert_string_equal(data->image.channels, "gray");
    assert_int_equal(data->audio.sample_rate, 16000);
    assert_string_equal(data->table.separator, "\t");
    assert_string_equal(data->table.columns.items[0], "a \"b\"");
    assert_string_equal(data->table.columns.items[1], "\xc3\xa9");
    assert_string_equal(data->table.columns.items[2], "null");
    assert_string_equal(data->fill.items[0].input, "past.*");
    assert_string_equal(data->fill.items[0].value, "empty");
    assert_string_equal(data->fill.items[1].value, "1");
}

TEST(every_cut_of_a_stored_qconfig_is_refused) {
    const char *text = qt_qconfig_store(&arena, load("w4g128"));
    for (size_t length = 0; text[length]; length++) {
        const qt_qconfig *qconfig = NULL;
        const char *cut = qt_copy_span(&arena, text, length);
        assert_int_equal(qt_qconfig_restore(&arena, cut, "stored", &qconfig, &error), QT_BAD_INPUT);
    }
}

TEST(patterns_match_as_in_python) {
    static const struct {
        const char *key;
        const char *name;
        bool matches;
    } cases[] = {
        {"a.*.c", "a.b.0.c", true},
        {"a.?", "a.10", false},
        {"re:layer\\d", "layer1", true},
        {"re:layer\\d", "layer10", false},
        {"re:^layer\\d", "layer10", true},
        {"re:fc$", "head.fc", true},
        {"re:a|b", "ab", false},
        {"re:(?:a|b)\\.\\w+?", "b.x_1", true},
        {"re:a\\w+?", "a", false},
        {"re:[\\d\\-.]{3}", "1-.", true},
        {"re:[^\\.]+\\.fc", "a.b.fc", false},
        {"re:a\\/b", "a/b", true},
        {"re:a$", "a\n", false},
        {"re:a.b", "a\nb", true},
        {"re:.", "\xc3\xa9", false},
        {"re:\\w{2}", "\xc3\xa9", true},
        {"re:[\\W]+", "\xc3\xa9", false},
        {"re:[\\W]+", "/.[`", true},
        {"re:a{,2}}", "aa}", true},
        {"re:[:a:][[.]", ":[", true},
        {"re:[]a-]+", "]-a", true},
        {"re:a^*$+", "a", true},
        {"re:(a|ab)(c|bcd)", "abcd", true},
    };
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        const qt_pattern *pattern = NULL;
        assert_ok(qt_pattern_compile(&arena, cases[index].key, &pattern, &error));
        bool matches = false;
        assert_ok(qt_pattern_match(pattern, cases[index].name, &matches, &error));
        if (matches != cases[index].matches) {
            fail_msg("%s on %s", cases[index].key, cases[index].name);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_preset_runs_on_its_target_and_survives_storing),
        cmocka_unit_test(every_target_takes_the_default_preset),
        cmocka_unit_test(a_target_changes_only_what_it_names),
        cmocka_unit_test(the_framework_presets_set_the_codes),
        cmocka_unit_test(options_are_inherited_and_select_their_observer),
        cmocka_unit_test(a_null_keeps_the_fields_of_its_base),
        cmocka_unit_test(data_and_calibration_survive_storing),
        cmocka_unit_test(every_cut_of_a_stored_qconfig_is_refused),
        cmocka_unit_test(patterns_match_as_in_python),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    qt_arena_free(&arena);
    return failures;
}
