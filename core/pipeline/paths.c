#include "core/pipeline/paths.h"

#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/base/files/output.h"

#include <ctype.h>

/* Those in folders and lists, and external data, are checked when they are read. */
static qt_status check_named_inputs(const qt_job_options *options, qt_error *error) {
    const qt_input_options *input = &options->input;
    const qt_strings *lists[] = {&input->models, &input->data, &input->eval, &input->stats};
    for (size_t list = 0; list < QT_LENGTH(lists); list++) {
        for (size_t index = 0; index < lists[list]->count; index++) {
            QT_TRY(qt_file_check_unreserved(lists[list]->items[index], error));
        }
    }
    return options->tune.log ? qt_file_check_unreserved(options->tune.log, error) : QT_OK;
}

/* That folder is made when it is written. */
static bool is_in_output_folder(const qt_job_options *options, const char *path) {
    const char *output = options->output;
    if (!output || !qt_path_is_folder(options->input.models.items[0])) {
        return false;
    }
    QT_SCRATCH(scratch);
    return qt_starts_with(path, qt_path_join(&scratch, output, ""));
}

qt_status qt_claim_output(const qt_job_options *options, const char *path, const char *predecessor,
                          qt_error *error) {
    if (!predecessor || !qt_path_is_same(path, predecessor)) {
        qt_file_reserve(path);
        QT_TRY(check_named_inputs(options, error));
    }
    return qt_output_check(path, is_in_output_folder(options, path), error);
}

static bool could_be_replaced(qt_arena *arena, const char *sample, const char *folder) {
    if (qt_path_is_folder(sample)) {
        return qt_path_is_inside(folder, sample);
    }
    const char *name = qt_path_name(sample);
    return qt_equal(qt_path_folder(arena, sample), folder) && isdigit((unsigned char)name[0]) &&
           qt_equal(name + strspn(name, "0123456789"), ".npz");
}

qt_status qt_claim_folder(qt_arena *arena, const qt_job_options *options, const char *folder,
                          qt_error *error) {
    const char *real = qt_path_real(arena, folder);
    for (size_t index = 0; real && index < options->input.data.count; index++) {
        const char *sample = qt_path_real(arena, options->input.data.items[index]);
        if (sample && could_be_replaced(arena, sample, real)) {
            return QT_FAIL(
                error, QT_BAD_USAGE,
                "%s: the outputs would mix with the samples of %s; give -o another folder", folder,
                options->input.data.items[index]);
        }
    }
    return QT_OK;
}
