/* When a job fits in a plan. A node's use over the job's whole run is taken as one load, and the
 * ordinary search runs on that. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum { LEAST_SAMPLE = 8, WORDS_IN_CACHE_LINE = 8 };
static const uint32_t GOLDEN_RATIO = 0x9E3779B9; /* Its multiples are evenly spread. */

static node_use use_in(const uint64_t *row) {
    return (node_use){row[ROW_OWN_CPUS], row[ROW_SHARED_CPUS], row[ROW_MEMORY]};
}

/* The first time from `start` at which the job is clear of every barrier on the node. */
static uint64_t past_barriers(const search *s, uint32_t node, uint64_t start) {
    for (uint32_t i = 0; i < s->wish->barrier_count; i++) {
        const place_barrier *barrier = &s->wish->barriers[i];
        if (start < barrier->until && barrier->from < after(start, s->duration) &&
            set_has(barrier->nodes, node)) {
            start = barrier->until;
            i = UINT32_MAX; /* Those before may be in the way now. */
        }
    }
    return start;
}

uint64_t with_stocks(const search *s, uint64_t start) {
    const place_plan *plan = s->plan;
    for (uint32_t i = 0; i < s->wish->stock_count && start != NEVER; i++) {
        const place_stock *need = &s->wish->stocks[i];
        const timeline *line = line_of(plan, plan->pool->node_count + need->stock);
        uint64_t before = start;
        for (uint32_t at = row_at(line, plan->stride, start); at < line->count; at++) {
            const uint64_t *row = &line->rows[(size_t)at * plan->stride];
            if (row[ROW_TIME] >= after(start, s->duration)) break;
            if (row[ROW_OWN_CPUS] + need->count > need->total)
                start = at + 1 < line->count ? row[plan->stride + ROW_TIME] : NEVER;
        }
        if (start != before) i = UINT32_MAX;
    }
    return start;
}

/* Offers the node to the search, under the most that is in use at any time of the run. */
static void offer_node(const search *s, uint32_t node, uint64_t start, const place_load *live) {
    place_plan *plan = s->plan;
    uint32_t kinds = plan->pool->gres_kinds;
    node_use use = live ? live->use[node] : (node_use){0};
    uint64_t *gres = &plan->window->gres[(size_t)node * kinds];
    for (uint32_t kind = 0; kind < kinds; kind++)
        gres[kind] = live ? live->gres[(size_t)node * kinds + kind] : 0;

    const timeline *line = line_of(plan, node);
    for (uint32_t at = row_at(line, plan->stride, start); at < line->count; at++) {
        const uint64_t *row = &line->rows[(size_t)at * plan->stride];
        if (row[ROW_TIME] >= after(start, s->duration)) break;
        use.own_cpus = MAX(use.own_cpus, row[ROW_OWN_CPUS]);
        use.shared_cpus = MAX(use.shared_cpus, row[ROW_SHARED_CPUS]);
        use.memory_mb = MAX(use.memory_mb, row[ROW_MEMORY]);
        for (uint32_t kind = 0; kind < kinds; kind++)
            gres[kind] = MAX(gres[kind], row[ROW_GRES + kind]);
    }
    plan->window->use[node] = use;
    set_add(plan->chosen_from, node);
    plan->work++;
}

static uint32_t find_among_offered(const search *s) {
    const place_plan *plan = s->plan;
    return place_find(plan->window, s->wish->request, plan->chosen_from, s->shares, s->gres);
}

static void withdraw_offers(const place_plan *plan) {
    memset(plan->chosen_from, 0, plan->pool->words * sizeof *plan->chosen_from);
}

uint32_t find_from(const search *s, const place_load *live, place_node_set nodes, uint64_t start) {
    const place_wish *wish = s->wish;
    uint32_t words = s->plan->pool->words, count = 0, offered = 0, enough = wish->least_nodes;
    uint32_t satisfying = wish->request->most_nodes ? wish->request->max_nodes : 1;
    withdraw_offers(s->plan);
    /* Tries again each time that the nodes offered have doubled, to stop early on an idle pool. */
    for (uint32_t word = 0; word < words && count < satisfying; word++) {
        uint64_t bits = wish->suitable[word] & nodes[word] & (live ? live->open[word] : UINT64_MAX);
        for (; bits; bits &= bits - 1) {
            uint32_t node = word * 64 + (uint32_t)__builtin_ctzll(bits);
            if (past_barriers(s, node, start) != start) continue;
            offer_node(s, node, start, live);
            offered++;
        }
        if (offered >= wish->least_nodes && (offered >= enough || word + 1 == words)) {
            count = find_among_offered(s);
            enough = 2 * offered;
        }
    }
    return count;
}

