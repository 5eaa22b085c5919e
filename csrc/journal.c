/* A plan's bookings in the order that they were made: to see a node as it was, and to move one. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static size_t entry_size(const place_plan *plan) {
    return sizeof(journal_entry) + plan->pool->gres_kinds * sizeof(uint64_t);
}

journal_entry *journal_at(const place_plan *plan, size_t number) {
    return (journal_entry *)(plan->journal + (number - 1) * entry_size(plan));
}

/* The array, with room for one more item than `length`. NULL means out of memory. */
static void *with_room(void *items, size_t item_size, size_t length, size_t *capacity) {
    if (length < *capacity) return items;
    void *larger = realloc(items, (2 * length + 64) * item_size);
    if (larger) *capacity = 2 * length + 64;
    return larger;
}

booking *journal_open(place_plan *plan, const place_wish *wish, uint64_t from, uint64_t until) {
    booking *all = with_room(plan->bookings, sizeof *all, plan->booked, &plan->bookings_capacity);
    if (!all) return NULL;
    plan->bookings = all;
    all[plan->booked] = (booking){.wish = wish, .from = from, .until = until};
    return &all[plan->booked++];
}

seating journal_add(place_plan *plan, const booking *of, const place_share *shares,
                    const uint64_t *gres, uint32_t count) {
    seating added = {.first = plan->journal_length + 1, .count = count};
    size_t kinds = plan->pool->gres_kinds;
    for (size_t i = 0; i < count; i++) {
        char *journal = with_room(plan->journal, entry_size(plan), plan->journal_length,
                                  &plan->journal_capacity);
        if (journal) plan->journal = journal;
        if (!journal || !place_plan_detach(plan, shares[i].node)) return (seating){0};
        timeline *line = &plan->lines[shares[i].node];
        journal_entry *entry = journal_at(plan, ++plan->journal_length);
        *entry = (journal_entry){(size_t)(of - plan->bookings), line->last_entry, shares[i]};
        if (kinds) memcpy(entry->gres, &gres[i * kinds], kinds * sizeof *gres);
        line->last_entry = plan->journal_length;
    }
    return added;
}

void journal_truncate(place_plan *plan, size_t length) {
    for (; plan->journal_length > length; plan->journal_length--) {
        const journal_entry *entry = journal_at(plan, plan->journal_length);
        plan->lines[entry->share.node].last_entry = entry->previous;
    }
}

size_t journal_next(const place_plan *plan, uint32_t node, size_t number) {
    const timeline *line = &plan->lines[node];
    if (line->epoch != plan->epoch) return 0;
    for (number = number ? journal_at(plan, number)->previous : line->last_entry; number;) {
        const journal_entry *entry = journal_at(plan, number);
        if (entry->booking < plan->booked) {
            seating seats = plan->bookings[entry->booking].seats;
            if (seats.first <= number && number < seats.first + seats.count) break;
        }
        number = entry->previous;
    }
    return number;
}

bool journal_apply(place_plan *plan, const place_plan *source, const booking *made, uint64_t sign) {
    bool done = true;
    for (size_t i = 0; i < made->seats.count; i++) {
        const journal_entry *entry = journal_at(source, made->seats.first + i);
        done &= plan_book(plan, &entry->share, entry->gres, made->from, made->until, sign);
    }
    return done;
}

size_t place_plan_booking(const place_plan *plan, size_t index, char *booking_out) {
    if (index >= plan->booked) return 0;
    const booking *made = &plan->bookings[index];
    size_t size = sizeof made->from;
    memcpy(booking_out, &made->from, size);
    for (size_t i = 0; i < made->seats.count; i++, size += sizeof(uint32_t))
        memcpy(booking_out + size, &journal_at(plan, made->seats.first + i)->share.node,
               sizeof(uint32_t));
    return size;
}

bool place_plan_rewind(place_plan *plan, const place_plan *source, size_t count, uint32_t node) {
    for (size_t number = 0; (number = journal_next(source, node, number));) {
        const journal_entry *entry = journal_at(source, number);
        const booking *made = &source->bookings[entry->booking];
        if (entry->booking < count &&
            !plan_book(plan, &entry->share, entry->gres, made->from, made->until, 1))
            return false;
    }
    return true;
}
