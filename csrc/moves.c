/* Making way for a job by moving bookings to other nodes, each at the start that it has.
 *
 * The job is pinned to some nodes, and the bookings there are lifted and seated again where they
 * fit. One that fits nowhere is pinned in its turn, and lifts others. The search goes back on each
 * choice of nodes, a little deeper each time. The problem is NP-hard, so its work is bounded. */
#include <string.h>

#include "internal.h"

enum { WORK_PER_SEARCH = 8, DEEPEST = 16 };

typedef struct {
    size_t booking;
    seating before;
} change;

typedef struct {
    place_plan *plan, *pinned; /* The second has the pinned bookings alone. */
    const place_load *load;
    place_node_set available, usable_now;
    booking *job;
    uint64_t give_up_at;
    bool out_of_memory, cut_short; /* The second: a deeper search might find more. */
    size_t changed;
    change *changes;
    place_share *shares;
    uint64_t *gres;
} mover;

/* The nodes that one booking may still be pinned to, and those that it is no use to take away. */
typedef struct {
    uint64_t *left, *kept;
} options;

static bool is_spent(const mover *m) {
    return m->out_of_memory || m->changed == PLACE_MAX_MOVES ||
           m->plan->work + m->pinned->work >= m->give_up_at;
}

static void apply(mover *m, const booking *b, uint64_t sign) {
    m->out_of_memory |= !journal_apply(m->plan, m->plan, b, sign);
    m->out_of_memory |= b->seats.pinned && !journal_apply(m->pinned, m->plan, b, sign);
    m->plan->work += b->seats.count;
}

static void put(mover *m, booking *b, seating seats) {
    apply(m, b, (uint64_t)-1);
    b->seats = seats;
    apply(m, b, 1);
}

static bool move(mover *m, booking *b, seating seats) {
    if (is_spent(m)) return false;
    m->changes[m->changed++] = (change){(size_t)(b - m->plan->bookings), b->seats};
    put(m, b, seats);
    return true;
}

static void undo(mover *m, size_t changed, size_t journal_length) {
    while (m->changed > changed) {
        const change *last = &m->changes[--m->changed];
        put(m, &m->plan->bookings[last->booking], last->before);
    }
    journal_truncate(m->plan, journal_length);
}

static uint32_t find(mover *m, place_plan *plan, const booking *b, place_node_set nodes) {
    if (is_spent(m)) return 0;
    plan->work += WORK_PER_SEARCH;
    search s = {plan, b->wish, b->until - b->from, m->shares, m->gres};
    return find_from(&s, b == m->job ? m->load : NULL, nodes, b->from);
}

static bool seat_as_found(mover *m, booking *b, uint32_t count, bool pinned) {
    if (!count) return false;
    seating seats = journal_add(m->plan, b, m->shares, m->gres, count);
    m->out_of_memory |= !seats.count;
    seats.pinned = pinned;
    return move(m, b, seats);
}

static void add_nodes(const mover *m, uint64_t *set, seating seats) {
    for (size_t i = 0; i < seats.count; i++)
        set_add(set, journal_at(m->plan, seats.first + i)->share.node);
}

static void seat_as_before(mover *m, const change *lifted) {
    uint64_t nodes[m->plan->pool->words];
    memset(nodes, 0, sizeof nodes);
    add_nodes(m, nodes, lifted->before);
    booking *b = &m->plan->bookings[lifted->booking];
    seat_as_found(m, b, find(m, m->plan, b, nodes), false);
}

/* Lifts every booking that is not pinned from beside this one, and puts back those that fit. */
static bool clear_around(mover *m, const booking *b, const uint32_t *nodes, uint32_t count) {
    size_t first = m->changed;
    for (uint32_t i = 0; i < count; i++) {
        for (size_t at = 0; (at = journal_next(m->plan, nodes[i], at)); m->plan->work++) {
            booking *other = &m->plan->bookings[journal_at(m->plan, at)->booking];
            bool meets = other->from < b->until && b->from < other->until;
            if (meets && !other->seats.pinned && !move(m, other, (seating){0})) return false;
        }
    }
    for (size_t at = m->changed; at-- > first;) seat_as_before(m, &m->changes[at]);
    return true;
}

static void clear_pinned(mover *m) {
    m->plan->work += m->pinned->work;
    place_plan_reset(m->pinned, UINT64_MAX);
}

/* As the next plan would, into `pinned`. Returns the start. */
static uint64_t book_again(mover *m, const booking *b, uint64_t from) {
    char former[sizeof from + m->plan->pool->node_count * sizeof(uint32_t)];
    size_t size = place_plan_booking(m->plan, (size_t)(b - m->plan->bookings), former);
    place_wish wish = *b->wish;
    place_outcome outcome;
    m->out_of_memory |= place_plan_later(m->pinned, &wish, m->available, from, b->until - b->from,
                                         former, size, former, &outcome, m->shares, m->gres) < 0;
    m->plan->work += WORK_PER_SEARCH;
    return outcome.count ? outcome.start : NEVER;
}

/* In the next plan, a job may move up into a gap that has opened, and into the way of another. */
static bool delays_nobody(mover *m) {
    uint64_t vacated[m->plan->pool->words], now = m->job->from;
    memset(vacated, 0, sizeof vacated);
    for (size_t at = 0; at < m->changed; at++) add_nodes(m, vacated, m->changes[at].before);
    clear_pinned(m);
    bool in_time = book_again(m, m->job, now) == now, is_as_it_was = true;
    for (const booking *b = m->plan->bookings; in_time && b < m->job; b++) {
        bool stays = is_as_it_was && !place_plan_has_room(m->pinned, b->wish, vacated, now, b->from,
                                                          b->until - b->from);
        uint64_t start = book_again(m, b, stays ? b->from : now);
        is_as_it_was &= start == b->from;
        in_time = start <= b->from && !is_spent(m);
    }
    clear_pinned(m);
    for (const booking *b = m->plan->bookings; !in_time && b <= m->job; b++)
        m->out_of_memory |= b->seats.pinned && !journal_apply(m->pinned, m->plan, b, 1);
    return in_time;
}

