import hypothesis
import pytest

import zgrad
from zgrad.backends import simd

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded_and_restored():
    zgrad.manual_seed(0)
    isa, threads = simd.get_isa(), zgrad.get_num_threads()
    yield
    simd.set_isa(isa)
    zgrad.set_num_threads(threads)


@pytest.fixture(params=simd.available_isas())
def isa(request):
    simd.set_isa(request.param)
    return request.param
