#include "core/tune/allocate.h"

#include "core/base/checked.h"

/* Of the noise that is left: a move that removes less is lost in the measurements' own. */
static const double LEAST_GAIN = 0.002;

typedef struct {
    size_t layer;
    qt_precision precision;
} change;

typedef struct {
    double noise;
    double cost;
    double bytes;
    double in_float; /* weights */
} allocation_totals;

typedef struct {
    qt_arena arena;
    const qt_noise_target *target;
    qt_precision *precisions;
    allocation_totals now;
    double *noises;              /* by source, as they now are */
    qt_user_counts *user_counts; /* likewise */
    size_t *visits;              /* by source: the last weighing that counted it */
    size_t weighings;
    QT_VEC(change) move; /* the one that is being weighed */
    /* A priority queue of the moves, as a tournament tree: node `leaves` + N holds the gain over
     * cost of move N, and each node above the larger of its two children's. */
    double *ratios;
    size_t leaves;
    size_t *reweighed; /* by subject: the last round in which its moves were */
    size_t round;
} allocation;

double qt_predict_noise(const qt_noise_sources *sources, const qt_precision_space *space,
                        const qt_precision *precisions) {
    double noise = 0;
    for (size_t index = 0; index < sources->list.count; index++) {
        noise += qt_source_noise(sources->list.items[index], space, precisions);
    }
    return noise;
}

static double cost_of(const allocation *work, size_t layer, qt_precision precision) {
    const qt_noise_target *target = work->target;
    return qt_precision_cost(target->space, layer, precision) *
           (target->prices ? target->prices[layer] : 1);
}

/* Puts the layer on the change's precision, and leaves the change holding the one that it came
 * from. */
static void swap_precision(allocation *work, change *step) {
    const qt_noise_sources *sources = work->target->sources;
    const qt_precision_space *space = work->target->space;
    const qt_noise_uses *uses = &sources->by_layer[step->layer];
    qt_precision before = work->precisions[step->layer];
    for (size_t index = 0; index < uses->count; index++) {
        qt_noise_use use = uses->items[index];
        const qt_noise_source *source = sources->list.items[use.source];
        qt_noise_user user = {step->layer, use.is_producer};
        qt_user_counts_add(&work->user_counts[use.source], source, space, user, before, -1);
        qt_user_counts_add(&work->user_counts[use.source], source, space, user, step->precision, 1);
    }
    work->precisions[step->layer] = step->precision;
    step->precision = before;
}

/* What the move adds to the totals. It is made only if `is_final`. */
static allocation_totals weigh(allocation *work, bool is_final) {
    const qt_precision_space *space = work->target->space;
    const qt_noise_sources *sources = work->target->sources;
    allocation_totals added = {0};
    work->weighings++;
    for (size_t index = 0; index < work->move.count; index++) {
        swap_precision(work, &work->move.items[index]);
    }
    for (size_t index = 0; index < work->move.count; index++) {
        size_t layer = work->move.items[index].layer;
        qt_precision from = work->move.items[index].precision;
        qt_precision to = work->precisions[layer];
        added.cost += cost_of(work, layer, to) - cost_of(work, layer, from);
        added.bytes +=
            qt_precision_bytes(space, layer, to) - qt_precision_bytes(space, layer, from);
        added.in_float += space->layers[layer].weights *
                          ((to == QT_PRECISION_FLOAT) - (from == QT_PRECISION_FLOAT));
        for (size_t use = 0; use < sources->by_layer[layer].count; use++) {
            size_t source = sources->by_layer[layer].items[use].source;
            if (work->visits[source] != work->weighings) {
                double noise = qt_user_counts_noise(&work->user_counts[source],
                                                    sources->list.items[source], space);
                work->visits[source] = work->weighings;
                added.noise += noise - work->noises[source];
                work->noises[source] = is_final ? noise : work->noises[source];
            }
        }
    }
    if (is_final) {
        work->now = (allocation_totals){.noise = work->now.noise + added.noise,
                                        .bytes = work->now.bytes + added.bytes,
                                        .in_float = work->now.in_float + added.in_float};
        return added;
    }
    for (size_t index = work->move.count; index-- > 0;) {
        swap_precision(work, &work->move.items[index]);
    }
    return added;
}

