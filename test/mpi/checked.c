// An MPI job that checks every word that it receives: point-to-point, collective and one-sided.
// Rank 0 prints a line for each of the three once all ranks have passed it.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  most_words = 1 << 18,  // 1 MiB, far above every library's threshold for a rendezvous
  block_words = 1500,    // what a rank gives each other rank: more than one packet
};

static int rank;
static int ranks;
static unsigned sent[most_words];
static unsigned received[most_words];

// Differs for each sender, message and position, so misplaced or stale data shows.
static unsigned word_of(int sender, int message, int position) {
  return (sender + 1) * 0x9e3779b1U + (message + 1) * 0x85ebca6bU + position * 0xc2b2ae35U;
}

static void fill(unsigned* words, int count, int message) {
  for (int i = 0; i < count; ++i) {
    words[i] = word_of(rank, message, i);
  }
}

static void expect(const char* what, int position, unsigned actual, unsigned expected) {
  if (actual != expected) {
    fprintf(stderr, "rank %d: %s: word %d is %#x, not %#x\n", rank, what, position, actual,
            expected);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

static void check(const char* what, const unsigned* words, int count, int sender, int message) {
  for (int i = 0; i < count; ++i) {
    expect(what, i, words[i], word_of(sender, message, i));
  }
}

static unsigned* block(unsigned* words, int index) { return words + (size_t)index * block_words; }

// Each size goes round a ring, with a longer stride each time.
static void point_to_point(void) {
  const int counts[] = {1, 16, 250, 2000, 20000, most_words};
  for (int i = 0; i < (int)(sizeof counts / sizeof *counts); ++i) {
    const int stride = 1 + i % (ranks - 1);
    const int from = (rank + ranks - stride) % ranks;
    fill(sent, counts[i], i);
    MPI_Sendrecv(sent, counts[i], MPI_UNSIGNED, (rank + stride) % ranks, i, received, counts[i],
                 MPI_UNSIGNED, from, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check("sendrecv", received, counts[i], from, i);
  }
}

static void collective(void) {
  enum { count = 20000, message = 1000 };
  fill(received, count, message);
  MPI_Bcast(received, count, MPI_UNSIGNED, ranks - 1, MPI_COMM_WORLD);
  check("bcast", received, count, ranks - 1, message);

  fill(sent, count, message);
  MPI_Allreduce(sent, received, count, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
  for (int i = 0; i < count; ++i) {
    unsigned sum = 0;
    for (int other = 0; other < ranks; ++other) {
      sum += word_of(other, message, i);
    }
    expect("allreduce", i, received[i], sum);
  }

  for (int other = 0; other < ranks; ++other) {
    fill(block(sent, other), block_words, message + other);
  }
  MPI_Alltoall(sent, block_words, MPI_UNSIGNED, received, block_words, MPI_UNSIGNED,
               MPI_COMM_WORLD);
  for (int other = 0; other < ranks; ++other) {
    check("alltoall", block(received, other), block_words, other, message + rank);
  }
}

// A window has a block that a neighbour writes, a block that it reads, and a counter.
static void one_sided(void) {
  enum { put_at = 0, get_at = block_words, counter_at = 2 * block_words };
  enum { put_message = 2000, get_message };
  static unsigned exposed[counter_at + 1];
  const int next = (rank + 1) % ranks;
  fill(exposed + get_at, block_words, get_message);
  fill(sent, block_words, put_message);
  MPI_Win window;
  MPI_Win_create(exposed, sizeof exposed, sizeof *exposed, MPI_INFO_NULL, MPI_COMM_WORLD, &window);

  const unsigned one = 1;
  unsigned ticket = 0;
  MPI_Win_fence(0, window);
  MPI_Put(sent, block_words, MPI_UNSIGNED, next, put_at, block_words, MPI_UNSIGNED, window);
  MPI_Get(received, block_words, MPI_UNSIGNED, next, get_at, block_words, MPI_UNSIGNED, window);
  MPI_Fetch_and_op(&one, &ticket, MPI_UNSIGNED, 0, counter_at, MPI_SUM, window);
  MPI_Win_fence(0, window);
  check("put", exposed + put_at, block_words, (rank + ranks - 1) % ranks, put_message);
  check("get", received, block_words, next, get_message);

  // An atomic operation that is repeated after a loss would skip a ticket.
  expect("counter", 0, exposed[counter_at], rank == 0 ? ranks : 0);
  MPI_Allgather(&ticket, 1, MPI_UNSIGNED, received, 1, MPI_UNSIGNED, MPI_COMM_WORLD);
  for (int other = 0; other < ranks; ++other) {
    expect("holders of this rank's ticket", other, received[other] == ticket, other == rank);
  }
  MPI_Win_free(&window);
}

static void run(const char* name, void (*part)(void)) {
  part();
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    printf("%s: %d ranks passed\n", name, ranks);
    fflush(stdout);
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks < 2 || ranks > most_words / block_words) {
    fprintf(stderr, "this takes 2 to %d ranks\n", most_words / block_words);
    MPI_Abort(MPI_COMM_WORLD, 2);
  }
  run("point-to-point", point_to_point);
  run("collective", collective);
  run("one-sided", one_sided);
  MPI_Finalize();
  return 0;
}
