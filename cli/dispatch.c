#include "cli/commands.h"
#include "cli/memory.h"
#include "core/base/checked.h"
#include "core/base/files/file.h"
#include "core/base/log.h"
#include "core/base/threads.h"
#include "core/base/version.h"
#include "core/kernels/select.h"

#include "core/base/progress.h"
#include <stdlib.h>

typedef struct {
    const char *name;
    unsigned bit;
    cli_handler *handler;
    size_t min_operands;
    size_t max_operands;
    const char *usage;
    const char *purpose;
} command;

static const command commands[] = {
    {"quantize", CLI_QUANTIZE, cli_quantize, 1, 1, "MODEL [-c QCONFIG] [-d DATA...] -o OUT",
     "prepare, calibrate and convert in one"},
    {"prepare", CLI_PREPARE, cli_prepare, 1, 1, "MODEL [-c QCONFIG] -o PREPARED",
     "check and fuse a float model, and attach its qconfig"},
    {"calibrate", CLI_CALIBRATE, cli_calibrate, 1, 1, "PREPARED -d DATA... -o STATS",
     "run samples through a prepared model and record the ranges"},
    {"convert", CLI_CONVERT, cli_convert, 1, 1, "PREPARED [-s STATS...] [-c QCONFIG] -o OUT",
     "write the quantized model and its report"},
    {"compare", CLI_COMPARE, cli_compare, 2, 2, "FLOAT QUANTIZED -d DATA...",
     "measure any quantized model against the float one"},
    {"tune", CLI_TUNE, cli_tune, 1, 1, "MODEL [-c QCONFIG] -d DATA... -o QCONFIG",
     "search for the cheapest qconfig that meets a budget"},
    {"inspect", CLI_INSPECT, cli_inspect, 0, 1, "MODEL [-c QCONFIG] [--json]",
     "show a model's modules and the rule for each layer"},
    {"run", CLI_RUN, cli_run, 1, 1, "MODEL -d DATA -o OUT.npz", "run a model and save its outputs"},
    {"bench", CLI_BENCH, cli_bench, 0, 2,
     "[MODEL [QUANTIZED] [-d DATA]] [--runtime LIBRARY] [--json]",
     "time a model and its layers, or a set of convolutions"},
};

static void print_overview(void) {
    puts("qtool quantizes trained ONNX models.\n\nUsage: qtool COMMAND [OPTION]...\n");
    for (size_t index = 0; index < QT_LENGTH(commands); index++) {
        printf("  %-10s %s\n", commands[index].name, commands[index].purpose);
    }
    puts("\nExample: qtool quantize model.onnx -d samples/ -o model.int8.onnx\n"
         "'qtool COMMAND --help' lists a command's options; 'man qtool' has the rest.");
}

static void print_help(qt_arena *arena, const command *chosen) {
    printf("qtool %s: %s\n\nUsage: qtool %s %s\n\n", chosen->name, chosen->purpose, chosen->name,
           chosen->usage);
    for (const cli_option *option = cli_options; option->name; option++) {
        if (option->taken_by & chosen->bit) {
            const char *letter = option->letter ? qt_format(arena, "-%c,", option->letter) : "";
            const char *form =
                qt_format(arena, "--%s %s", option->name, option->value ? option->value : "");
            printf("  %-3s %-25s %s\n", letter, form, option->help);
        }
    }
}

static qt_status find_command(const char *name, const command **found, qt_error *error) {
    const char *names[QT_LENGTH(commands)];
    for (size_t index = 0; index < QT_LENGTH(commands); index++) {
        names[index] = commands[index].name;
        if (qt_equal(name, names[index])) {
            *found = &commands[index];
            return QT_OK;
        }
    }
    if (qt_has_ending(name, ".onnx")) {
        return QT_FAIL(error, QT_BAD_USAGE, "a command comes first, as in 'qtool quantize %s'",
                       name);
    }
    return QT_FAIL(error, QT_BAD_USAGE,
                   "unknown command '%s'; did you mean '%s'? 'qtool --help' lists them", name,
                   qt_nearest(name, names, QT_LENGTH(names)));
}

