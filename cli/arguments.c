#include "cli/arguments.h"

#include "cli/values.h"

#define FIELD(kind, member) cli_store_##kind, offsetof(cli_arguments, member)
#define JOB(kind, member) FIELD(kind, job.member)

enum {
    CONVERTING = CLI_CONVERT | CLI_QUANTIZE,
    REPORTING = CONVERTING | CLI_COMPARE,
    BOUNDED = REPORTING | CLI_TUNE,
    NEEDING_DATA = CLI_CALIBRATE | CLI_TUNE | CLI_COMPARE | CLI_RUN,
    WRITING = CLI_PREPARE | CLI_TUNE | CLI_CALIBRATE | CONVERTING | CLI_RUN,
};

const cli_option cli_options[] = {
    {"config", 'c', "QCONFIG", JOB(text, input.qconfig), CLI_ANY, 0,
     "a YAML file or a preset's name"},
    {"data", 'd', "DATA...", JOB(list, input.data), CLI_BENCH | NEEDING_DATA | CLI_QUANTIZE,
     NEEDING_DATA, "files or folders of samples"},
    {"stats", 's', "STATS...", JOB(list, input.stats), CLI_CONVERT, 0,
     "files from qtool calibrate"},
    {"output", 'o', "FILE", JOB(text, output), WRITING, WRITING, "where to write the result"},
    {"input-shape", 0, "NAME=SHAPE", JOB(input_shape, input.shapes),
     CLI_PREPARE | CLI_QUANTIZE | CLI_TUNE | CLI_INSPECT, 0,
     "fix an input's shape, as in x=1x3x224x224"},
    {"shard", 0, "I/N", JOB(shard, input), CLI_CALIBRATE, 0, "take the Ith of N parts of the data"},
    {"max-feeds", 0, "N", JOB(count, input.max_batches), CLI_CALIBRATE | CLI_QUANTIZE | CLI_TUNE, 0,
     "calibrate on the first N feeds only"},
    {"skip-bad", 0, NULL, JOB(switch, input.skip_bad), NEEDING_DATA | CONVERTING, 0,
     "count samples that do not fit, and go on"},
    {"resume", 0, NULL, JOB(switch, resume), CLI_CALIBRATE, 0,
     "go on from an interrupted run's checkpoint"},
    {"eval", 0, "DATA...", JOB(list, input.eval), CONVERTING, 0,
     "measure the error on these samples"},
    {"report", 0, "FILE", JOB(list, report.files), REPORTING, 0,
     "write a .json, .html, .md, .csv or .xml report"},
    {"debug", 0, NULL, JOB(switch, debug), CONVERTING, 0,
     "keep float weights; expose each layer's result"},
    {"labels", 0, "FILE", JOB(text, report.labels), CLI_COMPARE, 0,
     "true classes, to give accuracies"},
    {"metric", 0, "NAME", JOB(text, report.metric), CLI_COMPARE, 0,
     "also measure this: perplexity"},
    {"runtime", 0, "LIBRARY", JOB(text, runtime), REPORTING | CLI_BENCH, 0,
     "load, judge and time in this libonnxruntime.so"},
    {"strict", 0, NULL, JOB(switch, limits.is_strict), REPORTING, 0,
     "exit 1 unless the verdict is good"},
    {"min-fidelity", 0, "X", JOB(number, limits.min_fidelity), BOUNDED, 0,
     "exit 1 if an output's fidelity is below it"},
    {"max-kl", 0, "X", JOB(number, limits.max_kl), BOUNDED, 0,
     "exit 1 if a KL divergence is above it"},
    {"metric-command", 0, "CMD", JOB(text, metric_command), BOUNDED, 0,
     "your own score: CMD MODEL prints it last"},
    {"max-drop", 0, "X", JOB(number, limits.max_drop), BOUNDED, 0,
     "exit 1 if that score falls by more"},
    {"min-sqnr", 0, "DB", JOB(number, limits.min_sqnr), BOUNDED, 0,
     "exit 1 if an output's SQNR is below it"},
    {"min-cosine", 0, "X", JOB(number, limits.min_cosine), BOUNDED, 0, "likewise for the cosine"},
    {"min-agreement", 0, "X", JOB(number, limits.min_agreement), BOUNDED, 0,
     "likewise for top-1 agreement, from 0 to 1"},
    {"max-size", 0, "BYTES", JOB(size, limits.max_size), BOUNDED, 0,
     "exit 1 if the model is larger"},
    {"min-speed-up", 0, "X", JOB(number, limits.min_speed_up), REPORTING, 0,
     "exit 1 if the speed-up is below it"},
    {"baseline", 0, "REPORT", JOB(text, report.baseline), REPORTING, 0,
     "exit 1 if worse than an earlier JSON report"},
    {"tolerance", 0, "DB", JOB(number, report.tolerance), REPORTING, 0,
     "how much worse than the baseline is allowed"},
    {"tuner", 0, "NAME", JOB(text, tune.strategy), CLI_TUNE, 0, "greedy (the default) or explore"},
    {"trials", 0, "N", JOB(count, tune.trials), CLI_TUNE, 0, "the most qconfigs to try"},
    {"seed", 0, "N", JOB(count, tune.seed), CLI_TUNE, 0, "another path for explore"},
    {"log", 0, "FILE", JOB(text, tune.log), CLI_TUNE, 0,
     "record each trial here, and resume from it"},
    {"time-limit", 0, "DURATION", FIELD(duration, time_limit), CONVERTING | CLI_TUNE, 0,
     "stop improving in time, as in 90s or 10m"},
    {"json", 0, NULL, FIELD(switch, json), CLI_INSPECT | CLI_BENCH, 0, "print JSON"},
    {"list", 0, NULL, FIELD(switch, list), CLI_INSPECT, 0, "list the presets and targets"},
    {"print", 0, "NAME", FIELD(text, print), CLI_INSPECT, 0, "print a preset or a target"},
    {"schema", 0, NULL, FIELD(switch, schema), CLI_INSPECT, 0, "print the qconfig's JSON Schema"},
    {"operators", 0, NULL, FIELD(switch, operators), CLI_INSPECT, 0,
     "list the operators that qtool runs"},
    {"filter", 0, "TEXT", FIELD(text, filter), CLI_BENCH, 0,
     "only the rows with this in their names"},
    {"threads", 'j', "N", FIELD(count, threads), CLI_ANY, 0, "default: one for each CPU"},
    {"max-memory", 0, "BYTES", FIELD(size, max_memory), CLI_ANY, 0,
     "exit 5 rather than take more, as in 4GB"},
    {"quiet", 'q', NULL, FIELD(switch, quiet), CLI_ANY, 0, "print warnings and errors only"},
    {"verbose", 'v', NULL, FIELD(switch, verbose), CLI_ANY, 0, "say what is being done"},
    {"help", 'h', NULL, FIELD(switch, help), CLI_ANY, 0, "show this help"},
    {"version", 0, NULL, FIELD(switch, version), CLI_ANY, 0, "show the version"},
    {NULL},
};

