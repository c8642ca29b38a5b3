/* Which weights ONNX Runtime's MatMulNBits and GatherBlockQuantized read, and in what blocks. */
#include "core/base/checked.h"
#include "core/plan/stages.h"
#include "core/qconfig/request.h"

/* The kernels take blocks of 16 to 256, in powers of two. Larger ones load, and compute wrongly.
 * At 2 bits only those of 32 to 128 are fast: the others take fifty times as long. */
enum {
    SMALLEST_BLOCK = 16,
    LARGEST_BLOCK = 256,
    SMALLEST_2_BIT_BLOCK = 32,
    LARGEST_2_BIT_BLOCK = 128,
    /* For a scale for each channel. Blocks of 128 are no faster, and round the input coarsely. */
    CHANNEL_BLOCK = 64,
};

static int64_t depth_of(const qt_layer *layer) {
    return layer->stored->constant.shape.dims[layer->reduction_axis];
}

static bool has_kernel(const qt_plan *plan, const qt_layer *layer, qt_dtype dtype) {
    const qt_release *release = &plan->qconfig->release;
    int bits = qt_traits(dtype)->bits;
    if (layer->mode != QT_MODE_WEIGHT_ONLY || !plan->qconfig->target.microsoft_ops ||
        !qt_is_integer(dtype) || (release->nbits_4_only ? bits != 4 : bits > 8)) {
        return false;
    }
    if (qt_layer_is(layer, QT_EMBEDDING)) {
        return !release->no_block_gather && bits > 2;
    }
    return qt_layer_is_dense(layer) && !layer->scheme->unpack_at_load && (bits > 2 || !layer->tied);
}

int64_t qt_packed_block(const qt_layer *layer) {
    if (layer->weight->encoding.block) {
        return layer->weight->encoding.block;
    }
    int64_t block = CHANNEL_BLOCK;
    while (depth_of(layer) % block) {
        block /= 2;
    }
    return block;
}

bool qt_reads_blocks(const qt_plan *plan, const qt_layer *layer) {
    const qt_weight *weight = layer->weight;
    if (weight->is_from_qat || !has_kernel(plan, layer, weight->grid.dtype)) {
        return false;
    }
    /* A channel's scale can serve all its blocks, but only the integer kernel gains by that. */
    bool repeats_scales = weight->spec.granularity == QT_PER_CHANNEL && qt_layer_is_dense(layer) &&
                          weight->arrangement == QT_AS_STORED && layer->scheme->integer_nbits &&
                          qt_traits(weight->grid.dtype)->bits == 8;
    int64_t block = qt_packed_block(layer);
    return (weight->encoding.block || repeats_scales) && block >= SMALLEST_BLOCK &&
           block <= LARGEST_BLOCK && (block & (block - 1)) == 0;
}

bool qt_layer_is_packed(const qt_layer *layer) {
    if (!qt_layer_is(layer, QT_EMBEDDING)) {
        return qt_layer_reads_blocks(layer);
    }
    if (layer->tied) {
        return qt_layer_reads_blocks(layer->tied) &&
               (qt_layer_reads_blocks(layer) || !layer->weight->encoding.block);
    }
    return qt_layer_reads_blocks(layer) && qt_traits(layer->weight->grid.dtype)->bits == 8;
}

static bool wants_half_scales(const qt_plan *plan, const qt_layer *layer, const qt_spec *spec) {
    return layer->stored->constant.dtype == QT_FLOAT16 || plan->qconfig->float_type ||
           (plan->qconfig->scale_type && spec->granularity == QT_PER_GROUP);
}

/* Of a row in such groups, the last of which is filled up. */
static int64_t row_bits(const qt_plan *plan, const qt_layer *layer, const qt_spec *spec,
                        int64_t group) {
    int bits = qt_traits(spec->dtype)->bits;
    int scale_bits = wants_half_scales(plan, layer, spec) ? 16 : 32;
    return qt_divide_up(depth_of(layer), group) *
           (group * bits + scale_bits + (spec->symmetric ? 0 : bits));
}

static void avoid_padding(qt_plan *plan, qt_layer *layer, qt_spec *spec, int64_t smallest) {
    int64_t group = spec->group_size;
    while (group >= smallest && depth_of(layer) % group) {
        group /= 2;
    }
    if (group >= smallest && group != spec->group_size &&
        row_bits(plan, layer, spec, group) <= row_bits(plan, layer, spec, spec->group_size)) {
        spec->group_size = group;
        qt_layer_explain(plan, layer,
                         qt_format(plan->arena,
                                   "groups of %d, which divide its weight and take no more bytes",
                                   (int)group));
    }
}

void qt_fit_groups_to_kernel(qt_plan *plan, qt_layer *layer, qt_spec *spec) {
    if (qt_traits(spec->dtype)->bits == 2 && !has_kernel(plan, layer, spec->dtype)) {
        spec->dtype = qt_with_bits(spec->dtype, 4);
        qt_layer_explain(plan, layer, "4 bits, as the target has no 2-bit kernel for it");
    }
    if (!qt_layer_is_dense(layer) || !has_kernel(plan, layer, spec->dtype)) {
        return;
    }
    bool has_2_bits = qt_traits(spec->dtype)->bits == 2;
    int64_t fast = QT_CLAMP(spec->group_size, SMALLEST_2_BIT_BLOCK, LARGEST_2_BIT_BLOCK);
    if (has_2_bits && fast != spec->group_size) {
        spec->group_size = fast;
        qt_layer_explain(
            plan, layer,
            qt_format(plan->arena, "groups of %d, which the 2-bit kernel takes", (int)fast));
    }
    avoid_padding(plan, layer, spec, has_2_bits ? SMALLEST_2_BIT_BLOCK : SMALLEST_BLOCK);
}

void qt_fit_grid_to_kernel(const qt_plan *plan, const qt_layer *layer) {
    const qt_spec *spec = &layer->weight->spec;
    const qt_dtype_traits *traits = qt_traits(spec->dtype);
    qt_grid *grid = &layer->weight->grid;
    if (!qt_reads_blocks(plan, layer)) {
        return;
    }
    grid->has_half_scales = wants_half_scales(plan, layer, spec);
    if (plan->qconfig->signed_scales && spec->symmetric && traits->bits < 8 &&
        spec->reduce_range != QT_REDUCE_ALWAYS) {
        grid->has_signed_scales = true;
        grid->lowest = traits->lowest;
    }
}

qt_unpacking qt_choose_unpacking(const qt_plan *plan, const qt_layer *layer) {
    bool is_table = qt_layer_is(layer, QT_EMBEDDING); /* only the rows that are looked up */
    if (qt_reads_blocks(plan, layer)) {
        return layer->scheme->integer_nbits && !is_table ? QT_UNPACK_NEVER : QT_UNPACK_IN_KERNEL;
    }
    return layer->scheme->unpack_at_load && !is_table ? QT_UNPACK_AT_LOAD : QT_UNPACK_EACH_RUN;
}
