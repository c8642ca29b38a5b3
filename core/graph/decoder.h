/* What a graph's inputs and outputs tell of its part in generating text. The names are those that
 * optimum and onnxruntime-genai give. */
#ifndef QT_GRAPH_DECODER_H
#define QT_GRAPH_DECODER_H

#include "core/graph/graph.h"

typedef struct {
    bool is_decoder; /* it takes any number of token ids, and scores the next */
    bool takes_cache;
    bool may_take_cache; /* by an input's type and rank, whatever its name */
    bool gives_cache;    /* so it mostly runs on one token at a time */
    bool has_cache_branch;
    bool takes_encoding;
    bool takes_many_rows;
    int64_t vocabulary; /* or QT_UNKNOWN */
} qt_decoder_traits;

qt_decoder_traits qt_decoder_traits_of(const qt_graph *graph);

#endif
