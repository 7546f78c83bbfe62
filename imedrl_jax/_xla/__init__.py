"""Every work-around for XLA, and array operations in the forms that it compiles best.

On a CPU a run is compiled as one function (`programs.for_cpu`). There, ordinary indexing pays for
bounds logic, float reductions stay scalar, and large reductions become library calls that cannot
be part of the function. These modules avoid all three.
"""
