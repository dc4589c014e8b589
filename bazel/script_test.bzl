"""Runs a script as a test. Bazel 9 has no sh_test without rules_shell, which needs a download."""

def _script_test_impl(ctx):
    link = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = link, target_file = ctx.file.src, is_executable = True)
    runfiles = ctx.runfiles(ctx.files.data).merge_all(
        [target[DefaultInfo].default_runfiles for target in ctx.attr.data],
    )
    return [DefaultInfo(executable = link, runfiles = runfiles)]

script_test = rule(
    _script_test_impl,
    attrs = {
        "data": attr.label_list(allow_files = True),
        "src": attr.label(allow_single_file = True, mandatory = True),
    },
    test = True,
)
