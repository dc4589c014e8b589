"""Memory that moves, shrinks or is written behind its library's back."""

import copy
import inspect
import pickle

import jax
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import nibkern as nk
from calls import BUILDERS, prepare
from producer import Foreign
from support import nans, refused, values_of

MOVED = "has moved or changed its layout"
every_op = pytest.mark.parametrize("op", BUILDERS)
routes = pytest.mark.parametrize("route", [lambda x: x, nk.View], ids=["own", "view"])


def test_every_op_has_a_call():
    functions = {n: f for n in nk.__all__ if inspect.isfunction(f := getattr(nk, n))}
    ops = {name for name, f in functions.items() if "overlap" in inspect.signature(f).parameters}
    assert ops == {name.partition(":")[0] for name in BUILDERS}


@every_op
def test_every_held_operand_is_checked(device, op):
    for name in prepare(op)[0]:
        tensors, call = prepare(op, nk.View)
        call()
        tensors[name].data = tensors[name].clone()
        with refused(f"{name} {MOVED}"):
            call()


@every_op
def test_every_operand_must_fit_its_storage(device, op):
    for name in prepare(op)[0]:
        tensors, call = prepare(op)
        tensors[name].untyped_storage().resize_(0)
        with refused(f"{name} needs"):
            call()


def product(weight):
    nk.matmul(out := nans(weight.rows), torch.ones(weight.columns).half(), weight)
    return out.unique().tolist()


