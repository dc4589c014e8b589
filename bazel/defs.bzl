"""The project's own C targets: one set of compiler options and one include spelling."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load(":cuda.bzl", "cuda_library")

def if_cuda(with_cuda, without_cuda = []):
    return select({
        Label("//bazel:with_cuda"): with_cuda,
        "//conditions:default": without_cuda,
    })

NEEDS_CUDA = if_cuda([], [Label("//bazel:incompatible")])

def if_nccl(with_nccl, without_nccl = []):
    return select({
        Label("//bazel:with_nccl"): with_nccl,
        "//conditions:default": without_nccl,
    })

NEEDS_NCCL = if_nccl([], [Label("//bazel:incompatible")])

_COMMON = [
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
    "-Wpedantic",
    "-Wshadow",
] + select({
    Label("//bazel:with_werror"): ["-Werror"],
    "//conditions:default": [],
}) + select({
    # Bazel's default mode, and so a consumer's. The codecs fold only when they are optimised.
    Label("//bazel:fastbuild"): ["-O2"],
    "//conditions:default": [],
})

C11 = ["-std=c11", "-Wstrict-prototypes", "-Wmissing-prototypes", "-Wvla"] + _COMMON

CXX17 = ["-std=c++17"] + _COMMON

def c_library(name, copts = [], **kwargs):
    """A static C11 library: its hidden symbols could not cross between shared ones."""
    cc_library(name = name, copts = C11 + copts, linkstatic = True, **kwargs)

def public_c_library(name, **kwargs):
    """A library whose cpp/<layer>/x.h is included as <nibkern/<layer>/x.h>."""
    c_library(
        name = name,
        include_prefix = "nibkern",
        strip_include_prefix = "/cpp",
        **kwargs
    )

def c_binary(name, copts = [], **kwargs):
    cc_binary(name = name, copts = C11 + copts, **kwargs)

def cu_library(name, **kwargs):
    """A CUDA library that builds without CUDA leave out."""
    cuda_library(name = name, hidden = True, target_compatible_with = NEEDS_CUDA, **kwargs)
