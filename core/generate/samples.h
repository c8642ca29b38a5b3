/* Between batches and generating: prompts from data, and calibration batches from what a chain
 * generates. The arena owns all results. */
#ifndef QT_GENERATE_SAMPLES_H
#define QT_GENERATE_SAMPLES_H

#include "core/generate/generate.h"

typedef QT_VEC(qt_batch) qt_batches;

/* From batches of the chain's first model, which they borrow from: a prompt for each of the first
 * `most` rows. A text without an encoder is cut to `length` tokens. */
qt_status qt_prompts_of(qt_arena *arena, const qt_chain *chain, qt_batches batches, size_t most,
                        size_t length, qt_sequence_list *prompts, qt_error *error);

/* Those of one length as the rows of one, if the chain can take them so. A step costs little more
 * for many rows than for one. */
qt_sequence_list qt_prompts_together(qt_arena *arena, const qt_chain *chain,
                                     qt_sequence_list prompts);

/* Answers each prompt greedily. The first step's model gets the whole of each answer, and the model
 * with the cache gets some of its steps. They may be one list. */
qt_status qt_answer_batches(qt_arena *arena, const qt_chain *chain, qt_sequence_list prompts,
                            qt_batches *first, qt_batches *later, qt_error *error);

/* Of a merged decoder's answers, the batches for one of the two decoders that it was merged from.
 * False if that takes an input which the merged one lacks. */
bool qt_share_answers(qt_arena *arena, const qt_graph *merged, qt_batches answers,
                      const qt_graph *half, qt_batches *list);

/* Texts that a chain without an encoder writes by seeded sampling, as batches of one row.
 * `needs_start` says that the model's texts always open with its start token. */
qt_status qt_sample_text(qt_arena *arena, const qt_chain *chain, size_t count, size_t length,
                         bool needs_start, qt_batches *batches, qt_error *error);

#endif
