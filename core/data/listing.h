/* From the paths that the user gave to the data files behind them, in order. */
#ifndef QT_DATA_LISTING_H
#define QT_DATA_LISTING_H

#include "core/base/text.h"

/* For each path: the file, what the folder holds at any depth, or what the list names. A folder of
 * ONNX's input_N.pb files stands as one file. A path that leads to nothing is an error. With
 * `takes_prose`, a .txt that is no list stands for itself. */
qt_status qt_list_data(qt_arena *arena, const qt_strings *paths, bool takes_prose,
                       qt_strings *files, qt_error *error);

#endif
