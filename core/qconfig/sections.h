/* The parts of the language that have a file to themselves. */
#ifndef QT_QCONFIG_SECTIONS_H
#define QT_QCONFIG_SECTIONS_H

#include "core/qconfig/keys.h"

extern const qt_kind qt_target_kind;       /* qt_target, from a name, a file or a mapping */
extern const qt_kind qt_algorithms_kind;   /* qt_algorithms */
extern const qt_kind qt_budget_kind;       /* qt_budget */
extern const qt_kind qt_output_rules_kind; /* qt_output_rules */
extern const qt_key qt_data_keys[];
extern const qt_key qt_target_keys[];
extern const qt_key qt_budget_keys[]; /* of qt_data_options */

#endif
