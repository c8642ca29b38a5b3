#include "cli/load.h"

#include "onnx/onnx.h"

qt_data_request cli_data_request(const cli_arguments *arguments, const qt_qconfig *qconfig,
                                 qt_strings paths) {
    return (qt_data_request){
        .paths = paths,
        .options = &qconfig->data,
        .batch_size = qconfig->calibration.batch_size,
        .skip_bad = arguments->skip_bad,
        .load_tensor = qt_onnx_load_tensor,
    };
}
