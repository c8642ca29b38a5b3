/* A model's folder, as Hugging Face, optimum and onnxruntime-genai lay one out: the float models in
 * it, and the other files that its loader needs. */
#ifndef QT_PIPELINE_PARTS_FOLDER_H
#define QT_PIPELINE_PARTS_FOLDER_H

#include "core/base/files/output.h"
#include "core/pipeline/options.h"

#define QT_FOLDER_REPORT "qtool.report.json"

/* Names are relative to the path, and in order. */
typedef struct {
    const char *path;
    qt_strings models;
    qt_strings others;
} qt_folder;

/* A folder without a float model is an error. `output` is where the others will be copied, which
 * has what is left out said; or NULL. The arena owns the result. */
qt_status qt_folder_open(qt_arena *arena, const char *path, const char *output, qt_folder *folder,
                         qt_error *error);

/* Checks that every file can be read and written, and that none would replace an input. */
qt_status qt_folder_claim_output(qt_arena *arena, const qt_folder *folder,
                                 const qt_job_options *options, qt_error *error);

qt_status qt_folder_stage_others(const qt_folder *folder, const char *output,
                                 qt_output_set *outputs, qt_error *error);

/* For jobs that take one model: replaces the path of a folder with that of its only model. */
qt_status qt_find_only_model(qt_arena *arena, const char **path, qt_error *error);

#endif