static bool pin(mover *m, booking *b, uint32_t depth);

static bool seat_the_lifted(mover *m, uint32_t depth) {
    for (size_t at = 0; at < m->changed; at++) {
        booking *b = &m->plan->bookings[m->changes[at].booking];
        if (b->seats.count || seat_as_found(m, b, find(m, m->plan, b, m->available), false))
            continue;
        m->cut_short |= !depth;
        return depth && pin(m, b, depth - 1);
    }
    return delays_nobody(m);
}

/* Tries the first choice of nodes, and then the choices that lack each of those in turn. */
static bool pin_among(mover *m, booking *b, options open, uint32_t depth) {
    uint32_t count = find(m, m->pinned, b, open.left), dropped = 0;
    if (!count) return false;
    uint32_t nodes[count];
    for (uint32_t i = 0; i < count; i++) nodes[i] = m->shares[i].node;
    size_t changed = m->changed, journal_length = m->plan->journal_length;
    if (seat_as_found(m, b, count, true) && clear_around(m, b, nodes, count) &&
        seat_the_lifted(m, depth))
        return true;
    undo(m, changed, journal_length);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t node = nodes[i];
        if (set_has(open.kept, node)) continue;
        set_remove(open.left, node);
        if (pin_among(m, b, open, depth)) return true;
        set_add(open.left, node);
        set_add(open.kept, nodes[dropped++] = node);
    }
    while (dropped) set_remove(open.kept, nodes[--dropped]);
    return false;
}

static bool pin(mover *m, booking *b, uint32_t depth) {
    uint64_t left[m->plan->pool->words], kept[m->plan->pool->words];
    memcpy(left, b == m->job ? m->usable_now : m->available, sizeof left);
    memset(kept, 0, sizeof kept);
    return pin_among(m, b, (options){left, kept}, depth);
}

static bool has_free_cpus(place_plan *plan, place_node_set available, uint64_t time,
                          uint64_t wanted) {
    uint64_t cpus = 0;
    uint32_t node = 0;
    for (; node < plan->pool->node_count && cpus < wanted; node++) {
        if (!set_has(available, node)) continue;
        const timeline *line = line_of(plan, node);
        const uint64_t *row = &line->rows[(size_t)row_at(line, plan->stride, time) * plan->stride];
        cpus += plan->pool->nodes[node].cpus - MIN(row[ROW_OWN_CPUS], plan->pool->nodes[node].cpus);
    }
    plan->work += node / 4;
    return cpus >= wanted;
}

/* Most jobs are in the way wherever they go: at some booking's start, too few CPUs are left. */
static bool is_hopeless(mover *m, uint64_t most_work) {
    place_plan *plan = m->plan;
    uint64_t cpus = 0, until = plan->work + most_work;
    uint32_t count = find(m, m->pinned, m->job, m->usable_now);
    for (uint32_t i = 0; i < count; i++) cpus += m->shares[i].shared ? 0 : m->shares[i].cpus;
    for (const booking *b = plan->bookings; count && b < m->job && plan->work < until; b++) {
        plan->work++;
        if (b->from < m->job->until && !has_free_cpus(plan, m->available, b->from, cpus)) return true;
    }
    return !count;
}

int64_t place_plan_make_way(place_plan *plan, place_plan *scratch, place_node_set available,
                            const place_load *load, const place_wish *wish, place_node_set usable,
                            uint64_t now, uint64_t duration, uint64_t *work, size_t *moved_out,
                            char *booking_out, size_t *booking_size_out, place_share *shares,
                            uint64_t *gres) {
    search s = {plan, wish, MAX(duration, 1), shares, gres};
    uint64_t work_before = plan->work, most_work = *work;
    *work = *booking_size_out = 0;
    if (!plan->pool->words || with_stocks(&s, now) != now) return 0;
    place_plan_reset(scratch, UINT64_MAX);
    bool fits_already = find_from(&s, load, usable, now);
    change changes[PLACE_MAX_MOVES];
    mover m = {
        .plan = plan,
        .pinned = scratch,
        .load = load,
        .available = available,
        .usable_now = usable,
        .job = journal_open(plan, wish, now, after(now, s.duration)),
        .give_up_at = work_before + most_work,
        .changes = changes,
        .shares = shares,
        .gres = gres,
    };
    if (!m.job) return -1;

    bool found = false;
    m.cut_short = !fits_already && !is_hopeless(&m, most_work / 4);
    for (uint32_t depth = 0; !found && m.cut_short && depth <= DEEPEST; depth += 1 + depth / 2) {
        m.cut_short = false;
        found = pin(&m, m.job, depth);
    }
    *booking_size_out = found ? place_plan_booking(plan, plan->booked - 1, booking_out) : 0;
    int64_t moved = 0;
    for (size_t at = 0; at < m.changed; at++) {
        booking *b = &plan->bookings[m.changes[at].booking];
        b->seats.pinned = false;
        if (b != m.job) moved_out[moved++] = m.changes[at].booking;
    }
    put(&m, m.job, (seating){0});
    plan->booked--;
    /* It must not bring forward the time at which the plan turns to samples. */
    *work = plan->work + scratch->work - work_before;
    plan->work = work_before;
    return m.out_of_memory ? -1 : moved;
}
