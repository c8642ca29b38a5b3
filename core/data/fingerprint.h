/* Hashes that tell whether two runs read the same data in the same way. Statistics files store
 * them, so they may never change: a new option may count only when it is set. */
#ifndef QT_DATA_FINGERPRINT_H
#define QT_DATA_FINGERPRINT_H

#include "core/data/dataset.h"

/* Of the files' order and sizes and a bounded sample of their bytes, and of the tokenizer.json or
 * preprocessor_config.json that they go through. Names and dates play no part, so a copy on another
 * machine has the same one. */
uint64_t qt_dataset_fingerprint(const qt_dataset *dataset);

/* Of what turns files into batches: the options and the batch size. */
uint64_t qt_data_settings_fingerprint(const qt_data_request *request);

#endif
