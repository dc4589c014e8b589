"""Bad indices and logits are loud with no set-up."""

import subprocess
import sys

import pytest
import torch

import nibkern as nk
from producer import Foreign
from support import halves, ints, nans, refused

gpu = pytest.mark.gpu


def embed_bad_id():
    nk.embed(out := torch.zeros(2, 16), nk.Weight(halves(10, 16)), ints(7, 10))
    return out


def test_a_bad_id_raises_once(device):
    with refused("ids[1] is 10" if device == "cpu" else "a token id"):
        embed_bad_id()
        nk.synchronize(device)
    nk.synchronize(device)
    nk.check_faults(device)


@pytest.mark.parametrize("row", [[0, torch.nan], [-torch.inf, -torch.inf]])
def test_bad_logits(device, row):
    logits, one = torch.tensor([row]), ints(1)
    for op, more in (nk.argmax, ()), (nk.sample, (one, one)):
        with refused("NaN" if row[0] == 0 else "nothing above -infinity"):
            op(ints(-1), logits, *more)
            nk.synchronize(device)
        op(out := ints(-1), logits, *more, device_status=(status := ints(0)))
        nk.synchronize(device)
        assert out.item() == 0 and status.item() == nk.Fault.LOGITS


@gpu
def test_a_later_call_raises_before_it_writes():
    with torch.device("cuda:0"):
        out = embed_bad_id()
        assert not out[0].isnan().any() and out[1].isnan().all()
        with refused("a token id"):
            nk.fill_constant(later := nans(1), 2)
        assert later.isnan().all()
        nk.fill_constant(later, 2)
        assert later.item() == 2


@gpu
def test_synchronize_waits_for_the_current_stream():
    with torch.device("cuda:0"), torch.cuda.stream(torch.cuda.Stream()):
        logits, out = nans(1, 2), ints(0)
        nk.warm_up("cuda:0")
        torch.cuda._sleep(100_000_000)
        nk.argmax(out, logits)
        with refused("NaN"):
            nk.synchronize("cuda:0")


@gpu
def test_a_last_fault_is_printed_at_exit():
    program = """
import torch, nibkern
torch.set_default_device("cuda:0")
nibkern.argmax(out := torch.zeros(1, dtype=torch.int32), torch.full((1, 2), torch.nan))
out.item()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "a logit that is NaN" in result.stderr


@gpu
def test_managed_memory_is_on_the_gpu_that_it_was_allocated_for():
    import cupy

    class Mislabelled(Foreign):
        def __dlpack_device__(self):
            return 13, 99

    with cupy.cuda.Device(last := cupy.cuda.runtime.getDeviceCount() - 1):
        array = cupy.ndarray(4, "f4", cupy.cuda.malloc_managed(16))
        assert array.__dlpack_device__()[0] == 13
        nk.fill_constant(Mislabelled(array), 3)
        assert nk.View(array).device == f"cuda:{last}" and array.tolist() == [3] * 4