void place_plan_now(place_plan *plan, const place_load *load, const place_wish *wish,
                    place_node_set available, uint64_t now, uint64_t duration,
                    place_outcome *outcome_out, place_share *shares_out, uint64_t *gres_out) {
    search s = {plan, wish, MAX(duration, 1), shares_out, gres_out};
    uint32_t count = with_stocks(&s, now) == now ? find_from(&s, load, available, now) : 0;
    *outcome_out = (place_outcome){now, plan->work, count, true};
}

/* Moves the prospect on to the first start, not before `start`, at which its least share fits. */
static void advance(const search *s, prospect *p, uint64_t start) {
    place_plan *plan = s->plan;
    const timeline *line = line_of(plan, p->node);
    const place_node *node = &plan->pool->nodes[p->node];
    for (bool settled = false; !settled && start != NEVER;) {
        uint32_t at = row_at(line, plan->stride, start);
        p->since = line->rows[(size_t)at * plan->stride + ROW_TIME];
        for (; at < line->count; at++) {
            const uint64_t *row = &line->rows[(size_t)at * plan->stride];
            if (row[ROW_TIME] >= after(start, s->duration)) break;
            /* The first two tests turn most rows down, at a fraction of the cost of the third. */
            if (row[ROW_OWN_CPUS] + p->least.cpus > node->cpus ||
                (p->least.memory_mb && row[ROW_MEMORY] + p->least.memory_mb > node->memory_mb) ||
                !fit_beside(plan->pool, s->wish->request, p->node, p->least, use_in(row),
                            &row[ROW_GRES]))
                p->since = start = at + 1 < line->count ? row[plan->stride + ROW_TIME] : NEVER;
        }
        plan->work += at / 8;
        uint64_t clear = start == NEVER ? NEVER : past_barriers(s, p->node, start);
        settled = clear == start;
        start = clear;
    }
    p->start = start;
    plan->work++;
}

/* The value that would be at `rank` if they were sorted. Reorders them. */
static uint64_t select_rank(uint64_t *values, uint32_t count, uint32_t rank) {
    int64_t low = 0, high = (int64_t)count - 1;
    while (low < high) {
        uint64_t pivot = values[low + (high - low) / 2];
        int64_t i = low, j = high;
        while (i <= j) {
            while (values[i] < pivot) i++;
            while (values[j] > pivot) j--;
            if (i > j) break;
            uint64_t held = values[i];
            values[i++] = values[j];
            values[j--] = held;
        }
        if (rank <= j)
            high = j;
        else if (rank >= i)
            low = i;
        else
            break;
    }
    return values[rank];
}

/* The next time at which more could fit than does at `start`. */
static uint64_t next_change(const search *s, uint32_t count, uint64_t start) {
    const place_plan *plan = s->plan;
    uint64_t next = NEVER;
    for (const prospect *p = plan->prospects; p < plan->prospects + count; p++) {
        const timeline *line = line_of(plan, p->node);
        uint32_t at = row_at(line, plan->stride, start) + 1;
        if (p->start > start)
            next = MIN(next, p->start);
        else if (at < line->count)
            next = MIN(next, line->rows[(size_t)at * plan->stride + ROW_TIME]);
    }
    return next;
}

/* Tries first the nodes that came free last, which leaves the longest gaps for other jobs. */
static uint32_t find_at(const search *s, uint32_t count, uint64_t start) {
    place_plan *plan = s->plan;
    const prospect *first = plan->prospects, *end = first + count;
    uint32_t ready = 0, wanted = s->wish->least_nodes;
    for (const prospect *p = first; p < end; p++)
        if (p->start == start) plan->times[ready++] = p->since;
    withdraw_offers(plan);
    if (ready > wanted && !s->wish->request->most_nodes) {
        uint64_t latest = select_rank(plan->times, ready, ready - wanted);
        for (int ties = 0; ties < 2; ties++) {
            for (const prospect *p = first; p < end && wanted; p++) {
                if (p->start != start || (ties ? p->since != latest : p->since <= latest)) continue;
                offer_node(s, p->node, start, NULL);
                wanted--;
            }
        }
        uint32_t found = find_among_offered(s);
        if (found) return found;
    }
    for (const prospect *p = first; p < end; p++)
        if (p->start == start) offer_node(s, p->node, start, NULL);
    return find_among_offered(s);
}

