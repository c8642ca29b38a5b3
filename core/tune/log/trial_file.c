#include "core/tune/log/trial_file.h"

#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/base/log.h"
#include "core/base/version.h"
#include "core/text/json_write.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    FORMAT = 1,
    MAX_SKIPPED = 32,
    MAX_TRIALS = 10000,
    MAX_LINE_BYTES = 16 << 20,
    ALL_DIGITS = 17, /* so that a resumed run decides as the first would have */
};

static const char FORMAT_KEY[] = "qtool_tune_log";

typedef struct {
    qt_arena *arena;
    qt_trial_file *file;
    qt_log_subject subject;
    const char *version; /* from the latest header; NULL before the first */
    size_t line;
} log_reader;

static const char *text_of(const cJSON *object, const char *key) {
    const char *text = qt_json_text_at(object, key);
    return text ? text : "";
}

static bool read_count(double number, double limit, uint64_t *count) {
    bool is_valid = number >= 0 && number < limit && number == floor(number);
    *count = is_valid ? (uint64_t)number : 0;
    return is_valid;
}

static bool read_figure(const cJSON *line, const char *key, double *figure) {
    *figure = qt_json_number_at(line, key);
    return isfinite(*figure) || cJSON_IsNull(qt_json_at(line, key));
}

static bool read_choice(qt_arena *arena, const cJSON *line, qt_logged_trial *trial) {
    const cJSON *raised = qt_json_at(line, "raised");
    const cJSON *skipped = qt_json_at(line, "skipped_algorithms");
    if (!cJSON_IsArray(raised) || !cJSON_IsArray(skipped)) {
        return false;
    }
    uint64_t index = 0;
    for (const cJSON *item = raised->child; item; item = item->next) {
        if (!read_count(qt_json_number_at(item, "index"), UINT32_MAX, &index)) {
            return false;
        }
        QT_PUSH(arena, trial->raises,
                (qt_logged_change){index, qt_copy_text(arena, text_of(item, "layer")),
                                   qt_copy_text(arena, text_of(item, "to"))});
    }
    for (const cJSON *item = skipped->child; item; item = item->next) {
        if (!read_count(cJSON_GetNumberValue(item), MAX_SKIPPED, &index)) {
            return false;
        }
        trial->skipped |= 1U << index;
    }
    return true;
}

static qt_status read_trial(log_reader *in, const cJSON *line, qt_error *error) {
    qt_logged_trial trial = {.version = in->version, .line = in->line};
    /* Earlier releases wrote none of these. */
    trial.figures.fidelity = qt_json_number_at(line, "fidelity");
    trial.figures.default_excess = qt_json_number_at(line, "default_excess");
    trial.figures.kl_divergence = qt_json_number_at(line, "kl_divergence");
    trial.figures.score = NAN;
    if (!read_choice(in->arena, line, &trial) ||
        !read_figure(line, "sqnr_db", &trial.figures.sqnr_db) ||
        !read_figure(line, "cosine", &trial.figures.cosine) ||
        !read_figure(line, "agreement", &trial.figures.agreement) ||
        !read_figure(line, "integer_share", &trial.integer_share) ||
        !read_count(qt_json_number_at(line, "bytes"), 0x1p53, &trial.figures.bytes)) {
        return QT_FAIL(error, QT_BAD_INPUT, "is not a trial; delete that line");
    }
    if (in->file->count++ == MAX_TRIALS) {
        return QT_FAIL(error, QT_UNSUPPORTED, "a log holds at most %d trials; name another file",
                       MAX_TRIALS);
    }
    QT_PUSH(in->arena, in->file->earlier, trial);
    return QT_OK;
}

static const char *hash_text(qt_arena *arena, uint64_t hash) {
    return qt_format(arena, "%016" PRIx64, hash);
}

static bool has_hash(const log_reader *in, const cJSON *header, const char *key, uint64_t hash) {
    return qt_equal(text_of(header, key), hash_text(in->arena, hash));
}

