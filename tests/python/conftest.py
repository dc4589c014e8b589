import logging
import os
import warnings

import pytest
import torch

# JAX would take most of the card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "headers: needs the C headers and a C++ compiler")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        if os.environ.get("NBK_TEST_REQUIRE_GPU") == "1":
            pytest.fail("PyTorch sees no GPU, and NBK_TEST_REQUIRE_GPU is set")
        pytest.skip("PyTorch sees no GPU")
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    """Runs the test on each back end, as the default device of new tensors."""
    with torch.device(request.param):
        yield request.param


@pytest.fixture
def dynamo():
    """Fails on a warning, such as Dynamo's about a builtin or about compiling too often."""
    torch.compiler.reset()
    logger, records = logging.getLogger("torch._dynamo"), []
    logger.addHandler(handler := logging.Handler(logging.WARNING))
    handler.emit = records.append
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield
    logger.removeHandler(handler)
    assert not records