/* Among the first `count` prospects, and starting before `before`. Returns the number of nodes,
 * and moves *start to the time. */
static uint32_t find_earliest(const search *s, uint32_t count, uint64_t *start, uint64_t before) {
    place_plan *plan = s->plan;
    if (count < s->wish->least_nodes) return 0;
    for (bool fresh = true; (*start = with_stocks(s, *start)) < before; fresh = false) {
        for (uint32_t i = 0; i < count; i++) {
            prospect *p = &plan->prospects[i];
            if (fresh || p->start < *start) advance(s, p, *start);
            plan->times[i] = p->start;
        }
        uint64_t enough_ready = select_rank(plan->times, count, s->wish->least_nodes - 1);
        if (enough_ready > *start) {
            *start = enough_ready;
            continue;
        }
        uint32_t found = find_at(s, count, *start);
        if (found) return found;
        *start = next_change(s, count, *start);
    }
    return 0;
}

/* A sample's lines are long and cold, and waiting for each row in turn would take most time. */
static void prefetch(const place_plan *plan, uint32_t node) {
    const timeline *line = line_of(plan, node);
    for (size_t at = 0; at < (size_t)line->count * plan->stride; at += WORDS_IN_CACHE_LINE)
        __builtin_prefetch(&line->rows[at]);
}

/* Up to `most` suitable nodes, going round from *cursor. Returns how many. */
static uint32_t gather(const search *s, place_node_set available, uint32_t *cursor, uint32_t most) {
    const place_pool *pool = s->plan->pool;
    uint32_t count = 0, from = *cursor < pool->node_count ? *cursor : 0, run = 0;
    amounts least = {0};
    for (uint32_t step = 0; pool->words && step <= pool->words && count < most; step++) {
        uint32_t word = (from / 64 + step) % pool->words;
        uint64_t onward = UINT64_MAX << from % 64;
        uint64_t bits = s->wish->suitable[word] & available[word];
        bits &= step == 0 ? onward : step == pool->words ? ~onward : UINT64_MAX;
        for (; bits && count < most; bits &= bits - 1) {
            uint32_t node = word * 64 + (uint32_t)__builtin_ctzll(bits);
            if (most < UINT32_MAX) prefetch(s->plan, node);
            if (run != pool->alike_until[node]) least = fit_least(pool, s->wish->request, node);
            run = pool->alike_until[node];
            s->plan->prospects[count++] = (prospect){.node = node, .least = least};
            *cursor = node + 1;
        }
    }
    return count;
}

/* Where a wish's samples begin. If all began at one node, jobs of many shapes would pile up there. */
static uint32_t scattered(const search *s, place_node_set available) {
    uint64_t count = 0, fraction = (uint32_t)s->plan->booked * GOLDEN_RATIO;
    const uint64_t *suitable = s->wish->suitable;
    for (uint32_t word = 0; word < s->plan->pool->words; word++)
        count += (uint64_t)__builtin_popcountll(suitable[word] & available[word]);
    uint64_t rank = count * fraction >> 32;
    for (uint32_t word = 0; word < s->plan->pool->words; word++) {
        uint64_t bits = suitable[word] & available[word];
        uint64_t here = (uint64_t)__builtin_popcountll(bits);
        if (rank < here) {
            while (rank--) bits &= bits - 1;
            return word * 64 + (uint32_t)__builtin_ctzll(bits);
        }
        rank -= here;
    }
    return 0;
}

