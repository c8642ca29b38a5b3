/* The entries of ONNX Runtime's C API that qtool calls, each at its place in the table. Releases
 * only add to the end of that. A call that can fail gives NULL, or a status to release. */
#ifndef QT_RUNTIME_API_H
#define QT_RUNTIME_API_H

#include "core/runtime/runtime.h"

typedef struct ort_status ort_status;
typedef struct ort_environment ort_environment;
typedef struct ort_options ort_options;
typedef struct ort_session ort_session;
typedef struct ort_memory ort_memory;
typedef struct ort_value ort_value;
typedef struct ort_type ort_type;

typedef struct {
    void *from_0[2];
    const char *(*get_error_message)(const ort_status *);
    ort_status *(*create_env)(int log_level, const char *log_id, ort_environment **);
    void *from_4[2];
    ort_status *(*disable_telemetry_events)(const ort_environment *);
    ort_status *(*create_session)(const ort_environment *, const char *path, const ort_options *,
                                  ort_session **);
    void *from_8[1];
    ort_status *(*run)(ort_session *, const void *options, const char *const *input_names,
                       ort_value *const *inputs, size_t input_count,
                       const char *const *output_names, size_t output_count, ort_value **outputs);
    ort_status *(*create_session_options)(ort_options **);
    void *from_11[13];
    ort_status *(*set_intra_op_num_threads)(ort_options *, int threads);
    void *from_25[24];
    ort_status *(*create_tensor_with_data)(const ort_memory *, void *data, size_t bytes,
                                           const int64_t *dims, size_t rank, int dtype,
                                           ort_value **);
    void *from_50[1];
    ort_status *(*get_tensor_mutable_data)(ort_value *, void **data);
    void *from_52[8];
    ort_status *(*get_tensor_element_type)(const ort_type *, int *dtype);
    ort_status *(*get_dimensions_count)(const ort_type *, size_t *rank);
    ort_status *(*get_dimensions)(const ort_type *, int64_t *dims, size_t rank);
    void *from_63[2];
    ort_status *(*get_tensor_type_and_shape)(const ort_value *, ort_type **);
    void *from_66[3];
    ort_status *(*create_cpu_memory_info)(int allocator, int memory_type, ort_memory **);
    void *from_70[22];
    void (*release_env)(ort_environment *);
    void (*release_status)(ort_status *);
    void (*release_memory_info)(ort_memory *);
    void (*release_session)(ort_session *);
    void (*release_value)(ort_value *);
    void *from_97[2];
    void (*release_tensor_type_and_shape)(ort_type *);
    void (*release_session_options)(ort_options *);
} ort_api;

struct qt_runtime {
    const ort_api *api;
    const char *version;
    ort_environment *environment;
    ort_options *options;
    ort_memory *memory;
};

/* For the status of a call: QT_GATE_FAILED, with the runtime's message. */
qt_status qt_runtime_check(const qt_runtime *runtime, ort_status *status, qt_error *error);

#endif
