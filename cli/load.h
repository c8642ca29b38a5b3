/* What several commands read. The arena owns it. */
#ifndef QT_CLI_LOAD_H
#define QT_CLI_LOAD_H

#include "cli/arguments.h"
#include "core/data/dataset.h"
#include "core/qconfig/qconfig.h"

/* The first operand, untouched, and the qconfig of -c, or that it carries, or the default. */
qt_status cli_load_with_qconfig(qt_arena *arena, const cli_arguments *arguments, qt_model **model,
                                const qt_qconfig **qconfig, qt_error *error);

/* The first operand as its exporter wrote it, prepared and planned with the qconfig of -c. */
qt_status cli_load_and_prepare(qt_arena *arena, const cli_arguments *arguments, qt_model **model,
                               qt_plan **plan, qt_changes *changes, qt_error *error);

/* The first operand, which `qtool prepare` wrote, with the qconfig of -c or else its own. */
qt_status cli_load_prepared(qt_arena *arena, const cli_arguments *arguments, qt_model **model,
                            const qt_qconfig **qconfig, qt_error *error);

/* The first operand as it is, ready for the interpreter. */
qt_status cli_load_runnable(qt_arena *arena, const cli_arguments *arguments, qt_model **model,
                            qt_error *error);

/* For all the data in `paths`, read as the qconfig and --skip-bad say. */
qt_data_request cli_data_request(const cli_arguments *arguments, const qt_qconfig *qconfig,
                                 qt_strings paths);

#endif
