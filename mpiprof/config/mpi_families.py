"""The families of MPI, apart from site.py so that --help need not import that."""

MPI_FAMILIES = ("openmpi", "mpich")
