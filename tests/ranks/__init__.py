"""Checks that every rank of a job runs together. test_ranks.py launches them."""

from ranks import collectives, data_parallel, gradients, model_parallel, sharding

CHECKS = {
    name.removeprefix("check_"): function
    for module in (collectives, gradients, data_parallel, sharding, model_parallel)
    for name, function in vars(module).items()
    if name.startswith("check_")
}
