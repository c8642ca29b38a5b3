/* The statistics file, which a checkpoint is too. docs/formats.md describes it. */
#ifndef QT_CALIB_FILE_FILE_H
#define QT_CALIB_FILE_FILE_H

#include "core/calib/stats/state.h"

#define QT_STATS_MAGIC "QTSTATS\n"

enum {
    QT_STATS_MAGIC_BYTES = sizeof QT_STATS_MAGIC - 1,
    QT_STATS_VERSION = 1,
};

/* Which run the statistics come from. The file holds these fields in this order. */
typedef struct {
    uint64_t model; /* three fingerprints */
    uint64_t source;
    uint64_t settings;
    uint64_t max_batches;
    uint64_t shard; /* 1 of 1 for all the data */
    uint64_t shard_count;
    uint64_t keep_batches;
    uint64_t keep_bytes;
    uint64_t is_finished;
    qt_position next; /* where an unfinished run goes on */
} qt_stats_header;

enum {
    QT_STATS_HEADER_WORDS = sizeof(qt_stats_header) / sizeof(uint64_t)
};

/* For sorted statistics of one data set that watch everything. */
qt_status qt_stats_write(const qt_stats *stats, const qt_stats_header *header, const char *path,
                         qt_error *error);

typedef struct {
    const char *path;
    qt_stats_header header;
    qt_bytes body;
} qt_stats_file;

/* Checks the version and the checksum. The arena owns the mapping. */
qt_status qt_stats_file_open(qt_arena *arena, const char *path, qt_stats_file *file,
                             qt_error *error);

/* Adds the file's contents to statistics that watch all of its model. */
qt_status qt_stats_file_merge(const qt_stats_file *file, const qt_model *model, qt_stats *stats,
                              qt_error *error);

#endif
