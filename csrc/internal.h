/* What the core's files share, and its callers do not see. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "place.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define NEVER UINT64_MAX

/* Choosing nodes is a covering problem: their offers must add up to the need on every axis. */
enum { AXIS_TASKS, AXIS_GPUS, AXIS_REQUIRED, AXIS_QUOTAS, AXES = AXIS_QUOTAS + PLACE_MAX_QUOTAS };

typedef struct {
    uint32_t node;
    uint32_t gives[AXES];
} node_offer;

/* What the offers from one position to the end of a list could give. */
typedef struct {
    int64_t sum[AXES];
    uint32_t max[AXES];
} offer_tail;

struct place_pool {
    uint32_t node_count, words, gres_kinds;
    place_node *nodes;
    uint64_t *gres;
    uint32_t *alike_until; /* For each node, the next one with other hardware. */
    /* Working space for place_find, with an entry for each node and one to spare. */
    node_offer *chosen, *candidates;
    offer_tail *tails;
    uint32_t *picks, *tasks, *gpus;
};

typedef struct {
    uint64_t own_cpus, shared_cpus, memory_mb;
} node_use;

struct place_load {
    place_pool *pool;
    node_use *use;
    uint64_t *gres;
    uint64_t *open; /* Nodes with a CPU that no job owns: a search skips 64 full ones at once. */
};

typedef struct {
    uint64_t cpus, memory_mb, gpus;
} amounts;

/* A node's use over time: rows of a time, a node_use and a count for each kind of resource. Each
 * row holds until the next; the first is at time 0, and neighbours always differ. */
enum { ROW_TIME, ROW_OWN_CPUS, ROW_SHARED_CPUS, ROW_MEMORY, ROW_GRES };

typedef struct {
    uint64_t *rows;
    uint32_t count, capacity;
    uint64_t epoch; /* The line is its plan's own only while this is the plan's epoch. */
    size_t last_entry; /* In the plan's journal, counted from 1; 0 if there is none. */
} timeline;

/* Where a booking is: a run of the journal's entries, or nowhere if `count` is 0. */
typedef struct {
    size_t first;
    uint32_t count;
    bool pinned;
} seating;

typedef struct {
    const place_wish *wish;
    uint64_t from, until;
    seating seats;
} booking;

/* One node's part of a booking. It stays in the journal when that moves away. */
typedef struct {
    size_t booking, previous; /* `previous` is the entry before it for the same node. */
    place_share share;
    uint64_t gres[];
} journal_entry;

/* A node that a job might be planned on. */
typedef struct {
    uint32_t node;
    uint64_t since; /* Its least share fits from here until the job would end, if started at... */
    uint64_t start; /* ...this, the earliest such time that has not been ruled out. */
    amounts least;
} prospect;

struct place_plan {
    place_pool *pool;
    const place_plan *base;
    timeline *lines, unused; /* With no base, a line that is not its own is `unused`. */
    uint32_t line_count, stride;
    uint64_t epoch, work, exact_work;
    char *journal;
    booking *bookings;
    size_t journal_length, journal_capacity, booked, bookings_capacity;
    /* Working space. */
    place_load *window;
    uint64_t *chosen_from, *times;
    prospect *prospects;
};

static inline const timeline *line_of(const place_plan *plan, uint32_t index) {
    while (plan->lines[index].epoch != plan->epoch) {
        if (!plan->base) return &plan->unused;
        plan = plan->base;
    }
    return &plan->lines[index];
}

/* The row in force at `time`. */
uint32_t row_at(const timeline *line, uint32_t stride, uint64_t time);

bool plan_book(place_plan *plan, const place_share *share, const uint64_t *gres, uint64_t from,
               uint64_t until, uint64_t sign);

/* Adds a booking that is nowhere yet. NULL means out of memory. */
booking *journal_open(place_plan *plan, const place_wish *wish, uint64_t from, uint64_t until);

/* Writes down a seating for a booking, without giving it to that. None means out of memory. */
seating journal_add(place_plan *plan, const booking *of, const place_share *shares,
                    const uint64_t *gres, uint32_t count);

/* Adds to `plan` the use of one of `source`'s bookings, or takes it away. */
bool journal_apply(place_plan *plan, const place_plan *source, const booking *made, uint64_t sign);

/* The entries that are in force on a node, from the latest. 0 begins the list, and ends it. */
size_t journal_next(const place_plan *plan, uint32_t node, size_t number);
journal_entry *journal_at(const place_plan *plan, size_t number);
void journal_truncate(place_plan *plan, size_t length);

typedef struct {
    place_plan *plan;
    const place_wish *wish;
    uint64_t duration;
    place_share *shares;
    uint64_t *gres;
} search;

/* The first time from `start` at which the job's stocks have room for it. */
uint64_t with_stocks(const search *s, uint64_t start);

/* Where the job fits from `start`, and beside `live` unless that is NULL. It ignores stocks. */
uint32_t find_from(const search *s, const place_load *live, place_node_set nodes, uint64_t start);

static inline uint64_t after(uint64_t time, uint64_t duration) {
    return time > NEVER - duration ? NEVER : time + duration;
}

static inline void set_add(uint64_t *set, uint32_t node) {
    set[node / 64] |= UINT64_C(1) << node % 64;
}

static inline void set_remove(uint64_t *set, uint32_t node) {
    set[node / 64] &= ~(UINT64_C(1) << node % 64);
}

static inline bool set_has(place_node_set set, uint32_t node) {
    return set[node / 64] >> node % 64 & 1;
}

place_verdict fit_judge(const place_load *load, const place_request *request,
                        place_node_set available, uint32_t node);

/* By its hardware alone. */
bool fit_if_idle(const place_pool *pool, const place_request *request, uint32_t node);

/* The least that the request takes of a node, and whether that fits beside `use`. */
amounts fit_least(const place_pool *pool, const place_request *request, uint32_t node);
bool fit_beside(const place_pool *pool, const place_request *request, uint32_t node, amounts least,
                node_use use, const uint64_t *gres_used);

/* The most that a usable node can give towards the request. */
node_offer fit_offer(const place_load *load, const place_request *request, uint32_t node);

/* What a usable node gives up for so many of the job's tasks and of its total of GPUs. */
void fit_share(const place_load *load, const place_request *request, uint32_t node, uint32_t tasks,
               uint32_t gpus, place_share *share_out, uint64_t *gres_out);

/* Fills pool->chosen, in node order, and returns its length, or 0. */
uint32_t choose_nodes(const place_load *load, const place_request *request,
                      place_node_set available);
