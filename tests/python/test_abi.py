"""Compiles what the package believes about the ABI against the headers."""

import ctypes
import os
import re
import subprocess
import typing
from pathlib import Path

import pytest

import nibkern as nk
from nibkern import _abi, _abi_io, _dlpack, _formats, _prototypes

pytestmark = pytest.mark.headers

CPP = Path(__file__).resolve().parents[2] / "cpp"

PRELUDE = """
#include <dlpack/dlpack.h>
#include <nibkern.h>
#include <nibkern/io/model.h>
#include <cstddef>
#include <string_view>
#include <type_traits>

// A type as ctypes can say it: no const, enums as integers, callbacks as addresses.
template <class T, class = void> struct Plain { using type = T; };
template <class T> using plain = typename Plain<std::remove_const_t<T>>::type;
template <class T> struct Plain<T, std::enable_if_t<std::is_enum_v<T>>> {
  using type = std::make_unsigned_t<T>;
};
template <class T> struct Plain<T *> { using type = plain<T> *; };
template <class R, class... A> struct Plain<R (*)(A...)> { using type = void *; };
template <class R, class... A> struct Plain<R(A...)> { using type = plain<R>(plain<A>...); };
constexpr float nf4[] = NBK_NF4_LEVELS;
"""

SCALARS = {
    None: "void",
    ctypes.c_void_p: "void *",
    ctypes.c_char_p: "char *",
    ctypes.c_float: "float",
    ctypes.c_double: "double",
    **{
        getattr(ctypes, f"c_{name}"): f"{name}_t"
        for name in ("int32", "int64", "uint8", "uint16", "uint32", "uint64")
    },
}


def spell(ctype):
    if ctype in SCALARS:
        return SCALARS[ctype]
    if issubclass(ctype, ctypes.Array):
        return f"{spell(ctype._type_)}[{ctype._length_}]"
    return ctype.__name__ if issubclass(ctype, ctypes.Structure) else f"{spell(ctype._type_)} *"


def has_type(expression, spelling):
    return f"std::is_same_v<plain<decltype({expression})>, {spelling}>"


def struct_claims():
    for name, struct in (vars(_abi) | vars(_abi_io) | vars(_dlpack)).items():
        if hasattr(struct, "_fields_"):
            yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
            for field, ctype in struct._fields_:
                yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
                yield has_type(f"{name}::{field}", spell(ctype))


def prototype_claims():
    for name, (result, *parameters) in (_prototypes.PROTOTYPES | _abi_io.PROTOTYPES).items():
        yield has_type(name, f"{spell(result)}({', '.join(map(spell, parameters))})")


def constant_claims():
    for name, value in (vars(_abi) | vars(_abi_io) | vars(_dlpack)).items():
        if name.startswith(("NBK_", "DLPACK_", "kDL")):
            yield f"{name} == {value}"
    enums = _abi.ENUMS | {
        "NBK": nk.Status.__members__,
        "NBK_FAULT": nk.Fault.__members__,
    }
    for prefix, members in enums.items():
        for name, value in members.items():
            yield f"{prefix}_{name.upper()} == {int(value)}"
    for name, number in _formats.IDS.items():
        yield f'std::string_view(nbk_dtype_name({number})) == "{name}"'
        yield f"nbk_dtype_bits({number}) == {_formats.BITS[name]}"
    yield f"NBK_DTYPE_END == {len(_formats.IDS) + 1}"
    yield f"std::extent_v<decltype(nf4)> == {len(nk.NF4_LEVELS)}"
    yield from (f"nf4[{i}] == {level!r}" for i, level in enumerate(nk.NF4_LEVELS))
    for part, number in zip(("MAJOR", "MINOR", "PATCH"), nk.__version__.split("."), strict=True):
        yield f"NBK_VERSION_{part} == {number}"


def compile_errors(folder, claims):
    (folder / "nibkern").symlink_to(CPP)
    includes = [folder, CPP, *filter(None, [os.environ.get("NIBKERN_CI_DLPACK")])]
    source = PRELUDE + "".join(f'static_assert({c}, R"({c})");\n' for c in claims)
    command = ["g++", "-std=c++17", "-fsyntax-only", *(f"-I{i}" for i in includes), "-xc++", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    errors = re.findall(r"error: .*", result.stderr)
    assert bool(errors) == bool(result.returncode), result.stderr
    return errors


@pytest.mark.parametrize("claims", [struct_claims, prototype_claims, constant_claims])
def test_the_mirror_matches_the_headers(tmp_path, claims):
    listed = list(claims())
    assert len(listed) > 30
    assert compile_errors(tmp_path, listed) == []


def test_the_probe_rejects_wrong_claims(tmp_path):
    wrong = [
        has_type("nbk_view::rank", "uint32_t"),
        has_type("nbk_fill_constant", "int32_t(nbk_exec *, nbk_view *, float)"),
        has_type("nbk_weight_init", "int32_t(nbk_weight *, nbk_quantized *)"),
    ]
    assert len(compile_errors(tmp_path, wrong)) == len(wrong)


def public_headers():
    headers, waiting = {}, ["nibkern.h", "io/model.h", "types/scalar.h"]
    while waiting:
        if (path := waiting.pop()) not in headers:
            headers[path] = (CPP / path).read_text()
            # The formats have claims of their own, and their traits are not mirrored.
            waiting += re.findall(r"#include <nibkern/(?!types/)(.+)>", headers[path])
    return headers


def test_every_op_has_a_function():
    kernels = "".join(text for path, text in public_headers().items() if "kernels/" in path)
    ops = set(re.findall(r"NBK_API \w+ nbk_(\w+)\(", kernels))
    assert ops - set(nk.__all__) == {
        "weight_init",
        "weight_init_quantized",
        "matmul_quantized",
        "rms_norm_quantized",
        "gate_quantized",
        "stack_init",
        "weight_get_label",
        "weight_packed_label",
        "weight_attach",
        "stack_get_label",
        "stack_attach",
    }


def test_no_flag_or_enum_member_is_left_out():
    declared = set(re.findall(r"\b(NBK_\w+) = \d", "".join(public_headers().values())))
    mirrored = {claim.split()[0] for claim in constant_claims()}
    helpers_of_c = {"NBK_QUANTIZED_PARTS"}
    assert len(declared) > 30 and declared - mirrored - helpers_of_c == set()


def test_the_annotations_list_what_is_accepted():
    literals = nk.Overflow, nk.Rounding, nk.ScaleRule, nk.Activation, nk.StackPart, nk.RouteScore
    for literal, names in zip(
        [*literals, nk.Dtype], [*_abi.ENUMS.values(), _formats.IDS], strict=True
    ):
        assert typing.get_args(literal) == tuple(names)