/* Adds a booking's use of nodes and stocks, or takes it away. */
static bool count_booking(place_plan *plan, const booking *made, uint64_t sign) {
    bool done = journal_apply(plan, plan, made, sign);
    for (uint32_t i = 0; i < made->wish->stock_count; i++) {
        const place_stock *need = &made->wish->stocks[i];
        place_share share = {.node = plan->pool->node_count + need->stock,
                             .cpus = (uint32_t)need->count};
        done &= plan_book(plan, &share, NULL, made->from, made->until, sign);
    }
    return done;
}

bool place_plan_lift(place_plan *plan, size_t index, bool lifted) {
    return index >= plan->booked ||
           count_booking(plan, &plan->bookings[index], lifted ? (uint64_t)-1 : 1);
}

static bool book_found(const search *s, uint32_t count, uint64_t start) {
    booking *made = journal_open(s->plan, s->wish, start, after(start, s->duration));
    if (!made) return false;
    made->seats = journal_add(s->plan, made, s->shares, s->gres, count);
    return made->seats.count && count_booking(s->plan, made, 1);
}

/* On the nodes of a former booking, at its time. */
static uint32_t find_as_before(const search *s, place_node_set available, const char *former,
                               size_t size, uint64_t then) {
    if (with_stocks(s, then) != then) return 0;
    withdraw_offers(s->plan);
    uint32_t node;
    for (size_t at = sizeof then; at + sizeof node <= size; at += sizeof node) {
        memcpy(&node, former + at, sizeof node);
        if (node < s->plan->pool->node_count && set_has(available, node) &&
            set_has(s->wish->suitable, node) && past_barriers(s, node, then) == then)
            offer_node(s, node, then, NULL);
    }
    return find_among_offered(s);
}

int64_t place_plan_later(place_plan *plan, place_wish *wish, place_node_set available,
                         uint64_t from, uint64_t duration, const char *former, size_t former_size,
                         char *booking_out, place_outcome *outcome_out, place_share *shares_out,
                         uint64_t *gres_out) {
    search s = {plan, wish, MAX(duration, 1), shares_out, gres_out};
    uint64_t start = from, then = 0;
    if (former_size >= sizeof then) memcpy(&then, former, sizeof then);
    uint32_t count = 0, first = 0, sample = UINT32_MAX, *cursor = &first;
    if (plan->work > plan->exact_work) {
        sample = MAX(LEAST_SAMPLE, wish->least_nodes + wish->least_nodes / 2);
        cursor = &wish->cursor;
        if (!*cursor) *cursor = scattered(&s, available);
    }
    bool earliest = true;
    if (then && then == from) count = find_as_before(&s, available, former, former_size, then);
    if (!count) {
        uint32_t gathered = gather(&s, available, cursor, sample);
        earliest = gathered < sample;
        if (then > from && !(count = find_earliest(&s, gathered, &start, then)))
            count = find_as_before(&s, available, former, former_size, start = then);
        if (!count) count = find_earliest(&s, gathered, &start, NEVER);
    }
    if (!count && !earliest) {
        start = from, earliest = true;
        count = find_earliest(&s, gather(&s, available, &first, UINT32_MAX), &start, NEVER);
    }
    *outcome_out = (place_outcome){start, plan->work, count, earliest};
    if (!count) return 0;
    if (!book_found(&s, count, start)) return -1;
    return (int64_t)place_plan_booking(plan, plan->booked - 1, booking_out);
}

bool place_plan_has_room(place_plan *plan, const place_wish *wish, place_node_set nodes,
                         uint64_t from, uint64_t before, uint64_t duration) {
    search s = {plan, wish, MAX(duration, 1), NULL, NULL};
    uint32_t first = 0, count = gather(&s, nodes, &first, UINT32_MAX);
    for (prospect *p = plan->prospects; p < plan->prospects + count; p++) {
        advance(&s, p, from);
        if (p->start < before) return true;
    }
    return false;
}

void place_plan_soonest(place_plan *plan, const place_wish *wish, place_node_set available,
                        uint64_t from, uint64_t before, uint64_t duration,
                        place_outcome *outcome_out, place_share *shares_out, uint64_t *gres_out) {
    search s = {plan, wish, MAX(duration, 1), shares_out, gres_out};
    uint32_t first = 0, gathered = gather(&s, available, &first, UINT32_MAX);
    uint32_t count = find_earliest(&s, gathered, &from, before);
    *outcome_out = (place_outcome){from, plan->work, count, true};
}
