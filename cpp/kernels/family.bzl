"""The targets of a family of ops, from the files in its folder."""

load("//bazel:defs.bzl", "c_library", "cu_library", "if_cuda", "public_c_library")

# GCC vectorises the CPU's loops only at -O3, and only if it may ignore floating-point flags.
CPU_COPTS = ["-O3", "-fno-trapping-math"]

# The folders of main kernels, each with its own architectures, if any.
_VARIANTS = {"decode": [], "direct": [], "tiled": [], "sm90a": ["90a"]}

def _is_public(family, path):
    parts = [family] + path.split("/")
    return parts[-1] == parts[-2] + ".h"

def kernel_family(name, plan_srcs = [], base = None, dependents = []):
    """Makes the public target <name>, which links this family's ops and no others.

    A header named after its folder, such as cast/cast.h, is an op's public contract. All others
    are private to the family and its tests. The .cu files in a folder named decode, direct, tiled or
    sm90a are main kernels, which must not spill, and those in sm90a are compiled for that architecture alone.

    Args:
      name: the family, and its folder.
      plan_srcs: the .c files that the .cu files call.
      base: the family whose private code this one builds on, if any.
      dependents: the families that build on this one.
    """
    headers = native.glob(["**/*.h"])
    public = [path for path in headers if _is_public(name, path)]
    tests = ["//tests:__subpackages__"]

    friends = ["//cpp/kernels/%s:__pkg__" % family for family in dependents] or None

    def of_base(target):
        return ["//cpp/kernels/%s:%s" % (base, target)] if base else []

    c_library(
        name = name,
        visibility = ["//visibility:public"],
        deps = ["//cpp:headers"],
        implementation_deps = [":host", "//cpp/kernels:warm_up"],
    )
    public_c_library(
        name = "headers",
        hdrs = public,
        visibility = ["//cpp/kernels:__pkg__"],
        deps = ["//cpp/kernels/common:headers"],
    )
    c_library(
        name = "host",
        srcs = native.glob(["**/*.c"], exclude = plan_srcs),
        copts = CPU_COPTS,
        visibility = friends,
        deps = [":plan", "//cpp/kernels/common:cpu"] + of_base("host") +
               if_cuda([":cuda"], ["//cpp/kernels:no_cuda"]),
    )
    c_library(
        name = "plan",
        srcs = plan_srcs,
        hdrs = [path for path in headers if path not in public],
        visibility = tests + (friends or []),
        deps = [":headers", "//cpp/kernels/common:host"] + of_base("plan"),
    )
    cu_library(
        name = "device_headers",
        hdrs = native.glob(["**/*.cuh"], allow_empty = True),
        visibility = friends,
        deps = [":plan", "//cpp/kernels/common:device"] + of_base("device_headers"),
    )
    cu_library(
        name = "cuda",
        srcs = native.glob(["**/*.cu"], exclude = [folder + "/*" for folder in _VARIANTS]),
        parts = [":" + folder for folder in _VARIANTS],
        visibility = friends,
        deps = [":device_headers"] + of_base("cuda"),
    )
    for folder, archs in _VARIANTS.items():
        cu_library(
            name = folder,
            srcs = native.glob([folder + "/*.cu"], allow_empty = True),
            archs = archs,
            forbid_spills = True,
            spill_allowances = native.glob([folder + "/spills.txt"], allow_empty = True),
            deps = [":device_headers"],
        )
