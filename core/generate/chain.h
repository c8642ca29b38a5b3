/* Models that generate together, made ready to run. An encoder runs once, and its results feed the
 * decoder; the decoder's cache feeds its next step. Inputs and outputs are paired by the names that
 * optimum and onnxruntime-genai give them. */
#ifndef QT_GENERATE_CHAIN_H
#define QT_GENERATE_CHAIN_H

#include "core/data/inputs/inputs.h"
#include "core/generate/config.h"
#include "core/graph/decoder.h"
#include "core/interp/program.h"

typedef enum {
    QT_ENCODER,
    QT_FIRST_STEP,
    QT_LATER_STEPS, /* on a cache; without one, the first step's model sees all tokens again */
    QT_LINK_COUNT,
} qt_link_role;

/* Of a decoder. */
const qt_value *qt_logits_of(const qt_graph *graph);

typedef struct {
    const qt_graph *graph; /* NULL if the chain has no model in this role */
    const qt_program *program;
    qt_inputs inputs;
} qt_link;

typedef struct {
    qt_link links[QT_LINK_COUNT];
    const qt_generation_config *config;
} qt_chain;

/* A model may have two roles, or be NULL. A step's model that is no decoder is an error. The arena
 * owns the chain, which borrows the rest. */
qt_status qt_chain_create(qt_arena *arena, const qt_model *const models[QT_LINK_COUNT],
                          const qt_generation_config *config, qt_chain *chain, qt_error *error);

/* The tensors that are handed on, by the name of the input that they feed. Start with an arena,
 * which releases them. */
typedef struct qt_chain_state {
    qt_arena *arena;
    qt_map by_name;
    const struct qt_chain_state *base; /* has what this lacks; or NULL */
} qt_chain_state;

/* Runs the encoder, if there is one, on a tensor for each of its inputs. */
qt_status qt_chain_encode(const qt_chain *chain, const qt_tensor *source, qt_chain_state *state,
                          qt_error *error);

/* A decoder's inputs for these ids: from the state, or else filled in, which a cache is not if
 * `needs_cache`. The arena owns them. */
qt_status qt_chain_inputs(qt_arena *arena, const qt_link *link, const qt_chain_state *state,
                          const qt_tensor *ids, bool needs_cache, qt_tensor **inputs,
                          qt_error *error);

/* Runs a decoder, hands its cache on, and gives float32 logits of each row's last position. */
qt_status qt_chain_step(const qt_link *link, const qt_tensor *inputs, qt_chain_state *state,
                        qt_tensor *logits, qt_error *error);

#endif
