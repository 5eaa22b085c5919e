/* Random pools and requests, extremes included, for the sanitizers to watch. It checks that no
 * placement takes more than is free. The Python tests check the answers against an oracle. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum { POOLS = 300, REQUESTS = 300, MAX_NODES = 200, KINDS = 3, WORDS = (MAX_NODES + 63) / 64 };

static uint64_t seed = 1;

static uint64_t bits(void) {
    seed ^= seed << 13;
    seed ^= seed >> 7;
    return seed ^= seed << 17;
}

static uint32_t below(uint32_t limit) { return (uint32_t)(bits() % limit); }

/* Often zero, usually small, and now and then as large as the type allows. */
static uint32_t count(uint32_t usual) {
    return below(3) ? 0 : below(50) ? 1 + below(usual) : UINT32_MAX - below(2);
}

static void fill(uint64_t *set, uint32_t nodes, uint32_t percent) {
    memset(set, 0, WORDS * sizeof *set);
    for (uint32_t node = 0; node < nodes; node++)
        if (below(100) < percent) set[node / 64] |= UINT64_C(1) << node % 64;
}

static void check_ledger(const place_load *load) {
    const place_pool *pool = load->pool;
    for (uint32_t node = 0; node < pool->node_count; node++) {
        assert(load->use[node].own_cpus <= pool->nodes[node].cpus);
        assert(load->use[node].memory_mb <= pool->nodes[node].memory_mb);
        for (size_t at = (size_t)node * KINDS; at < (size_t)(node + 1) * KINDS; at++)
            assert(load->gres[at] <= pool->gres[at]);
    }
}

/* What is booked for the present moment must have been free for the asking. */
static void try_plan(place_plan *plan, const place_load *idle, const place_request *request,
                     place_node_set available, place_share *shares, uint64_t *gres) {
    uint64_t from = 1 + below(100), duration = below(20) ? below(50) : UINT64_MAX;
    place_wish wish = {
        .request = request,
        .suitable = request->allowed,
        .least_nodes = MAX(request->min_nodes, 1),
        .barriers = &(place_barrier){request->featured, below(100), below(200)},
        .barrier_count = below(2),
        .stocks = &(place_stock){.stock = 0, .count = 1 + below(3), .total = 3},
        .stock_count = below(2),
        .cursor = below(1000),
    };
    place_outcome now, later;
    place_plan_now(plan, idle, &wish, available, from, duration, &now, shares, gres);
    place_outcome soonest;
    place_plan_soonest(plan, &wish, available, from, UINT64_MAX, duration, &soonest, shares, gres);
    size_t mark = plan->booked;
    /* The former booking is another request's, perhaps on another pool. */
    static char former[sizeof(uint64_t) + WORDS * 64 * sizeof(uint32_t)];
    static size_t size;
    place_plan_later(plan, &wish, available, from, duration, former, size, former, &later, shares,
                     gres);
    size = sizeof(uint64_t) + later.count * sizeof(uint32_t);
    assert(!soonest.count == !later.count);
    if (later.count) {
        assert(place_plan_detach(plan, shares[0].node));
        assert(place_plan_peak(plan, 0, later.start, later.start + 1) >= wish.stock_count);
        /* Its first node, as it was before the booking, had room for it. */
        place_plan *past = place_plan_create(plan->pool, 1, plan->base);
        uint64_t first[WORDS] = {0};
        first[shares[0].node / 64] = UINT64_C(1) << shares[0].node % 64;
        assert(past && place_plan_rewind(past, plan, mark, shares[0].node));
        assert(place_plan_has_room(past, &wish, first, later.start, later.start + 1, duration));
        place_plan_destroy(past);
    }
    assert(!later.count || later.start >= from);
    assert(!later.count || later.start > from || now.count);
    if (!below(30)) place_plan_reset(plan, below(2) ? UINT64_MAX : 0);
}

static uint32_t try_request(place_load *load, place_plan *base, place_plan *plan,
                            const place_load *idle, uint32_t nodes) {
    uint64_t allowed[WORDS], featured[WORDS], required[WORDS], available[WORDS], quota[WORDS];
    fill(allowed, nodes, 95);
    fill(featured, nodes, 90);
    fill(required, nodes, below(8) ? 0 : 1);
    fill(available, nodes, 95);
    fill(quota, nodes, 30);
    place_request request = {
        .allowed = allowed,
        .featured = featured,
        .required = required,
        .min_nodes = MAX(count(3), 1),
        .max_nodes = 1 + below(12),
        .tasks = count(40),
        .tasks_per_node = count(4),
        .max_tasks_per_socket = count(8),
        .cpus_per_task = count(3),
        .min_cpus_per_node = count(4),
        .max_threads_per_core = count(2),
        .memory_unit = (place_memory_unit)below(4),
        .memory_mb = below(50) ? below(500) : UINT64_MAX,
        .gpu_kinds = 1 + below(3),
        .cpus_per_gpu = count(2),
        .gres = &(place_gres){.kinds = 4, .per_node = count(2)},
        .gres_count = below(2),
        .quotas = &(place_quota){.nodes = quota, .count = count(3)},
        .quota_count = below(2),
        .jobs_per_cpu = count(4),
        .whole_nodes = !below(10),
        .contiguous = !below(5),
        .most_nodes = !below(4),
        .balanced = below(2),
    };
    uint32_t *gpu_counts[] = {&request.gpus, &request.gpus_per_node, &request.gpus_per_socket,
                              &request.gpus_per_task};
    *gpu_counts[below(4)] = count(6);

    /* Exactly as large as the header asks, so that an overrun is caught. */
    place_share *shares = malloc(nodes * sizeof *shares);
    uint64_t *gres = malloc(nodes * KINDS * sizeof *gres);
    uint8_t *verdicts = malloc(nodes);
    uint32_t found = place_find(load, &request, available, shares, gres);
    place_explain(load, &request, available, verdicts);
    assert(!found || (request.min_nodes <= found && found <= request.max_nodes));
    for (uint32_t i = 0; i < found; i++) {
        assert(verdicts[shares[i].node] == PLACE_USABLE);
        assert(!i || shares[i - 1].node < shares[i].node);
        place_claim(load, &shares[i], &gres[i * KINDS]);
        uint64_t until = below(100);
        assert(place_plan_hold(base, &shares[i], &gres[i * KINDS], until, 1));
        assert(place_plan_hold(plan, &shares[i], &gres[i * KINDS], until, 1));
    }
    check_ledger(load);
    for (uint32_t i = below(2) ? found : 0; i--;) place_release(load, &shares[i], &gres[i * KINDS]);
    if (!below(10)) try_plan(plan, idle, &request, available, shares, gres);
    free(shares);
    free(gres);
    free(verdicts);
    return found > 0;
}

