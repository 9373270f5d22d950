"""Takes five steps, each with a sum over all ranks."""

from mpi4py import MPI

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def step(number):
    return MPI.COMM_WORLD.allreduce(number)


mark("fault")
total = sum(map(step, range(5)))
if MPI.COMM_WORLD.rank == 0:
    print(f"total {total}\n", end="")
