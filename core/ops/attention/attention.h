/* Scaled dot-product attention, for the operators that spell it in different ways. Sequences are
 * float32 views shaped [batch, heads, tokens, size], whose last axis is dense. */
#ifndef QT_OPS_ATTENTION_ATTENTION_H
#define QT_OPS_ATTENTION_ATTENTION_H

#include "core/ops/op.h"
#include "core/ops/support/view.h"

enum {
    QT_BATCH_AXIS,
    QT_HEAD_AXIS,
    QT_TOKEN_AXIS,
    QT_SIZE_AXIS,
};

/* A tensor of that shape, or of [batch, tokens, heads x size] with an attribute for the heads. */
qt_status qt_split_heads(qt_call *call, const qt_tensor *tensor, const char *attribute,
                         qt_view *view);

/* The same for a tensor that is known to split into so many. */
qt_view qt_by_head(const qt_tensor *tensor, int64_t heads);

float *qt_head_row(const qt_view *view, int64_t batch, int64_t head, int64_t token);

/* NULL if it is left out or empty. A model may not declare the size of its cache's heads, so an
 * empty one that was filled in has any. */
static inline const qt_tensor *qt_cache_input(const qt_call *call, size_t index) {
    const qt_tensor *cache = qt_call_input(call, index);
    return cache && qt_tensor_count(cache) ? cache : NULL;
}

/* Makes `all` the past keys or values, if there are any, followed by the fresh ones. */
qt_status qt_extend_cache(qt_call *call, const qt_tensor *past, qt_view fresh, qt_tensor *all);

typedef struct {
    qt_view query;
    qt_view keys; /* the past ones too */
    qt_view values;
    int64_t past;         /* how many keys come before the first query's own */
    const int64_t *pasts; /* in place of `past`: for each sequence of the batch; or NULL */
    bool ends_at_count;   /* in place of `past`: the last query's own key is the last one counted */
    bool is_causal;
    /* How many keys a query sees on each side, its own among them; 0 for all. */
    int64_t left_window;
    int64_t right_window;
    bool blind_rows_are_zero;  /* else a query that sees no key weighs all alike */
    qt_dtype softmax_type;     /* float16 or bfloat16 round what goes into and out of the softmax */
    const qt_tensor *mask;     /* booleans, or numbers to add to the scores; or NULL */
    bool mask_may_be_short;    /* it then hides the keys that it does not reach */
    const int64_t *key_counts; /* for each sequence of the batch; or NULL */
    float cap;                 /* of the scores before the mask, if positive */
    const float *sinks;        /* for each head, the score of a key without a value; or NULL */
    qt_tensor *shown;          /* receives the scores after `shown_stage`; or NULL */
    int64_t shown_stage;
} qt_attention;

/* As the `state` of a call, this receives what the backward pass needs. The views last as long as
 * the call's scratch memory. */
typedef struct {
    qt_attention *inputs;
    qt_tensor *weights; /* that each query gave each key, by batch and head */
    float *scale;
} qt_attention_trace;

/* Sets output 0, with its heads folded if the first input's are. Reads the attribute `scale`. */
qt_status qt_attend(qt_call *call, const qt_attention *inputs);

#endif
