/* What the forms of `qtool bench` share. */
#ifndef QT_CLI_TIMING_H
#define QT_CLI_TIMING_H

#include "cli/commands.h"
#include "core/data/dataset.h"
#include "core/interp/program.h"
#include "core/text/json_write.h"

typedef struct {
    size_t runs;
    double median; /* in milliseconds, as are the rest */
    double least;
} cli_timing;

/* After a run that warms the caches: at least three, and more until `milliseconds` have passed. */
qt_status cli_time_program(const qt_program *program, const qt_tensor *inputs, const qt_tap *tap,
                           double milliseconds, cli_timing *timing, qt_error *error);

/* Each starts the output with the kernel set and the threads. */
void cli_print_setup(void);
cJSON *cli_setup_json(void);

/* Deletes the tree. */
void cli_print_json(qt_arena *arena, cJSON *tree);

/* Of -d, whole; NULL without it. */
qt_status cli_open_first_batch(qt_arena *arena, const qt_input_options *input,
                               const qt_model *model, qt_dataset **dataset, qt_error *error);

cli_handler cli_bench_convolutions;
cli_handler cli_bench_in_runtime;

#endif
