! NVTX ranges for any Fortran compiler. Link with nvtx_calls.c.
module nvtx
    use iso_c_binding, only: c_char, c_null_char
    implicit none
    private
    public :: nvtxStartRange, nvtxEndRange

    interface
        subroutine push_range(name) bind(c, name="push_range")
            import :: c_char
            character(kind=c_char), intent(in) :: name(*)
        end subroutine

        subroutine nvtxEndRange() bind(c, name="pop_range")
        end subroutine
    end interface

contains

    subroutine nvtxStartRange(name)
        character(*), intent(in) :: name
        call push_range(trim(name) // c_null_char)
    end subroutine
end module
