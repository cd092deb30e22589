import os

import pytest

from dpc import RunError
from dpc.api import choose_backend
from dpc.runtime.select import BACKENDS, get_backend

os.environ["DPC_CHECK"] = "1"  # Check the IR after every pass.


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["DPC_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=BACKENDS)
def backend(request):
    """The name of each back end at hand. Only cuda may be absent, unless DPC_REQUIRE_CUDA=1."""
    try:
        return choose_backend(request.param)
    except RunError as error:
        if request.param != "cuda" or os.environ.get("DPC_REQUIRE_CUDA") == "1":
            raise
        pytest.skip(error.problem)


@pytest.fixture
def device(backend):
    device = get_backend(backend)
    with device.active():
        yield device