MOVES = {
    "grown": lambda w: w.resize_(640, 640),
    "cut": lambda w: w.resize_(2, 64),
    "set": lambda w: w.set_(w * 3),
    "emptied": lambda w: w.set_(),
    "data": lambda w: setattr(w, "data", w * 3),
    "retyped": lambda w: setattr(w, "data", w.view(torch.bfloat16)),
    "transposed": lambda w: w.t_(),
    "swapped": lambda w: torch.utils.swap_tensors(w, w * 3),
    "freed": lambda w: w.untyped_storage().resize_(0),
    "shrunk": lambda w: w.untyped_storage().resize_(128),
}
HOLDERS = {
    "tensor": nk.Weight,
    "derived": lambda w: nk.Weight(nk.View(w).slice(0, 0, 32).reshape([64, 32]).permute([1, 0])),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("move", MOVES)
def test_a_weight_notices_each_move(device, move, holder):
    weight = HOLDERS[holder](w := torch.ones(64, 64).half())
    assert product(weight) == [64]
    w.mul_(2)
    assert product(weight) == [128]
    MOVES[move](w)
    with refused("weight.matrix"):
        product(weight)


@pytest.mark.parametrize("route", [lambda w: w, lambda w: w[8:], Foreign, torch.Tensor.numpy])
def test_share_memory(route):
    weight = nk.Weight(route(w := torch.ones(64, 64).half()))
    w.share_memory_()
    with refused("weight.matrix"):
        product(weight)
    assert product(nk.Weight(route(w))) == [64]


def test_module_to(device):
    module = torch.nn.ParameterList([torch.ones(64, 64).half()])
    weight, detached = nk.Weight(module[0]), nk.Weight(module[0].detach())
    module.half().to(device)
    assert product(weight) == [64]
    module.float()
    with refused(f"weight.matrix {MOVED}"):
        product(weight)
    assert product(detached) == [64]


def test_the_end_of_a_strided_tensor_must_fit(device):
    whole = torch.ones(4, 4)
    column, nothing = whole[1:, 2], whole[3:3]
    whole.untyped_storage().resize_(60)
    assert values_of(nk.View(column)).tolist() == [1] * 3
    whole.untyped_storage().resize_(59)
    with refused("x needs 60 bytes of its storage, which has 59"):
        nk.cast(nans(3), column)
    whole.untyped_storage().resize_(0)
    assert nk.View(nothing).shape == (0, 4)


def test_functions_that_are_no_ops_check_too():
    quantized = nk.Quantized(torch.ones(16, 16, dtype=torch.int8), scale := torch.ones(1, 1))
    weight, view = nk.Weight(quantized), nk.View(scale)
    scale.share_memory_()
    for call in [
        lambda: nk.Weight(quantized),
        lambda: nk.matmul_workspace(1, weight),
        lambda: nk.quantize_workspace(quantized),
        lambda: nk.weight_packed_size(quantized, "cpu"),
        lambda: nk.Cache(view),
    ]:
        with refused(MOVED):
            call()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_holders_copy_has_memory_of_its_own(clone):
    tensor = torch.arange(6.0)
    view = clone(nk.View(tensor).reshape([2, 3]).slice(1, 1, 2))
    tensor.zero_()
    assert values_of(view).tolist() == [[1, 2], [4, 5]]


@pytest.mark.parametrize("part", [lambda a: a, lambda a: a[:8:-1]], ids=["whole", "part"])
@pytest.mark.parametrize("rows", [2, 1 << 20])
def test_numpys_resize(part, rows):
    array = np.ones((64, 64), np.float16)
    weight = nk.Weight(held := part(array))
    assert product(weight) == [64]
    address = array.ctypes.data
    array.resize((rows, 64), refcheck=False)
    if held is not array and rows > 64 and array.ctypes.data == address:  # It grew in place.
        assert product(weight) == [64]
    else:
        with refused("weight.matrix"):
            product(weight)


def test_an_array_that_became_read_only_is_only_read():
    view = nk.View(array := np.ones(2))
    array.flags.writeable = False
    assert values_of(view).tolist() == [1, 1]
    with refused("read-only"):
        nk.fill_constant(view, 0)


def test_jaxs_delete_and_donation(device):
    place = jax.devices("cpu" if device == "cpu" else "gpu")[0]
    view = nk.View(array := jax.device_put(np.ones(4, np.float32), place) + 0)
    array.delete()
    with refused("x is a JAX array that was deleted or donated"):
        values_of(view)
    view = nk.View(array := jax.device_put(np.ones(4, np.float32), place) + 0)
    try:
        assert jax.jit(lambda x: x + 1, donate_argnums=0)(array).tolist() == [2] * 4
    except jax.errors.JaxRuntimeError as error:  # On a GPU, JAX refuses to take an exported buffer.
        assert "external reference" in str(error)
    if array.is_deleted():
        with refused("deleted or donated"):
            values_of(view)
    else:
        assert values_of(view).tolist() == [1] * 4


def test_tensors_that_only_stand_for_values(device):
    def read(x):
        return nk.cast(out, x) or x.sum()

    out, x = nans(3), torch.ones(4)
    for call in [
        lambda: torch.vmap(read)(torch.ones(2, 3)),
        lambda: torch.func.grad(read)(x[1:]),
        lambda: torch.func.functionalize(lambda x: read(x[1:]))(x),
        lambda: read(torch._efficientzerotensor(4, device=device)[1:]),
        lambda: read(torch.nn.UninitializedParameter()),
    ]:
        with refused("x is not a strided tensor with memory", nk.Status.UNSUPPORTED):
            call()
    with pytest.raises(TypeError, match="without a mask"):
        read(np.ma.masked_equal([1.0, 2, 3], 2))
    read(x[1:].as_subclass(type("Plain", (torch.Tensor,), {})))
    assert out.tolist() == [1] * 3


@every_op
@routes
def test_the_versions_of_written_tensors_move_and_no_others(device, op, route):
    tensors, call = prepare(op, route)
    before = {name: tensor._version for name, tensor in tensors.items()}
    call()
    assert {name for name in tensors if tensors[name]._version != before[name]} == tensors.written


def test_backward_notices_a_write(device):
    x, saved = torch.ones(2, requires_grad=True), torch.ones(4)
    loss = (x * saved[:2]).sum()
    nk.fill_constant(nk.View(saved).slice(0, 0, 1), 5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_dual_tensor_is_not_written(device):
    with forward_ad.dual_level():
        nk.fill_constant(plain := nans(1), 2)
        with refused("cannot give its tangent"):
            nk.fill_constant(forward_ad.make_dual(plain, torch.ones(1)), 3)
    assert plain.item() == 2


@routes
def test_inference_tensors_are_written(device, route):
    with torch.inference_mode():
        nk.fill_constant(target := route(out := nans(1)), 2)
    assert out.item() == 2
    nk.fill_constant(target, 3)
    assert out.item() == 3
