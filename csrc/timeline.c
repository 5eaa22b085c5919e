/* A plan's ledger: each node's use over time, copied from the base only when it is written to. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static bool make_room(timeline *line, uint32_t stride, uint32_t count) {
    if (count <= line->capacity) return true;
    uint64_t *rows = realloc(line->rows, (size_t)2 * count * stride * sizeof *rows);
    if (!rows) return false;
    line->rows = rows;
    line->capacity = 2 * count;
    return true;
}

place_plan *place_plan_create(place_pool *pool, uint32_t stocks, const place_plan *base) {
    place_plan *plan = malloc(sizeof *plan);
    if (!plan) return NULL;
    size_t nodes = (size_t)pool->node_count + 1;
    *plan = (place_plan){
        .pool = pool,
        .base = base,
        .lines = calloc(nodes + stocks, sizeof *plan->lines),
        .unused = {.rows = calloc(ROW_GRES + pool->gres_kinds, sizeof(uint64_t)), .count = 1},
        .line_count = pool->node_count + stocks,
        .stride = ROW_GRES + pool->gres_kinds,
        .epoch = 1,
        .exact_work = UINT64_MAX,
        .window = place_load_create(pool, NULL),
        .chosen_from = calloc(pool->words + 1, sizeof *plan->chosen_from),
        .times = calloc(nodes, sizeof *plan->times),
        .prospects = calloc(nodes, sizeof *plan->prospects),
    };
    if (plan->lines && plan->unused.rows && plan->window && plan->chosen_from && plan->times &&
        plan->prospects)
        return plan;
    place_plan_destroy(plan);
    return NULL;
}

void place_plan_destroy(place_plan *plan) {
    if (!plan) return;
    for (uint32_t i = 0; plan->lines && i < plan->line_count; i++) free(plan->lines[i].rows);
    free(plan->lines);
    free(plan->unused.rows);
    free(plan->journal);
    free(plan->bookings);
    place_load_destroy(plan->window);
    free(plan->chosen_from);
    free(plan->times);
    free(plan->prospects);
    free(plan);
}

void place_plan_reset(place_plan *plan, uint64_t exact_work) {
    plan->epoch++;
    plan->work = plan->journal_length = plan->booked = 0;
    plan->exact_work = exact_work;
}

uint32_t row_at(const timeline *line, uint32_t stride, uint64_t time) {
    uint32_t low = 0, high = line->count - 1;
    if (!high || line->rows[stride + ROW_TIME] > time) return 0; /* Most searches begin now. */
    while (low < high) {
        uint32_t middle = high - (high - low) / 2;
        if (line->rows[(size_t)middle * stride + ROW_TIME] <= time)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* The row that begins at `time`, made if need be. */
static uint32_t split(timeline *line, uint32_t stride, uint64_t time) {
    uint32_t at = row_at(line, stride, time);
    uint64_t *row = &line->rows[(size_t)at * stride];
    if (row[ROW_TIME] == time) return at;
    memmove(row + stride, row, (size_t)(line->count++ - at) * stride * sizeof *row);
    row[stride + ROW_TIME] = time;
    return at + 1;
}

static void merge_into_previous(timeline *line, uint32_t stride, uint32_t at) {
    uint64_t *row = &line->rows[(size_t)at * stride];
    if (at && !memcmp(row + 1, row + 1 - stride, (stride - 1) * sizeof *row))
        memmove(row, row + stride, (size_t)(--line->count - at) * stride * sizeof *row);
}

bool plan_book(place_plan *plan, const place_share *share, const uint64_t *gres, uint64_t from,
               uint64_t until, uint64_t sign) {
    const timeline *current = line_of(plan, share->node);
    timeline *line = &plan->lines[share->node];
    uint32_t stride = plan->stride;
    if (!make_room(line, stride, current->count + 2)) return false;
    if (current != line) {
        memcpy(line->rows, current->rows, (size_t)current->count * stride * sizeof *line->rows);
        line->count = current->count;
        line->epoch = plan->epoch;
        line->last_entry = 0;
    }
    if (from >= until) return true;
    uint32_t first = split(line, stride, from), end = split(line, stride, until);
    for (uint32_t at = first; at < end; at++) {
        uint64_t *row = &line->rows[(size_t)at * stride];
        row[share->shared ? ROW_SHARED_CPUS : ROW_OWN_CPUS] += sign * share->cpus;
        row[ROW_MEMORY] += sign * share->memory_mb;
        for (uint32_t kind = 0; gres && ROW_GRES + kind < stride; kind++)
            row[ROW_GRES + kind] += sign * gres[kind];
    }
    merge_into_previous(line, stride, end);
    merge_into_previous(line, stride, first);
    return true;
}

uint64_t place_plan_peak(const place_plan *plan, uint32_t stock, uint64_t from, uint64_t until) {
    const timeline *line = line_of(plan, plan->pool->node_count + stock);
    uint64_t peak = 0;
    for (uint32_t at = row_at(line, plan->stride, from); at < line->count; at++) {
        const uint64_t *row = &line->rows[(size_t)at * plan->stride];
        if (row[ROW_TIME] >= until) break;
        peak = MAX(peak, row[ROW_OWN_CPUS]);
    }
    return peak;
}

bool place_plan_detach(place_plan *plan, uint32_t node) {
    return plan_book(plan, &(place_share){.node = node}, NULL, 0, 0, 1);
}

bool place_plan_hold(place_plan *plan, const place_share *share, const uint64_t *gres,
                     uint64_t until, int sign) {
    bool follows = plan->base && line_of(plan, share->node) != &plan->lines[share->node];
    return follows || plan_book(plan, share, gres, 0, until, (uint64_t)sign);
}
