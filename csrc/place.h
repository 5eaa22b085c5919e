/* Node placement: which nodes a job gets, how much of each, and why the others were passed over.
 *
 * A pool is the hardware. A load is what is in use on it at one moment. They are separate so
 * that one search answers "can it start now" (the live load), "can it ever run" (an empty load)
 * and "can it start then" (a copy of the live load, with the jobs that end by then released).
 *
 * No I/O and no globals; use a pool and its loads from one thread at a time.
 * Plain declarations only, so that cffi can read this text. */

#define PLACE_MAX_GRES_KINDS 64
#define PLACE_MAX_QUOTAS 8
#define PLACE_MAX_MOVES 1024

typedef struct place_pool place_pool;
typedef struct place_load place_load;

/* A node set is an array of (node count + 63) / 64 words: node n is bit n % 64 of word n / 64. */
typedef const uint64_t *place_node_set;

typedef struct {
    uint32_t cpus, threads_per_core, sockets, weight;
    uint64_t memory_mb;
} place_node;

typedef enum {
    PLACE_MEMORY_PER_NODE,
    PLACE_MEMORY_PER_CPU,
    PLACE_MEMORY_PER_GPU,
    PLACE_MEMORY_ALL
} place_memory_unit;

/* So many on each node, of any of `kinds` (bit k is generic resource kind k). */
typedef struct {
    uint64_t kinds, per_node;
} place_gres;

/* At least `count` of the chosen nodes must be in `nodes`. */
typedef struct {
    place_node_set nodes;
    uint32_t count;
} place_quota;

/* Zero means "not asked for" in every count but min_nodes and max_nodes. */
typedef struct {
    place_node_set allowed, featured, required;
    uint32_t min_nodes, max_nodes;

    /* With `tasks`, the per-node count is a ceiling. Without, it is what each node runs. */
    uint32_t tasks, tasks_per_node, max_tasks_per_socket;
    uint32_t cpus_per_task, min_cpus_per_node, max_threads_per_core;

    place_memory_unit memory_unit;
    uint64_t memory_mb;

    /* `gpus` is a total for the job, and excludes the three rates. */
    uint64_t gpu_kinds;
    uint32_t gpus, gpus_per_node, gpus_per_socket, gpus_per_task, cpus_per_gpu;

    /* No two of these, nor any and gpu_kinds, may have a kind in common. */
    const place_gres *gres;
    uint32_t gres_count;

    const place_quota *quotas;
    uint32_t quota_count;

    uint32_t jobs_per_cpu; /* Above 1, CPUs are shared with other jobs that share. */
    bool whole_nodes;      /* Take idle nodes, with all their CPUs and generic resources. */
    bool contiguous;       /* Take nodes that are neighbours in the pool's order. */
    bool most_nodes;       /* Take as many nodes as are usable, not as few as will do. */
    bool balanced;         /* Deal tasks out in turn, rather than fill each node first. */
} place_request;

/* One node's part of a job. Its generic resources are a separate row, one count for each kind. */
typedef struct {
    uint32_t node, tasks, cpus;
    bool shared;
    uint64_t memory_mb;
} place_share;

/* A node that LACKS something never fits; one that is BUSY would fit if it were idle. */
typedef enum {
    PLACE_USABLE,
    PLACE_NOT_ALLOWED,
    PLACE_LACKS_FEATURES,
    PLACE_LACKS_CPUS,
    PLACE_LACKS_MEMORY,
    PLACE_LACKS_GRES,
    PLACE_UNAVAILABLE,
    PLACE_BUSY_CPUS,
    PLACE_BUSY_MEMORY,
    PLACE_BUSY_GRES
} place_verdict;

/* Copies `nodes` and `gres` (a row of `gres_kinds` counts for each node). Earlier nodes are
 * preferred, so list them by rising weight. The caller owns the result; NULL means out of memory,
 * too many kinds, or a node with no socket or thread. */
place_pool *place_pool_create(const place_node *nodes, uint32_t node_count, const uint64_t *gres,
                              uint32_t gres_kinds);

/* Accepts NULL. Destroy a pool's loads first, or never use them again. */
void place_pool_destroy(place_pool *pool);

/* A copy of `from`, or an empty load if that is NULL. The caller owns the result; NULL means out
 * of memory. */
place_load *place_load_create(place_pool *pool, const place_load *from);

/* Accepts NULL. */
void place_load_destroy(place_load *load);

/* Claim does not ask whether the share fits: a job keeps what it has when its node is redefined
 * smaller. Release only what was claimed. */
void place_claim(place_load *load, const place_share *share, const uint64_t *gres);
void place_release(place_load *load, const place_share *share, const uint64_t *gres);

/* Chooses among the `available` nodes without claiming them, and returns how many it chose, or 0
 * if the job does not fit. Allocates nothing and keeps no pointer. `shares_out` and `gres_out` are
 * the caller's, with room for a share and a row for every node; they are filled in node order. */
uint32_t place_find(const place_load *load, const place_request *request, place_node_set available,
                    place_share *shares_out, uint64_t *gres_out);

/* Writes a place_verdict for every node, by the test that place_find applies. */
void place_explain(const place_load *load, const place_request *request, place_node_set available,
                   uint8_t *verdicts_out);

/* Writes the set of nodes that would be usable if they were idle. */
void place_suitable(const place_pool *pool, const place_request *request, uint64_t *nodes_out);

/* ---- Planning: the same question, over time. Times are whole seconds. ---- */

