"""The test targets of a family of ops, from the files in its folder."""

load("//tests:defs.bzl", "cpu_test", "test_cases")

def kernel_tests(name, deps = [], data = [], device_cases = []):
    """Makes a CPU test for each folder, and the library gpu_cases for //tests:gpu_test.

    The *_test.c files of cast/ are the test cast_test, and those at the top are <name>_test. Files
    named *large_test.c take gigabytes, so they are cast_large_test, which runs one case at a time.
    All other C files are helpers, which every test of the family can use.

    Tests in a folder named cpu or host call private host code, and are left out of gpu_cases.
    Those in a folder named device need CUDA, and have targets of their own.

    Args:
      name: the family, and its folder.
      deps: what the helpers and tests need besides //tests/support.
      data: the files that they read.
      device_cases: the targets of the tests that need CUDA.
    """
    device = ["**/device/**"]
    test_cases(
        name = "helpers",
        srcs = native.glob(["**/*.c"], exclude = device + ["**/*_test.c"], allow_empty = True),
        hdrs = native.glob(["**/*.h"], exclude = device, allow_empty = True),
        data = data,
        deps = deps,
    )
    tests = {}
    for path in native.glob(["**/*_test.c"], exclude = device):
        folder = ([name] + path.split("/"))[-2]
        tests.setdefault((folder, path.endswith("large_test.c")), []).append(path)

    gpu_cases = []
    for (folder, is_large), srcs in tests.items():
        test = folder + ("_large_test" if is_large else "_test")
        cpu_test(
            name = test,
            size = "medium",
            srcs = srcs,
            args = ["--jobs=1"] if is_large else [],
            tags = ["large"] if is_large else [],
            deps = [":helpers"],
        )
        if folder not in ["cpu", "host"]:
            gpu_cases.append(test + "_cases")
    test_cases(name = "gpu_cases", deps = gpu_cases + device_cases)
