/* The models of a job: the one file, or those of a folder. The job's arena owns all of it. */
#ifndef QT_PIPELINE_PARTS_PARTS_H
#define QT_PIPELINE_PARTS_PARTS_H

#include "core/generate/chain.h"
#include "core/pipeline/external/in_runtime.h"
#include "core/pipeline/parts/folder.h"
#include "core/report/report.h"
#include "core/sim/state.h"

typedef struct qt_reporting qt_reporting;

/* One model, and what the stages make of it. */
typedef struct {
    const char *name;       /* within the folder, or the file's */
    qt_job_options options; /* with its own paths */
    qt_model *model;
    const qt_qconfig *qconfig;
    qt_changes changes;
    qt_plan *plan;
    bool reads_data;     /* unlike a decoder that only other models feed */
    bool is_fed_answers; /* it is calibrated on what its chain generates */
    bool is_in_chain;    /* what the chain generates is its verdict */
    qt_dataset *data;    /* or NULL, like the next three */
    qt_dataset *evaluation;
    const qt_stats *stats;
    const qt_stats *prompt_stats; /* of the data, which stay when answers replace `stats` */
    bool is_self_calibrated;
    qt_sim_state converted;
    qt_model *quantized;
    qt_model_file file;
    uint64_t bytes;
    qt_report *report;
} qt_part;

/* Parts that generate together. */
typedef struct {
    qt_part *links[QT_LINK_COUNT];
    qt_generation_config config;
} qt_part_chain;

typedef struct {
    qt_arena *arena;
    const qt_job_options *options;
    qt_folder folder; /* without a path for a file */
    QT_VEC(qt_part) list;
    QT_VEC(qt_part_chain) chains;
    qt_reporting *reporting; /* NULL for a job without a report */
} qt_parts;

/* Lists them. With `writes_models` it checks the output too. */
qt_status qt_parts_open(qt_arena *arena, const qt_job_options *options, bool writes_models,
                        qt_parts *parts, qt_error *error);

/* Runs a stage on each, with its name on what it logs. Together they take that share of the
 * progress that is left. */
typedef qt_status qt_part_stage(qt_parts *parts, qt_part *part, qt_error *error);
qt_status qt_each_part(qt_parts *parts, double share, qt_part_stage *stage, qt_error *error);

/* Once all are loaded: finds the chains, and refuses a rule of the qconfig that fits no model. */
qt_status qt_parts_link(qt_parts *parts, qt_error *error);

/* NULL unless the part is a chain's decoder. */
const qt_part_chain *qt_chain_of(const qt_parts *parts, const qt_part *part);

/* Adds each part's `file`, and the folder's other files. */
qt_status qt_parts_stage(qt_parts *parts, qt_output_set *outputs, qt_error *error);

#endif
