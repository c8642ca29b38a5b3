/* Ranges by the error at the layer's output, which an observer cannot see: clipping errors add up
 * in a sum where rounding errors cancel, and channels matter as much as their weights do. */
#include "core/base/checked.h"
#include "core/calib/observer.h"
#include "core/calib/ranges.h"
#include "core/improve/algorithms.h"
#include "core/improve/clipping.h"
#include "core/improve/linear.h"
#include "core/plan/regions.h"
#include "core/tensor/cast.h"

#include <math.h>

enum {
    MAX_STEPS = 6
};

static const float STEP = 0.84F;
/* The kept feeds lack the rarest values, so a narrower range has to win clearly. */
static const double NARROWING_MARGIN = 0.97;

typedef struct {
    qt_plan *plan;
    bool *is_searched; /* by the id of a leader's value */
} searcher;

typedef struct {
    qt_sweep *sweep;
    const qt_layer *layer;
    const qt_tensor *exact; /* by feed */
    qt_range useful;
} trial;

static double squared_error(const trial *work, const qt_tensor *exact, const qt_tensor *noisy) {
    enum {
        CHUNK = 1024
    };
    double sum = 0;
    int64_t count = qt_shape_equal(&exact->shape, &noisy->shape) ? qt_tensor_count(exact) : 0;
    for (int64_t done = 0; done < count; done += CHUNK) {
        float wanted[CHUNK];
        float given[CHUNK];
        int64_t size = QT_MIN(CHUNK, count - done);
        qt_load_floats(exact, done, size, wanted);
        qt_load_floats(noisy, done, size, given);
        for (int64_t index = 0; index < size; index++) {
            float miss = QT_CLAMP(wanted[index], work->useful.min, work->useful.max) -
                         QT_CLAMP(given[index], work->useful.min, work->useful.max);
            given[index] = isfinite(wanted[index]) ? miss : 0;
        }
        sum += qt_dot(given, given, size);
    }
    return sum;
}

static void set_range(qt_activation *leader, qt_range range) {
    qt_grid grid = qt_grid_of(&leader->spec);
    qt_scale scale = qt_scale_for(&grid, range);
    leader->range = range;
    leader->scale = scale.scale;
    leader->zero_point = scale.zero_point;
}

static qt_status measure(const trial *work, double *sum, qt_error *error) {
    qt_arena scratch = {0};
    qt_tensor *noisy = NULL;
    size_t count = qt_sweep_sample(work->sweep).fitting_count;
    qt_status status =
        qt_sweep_run(&scratch, work->sweep, work->layer->node, true, count, &noisy, error);
    *sum = 0;
    for (size_t feed = 0; status == QT_OK && feed < count; feed++) {
        *sum += squared_error(work, &work->exact[feed], &noisy[feed]);
    }
    qt_arena_free(&scratch);
    return status;
}

/* Scales the range again and again while the error falls. */
static qt_status climb(const trial *work, float factor, double *least, qt_error *error) {
    qt_activation *leader = work->layer->input->leader;
    qt_range widest = qt_range_clamp(leader->seen, leader->useful);
    for (int step = 0; step < MAX_STEPS; step++) {
        qt_activation before = *leader;
        qt_range scaled = {before.range.min * factor, before.range.max * factor};
        set_range(leader, qt_range_clamp(scaled, qt_range_with_zero(widest)));
        double sum = INFINITY;
        if (leader->scale != before.scale) {
            QT_TRY(measure(work, &sum, error));
        }
        if (!(sum < *least * (factor < 1 ? NARROWING_MARGIN : 1))) {
            *leader = before;
            break;
        }
        *least = sum;
    }
    return QT_OK;
}

static bool may_search(const qt_plan *plan, const qt_activation *input) {
    const qt_activation *leader = input->leader;
    return qt_activation_needs_data(leader) && qt_range_reach(leader->range) > 0 &&
           plan->qconfig->target.placement != QT_PLACE_EVERYWHERE; /* it prescribes some ranges */
}

static qt_status search_input(qt_arena *scratch, searcher *work, qt_sweep *sweep,
                              const qt_layer *layer, qt_error *error) {
    const qt_activation *leader = layer->input->leader;
    if (work->is_searched[leader->value->id] || !may_search(work->plan, layer->input)) {
        return QT_OK;
    }
    work->is_searched[leader->value->id] = true;
    qt_tensor *exact = NULL;
    QT_TRY(qt_sweep_run(scratch, sweep, layer->node, false, qt_sweep_sample(sweep).fitting_count,
                        &exact, error));
    trial attempt = {sweep, layer, exact, qt_useful_range(qt_node_output(layer->node, 0))};
    double least = 0;
    QT_TRY(measure(&attempt, &least, error));
    double first = least;
    QT_TRY(climb(&attempt, 1 / STEP, &least, error));
    /* What this layer can do without, another reader may need. */
    bool is_alone = layer->input->value->uses.count == 1 && leader->value->uses.count == 1;
    return least == first && is_alone ? climb(&attempt, STEP, &least, error) : QT_OK;
}

static qt_status visit(void *context, qt_sweep *sweep, const qt_node *node, qt_arena *scratch,
                       qt_error *error) {
    searcher *work = context;
    const qt_layer *layer = work->plan->steps[node->id].layer;
    if (layer && layer->input) {
        QT_TRY(search_input(scratch, work, sweep, layer, error));
    }
    return qt_clip_layer(scratch, work->plan, sweep, node, error);
}

qt_status qt_search_ranges(const qt_fitting *fitting, const qt_algorithm *options,
                           qt_error *error) {
    (void)options;
    qt_plan *plan = fitting->plan;
    searcher work = {plan, QT_NEW_ARRAY(plan->arena, bool, plan->model->values.count)};
    return qt_sweep_plan(fitting, &(qt_sweep_visitor){"range_search", visit, &work}, error);
}