/* What is in use on each node, and of each cluster-wide stock such as a licence, at every time. */
typedef struct place_plan place_plan;

/* Nodes that a job must keep off between two times, as for someone else's reservation. */
typedef struct {
    place_node_set nodes;
    uint64_t from, until;
} place_barrier;

typedef struct {
    uint32_t stock;
    uint64_t count, total;
} place_stock;

/* A shape of job, as a plan sees it. */
typedef struct {
    const place_request *request;
    place_node_set suitable; /* The nodes that would be usable if idle. */
    uint32_t least_nodes;    /* At least 1. It cannot fit on fewer. */
    const place_barrier *barriers;
    uint32_t barrier_count;
    const place_stock *stocks;
    uint32_t stock_count;
    uint32_t cursor; /* The plan's own: where its next sample of nodes begins. */
} place_wish;

typedef struct {
    uint64_t start;
    uint64_t work;  /* Nodes looked at since the plan was reset: a measure of time taken. */
    uint32_t count; /* Of nodes; 0 if the job does not fit. */
    bool earliest;  /* No earlier start is possible. */
} place_outcome;

/* With a `base`, which must outlive it, the plan starts as that one and follows it on every node
 * where it has no booking of its own. The caller owns the result; NULL means out of memory. */
place_plan *place_plan_create(place_pool *pool, uint32_t stocks, const place_plan *base);

/* Accepts NULL. */
void place_plan_destroy(place_plan *plan);

/* Drops the plan's own bookings, at once. Its next are exact until it has done `exact_work`. */
void place_plan_reset(place_plan *plan, uint64_t exact_work);

/* Adds (`sign` 1) or takes away (-1) a share's use from the beginning of time to `until`. A stock
 * is booked as the CPUs of node `node count + stock`. In a plan with a base, this changes only
 * the nodes that have stopped following it. False means out of memory. */
bool place_plan_hold(place_plan *plan, const place_share *share, const uint64_t *gres,
                     uint64_t until, int sign);

/* As place_find on `load`, but only where the job can run for `duration` without getting in the way
 * of anything that is planned. Books nothing. */
void place_plan_now(place_plan *plan, const place_load *load, const place_wish *wish,
                    place_node_set available, uint64_t now, uint64_t duration,
                    place_outcome *outcome_out, place_share *shares_out, uint64_t *gres_out);

/* Makes the plan stop following its base on one node or stock. False means out of memory. */
bool place_plan_detach(place_plan *plan, uint32_t node);

/* Books the job at the earliest time, not before `from`, at which it fits. Returns the booking's
 * size: 0 if it never fits, and -1 if memory ran out. Keep `wish` until the plan is reset. Once a
 * plan is past its `exact_work`, it looks at only a sample of a large cluster's nodes for each job.
 *
 * A booking is a start, followed by `count` node indexes of 32 bits. One is written to
 * `booking_out`, which has room for every node. Given back as `former` (`former_size` bytes, or 0),
 * it is kept unless it no longer fits or an earlier one is found. So a plan that is made again does
 * not shuffle its jobs, which could cost those behind their starts. */
int64_t place_plan_later(place_plan *plan, place_wish *wish, place_node_set available,
                         uint64_t from, uint64_t duration, const char *former, size_t former_size,
                         char *booking_out, place_outcome *outcome_out, place_share *shares_out,
                         uint64_t *gres_out);

/* As place_plan_later, but only before `before`, on every node, and without booking. */
void place_plan_soonest(place_plan *plan, const place_wish *wish, place_node_set available,
                        uint64_t from, uint64_t before, uint64_t duration,
                        place_outcome *outcome_out, place_share *shares_out, uint64_t *gres_out);

/* Whether the least part of the job fits on any of `nodes`, if it starts from `from` and before
 * `before`. If not, no further booking can make it so. */
bool place_plan_has_room(place_plan *plan, const place_wish *wish, place_node_set nodes,
                         uint64_t from, uint64_t before, uint64_t duration);

/* The most of a stock that is in use at any time from `from` to `until`. */
uint64_t place_plan_peak(const place_plan *plan, uint32_t stock, uint64_t from, uint64_t until);

/* Writes one of the bookings made since the reset, counted from 0, and returns its size. */
size_t place_plan_booking(const place_plan *plan, size_t index, char *booking_out);

/* Takes one of those bookings off its nodes and stocks, or puts it back. False is out of memory. */
bool place_plan_lift(place_plan *plan, size_t index, bool lifted);

/* Books in `plan` what the first `count` bookings of `source`, another plan of the same pool, have
 * on one node. False means out of memory. */
bool place_plan_rewind(place_plan *plan, const place_plan *source, size_t count, uint32_t node);

/* Moves bookings to other `available` nodes, each at the start that it has, so that a job fits now
 * on the `usable` ones, and so that a plan made again from them would start none later. It gives
 * up, and moves none, once it has done `*work`, which is then set to the work that it has done.
 * `scratch` is another plan with the same base; it, `shares` and `gres` are working space.
 *
 * Writes where the job fits, as a booking that it has not made. Writes the indexes of those that
 * may have moved, some more than once and at most PLACE_MAX_MOVES, and returns how many it wrote,
 * or -1 if memory ran out. */
int64_t place_plan_make_way(place_plan *plan, place_plan *scratch, place_node_set available,
                            const place_load *load, const place_wish *wish, place_node_set usable,
                            uint64_t now, uint64_t duration, uint64_t *work, size_t *moved_out,
                            char *booking_out, size_t *booking_size_out, place_share *shares,
                            uint64_t *gres);