static qt_status read_header(log_reader *in, const cJSON *header, qt_error *error) {
    double format = qt_json_number_at(header, FORMAT_KEY);
    if (!(format >= FORMAT)) {
        return QT_FAIL(error, QT_BAD_INPUT, "is not a log of qtool tune; name another file");
    }
    if (format > FORMAT) {
        return QT_FAIL(error, QT_UNSUPPORTED,
                       "is a log in format %g, and this qtool reads format %d; use a newer qtool, "
                       "or name another file",
                       format, FORMAT);
    }
    in->version = qt_copy_text(in->arena, text_of(header, "version"));
    const char *other = !has_hash(in, header, "model", in->subject.model)       ? "another model"
                        : !has_hash(in, header, "qconfig", in->subject.qconfig) ? "another qconfig"
                        : !has_hash(in, header, "data", in->subject.data)       ? "other data"
                                                                                : NULL;
    if (other && qt_equal(in->version, QT_VERSION)) {
        return QT_FAIL(error, QT_BAD_INPUT, "is a log of %s; name another file, or delete it",
                       other);
    }
    return QT_OK;
}

/* A line end follows the text. */
static qt_status read_line(log_reader *in, const char *text, size_t length, qt_error *error) {
    if (in->version && strspn(text, " \r") == length) {
        return QT_OK;
    }
    if (in->version && length > MAX_LINE_BYTES) {
        return QT_FAIL(error, QT_UNSUPPORTED, "is longer than %d MiB; delete that line",
                       MAX_LINE_BYTES >> 20);
    }
    cJSON *line = length <= MAX_LINE_BYTES ? cJSON_ParseWithLength(text, length) : NULL;
    bool is_header = !in->version || qt_json_at(line, FORMAT_KEY);
    qt_status status = (is_header ? read_header : read_trial)(in, line, error);
    cJSON_Delete(line);
    return status;
}

static bool starts_like_log(qt_arena *arena, qt_bytes text) {
    const char *opening = qt_format(arena, "{\"%s\":", FORMAT_KEY);
    return !memcmp(text.data, opening, QT_MIN(text.size, strlen(opening)));
}

/* `*whole` gets the length without a last line that an interruption cut off. */
static qt_status read_lines(log_reader *in, qt_bytes text, size_t *whole, qt_error *error) {
    for (in->line = 1; *whole < text.size; in->line++) {
        const char *start = (const char *)text.data + *whole;
        const char *end = memchr(start, '\n', text.size - *whole);
        if (!end && (in->version || starts_like_log(in->arena, text))) {
            qt_note("%s: the last line was cut off, and is dropped", in->file->path);
            break;
        }
        qt_status status =
            end ? read_line(in, start, (size_t)(end - start), error) : read_header(in, NULL, error);
        if (status != QT_OK) {
            qt_error_prefix(error, "%s:%zu", in->file->path, in->line);
            return status;
        }
        *whole += (size_t)(end - start) + 1;
    }
    return QT_OK;
}

static qt_status write_failure(const qt_trial_file *file, qt_error *error) {
    return QT_FAIL(error, QT_SYSTEM_FAILED, "%s: cannot write the log: %s", file->path,
                   strerror(errno));
}

static qt_status append(const qt_trial_file *file, const qt_text *line, qt_error *error) {
    for (size_t done = 0; done < line->length;) {
        ssize_t size = write(file->descriptor, line->data + done, line->length - done);
        if (size < 0 && errno != EINTR) {
            return write_failure(file, error);
        }
        done += (size_t)QT_MAX(size, 0);
    }
    /* A network file system may tell of a full disk only now. A pipe has nothing to sync. */
    return fdatasync(file->descriptor) == 0 || errno == EINVAL ? QT_OK : write_failure(file, error);
}

static qt_status lock_and_read(log_reader *in, qt_error *error) {
    const qt_trial_file *file = in->file;
    if (flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        return QT_FAIL(error, QT_SYSTEM_FAILED,
                       "%s: another run is writing this log; wait for it, or name another file",
                       file->path);
    }
    qt_bytes text = {0};
    size_t whole = 0;
    QT_TRY(qt_file_map(in->arena, file->path, &text, error));
    QT_TRY(read_lines(in, text, &whole, error));
    return whole == text.size || ftruncate(file->descriptor, (off_t)whole) == 0
               ? QT_OK
               : write_failure(file, error);
}

