#include "core/tune/fastest.h"

#include "core/base/checked.h"

#include <math.h>

/* The cost model is not exact, and in a tie the more accurate mode is better. So one that rounds
 * its input has to win by this share of the float kernel's time, which is about the model's usual
 * error; and static has to beat the others by a share of its own. */
static const double ROUNDING_MARGIN = 0.08;
static const double STATIC_MARGIN = 0.03;

/* Nodes that the estimates of one search may visit, which takes about half a second. */
static const double MAX_VISITS = 2e6;

void qt_attach_costs(qt_arena *arena, qt_precision_space *space, const qt_cost_model *costs) {
    space->costs = costs;
    if (costs) {
        space->execution = qt_execution_of(arena, space->plan);
        space->time = qt_relative_time(space->costs, &space->execution);
    }
}

qt_form qt_precision_form(const qt_precision_space *space, size_t layer, qt_precision precision) {
    qt_form given = space->execution.forms[layer];
    switch (precision) {
    case QT_PRECISION_WEIGHTS_4:
        return QT_FORM_QNBITS4;
    case QT_PRECISION_WEIGHTS_8:
        return given == QT_FORM_QNBITS4 ? QT_FORM_QNBITS8 : given;
    case QT_PRECISION_DYNAMIC:
        return QT_FORM_DYNAMIC;
    case QT_PRECISION_GROUPS:
        return QT_FORM_QNBITS8;
    case QT_PRECISION_WEIGHTS_ONLY:
        return space->unpacks ? QT_FORM_FLOAT : QT_FORM_DEQUANTIZED;
    case QT_PRECISION_WEIGHTS_16:
    case QT_PRECISION_FLOAT:
        return QT_FORM_FLOAT;
    default:
        return given;
    }
}

static bool leaves_static(qt_precision precision) {
    return precision == QT_PRECISION_WEIGHTS_4 ||
           (precision >= QT_PRECISION_DYNAMIC && precision != QT_PRECISION_ACTIVATIONS_16);
}

static double time_with(const qt_precision_space *space, const qt_precision *precisions,
                        const bool *in_float) {
    const qt_plan *plan = space->plan;
    QT_SCRATCH(scratch);
    qt_form *forms = QT_NEW_ARRAY(&scratch, qt_form, space->count);
    bool *is_float = QT_NEW_ARRAY(&scratch, bool, plan->model->node_count);
    if (in_float) {
        memcpy(is_float, in_float, plan->model->node_count * sizeof *is_float);
    }
    for (size_t layer = 0; layer < space->count; layer++) {
        forms[layer] = qt_precision_form(space, layer, precisions[layer]);
        is_float[plan->layers.items[layer].node->id] = leaves_static(precisions[layer]);
    }
    const qt_role *roles = qt_narrow_roles(&scratch, plan, space->execution.roles, is_float);
    return qt_relative_time(space->costs, &(qt_execution){forms, roles});
}

double qt_precision_time(const qt_precision_space *space, const qt_precision *precisions) {
    return time_with(space, precisions, NULL);
}

static double own_time(const qt_precision_space *space, size_t layer, qt_precision precision) {
    return qt_relative_layer_time(space->costs, layer, qt_precision_form(space, layer, precision));
}

/* A static layer that leaves also changes the conversions around it, which takes a whole estimate
 * to find. That is the same for each precision. */
void qt_find_slowdowns(qt_precision_space *space) {
    QT_SCRATCH(scratch);
    qt_precision *precisions = QT_NEW_ARRAY(&scratch, qt_precision, space->count);
    bool is_affordable = (double)space->count * (double)space->plan->nodes.count <= MAX_VISITS;
    for (size_t layer = 0; space->costs && layer < space->count; layer++) {
        double before = own_time(space, layer, QT_PRECISION_NONE);
        double around = 0;
        if (is_affordable && space->plan->layers.items[layer].mode == QT_MODE_STATIC) {
            precisions[layer] = QT_PRECISION_FLOAT;
            around = qt_precision_time(space, precisions) - space->time -
                     (own_time(space, layer, QT_PRECISION_FLOAT) - before);
            precisions[layer] = QT_PRECISION_NONE;
        }
        for (qt_precision precision = 0; precision < QT_PRECISION_COUNT; precision++) {
            double added = own_time(space, layer, precision) - before +
                           (leaves_static(precision) ? around : 0);
            space->layers[layer].slowdowns[precision] = fmax(added, 0) / space->time;
        }
    }
}

/* Layers that share a weight take one mode, or the file would hold it twice. */
typedef struct {
    QT_VEC(size_t) layers;
    qt_precision other; /* the least that they take when they are not static */
    double margins[2];  /* what they have to win by: with that, and as they were given */
    bool is_kept;       /* as they were given */
} weight_users;

typedef struct {
    const qt_precision_space *space;
    const qt_precision *given;
    qt_precision *precisions;
    bool *in_float;
    QT_VEC(weight_users *) movable; /* those that were given static, in order */
    double best;
    double visits;
} speed_search;

static qt_precision at_least(const speed_search *search, size_t layer, qt_precision least) {
    if (search->given[layer] >= least) {
        return search->given[layer];
    }
    qt_precision next = qt_precision_next(search->space, layer, least);
    return next <= QT_PRECISION_WEIGHTS_ONLY ? next : search->given[layer];
}

