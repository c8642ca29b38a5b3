#include "core/calib/kept.h"

#include "core/base/checked.h"

#include <stdlib.h>

static int compare_numbers(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

int qt_place_compare(const qt_place *a, const qt_place *b) {
    if (a->source != b->source) {
        return compare_numbers(a->source, b->source);
    }
    if (a->position.file != b->position.file) {
        return compare_numbers(a->position.file, b->position.file);
    }
    return compare_numbers(a->position.index, b->position.index);
}

static int by_place(const void *first, const void *second) {
    const qt_kept_feed *a = first;
    const qt_kept_feed *b = second;
    return qt_place_compare(&(qt_place){a->source, a->feed.position},
                            &(qt_place){b->source, b->feed.position});
}

/* The index of the first feed whose hash is not below this one. */
static size_t rank_of(const qt_kept *kept, uint64_t hash) {
    size_t low = 0;
    for (size_t high = kept->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (kept->items[middle]->feed.hash < hash) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* One allocation holds the feed, its tensors and its origin. */
static qt_kept_feed *copy_of(const qt_kept_feed *offered) {
    size_t count = offered->feed.input_count;
    size_t origin_size = strlen(offered->feed.origin) + 1;
    qt_kept_feed *item = qt_allocate(1, sizeof *item + count * sizeof(qt_tensor) + origin_size);
    qt_tensor *inputs = (qt_tensor *)(item + 1);
    for (size_t index = 0; index < count; index++) {
        inputs[index] = qt_tensor_share(&offered->feed.inputs[index]);
    }
    *item = *offered;
    item->feed.inputs = inputs;
    item->feed.origin = memcpy(inputs + count, offered->feed.origin, origin_size);
    return item;
}

static void free_item(qt_kept_feed *item) {
    for (size_t index = 0; index < item->feed.input_count; index++) {
        qt_tensor_release((qt_tensor *)(item + 1) + index);
    }
    free(item);
}

void qt_kept_cut(qt_kept *kept, uint64_t hash) {
    kept->cut = kept->is_cut ? QT_MIN(kept->cut, hash) : hash;
    kept->is_cut = true;
    while (kept->count && kept->items[kept->count - 1]->feed.hash >= hash) {
        kept->bytes -= kept->items[--kept->count]->bytes;
        free_item(kept->items[kept->count]);
    }
}

static void insert(qt_kept *kept, size_t rank, const qt_kept_feed *offered) {
    if (kept->count == kept->capacity) {
        kept->capacity = 2 * kept->capacity + 8;
        kept->items = qt_reallocate(kept->items, kept->capacity, sizeof *kept->items);
    }
    memmove(kept->items + rank + 1, kept->items + rank, (kept->count - rank) * sizeof *kept->items);
    kept->items[rank] = copy_of(offered);
    kept->count++;
    kept->bytes += offered->bytes;
    while (kept->count && (kept->count > kept->max_feeds || kept->bytes > kept->max_bytes)) {
        qt_kept_cut(kept, kept->items[kept->count - 1]->feed.hash);
    }
}

void qt_kept_offer(qt_kept *kept, uint64_t source, const qt_feed *feed) {
    qt_kept_feed offered = {.source = source, .feed = *feed};
    for (size_t index = 0; index < feed->input_count; index++) {
        if (qt_traits(feed->inputs[index].dtype)->kind == QT_KIND_OPAQUE) {
            return; /* the statistics file could not hold it */
        }
        offered.bytes += qt_tensor_bytes(&feed->inputs[index]);
    }
    if (offered.bytes > kept->max_bytes || (kept->is_cut && feed->hash >= kept->cut)) {
        return;
    }
    size_t rank = rank_of(kept, feed->hash);
    if (rank == kept->count || kept->items[rank]->feed.hash != feed->hash) {
        insert(kept, rank, &offered);
    } else if (by_place(&offered, kept->items[rank]) < 0) {
        free_item(kept->items[rank]);
        kept->items[rank] = copy_of(&offered);
    }
}

qt_kept_feed *qt_kept_in_order(qt_arena *arena, const qt_kept *kept) {
    qt_kept_feed *items = QT_NEW_ARRAY(arena, qt_kept_feed, kept->count);
    for (size_t index = 0; index < kept->count; index++) {
        items[index] = *kept->items[index];
    }
    qsort(items, kept->count, sizeof *items, by_place);
    return items;
}

void qt_kept_release(qt_kept *kept) {
    qt_kept_cut(kept, 0);
    free(kept->items);
}
