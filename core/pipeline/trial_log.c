#include "core/pipeline/trial_log.h"

#include "core/base/checked.h"
#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/version.h"
#include "core/report/json.h"

#include <cJSON.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    FORMAT = 1,
    MOST_SKIPPED = 32,
};

struct qt_trial_log {
    qt_arena *arena;
    const char *path;
    FILE *file;
    size_t layer_count;
    QT_VEC(qt_trial) earlier;
    size_t count; /* of trials in the file */
};

static const char OPENING[] = "{\"qtool_tune_log\": ";

static qt_status write_failure(const qt_trial_log *log, qt_error *error) {
    return QT_FAIL(error, QT_SYSTEM_FAILED, "%s: cannot write the log: %s", log->path,
                   strerror(errno));
}

static qt_status add_line(const qt_trial_log *log, const char *line, qt_error *error) {
    bool is_written = fprintf(log->file, "%s\n", line) > 0 && fflush(log->file) == 0;
    return is_written ? QT_OK : write_failure(log, error);
}

static const cJSON *member(const cJSON *object, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static const char *text_of(const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(member(object, key));
    return text ? text : "";
}

static bool read_count(const cJSON *item, double limit, uint64_t *count) {
    double number = cJSON_GetNumberValue(item);
    bool is_valid = number >= 0 && number < limit && number == floor(number);
    *count = is_valid ? (uint64_t)number : 0;
    return is_valid;
}

static bool read_figure(const cJSON *line, const char *key, double *figure) {
    *figure = cJSON_GetNumberValue(member(line, key));
    return isfinite(*figure) || cJSON_IsNull(member(line, key));
}

static bool read_choice(const qt_trial_log *log, const cJSON *line, qt_choice *choice) {
    const cJSON *raised = member(line, "raised");
    const cJSON *skipped = member(line, "skipped_algorithms");
    if (!cJSON_IsArray(raised) || !cJSON_IsArray(skipped)) {
        return false;
    }
    choice->rungs = QT_NEW_ARRAY(log->arena, qt_rung, log->layer_count);
    uint64_t index = 0;
    for (const cJSON *item = raised->child; item; item = item->next) {
        qt_rung rung = QT_RUNG_NONE;
        while (rung < QT_RUNG_COUNT && !qt_equal(qt_rung_name(rung), text_of(item, "to"))) {
            rung++;
        }
        if (rung == QT_RUNG_COUNT ||
            !read_count(member(item, "index"), (double)log->layer_count, &index)) {
            return false;
        }
        choice->rungs[index] = rung;
    }
    for (const cJSON *item = skipped->child; item; item = item->next) {
        if (!read_count(item, MOST_SKIPPED, &index)) {
            return false;
        }
        choice->skipped |= 1U << index;
    }
    return true;
}

static qt_status read_trial(qt_trial_log *log, const cJSON *line, qt_error *error) {
    qt_trial trial = {0};
    if (!read_choice(log, line, &trial.choice) ||
        !read_figure(line, "sqnr_db", &trial.figures.sqnr_db) ||
        !read_figure(line, "cosine", &trial.figures.cosine) ||
        !read_figure(line, "agreement", &trial.figures.agreement) ||
        !read_figure(line, "integer_share", &trial.integer_share) ||
        !read_count(member(line, "bytes"), 0x1p53, &trial.figures.bytes)) {
        return QT_FAIL(error, QT_BAD_INPUT, "is not a trial; delete that line");
    }
    QT_PUSH(log->arena, log->earlier, trial);
    log->count++;
    return QT_OK;
}

static qt_status check_header(const cJSON *found, const char *header, qt_error *error) {
    static const char *const parts[][2] = {{"version", "another version of qtool"},
                                           {"model", "another model"},
                                           {"qconfig", "another qconfig"},
                                           {"data", "other data"}};
    double format = cJSON_GetNumberValue(member(found, "qtool_tune_log"));
    if (isnan(format)) {
        return QT_FAIL(error, QT_BAD_INPUT, "is not a log of qtool tune; name another file");
    }
    if (format != FORMAT) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "is a log in format %g, and this qtool reads format %d; name another file",
                       format, FORMAT);
    }
    cJSON *wanted = cJSON_Parse(header);
    const char *other = NULL;
    for (size_t part = 0; !other && part < QT_LENGTH(parts); part++) {
        const char *key = parts[part][0];
        other = qt_equal(text_of(found, key), text_of(wanted, key)) ? NULL : parts[part][1];
    }
    cJSON_Delete(wanted);
    return other ? QT_FAIL(error, QT_BAD_INPUT, "is a log of %s; name another file, or delete it",
                           other)
                 : QT_OK;
}

/* `*whole` gets the length without a last line that an interruption cut off. */
static qt_status read_lines(qt_trial_log *log, qt_bytes text, const char *header, size_t *whole,
                            qt_error *error) {
    for (size_t number = 1; *whole < text.size; number++) {
        const char *start = (const char *)text.data + *whole;
        const char *end = memchr(start, '\n', text.size - *whole);
        size_t length = end ? (size_t)(end - start) : text.size - *whole;
        if (!end && (number > 1 || !memcmp(start, OPENING, QT_MIN(length, strlen(OPENING))))) {
            qt_note("%s: the last line was cut off, and is dropped", log->path);
            break;
        }
        cJSON *line = end ? cJSON_ParseWithLength(start, length) : NULL;
        bool is_blank = number > 1 && strspn(start, " \r") == length;
        qt_status status = number == 1 ? check_header(line, header, error)
                           : is_blank  ? QT_OK
                                       : read_trial(log, line, error);
        cJSON_Delete(line);
        if (status != QT_OK) {
            qt_error_prefix(error, "%s:%zu", log->path, number);
            return status;
        }
        *whole += length + 1;
    }
    return QT_OK;
}

