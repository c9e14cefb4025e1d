# The job script is left out of this recording. mpiprof knows a run folder by this file and the manifest.