/* Adds the layer's lowest precision from `precision` on to the move, unless it is that high
 * already. */
static void add_to_move(allocation *work, size_t layer, qt_precision precision) {
    if (work->precisions[layer] >= precision ||
        (work->move.count && work->move.items[work->move.count - 1].layer == layer)) {
        return;
    }
    precision = qt_precision_next(work->target->space, layer, precision);
    if (precision < QT_PRECISION_COUNT) {
        QT_PUSH(&work->arena, work->move, (change){layer, precision});
    }
}

/* Moves are numbered: for each precision, each layer alone and then all the users of each source.
 */
static void set_move(allocation *work, size_t number) {
    const qt_noise_target *target = work->target;
    qt_precision precision = (qt_precision)(number % QT_PRECISION_COUNT);
    size_t subject = number / QT_PRECISION_COUNT;
    work->move.count = 0;
    if (subject < target->space->count) {
        if (qt_precision_allows(target->space, subject, precision)) {
            add_to_move(work, subject, precision);
        }
        return;
    }
    const qt_noise_source *source = target->sources->list.items[subject - target->space->count];
    bool is_shared = source->users.count > 1 && precision > QT_PRECISION_OBSERVER;
    for (size_t index = 0; is_shared && index < source->users.count; index++) {
        add_to_move(work, source->users.items[index].layer, precision);
    }
}

static double cost_or_least(allocation_totals added) {
    return QT_MAX(added.cost, 1e-6);
}

/* Gain over cost, where no gain counts beyond the target; 0 for a move that will not do. */
static double worth(allocation *work) {
    const qt_noise_target *target = work->target;
    allocation_totals added = weigh(work, false);
    double least =
        work->now.noise * LEAST_GAIN / QT_MAX(1, (double)target->sources->list.count / 100);
    if (-added.noise <= least || work->now.bytes + added.bytes > target->bytes ||
        work->now.in_float + added.in_float > qt_precision_max_in_float(target->space)) {
        return 0;
    }
    return QT_MIN(-added.noise, work->now.noise - target->noise) / cost_or_least(added);
}

/* Weighs the moves of one layer or one source, once in a round. */
static void reweigh(allocation *work, size_t subject) {
    for (size_t level = 0; work->reweighed[subject] != work->round && level < QT_PRECISION_COUNT;
         level++) {
        size_t number = subject * QT_PRECISION_COUNT + level;
        set_move(work, number);
        allocation_totals added = weigh(work, false);
        size_t node = work->leaves + number;
        work->ratios[node] = -added.noise / cost_or_least(added);
        for (node /= 2; node; node /= 2) {
            work->ratios[node] = QT_MAX(work->ratios[2 * node], work->ratios[2 * node + 1]);
        }
    }
    work->reweighed[subject] = work->round;
}

/* A move is worth something else once a layer that shares a source with one of its own changes. */
static void reweigh_around(allocation *work, size_t changed) {
    const qt_noise_sources *sources = work->target->sources;
    const qt_noise_uses *uses = &sources->by_layer[changed];
    reweigh(work, changed);
    for (size_t nth = 0; nth < uses->count; nth++) {
        const qt_noise_use *use = &uses->items[nth];
        const qt_noise_source *source = sources->list.items[use->source];
        for (size_t index = 0; index < source->users.count; index++) {
            size_t layer = source->users.items[index].layer;
            reweigh(work, layer);
            for (size_t other = 0; other < sources->by_layer[layer].count; other++) {
                reweigh(work,
                        work->target->space->count + sources->by_layer[layer].items[other].source);
            }
        }
    }
}

/* No move is worth more than its ratio, so most of the tree is never visited. */
static void find_best(allocation *work, size_t node, size_t *best, double *most) {
    if (work->ratios[node] <= *most) {
        return;
    }
    if (node < work->leaves) {
        size_t first = 2 * node + (work->ratios[2 * node + 1] > work->ratios[2 * node]);
        find_best(work, first, best, most);
        find_best(work, first ^ 1, best, most);
        return;
    }
    set_move(work, node - work->leaves);
    double value = worth(work);
    *best = value > *most ? node - work->leaves : *best;
    *most = QT_MAX(*most, value);
}

