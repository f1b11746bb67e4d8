"""`mpiexec -n 3 python -m ranks [CHECK ...]`, with the tests' folder on the path."""

import sys
import warnings
from datetime import timedelta

import zgrad
from ranks import CHECKS
from zgrad import distributed as dist

dist.init_process_group(timeout=timedelta(seconds=60))
warnings.simplefilter("error")
for name in sys.argv[1:] or CHECKS:
    zgrad.manual_seed(0)
    CHECKS[name](dist.get_rank(), dist.get_world_size())
    dist.barrier()
    if dist.get_rank() == 0:
        print("passed", name, flush=True)
dist.destroy_process_group()
