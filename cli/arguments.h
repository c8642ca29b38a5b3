/* The command line, parsed. One table in arguments.c describes every option. */
#ifndef QT_CLI_ARGUMENTS_H
#define QT_CLI_ARGUMENTS_H

#include "core/base/text.h"

typedef struct {
    bool given;
    double value;
} cli_number;

/* What is not given is NULL, empty, zero or false. */
typedef struct {
    qt_strings operands; /* as many as the command takes */
    const char *config;
    const char *output;
    qt_strings data;
    qt_strings stats;
    qt_strings input_shapes;
    uint64_t shard;
    uint64_t shard_count;
    uint64_t max_feeds;
    bool skip_bad;
    bool resume;
    qt_strings reports;
    qt_strings eval;
    bool debug;
    const char *labels;
    cli_number min_sqnr;
    cli_number min_cosine;
    cli_number min_agreement;
    uint64_t max_size;
    const char *baseline;
    cli_number tolerance;
    bool json;
    bool list;
    const char *print;
    bool schema;
    uint64_t threads;
    bool quiet;
    bool verbose;
    bool help;
    bool version;
} cli_arguments;

#endif