static void raise_greedily(allocation *work) {
    size_t subjects = work->target->space->count + work->target->sources->list.count;
    for (work->leaves = 1; work->leaves < subjects * QT_PRECISION_COUNT;) {
        work->leaves *= 2;
    }
    work->ratios = QT_NEW_ARRAY(&work->arena, double, 2 * work->leaves);
    work->reweighed = QT_NEW_ARRAY(&work->arena, size_t, subjects);
    work->round = 1;
    for (size_t subject = 0; subject < subjects; subject++) {
        reweigh(work, subject);
    }
    while (work->now.noise > work->target->noise) {
        size_t best = 0;
        double most = 0;
        find_best(work, 1, &best, &most);
        if (most == 0) {
            return;
        }
        set_move(work, best);
        weigh(work, true);
        size_t count = work->move.count;
        const change *made = qt_arena_copy(&work->arena, work->move.items, count, sizeof *made);
        work->round++;
        for (size_t index = 0; index < count; index++) {
            reweigh_around(work, made[index].layer);
        }
    }
}

/* Takes back what later moves made needless, the dearest first. */
static void lower_greedily(allocation *work) {
    const qt_precision_space *space = work->target->space;
    double allowed = QT_MAX(work->target->noise, work->now.noise);
    for (;;) {
        change best = {0};
        double lowest = 0;
        for (size_t number = 0; number < space->count * QT_PRECISION_COUNT; number++) {
            change lower = {number / QT_PRECISION_COUNT,
                            (qt_precision)(number % QT_PRECISION_COUNT)};
            if (lower.precision >= work->precisions[lower.layer] ||
                !qt_precision_allows(space, lower.layer, lower.precision)) {
                continue;
            }
            work->move.count = 0;
            QT_PUSH(&work->arena, work->move, lower);
            allocation_totals added = weigh(work, false);
            if (work->now.noise + added.noise <= allowed && added.cost < lowest) {
                best = lower;
                lowest = added.cost;
            }
        }
        if (lowest == 0) {
            return;
        }
        work->move.items[0] = best;
        weigh(work, true);
    }
}

/* A layer that no batch has shown to matter might on others, so it keeps its width. */
static void start_narrowest(allocation *work) {
    const qt_noise_target *target = work->target;
    const qt_precision_space *space = target->space;
    for (size_t layer = 0; layer < space->count; layer++) {
        const qt_noise_uses *uses = &target->sources->by_layer[layer];
        qt_precision own = space->layers[layer].own_width;
        if (own && uses->count && target->sources->list.items[uses->items[0].source]->noise > 0) {
            work->precisions[layer] = qt_precision_next(space, layer, QT_PRECISION_WEIGHTS_2);
        } else {
            work->precisions[layer] = own;
        }
        work->now.bytes += qt_precision_bytes(space, layer, work->precisions[layer]);
    }
}

void qt_allocate_precision(const qt_noise_target *target, qt_precision *precisions) {
    const qt_noise_sources *sources = target->sources;
    allocation work = {.target = target, .precisions = precisions};
    work.noises = QT_NEW_ARRAY(&work.arena, double, sources->list.count);
    work.user_counts = QT_NEW_ARRAY(&work.arena, qt_user_counts, sources->list.count);
    work.visits = QT_NEW_ARRAY(&work.arena, size_t, sources->list.count);
    memset(precisions, 0, target->space->count * sizeof *precisions);
    if (target->space->mixes_widths) {
        start_narrowest(&work);
    }
    for (size_t index = 0; index < sources->list.count; index++) {
        work.noises[index] = qt_source_noise(sources->list.items[index], target->space, precisions);
        work.user_counts[index] =
            qt_user_counts_of(sources->list.items[index], target->space, precisions);
        work.now.noise += work.noises[index];
    }
    raise_greedily(&work);
    if (!target->space->mixes_widths) {
        lower_greedily(&work);
    }
    for (size_t layer = 0; layer < target->space->count; layer++) {
        bool is_own = precisions[layer] == target->space->layers[layer].own_width;
        precisions[layer] = is_own ? QT_PRECISION_NONE : precisions[layer];
    }
    qt_arena_free(&work.arena);
}
