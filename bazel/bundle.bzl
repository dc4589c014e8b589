"""Packs programs for a machine that has a GPU and no Bazel."""

load(":defs.bzl", "if_nccl")

def _locations(files):
    return "".join([" $(locations %s)" % file for file in files])

def gpu_bundle(name, files, nccl_files, runner):
    """Makes <name>.tar.gz, in which `runner` is ./run. A build with NCCL adds `nccl_files`."""
    script = "//bazel:make_bundle.sh"
    native.genrule(
        name = name,
        testonly = True,
        srcs = files + [runner] + if_nccl(nccl_files),
        outs = [name + ".tar.gz"],
        cmd = "$(location %s) $@ $(location %s)" % (script, runner) +
              _locations(files) + if_nccl(_locations(nccl_files), ""),
        tags = ["manual"],
        tools = [script],
    )
