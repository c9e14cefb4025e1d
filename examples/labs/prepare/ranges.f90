! NVTX ranges in Fortran. Rank 1 takes longer to assemble.
program ranges
    use iso_fortran_env, only: int64, real64
    use mpi_f08
    use nvtx
    implicit none
    integer :: rank, step
    real(real64) :: residual = 0

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    do step = 1, 10
        call nvtxStartRange("assemble")
        call work(merge(0.040, 0.002, rank == 1))
        call nvtxEndRange()
        call MPI_Allreduce(MPI_IN_PLACE, residual, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
    end do
    call MPI_Finalize()

contains

    subroutine work(seconds)
        real, intent(in) :: seconds
        integer(int64) :: start, now, rate
        call system_clock(start, rate)
        do
            call system_clock(now)
            if (now - start >= seconds * rate) exit
        end do
    end subroutine
end program