static void close_file(void *file) {
    close(((qt_trial_file *)file)->descriptor);
}

qt_status qt_trial_file_open(qt_arena *arena, const char *path, qt_log_subject subject,
                             qt_trial_file **file, qt_error *error) {
    qt_trial_file *self = *file = QT_NEW(arena, qt_trial_file);
    *self = (qt_trial_file){path, open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666)};
    if (self->descriptor < 0) {
        return write_failure(self, error);
    }
    qt_arena_defer(arena, close_file, self);
    log_reader in = {arena, self, subject};
    if (!qt_path_is_special(path)) {
        QT_TRY(lock_and_read(&in, error));
    }
    if (in.version && qt_equal(in.version, QT_VERSION)) {
        return QT_OK;
    }
    cJSON *header = cJSON_CreateObject();
    qt_json_add_integer(header, FORMAT_KEY, FORMAT);
    qt_json_add_text(header, "version", QT_VERSION);
    qt_json_add_text(header, "model", hash_text(arena, subject.model));
    qt_json_add_text(header, "qconfig", hash_text(arena, subject.qconfig));
    qt_json_add_text(header, "data", hash_text(arena, subject.data));
    qt_text line = {.arena = arena};
    qt_json_print(&line, header, false);
    return append(self, &line, error);
}

static void add_choice(cJSON *object, const qt_logged_trial *trial) {
    cJSON *skipped = cJSON_AddArrayToObject(object, "skipped_algorithms");
    for (int index = 0; index < MAX_SKIPPED; index++) {
        if (trial->skipped >> index & 1) {
            qt_json_add_integer(skipped, NULL, index);
        }
    }
    cJSON *raised = cJSON_AddArrayToObject(object, "raised");
    for (size_t index = 0; index < trial->raises.count; index++) {
        const qt_logged_change *raise = &trial->raises.items[index];
        cJSON *item = qt_json_add(raised, NULL, cJSON_CreateObject());
        qt_json_add_integer(item, "index", (int64_t)raise->index);
        qt_json_add_text(item, "layer", raise->layer);
        qt_json_add_text(item, "to", raise->precision);
    }
}

qt_status qt_trial_file_add(qt_trial_file *file, const qt_logged_trial *trial, bool is_met,
                            qt_error *error) {
    cJSON *object = cJSON_CreateObject();
    qt_json_add_integer(object, "trial", (int64_t)file->count + 1);
    cJSON_AddBoolToObject(object, "met", is_met);
    qt_json_add_integer(object, "bytes", (int64_t)trial->figures.bytes);
    qt_json_add_real(object, "sqnr_db", ALL_DIGITS, trial->figures.sqnr_db);
    qt_json_add_real(object, "cosine", ALL_DIGITS, trial->figures.cosine);
    qt_json_add_real(object, "agreement", ALL_DIGITS, trial->figures.agreement);
    qt_json_add_real(object, "fidelity", ALL_DIGITS, trial->figures.fidelity);
    qt_json_add_real(object, "default_excess", ALL_DIGITS, trial->figures.default_excess);
    qt_json_add_real(object, "kl_divergence", ALL_DIGITS, trial->figures.kl_divergence);
    qt_json_add_real(object, "integer_share", ALL_DIGITS, trial->integer_share);
    add_choice(object, trial);
    QT_SCRATCH(scratch);
    qt_text line = {.arena = &scratch};
    qt_json_print(&line, object, false);
    if (file->count < MAX_TRIALS && line.length <= MAX_LINE_BYTES) { /* or it could not be read */
        file->count++;
        return append(file, &line, error);
    }
    qt_warn("%s: some trials are left out: a log holds at most %d, of up to %d MiB each",
            file->path, MAX_TRIALS, MAX_LINE_BYTES >> 20);
    return QT_OK;
}