typedef struct {
    qt_arena *arena;
    char **next;
    char **end;
    cli_arguments *arguments;
    qt_error *error;
} parser;

static bool is_option(const char *word) {
    return word[0] == '-' && word[1];
}

/* -config and -ouput=x are long options short of a dash, not -c onfig and -o uput=x. */
static bool lacks_a_dash(const char *name, bool has_equals) {
    for (const cli_option *option = cli_options; option->name; option++) {
        if (qt_equal(name, option->name)) {
            return true;
        }
    }
    return has_equals && strlen(name) > 2 && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz-")];
}

/* NULL if there is none. `*attached` gets the value of --name=value or -xvalue, or NULL. */
static const cli_option *find_option(qt_arena *arena, const char *word, const char **attached) {
    bool is_long = word[1] == '-';
    const char *start = word + 1 + is_long;
    const char *name = qt_copy_span(arena, start, strcspn(start, "="));
    const char *rest = start + (is_long ? strlen(name) : 1);
    *attached = *rest ? rest + (*rest == '=') : NULL;
    if (!is_long && lacks_a_dash(name, strchr(start, '='))) {
        return NULL;
    }
    for (const cli_option *option = cli_options; option->name; option++) {
        if (is_long ? qt_equal(name, option->name)
                    : *start == option->letter && (option->value || !*attached)) {
            return option;
        }
    }
    return NULL;
}

const char *cli_nearest_option(qt_arena *arena, const char *word, unsigned commands) {
    qt_strings names = {0};
    for (const cli_option *option = cli_options; option->name; option++) {
        if (option->taken_by & commands) {
            QT_PUSH(arena, names, option->name);
        }
    }
    word += strspn(word, "-");
    return qt_nearest(qt_copy_span(arena, word, strcspn(word, "=")), names.items, names.count);
}

static qt_status store(parser *state, const cli_option *option, const char *text) {
    void *field = (char *)state->arguments + option->offset;
    QT_TRY_IN(option->store(state->arena, text, field, state->error), state->error, "--%s",
              option->name);
    return QT_OK;
}

static qt_status parse_option(parser *state, const char *word) {
    const char *text = NULL;
    const cli_option *option = find_option(state->arena, word, &text);
    if (!option) {
        state->arguments->unknown_option = word;
        return QT_OK;
    }
    state->arguments->given |= (uint64_t)1 << (option - cli_options);
    if (!option->value) {
        return text ? QT_FAIL(state->error, QT_BAD_USAGE, "--%s takes no value", option->name)
                    : store(state, option, NULL);
    }
    bool may_be_negative = option->store == cli_store_number;
    if (!text && state->next < state->end && (may_be_negative || !is_option(*state->next))) {
        text = *state->next++;
    }
    if (!text || !*text) {
        return QT_FAIL(state->error, QT_BAD_USAGE, "--%s needs a value: %s", option->name,
                       option->value);
    }
    QT_TRY(store(state, option, text));
    /* As a shell's pattern gives them. Before the model has been named, a word may be the model. */
    bool takes_many =
        qt_has_ending(option->value, "...") && state->arguments->job.input.models.count > 1;
    while (takes_many && state->next < state->end && !is_option(*state->next)) {
        QT_TRY(store(state, option, *state->next++));
    }
    return QT_OK;
}

qt_status cli_parse(qt_arena *arena, int count, char **words, cli_arguments *arguments,
                    qt_error *error) {
    parser state = {arena, .next = words, .end = words + count, .arguments = arguments,
                    .error = error};
    bool options_ended = false;
    while (state.next < state.end && !arguments->unknown_option) {
        const char *word = *state.next++;
        if (options_ended || !is_option(word)) {
            QT_PUSH(arena, arguments->job.input.models, word);
        } else if (qt_equal(word, "--")) {
            options_ended = true;
        } else {
            QT_TRY(parse_option(&state, word));
        }
    }
    return QT_OK;
}
