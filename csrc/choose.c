/* Which nodes. First fit settles nearly every job after a look at a few nodes. Only when the
 * job's node limit rules first fit out are all the candidates gathered and searched. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

/* Covering several axes within a node limit is NP-hard, so the search gives up at this point.
 * With one axis it never backtracks. */
enum { MAX_BACKTRACKS = 100000 };

typedef struct {
    const place_load *load;
    const place_request *request;
    place_node_set available;
    place_pool *pool;
    uint32_t axes, max_nodes, count;
    int64_t need[AXES];
} choice;

static void add(choice *c, const node_offer *offer) {
    for (uint32_t axis = 0; axis < c->axes; axis++) c->need[axis] -= offer->gives[axis];
    c->pool->chosen[c->count++] = *offer;
}

static void unbook(choice *c, const node_offer *offer) {
    for (uint32_t axis = 0; axis < c->axes; axis++) c->need[axis] += offer->gives[axis];
}

static void drop_last(choice *c) { unbook(c, &c->pool->chosen[--c->count]); }

static bool covered(const choice *c) {
    for (uint32_t axis = 0; axis < c->axes; axis++)
        if (c->need[axis] > 0) return false;
    return true;
}

static bool complete(const choice *c) { return covered(c) && c->count >= c->request->min_nodes; }

static bool helps(const choice *c, const node_offer *offer) {
    for (uint32_t axis = 0; axis < c->axes; axis++)
        if (c->need[axis] > 0 && offer->gives[axis]) return true;
    return c->count < c->request->min_nodes;
}

/* The first from `word` on that holds a node. A plan offers a few nodes out of thousands. */
static uint32_t next_word(place_node_set set, uint32_t word, uint32_t words) {
    while (word + 4 <= words && !(set[word] | set[word + 1] | set[word + 2] | set[word + 3]))
        word += 4;
    while (word < words && !set[word]) word++;
    return word;
}

/* The offer of the first usable node at or after *cursor, which moves past it. */
static bool next_offer(const choice *c, uint32_t *cursor, node_offer *offer_out) {
    const place_request *request = c->request;
    while (*cursor < c->pool->node_count) {
        uint32_t word = *cursor / 64;
        uint64_t bits = request->allowed[word] & request->featured[word] & c->available[word] &
                        c->load->open[word] & (UINT64_MAX << *cursor % 64);
        if (!bits) {
            *cursor = 64 * next_word(c->available, word + 1, c->pool->words);
            continue;
        }
        uint32_t node = word * 64 + (uint32_t)__builtin_ctzll(bits);
        *cursor = node + 1;
        if (fit_judge(c->load, request, c->available, node) != PLACE_USABLE) continue;
        *offer_out = fit_offer(c->load, request, node);
        return true;
    }
    return false;
}

static bool next_optional_offer(const choice *c, uint32_t *cursor, node_offer *offer_out) {
    while (next_offer(c, cursor, offer_out))
        if (!offer_out->gives[AXIS_REQUIRED]) return true;
    return false;
}

static bool take_required(choice *c) {
    for (uint32_t word = 0; c->need[AXIS_REQUIRED] && word < c->pool->words; word++) {
        for (uint64_t bits = c->request->required[word]; bits; bits &= bits - 1) {
            uint32_t node = word * 64 + (uint32_t)__builtin_ctzll(bits);
            if (node >= c->pool->node_count || c->count == c->max_nodes) return false;
            if (fit_judge(c->load, c->request, c->available, node) != PLACE_USABLE) return false;
            node_offer offer = fit_offer(c->load, c->request, node);
            add(c, &offer);
        }
    }
    return true;
}

/* A job that may span nodes still runs best on one, if one of the lowest weight can hold it. */
static bool take_single(choice *c) {
    if (c->count || c->request->min_nodes > 1) return false;
    uint32_t weight = UINT32_MAX;
    node_offer offer;
    for (uint32_t cursor = 0; next_offer(c, &cursor, &offer);) {
        if (c->pool->nodes[offer.node].weight > weight) break;
        weight = c->pool->nodes[offer.node].weight;
        add(c, &offer);
        if (covered(c)) return true;
        drop_last(c);
    }
    return false;
}

/* Ignores the node limit: if this fails, nothing fits. */
static bool take_first_fit(choice *c) {
    node_offer offer;
    for (uint32_t cursor = 0; !complete(c) && next_optional_offer(c, &cursor, &offer);)
        if (helps(c, &offer)) add(c, &offer);
    return complete(c);
}

static int by_node(const void *a, const void *b) {
    uint32_t left = ((const node_offer *)a)->node, right = ((const node_offer *)b)->node;
    return (left > right) - (left < right);
}

static int by_generosity(const void *a, const void *b) {
    const node_offer *left = a, *right = b;
    for (int axis = 0; axis < AXES; axis++)
        if (left->gives[axis] != right->gives[axis])
            return left->gives[axis] > right->gives[axis] ? -1 : 1;
    return by_node(a, b);
}

