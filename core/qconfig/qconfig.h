/* A qconfig with all that it extends merged in. It lives in the arena that it was loaded into. */
#ifndef QT_QCONFIG_QCONFIG_H
#define QT_QCONFIG_QCONFIG_H

#include "core/base/map.h"
#include "core/data/options.h"
#include "core/qconfig/outputs.h"
#include "core/qconfig/recipe.h"
#include "core/qconfig/spec.h"
#include "core/qconfig/target/target.h"
#include "core/text/json_write.h"

typedef enum {
    QT_FORMAT_QDQ,
    QT_FORMAT_QOPERATOR,
} qt_output_format;

enum {
    QT_CACHE_BATCHES = 16 /* that the scales of `kv_cache` come from */
};

typedef enum {
    QT_NEVER,
    QT_ALWAYS,
    QT_IN_DECODERS,
} qt_when;

typedef struct {
    int64_t keep_batches;
    int64_t keep_bytes;
    int64_t work_bytes;
    int64_t batch_size;
    bool hold_out;
} qt_calibration_options;

/* QT_UNDEFINED leaves them as they are. */
typedef struct {
    qt_dtype inputs;
    qt_dtype outputs;
} qt_io_types;

typedef struct {
    const char *name; /* the preset, or the file's name without its folder */
    const char *base; /* the preset that it builds on, or is */
    qt_target target;
    const char *runtime_version; /* or NULL */
    qt_release release;          /* follows from the last two; not stored */
    qt_output_format format;
    qt_cpu cpu;
    qt_io_types io;
    qt_dtype float_type; /* QT_FLOAT16, or QT_UNDEFINED for the model's own */
    qt_dtype scale_type; /* likewise, for the scales of groups */
    qt_dtype kv_cache;   /* QT_INT8, or QT_UNDEFINED for floats */
    bool activation_products;
    bool quantize_embeddings;
    qt_when integer_nbits;
    bool signed_scales;
    bool unpack_at_load;
    bool short_names;
    bool fuse_attention;
    bool choose_modes;
    bool is_shared; /* by a folder's models, so a rule need not fit each; not stored */
    qt_map choices; /* once they are chosen: the reason for each node's, by its name; not stored */
    const struct qt_rules *rules;
    qt_algorithms algorithms;
    qt_budget tune;
    qt_output_rules outputs;
    qt_calibration_options calibration;
    qt_data_options data;
} qt_qconfig;

const char *qt_cpu_name(qt_cpu cpu);

/* Whether full-range int8 weights could overflow the kernels of its target on its CPU. */
static inline bool qt_qconfig_saturates(const qt_qconfig *qconfig) {
    return qconfig->target.saturates && qconfig->cpu != QT_CPU_VNNI && qconfig->cpu != QT_CPU_ARM;
}

/* `source` is a file, the name of a preset, or NULL for the default one. */
qt_status qt_qconfig_load(qt_arena *arena, const char *source, const qt_qconfig **qconfig,
                          qt_error *error);

/* Text that depends on no file or preset, and that qt_qconfig_restore turns back into an equal
 * qconfig. `origin` names where the text was kept, for messages. */
const char *qt_qconfig_store(qt_arena *arena, const qt_qconfig *qconfig);
qt_status qt_qconfig_restore(qt_arena *arena, const char *text, const char *origin,
                             const qt_qconfig **qconfig, qt_error *error);

/* A file for people that needs no other and loads as an equal qconfig. `remarks` holds comments,
 * by key of `modules`. */
const char *qt_qconfig_file(qt_arena *arena, const qt_qconfig *qconfig, const qt_map *remarks);

/* A copy of `base`, which must outlive it, with more rules: `modules` is that key's value. */
qt_status qt_qconfig_amend(qt_arena *arena, const qt_qconfig *base, const char *modules,
                           qt_qconfig **qconfig, qt_error *error);

/* The JSON Schema of a qconfig, for editors. */
const char *qt_qconfig_schema(qt_arena *arena);

/* The member "qconfig" of a report or an outline: its names, or null for NULL. */
void qt_json_add_qconfig(cJSON *object, const qt_qconfig *qconfig);

#endif
