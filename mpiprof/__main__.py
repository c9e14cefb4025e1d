from mpiprof.cli import main

main()
