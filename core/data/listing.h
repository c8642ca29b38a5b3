/* From the paths that the user gave to the data files behind them, in order. */
#ifndef QT_DATA_LISTING_H
#define QT_DATA_LISTING_H

#include "core/base/text.h"

/* For each path: the file, what the folder holds at any depth, or what the list names. A folder of
 * ONNX's input_N.pb files stands as one file. A path that leads to nothing is an error. With
 * `takes_prose`, a .txt that is no list stands for itself. */
qt_status qt_list_data(qt_arena *arena, const qt_strings *paths, bool takes_prose,
                       qt_strings *files, qt_error *error);

/* The path of a file that came with the model, or NULL. `model` may be its folder, or NULL. */
const char *qt_find_beside(qt_arena *arena, const char *model, const char *name);

#endif