/* Of their own kernels: the margin, or the time with it. */
static double sum_over(const speed_search *search, const weight_users *users, qt_precision least,
                       bool with_time) {
    double sum = 0;
    for (size_t index = 0; index < users->layers.count; index++) {
        size_t layer = users->layers.items[index];
        qt_precision precision = at_least(search, layer, least);
        qt_form form = qt_precision_form(search->space, layer, precision);
        sum += own_time(search->space, layer, precision) *
               (with_time + (form == QT_FORM_INTEGER ? STATIC_MARGIN : 0));
        if (form == QT_FORM_INTEGER || form == QT_FORM_DYNAMIC || form == QT_FORM_QNBITS8) {
            sum += ROUNDING_MARGIN * own_time(search->space, layer, QT_PRECISION_FLOAT);
        }
    }
    return sum;
}

static void set_kept(const speed_search *search, weight_users *users, bool is_kept) {
    users->is_kept = is_kept;
    for (size_t index = 0; index < users->layers.count; index++) {
        size_t layer = users->layers.items[index];
        search->precisions[layer] =
            at_least(search, layer, is_kept ? QT_PRECISION_NONE : users->other);
    }
}

static void choose_other(qt_arena *arena, speed_search *search, weight_users *users) {
    static const qt_precision others[] = {QT_PRECISION_WEIGHTS_ONLY, QT_PRECISION_GROUPS,
                                          QT_PRECISION_DYNAMIC};
    const qt_precision_space *space = search->space;
    bool is_static = false;
    for (size_t index = 0; index < users->layers.count; index++) {
        size_t layer = users->layers.items[index];
        is_static |= space->plan->layers.items[layer].mode == QT_MODE_STATIC &&
                     !leaves_static(search->given[layer]);
    }
    double least = is_static ? INFINITY : sum_over(search, users, QT_PRECISION_NONE, true);
    for (size_t index = 0; index < QT_LENGTH(others); index++) {
        double time = sum_over(search, users, others[index], true);
        users->other = time < least ? others[index] : users->other;
        least = fmin(least, time);
    }
    set_kept(search, users, is_static);
    if (is_static) {
        users->margins[false] = sum_over(search, users, users->other, false);
        users->margins[true] = sum_over(search, users, QT_PRECISION_NONE, false);
        QT_PUSH(arena, search->movable, users);
    }
}

/* Returns whether the precisions as they stand are the best yet. */
static bool improves(speed_search *search) {
    double time = time_with(search->space, search->precisions, search->in_float);
    for (size_t index = 0; index < search->movable.count; index++) {
        const weight_users *users = search->movable.items[index];
        time += users->margins[users->is_kept];
    }
    search->visits += (double)search->space->plan->nodes.count;
    bool is_better = time < search->best;
    search->best = fmin(search->best, time);
    return is_better;
}

/* Sets `is_kept` for a run of the movable layers, and takes that back unless it is faster. */
static bool try_run(speed_search *search, size_t first, size_t end, bool is_kept) {
    QT_SCRATCH(scratch);
    QT_VEC(weight_users *) changed = {0};
    for (size_t index = first; index < end; index++) {
        if (search->movable.items[index]->is_kept != is_kept) {
            set_kept(search, search->movable.items[index], is_kept);
            QT_PUSH(&scratch, changed, search->movable.items[index]);
        }
    }
    if (changed.count && improves(search)) {
        return true;
    }
    for (size_t index = 0; index < changed.count; index++) {
        set_kept(search, changed.items[index], !is_kept);
    }
    return false;
}

static bool try_runs(speed_search *search) {
    size_t count = search->movable.count;
    bool has_improved = false;
    for (size_t length = 1; length < 2 * count; length *= 2) {
        for (size_t first = 0; first < count && search->visits < MAX_VISITS;
             first += QT_MAX(length / 2, 1)) {
            size_t end = QT_MIN(first + length, count);
            has_improved |= try_run(search, first, end, false) || try_run(search, first, end, true);
        }
    }
    return has_improved;
}

/* One that leaves takes those around it along, as far as the next layers. */
static void try_operators(speed_search *search) {
    const qt_plan *plan = search->space->plan;
    QT_SCRATCH(scratch);
    for (size_t position = 0; position < plan->nodes.count && search->visits < MAX_VISITS;
         position++) {
        const qt_node *node = plan->nodes.items[position];
        const qt_role *role = &search->space->execution.roles[node->id];
        if (role->writes && !role->keeps_scale && !plan->steps[node->id].layer &&
            qt_precision_operator_key(&scratch, search->space, node)) {
            search->in_float[node->id] = true;
            search->in_float[node->id] = improves(search);
        }
    }
}

void qt_raise_for_speed(const qt_precision_space *space, qt_precision *precisions, bool *in_float) {
    QT_SCRATCH(scratch);
    const qt_layer *layers = space->plan->layers.items;
    speed_search search = {
        .space = space,
        .given = qt_arena_copy(&scratch, precisions, space->count, sizeof *precisions),
        .precisions = precisions,
        .in_float = in_float,
        .best = INFINITY};
    weight_users *by_weight =
        QT_NEW_ARRAY(&scratch, weight_users, space->plan->model->values.count);
    for (size_t layer = 0; layer < space->count; layer++) {
        QT_PUSH(&scratch, by_weight[layers[layer].stored->id].layers, layer);
    }
    for (size_t layer = 0; layer < space->count; layer++) {
        weight_users *users = &by_weight[layers[layer].stored->id];
        if (users->layers.items[0] == layer) {
            choose_other(&scratch, &search, users);
        }
    }
    improves(&search);
    if (in_float) {
        try_operators(&search);
    }
    while (try_runs(&search)) {
    }
    try_run(&search, 0, search.movable.count, false); /* even if the visits ran out */
}