static void close_file(void *file) {
    fclose(file);
}

qt_status qt_trial_log_open(qt_arena *arena, const char *path, qt_log_subject subject,
                            size_t layer_count, qt_trial_log **log, qt_error *error) {
    qt_trial_log *self = *log = QT_NEW(arena, qt_trial_log);
    *self = (qt_trial_log){arena, path, fopen(path, "ae"), layer_count};
    if (!self->file) {
        return write_failure(self, error);
    }
    qt_arena_defer(arena, close_file, self->file);
    const char *header =
        qt_format(arena,
                  "%s%d, \"version\": \"" QT_VERSION "\", \"model\": \"%016" PRIx64
                  "\", \"qconfig\": \"%016" PRIx64 "\", \"data\": \"%016" PRIx64 "\"}",
                  OPENING, FORMAT, subject.model, subject.qconfig, subject.data);
    size_t whole = 0;
    if (!qt_path_is_special(path)) {
        if (flock(fileno(self->file), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
            return QT_FAIL(error, QT_SYSTEM_FAILED, "%s: another run is writing this log", path);
        }
        qt_bytes text = {0};
        QT_TRY(qt_file_map(arena, path, &text, error));
        QT_TRY(read_lines(self, text, header, &whole, error));
        if (whole < text.size && ftruncate(fileno(self->file), (off_t)whole) != 0) {
            return write_failure(self, error);
        }
    }
    if (self->count) {
        qt_note("resuming from %s, which holds %zu trial%s", path, self->count,
                self->count == 1 ? "" : "s");
    }
    return whole ? QT_OK : add_line(self, header, error);
}

static bool recall(void *context, const qt_search *search, qt_trial *trial) {
    const qt_trial_log *log = context;
    for (size_t index = 0; index < log->earlier.count; index++) {
        const qt_trial *earlier = &log->earlier.items[index];
        if (qt_search_is_same(search, &earlier->choice, &trial->choice)) {
            trial->figures = earlier->figures;
            trial->integer_share = earlier->integer_share;
            return true;
        }
    }
    return false;
}

/* With every digit, so that a resumed run decides as the first would have. */
static void add_figure(qt_text *line, const char *key, double figure) {
    qt_text_print(line, ", \"%s\": %s", key,
                  isfinite(figure) ? qt_format(line->arena, "%.17g", figure) : "null");
}

static void add_choice(qt_text *line, const qt_search *search, const qt_choice *choice) {
    const char *separator = "";
    qt_text_print(line, ", \"skipped_algorithms\": [");
    for (int index = 0; index < MOST_SKIPPED; index++) {
        if (choice->skipped >> index & 1) {
            qt_text_print(line, "%s%d", separator, index);
            separator = ", ";
        }
    }
    separator = "";
    qt_text_print(line, "], \"raised\": [");
    for (size_t layer = 0; layer < search->ladder->count; layer++) {
        if (choice->rungs[layer]) {
            qt_text_print(line, "%s{\"index\": %zu", separator, layer);
            qt_json_member(line, ", ", "layer", search->base.plan->layers.items[layer].node->name);
            qt_text_print(line, ", \"to\": \"%s\"}", qt_rung_name(choice->rungs[layer]));
            separator = ", ";
        }
    }
    qt_text_print(line, "]");
}

static qt_status record(void *context, const qt_search *search, const qt_trial *trial,
                        qt_error *error) {
    qt_trial_log *log = context;
    qt_arena scratch = {0};
    qt_text line = {.arena = &scratch};
    qt_text_print(&line, "{\"trial\": %zu, \"met\": %s, \"bytes\": %" PRIu64, ++log->count,
                  trial->is_met ? "true" : "false", trial->figures.bytes);
    add_figure(&line, "sqnr_db", trial->figures.sqnr_db);
    add_figure(&line, "cosine", trial->figures.cosine);
    add_figure(&line, "agreement", trial->figures.agreement);
    add_figure(&line, "integer_share", trial->integer_share);
    add_choice(&line, search, &trial->choice);
    qt_text_print(&line, "}");
    qt_status status = add_line(log, line.data, error);
    qt_arena_free(&scratch);
    return status;
}

qt_memory qt_trial_log_memory(qt_trial_log *log) {
    return (qt_memory){recall, record, log};
}

qt_status qt_trial_log_replay(const qt_trial_log *log, qt_search *search, qt_error *error) {
    for (size_t index = 0; index < log->earlier.count; index++) {
        qt_choice choice = log->earlier.items[index].choice;
        if (!qt_ladder_is_sensible(search->ladder, choice.rungs)) {
            return QT_FAIL(error, QT_BAD_INPUT,
                           "%s: trial %zu makes a change that this model cannot take; delete that "
                           "line",
                           log->path, index + 1);
        }
        if (!qt_search_is_same(search, &choice, &search->trials.items[0]->choice)) {
            QT_TRY(qt_search_probe(search, error)); /* for the costs and the reasons */
        }
        QT_TRY(qt_search_try(search, choice, &(const qt_trial *){NULL}, error));
    }
    return QT_OK;
}
