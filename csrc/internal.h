/* What the core's files share, and its callers do not see. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "place.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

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
    uint64_t *open; /* Nodes with a CPU that no job owns: lets a search skip 64 full nodes at once. */
};

static inline bool set_has(place_node_set set, uint32_t node) {
    return set[node / 64] >> node % 64 & 1;
}

place_verdict fit_judge(const place_load *load, const place_request *request,
                        place_node_set available, uint32_t node);

/* The most that a usable node can give towards the request. */
node_offer fit_offer(const place_load *load, const place_request *request, uint32_t node);

/* What a usable node gives up for so many of the job's tasks and of its total of GPUs. */
void fit_share(const place_load *load, const place_request *request, uint32_t node, uint32_t tasks,
               uint32_t gpus, place_share *share_out, uint64_t *gres_out);

/* Fills pool->chosen, in node order, and returns its length, or 0. */
uint32_t choose_nodes(const place_load *load, const place_request *request,
                      place_node_set available);
