! A Fortran ring through mpi_f08, in which rank 1 pauses four times as long as the others.
program wave
  use mpi_f08
  use iso_c_binding, only: c_int
  implicit none
  interface
    subroutine usleep(microseconds) bind(c)
      import :: c_int
      integer(c_int), value :: microseconds
    end subroutine
  end interface
  integer :: rank, ranks, step
  real(8) :: edge(16), ghost(16), energy(1)
  type(MPI_Request) :: requests(2)

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  edge = rank
  do step = 1, 20
    call usleep(merge(24000, 6000, rank == 1))
    call MPI_Irecv(ghost, 16, MPI_REAL8, modulo(rank - 1, ranks), 0, MPI_COMM_WORLD, requests(1))
    call MPI_Isend(edge, 16, MPI_REAL8, modulo(rank + 1, ranks), 0, MPI_COMM_WORLD, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call MPI_Allreduce(ghost, energy, 1, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD)
  end do
  call MPI_Finalize()
end program