static qt_status refuse_option(qt_arena *arena, const cli_arguments *arguments, qt_error *error) {
    const command *chosen = NULL;
    if (arguments->job.input.models.count) {
        QT_TRY(find_command(arguments->job.input.models.items[0], &chosen, error));
    }
    const char *word = arguments->unknown_option;
    return QT_FAIL(error, QT_BAD_USAGE,
                   "unknown option '%s'; did you mean --%s? 'qtool %s --help' lists them", word,
                   cli_nearest_option(arena, word, chosen ? chosen->bit : CLI_ANY),
                   chosen ? chosen->name : "COMMAND");
}

/* NULL if the command line suits the command. */
static const char *find_misuse(qt_arena *arena, const command *chosen, const qt_strings *operands,
                               uint64_t given) {
    if (operands->count < chosen->min_operands) {
        return "a model is missing";
    }
    if (operands->count > chosen->max_operands) {
        return qt_format(arena, "'%s' is one operand too many",
                         operands->items[chosen->max_operands]);
    }
    for (const cli_option *option = cli_options; option->name; option++, given >>= 1) {
        if (given & 1 && !(option->taken_by & chosen->bit)) {
            return qt_format(arena, "--%s does not apply to %s", option->name, chosen->name);
        }
        if (!(given & 1) && option->required_by & chosen->bit) {
            return qt_format(arena, "--%s is missing", option->name);
        }
    }
    return NULL;
}

static qt_status apply_settings(cli_arguments *arguments, qt_error *error) {
    if (arguments->job.output && qt_equal(arguments->job.output, "-")) {
        arguments->job.output = "/dev/stdout";
    }
    if (arguments->quiet || arguments->verbose) {
        qt_log_set_verbosity(arguments->quiet ? QT_QUIET : QT_VERBOSE);
    }
    /* A summary would end up inside the file. */
    arguments->quiet |= arguments->job.output && qt_path_is_standard_output(arguments->job.output);
    if (arguments->threads) {
        qt_threads_set_count((int)QT_MIN(arguments->threads, QT_MAX_THREADS));
    }
    if (arguments->max_memory) {
        cli_cap_memory(arguments->max_memory);
    }
    if (arguments->time_limit > 0) {
        qt_set_time_limit(arguments->time_limit);
    }
    const char *forced = getenv("QTOOL_ISA");
    QT_TRY(qt_kernels_select(forced && *forced ? forced : NULL, error));
    qt_log_detail("%s kernels on %d threads", qt_kernels_name(), qt_thread_count());
    return QT_OK;
}

/* Drops the first of the words if it is `word`. */
static bool take_word(qt_strings *words, const char *word) {
    if (!words->count || !qt_equal(words->items[0], word)) {
        return false;
    }
    *words = (qt_strings){words->items + 1, words->count - 1, words->count - 1};
    return true;
}

qt_status cli_dispatch(qt_arena *arena, int count, char **words, qt_error *error) {
    cli_arguments arguments = {0};
    QT_TRY(cli_parse(arena, count, words, &arguments, error));
    qt_strings *operands = &arguments.job.input.models;
    arguments.help |= take_word(operands, "help");
    arguments.version |= take_word(operands, "version");
    if (arguments.unknown_option) {
        return refuse_option(arena, &arguments, error);
    }
    if (arguments.version) {
        puts("qtool " QT_VERSION);
        return QT_OK;
    }
    if (!operands->count && arguments.help) {
        print_overview();
        return QT_OK;
    }
    if (!operands->count) {
        return QT_FAIL(error, QT_BAD_USAGE, "no command given; 'qtool --help' lists them");
    }
    const command *chosen = NULL;
    QT_TRY(find_command(operands->items[0], &chosen, error));
    if (arguments.help) {
        print_help(arena, chosen);
        return QT_OK;
    }
    take_word(operands, chosen->name);
    const char *misuse = find_misuse(arena, chosen, operands, arguments.given);
    if (misuse) {
        return QT_FAIL(error, QT_BAD_USAGE, "%s; usage: qtool %s %s", misuse, chosen->name,
                       chosen->usage);
    }
    QT_TRY(apply_settings(&arguments, error));
    bool takes_one_model = chosen->bit & (CLI_TUNE | CLI_INSPECT | CLI_RUN | CLI_BENCH);
    for (size_t index = 0; takes_one_model && index < operands->count; index++) {
        QT_TRY(qt_find_only_model(arena, &operands->items[index], error));
    }
    return chosen->handler(arena, &arguments, error);
}
