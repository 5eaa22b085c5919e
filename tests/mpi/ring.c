/* Sends a megabyte round a ring, reduces, and shares memory on each node.
 * Rank 0 then prints, for each rank, the lowest rank on its node.
 *
 *   ring abort   the last rank calls MPI_Abort while the others wait for it
 *   ring crash   the last rank is killed instead
 *   ring desert  the last rank exits with 0 instead
 *   ring wait    rank 0 writes the file "waiting", and goes on once there is a file "go"
 */
#include <assert.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WORDS = 1 << 18, MAX_RANKS = 256 };

static void misbehave(const char *how) {
    if (!strcmp(how, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
    if (!strcmp(how, "crash")) raise(SIGKILL);
    if (!strcmp(how, "desert")) _exit(0);
}

static void wait_for_go(int rank) {
    if (rank == 0) {
        FILE *file = fopen("waiting", "w");
        fputs("yes\n", file);
        fclose(file);
    }
    while (access("go", F_OK)) usleep(20000);
}

static void pass_round(int rank, int size) {
    static int words[WORDS];
    int left = (rank + size - 1) % size, right = (rank + 1) % size, sum;
    for (int i = 0; i < WORDS; i++) words[i] = rank + i;
    MPI_Sendrecv_replace(words, WORDS, MPI_INT, right, 0, left, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    for (int i = 0; i < WORDS; i++) assert(words[i] == left + i);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    assert(sum == size * (size - 1) / 2);
}

static int lowest_rank_on_node(int rank) {
    MPI_Comm node;
    MPI_Win window;
    MPI_Aint size;
    int *mine, *first, unit;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &mine, &window);
    *mine = rank;
    MPI_Win_fence(0, window);
    MPI_Win_shared_query(window, 0, &size, &unit, &first);
    int lowest = *first;
    MPI_Win_free(&window);
    MPI_Comm_free(&node);
    return lowest;
}

int main(int argc, char **argv) {
    int rank, size, leaders[MAX_RANKS];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "wait")) wait_for_go(rank);

    pass_round(rank, size);
    if (rank == size - 1) misbehave(mode);
    int leader = lowest_rank_on_node(rank);
    MPI_Gather(&leader, 1, MPI_INT, leaders, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%d ranks:", size);
        for (int i = 0; i < size; i++) printf(" %d", leaders[i]);
        printf("\n");
        fflush(stdout);
    }
    return MPI_Finalize();
}