static uint32_t rank_candidates(choice *c) {
    node_offer *candidates = c->pool->candidates;
    uint32_t total = 0;
    for (uint32_t cursor = 0; next_optional_offer(c, &cursor, &candidates[total]);) total++;
    qsort(candidates, total, sizeof *candidates, by_generosity);

    offer_tail *tails = c->pool->tails;
    tails[total] = (offer_tail){0};
    for (uint32_t i = total; i--;) {
        for (uint32_t axis = 0; axis < c->axes; axis++) {
            tails[i].sum[axis] = tails[i + 1].sum[axis] + candidates[i].gives[axis];
            tails[i].max[axis] = MAX(tails[i + 1].max[axis], candidates[i].gives[axis]);
        }
    }
    return total;
}

/* Whether the candidates from `next` on might meet the need within the node limit. They are
 * sorted on the first axis that the job uses, so there the bound is exact. */
static bool within_reach(const choice *c, uint32_t next, uint32_t total) {
    const offer_tail *tails = c->pool->tails;
    uint32_t slots = MIN(c->max_nodes - c->count, total - next);
    bool sorted = true;
    for (uint32_t axis = 0; axis < c->axes; axis++) {
        int64_t sum = tails[next].sum[axis];
        int64_t best = sorted ? sum - tails[next + slots].sum[axis]
                              : MIN(sum, (int64_t)slots * tails[next].max[axis]);
        if (c->need[axis] > best) return false;
        sorted = sorted && !tails[0].max[axis];
    }
    return true;
}

/* Branch and bound, most generous nodes first. */
static bool take_by_search(choice *c) {
    const node_offer *candidates = c->pool->candidates;
    uint32_t total = rank_candidates(c), fixed = c->count, next = 0, backtracks = 0;
    while (!covered(c)) {
        if (within_reach(c, next, total)) {
            c->pool->picks[c->count] = next;
            add(c, &candidates[next++]);
            continue;
        }
        if (c->count == fixed || ++backtracks > MAX_BACKTRACKS) return false;
        drop_last(c);
        next = c->pool->picks[c->count];
        const uint32_t *failed = candidates[next].gives;
        while (next < total && !memcmp(candidates[next].gives, failed, sizeof(uint32_t[AXES])))
            next++;
    }
    return true;
}

/* Adds usable nodes that are not yet chosen, until there are `target`. */
static void pad_to(choice *c, uint32_t target) {
    const node_offer *chosen = c->pool->chosen;
    size_t sorted = c->count;
    qsort(c->pool->chosen, sorted, sizeof *chosen, by_node);
    node_offer offer;
    for (uint32_t cursor = 0; c->count < target && next_offer(c, &cursor, &offer);)
        if (!bsearch(&offer, chosen, sorted, sizeof *chosen, by_node)) add(c, &offer);
    if (c->count > sorted) qsort(c->pool->chosen, c->count, sizeof *chosen, by_node);
}

static bool take_anywhere(choice *c) {
    if (!take_required(c)) return false;
    uint32_t fixed = c->count;
    if (!take_single(c) && !take_first_fit(c)) return false;
    if (c->count > c->max_nodes) {
        while (c->count > fixed) drop_last(c);
        if (!take_by_search(c)) return false;
    }
    pad_to(c, c->request->most_nodes ? c->max_nodes : c->request->min_nodes);
    return complete(c);
}

/* Slides a window along each run of usable neighbours. The window is chosen[first..count). */
static bool take_neighbours(choice *c) {
    node_offer *chosen = c->pool->chosen, offer;
    uint32_t first = 0;
    bool found = false;
    for (uint32_t cursor = 0; next_offer(c, &cursor, &offer);) {
        bool adjacent = c->count > first && chosen[c->count - 1].node + 1 == offer.node;
        bool full = c->count - first == c->max_nodes;
        if (found && (!adjacent || full || !c->request->most_nodes)) break;
        while (!adjacent && first < c->count) unbook(c, &chosen[first++]);
        if (adjacent && full) unbook(c, &chosen[first++]);
        add(c, &offer);
        found = covered(c) && c->count - first >= c->request->min_nodes;
    }
    while (found && !c->request->most_nodes && c->count - first > c->request->min_nodes) {
        unbook(c, &chosen[first]);
        if (!covered(c)) break;
        first++;
    }
    c->count -= first;
    memmove(chosen, &chosen[first], c->count * sizeof *chosen);
    return found;
}

uint32_t choose_nodes(const place_load *load, const place_request *request,
                      place_node_set available) {
    choice c = {
        .load = load,
        .request = request,
        .available = available,
        .pool = load->pool,
        .axes = AXIS_QUOTAS + request->quota_count,
        .max_nodes = request->max_nodes,
        .need = {[AXIS_TASKS] = request->tasks, [AXIS_GPUS] = request->gpus},
    };
    /* Every node gets at least one of the job's tasks, and one of its GPUs. */
    if (request->tasks) c.max_nodes = MIN(c.max_nodes, request->tasks);
    if (request->gpus) c.max_nodes = MIN(c.max_nodes, request->gpus);
    if (!request->min_nodes || request->min_nodes > c.max_nodes) return 0;
    if (request->quota_count > PLACE_MAX_QUOTAS) return 0;

    for (uint32_t word = 0, words = c.pool->words;
         (word = next_word(request->required, word, words)) < words; word++)
        c.need[AXIS_REQUIRED] += __builtin_popcountll(request->required[word]);
    for (uint32_t i = 0; i < request->quota_count; i++)
        c.need[AXIS_QUOTAS + i] = request->quotas[i].count;
    return (request->contiguous ? take_neighbours(&c) : take_anywhere(&c)) ? c.count : 0;
}