static void check_timelines(const place_plan *plan) {
    for (uint32_t node = 0; node < plan->pool->node_count; node++) {
        const timeline *line = line_of(plan, node);
        for (const uint64_t *row = line->rows; row < line->rows + line->count * plan->stride;
             row += plan->stride) {
            assert(row[ROW_OWN_CPUS] <= plan->pool->nodes[node].cpus);
            assert(row[ROW_MEMORY] <= plan->pool->nodes[node].memory_mb);
        }
    }
}

/* Whether or not a way is found, every job stays booked. Returns how many ways were found. */
static uint32_t try_moves(place_pool *pool, const place_load *idle) {
    enum { JOBS = 60 };
    static place_share shares[MAX_NODES];
    static uint64_t gres[MAX_NODES * KINDS], allowed[JOBS][WORDS], none[WORDS];
    static char made[sizeof(uint64_t) + MAX_NODES * sizeof(uint32_t)];
    size_t moved[PLACE_MAX_MOVES], size;
    uint64_t available[WORDS];
    place_request requests[JOBS];
    place_wish wishes[JOBS];
    place_outcome outcome;
    place_plan *base = place_plan_create(pool, 1, NULL);
    place_plan *plan = place_plan_create(pool, 1, base);
    place_plan *scratch = place_plan_create(pool, 1, base);
    uint32_t ways = 0;
    fill(available, pool->node_count, 6);
    for (int job = 0; job < JOBS; job++) {
        uint32_t nodes = 1 + below(3);
        uint64_t duration = 1 + below(50), work = below(2) ? below(300) : 30000;
        fill(allowed[job], pool->node_count, 80);
        requests[job] = (place_request){.allowed = allowed[job], .featured = allowed[job],
                                        .required = none, .min_nodes = nodes, .max_nodes = nodes,
                                        .cpus_per_task = 1 + below(8), .memory_mb = below(3000)};
        place_wish *wish = &wishes[job];
        *wish = (place_wish){&requests[job], allowed[job], .least_nodes = nodes};
        size_t booked = plan->booked;
        int64_t count = place_plan_make_way(plan, scratch, available, idle, wish, available, 1,
                                            duration, &work, moved, made, &size, shares, gres);
        assert(count >= 0 && (size || !count) && plan->booked == booked);
        for (size_t i = 0; i < booked; i++)
            assert(plan->bookings[i].seats.count == plan->bookings[i].wish->least_nodes);
        ways += count > 0;
        place_plan_later(plan, wish, available, 1, duration, made, size, made, &outcome, shares,
                         gres);
        assert(!size || outcome.start == 1);
        size_t any = below((uint32_t)plan->booked + 1);
        assert(place_plan_lift(plan, any, true) && place_plan_lift(plan, any, false));
        check_timelines(plan);
    }
    place_plan_destroy(scratch);
    place_plan_destroy(plan);
    place_plan_destroy(base);
    return ways;
}

int main(void) {
    uint32_t placed = 0, ways = 0;
    for (int round = 0; round < POOLS; round++) {
        place_node nodes[MAX_NODES];
        uint64_t gres[MAX_NODES * KINDS];
        uint32_t size = below(MAX_NODES + 1);
        for (uint32_t node = 0; node < size; node++) {
            uint32_t threads = 1 + below(2), sockets = 1 + below(2);
            nodes[node] = (place_node){threads * sockets * (1 + below(8)), threads, sockets,
                                       node / 50, below(8000)};
            for (uint32_t kind = 0; kind < KINDS; kind++) gres[node * KINDS + kind] = below(4);
        }
        place_pool *pool = place_pool_create(nodes, size, gres, KINDS);
        place_load *load = place_load_create(pool, NULL), *idle = place_load_create(pool, NULL);
        place_plan *base = place_plan_create(pool, 1, NULL);
        place_plan *plan = place_plan_create(pool, 1, base);
        for (int i = 0; i < REQUESTS; i++) {
            place_load *copy = place_load_create(pool, load);
            place_load_destroy(load);
            placed += try_request(load = copy, base, plan, idle, size);
        }
        ways += try_moves(pool, idle);
        place_load_destroy(load);
        place_load_destroy(idle);
        place_plan_destroy(plan);
        place_plan_destroy(base);
        place_pool_destroy(pool);
    }
    assert(placed > POOLS * REQUESTS / 10 && ways > POOLS / 10);
    printf("placement core: %d requests, %u placed, %u ways made, no fault\n", POOLS * REQUESTS,
           placed, ways);
    return 0;
}
