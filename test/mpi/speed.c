// For scripts/bench: prints the median time of an MPI operation between two ranks, in microseconds.
//
//   mpi-speed ping-pong|allreduce BYTES
//
// A ping-pong's time is half a round trip.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { most_rounds = 50000, bytes_in_all_rounds = 256 << 20 };

static void ping_pong(int rank, void* out, void* in, int bytes) {
  if (rank == 0) {
    MPI_Send(out, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
  }
  MPI_Recv(in, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) {
    MPI_Send(out, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  }
}

static int compare_times(const void* left, const void* right) {
  const double difference = *(const double*)left - *(const double*)right;
  return (difference > 0) - (difference < 0);
}

int main(int argc, char** argv) {
  static double times[most_rounds];
  const long bytes = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
  if (bytes < (long)sizeof(double) || bytes > bytes_in_all_rounds) {
    fprintf(stderr, "usage: mpi-speed ping-pong|allreduce BYTES, from 8 bytes to 256 MiB\n");
    return 2;
  }
  char* const out = malloc(2 * bytes);
  if (out == NULL) {
    return 1;
  }
  char* const in = out + bytes;
  for (long index = 0; index < bytes / (long)sizeof(double); ++index) {
    ((double*)out)[index] = 1;
  }
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  const int is_ping_pong = strcmp(argv[1], "ping-pong") == 0;
  const long rounds =
      bytes_in_all_rounds / bytes < most_rounds ? bytes_in_all_rounds / bytes : most_rounds;
  for (long round = 0; round < rounds; ++round) {
    const double start = MPI_Wtime();
    if (is_ping_pong) {
      ping_pong(rank, out, in, (int)bytes);
    } else {
      MPI_Allreduce(out, in, (int)(bytes / sizeof(double)), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    times[round] = (MPI_Wtime() - start) / (is_ping_pong ? 2 : 1);
  }
  qsort(times, rounds, sizeof times[0], compare_times);
  if (rank == 0) {
    printf("%g\n", 1e6 * times[rounds / 2]);
  }
  MPI_Finalize();
  free(out);
  return 0;
}
