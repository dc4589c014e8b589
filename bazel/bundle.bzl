"""Packs programs for a machine that has a GPU and no Bazel."""

def gpu_bundle(name, files, runner):
    """Makes <name>.tar.gz, in which `runner` is ./run."""
    script = "//bazel:make_bundle.sh"
    native.genrule(
        name = name,
        testonly = True,
        srcs = files + [runner],
        outs = [name + ".tar.gz"],
        cmd = "$(location %s) $@ $(location %s) %s" %
              (script, runner, " ".join(["$(locations %s)" % file for file in files])),
        tags = ["manual"],
        tools = [script],
    )
