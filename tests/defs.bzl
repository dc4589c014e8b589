"""Test targets. Cases that go through the harness run on both back ends."""

load("@rules_cc//cc:defs.bzl", "cc_test")
load("//bazel:defs.bzl", "c_library")

def test_cases(name, deps = [], **kwargs):
    """Criterion tests, as a library that //tests:gpu_test can link too."""
    c_library(
        name = name,
        testonly = True,
        # Criterion's macros are not pedantic C11.
        copts = ["-Wno-pedantic", "-Wno-missing-prototypes"],
        visibility = ["//tests:__subpackages__"],
        deps = deps + ["//tests/support"],
        alwayslink = True,
        **kwargs
    )

def cpu_test(name, size = "small", args = [], tags = [], **kwargs):
    """Runs cases on the CPU back end. They are also the library <name>_cases."""
    test_cases(name = name + "_cases", **kwargs)
    cc_test(
        name = name,
        size = size,
        linkstatic = True,
        args = args,
        tags = tags,
        deps = [name + "_cases", "//tests/support:cpu"],
    )
