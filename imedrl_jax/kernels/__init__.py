"""Array operations in the forms that XLA compiles best inside a long loop.

On a CPU a replication is compiled as one function (`one_function`). There, ordinary indexing
pays for bounds logic, float reductions stay scalar, and large reductions become library calls
that do not compile at all. These modules avoid all three.
"""
