"""What lets the processes of an MPI job share one analysis.

The *leader* runs the pipeline, and the other processes, the *workers*, do its work on chunks. A long column stays with
the workers that made its pieces. In its place the code gets a `SpreadArray`, which reads like an array on any process.

`peers` carries the messages, and `holdings` keeps a process's pieces. `spread_array` reads them from anywhere.
"""
