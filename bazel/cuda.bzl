"""Compiles .cu files with the local toolkit's nvcc. Consumers may load cuda_library too."""

load("@nibkern_cuda//:defs.bzl", "CUDA_FOUND", "CUDA_VERSION", "HOST_COMPILER", "NVCC")
load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load(":flags.bzl", "CudaArchsInfo", "FlagInfo", "has_code_for")

def _selected_archs(ctx):
    """The build's architectures, or those of the target's own that the build covers."""
    built = ctx.attr._archs[CudaArchsInfo]
    if not ctx.attr.archs:
        return built
    return CudaArchsInfo(machine = [a for a in ctx.attr.archs if has_code_for(built, a)], ptx = [])

def _compile(ctx, source, archs, toolchain, context):
    path = source.owner.name if source.is_source else source.basename
    output = ctx.actions.declare_file("_objs/%s/%s.pic.o" % (ctx.label.name, path))
    unused = ctx.actions.declare_file("_objs/%s/%s.unused" % (ctx.label.name, path))
    headers = ctx.actions.args().add_all(context.headers)
    headers.set_param_file_format("multiline").use_param_file("%s", use_always = True)
    args = ctx.actions.args()
    args.add_all(["-c", source, "-o", output, "-O3", "-std=c++17"])
    args.add("-ccbin", HOST_COMPILER)
    visibility = "hidden" if ctx.attr.hidden else "default"
    args.add("-Xcompiler=-fPIC,-fvisibility=%s,-Wall,-Wextra,-Wno-unknown-pragmas" % visibility)
    if ctx.attr._werror[FlagInfo].value:
        args.add("-Werror=all-warnings")

    # CUDA 12.1 calls a variable unused if a template reads it only in a braced list.
    if CUDA_VERSION < (13, 0):
        args.add("-diag-suppress=177,550")

    # Other versions allocate registers differently, and nobody has tuned for them.
    checks_spills = ctx.attr.forbid_spills and ctx.attr._werror[FlagInfo].value and CUDA_VERSION == (13, 0)
    allowances = ctx.files.spill_allowances
    spills = (allowances[0].path if allowances else "/dev/null") if checks_spills else ""
    if has_code_for(ctx.attr._archs[CudaArchsInfo], "90a"):
        args.add("-DNBK_WITH_SM90A")

    # Every driver that runs CUDA 13 can unpack the denser mode. CUDA 12 by default packs only PTX.
    args.add("--compress-mode=size" if CUDA_VERSION >= (13, 0) else "-Xfatbin=-compress-all")
    args.add_all(["-gencode=arch=compute_{0},code=sm_{0}".format(a) for a in archs.machine])
    args.add_all(["-gencode=arch=compute_{0},code=compute_{0}".format(a) for a in archs.ptx])
    args.add_all(context.defines, format_each = "-D%s")
    args.add_all(context.includes, format_each = "-I%s")
    args.add_all(context.quote_includes, format_each = "-I%s")
    args.add_all(context.system_includes, before_each = "-isystem")

    # With --features=external_include_paths, another repository's folders are listed only here.
    args.add_all(context.external_includes, before_each = "-isystem")
    args.add_all(ctx.attr.copts)
    ctx.actions.run(
        executable = ctx.file._wrapper,
        arguments = [headers, unused.path, spills, NVCC, args],
        inputs = depset([source, ctx.file._report] + allowances, transitive = [context.headers, toolchain.all_files]),
        outputs = [output, unused],
        unused_inputs_list = unused,
        env = {"PATH": "/usr/bin:/bin"},
        mnemonic = "Nvcc",
        progress_message = "Compiling " + source.short_path,
    )
    return output

def _cuda_library_impl(ctx):
    if not CUDA_FOUND:
        fail("no CUDA toolkit was found: set CUDA_PATH, or build with --@nibkern//:cuda=false")
    toolchain = find_cc_toolchain(ctx)
    own = cc_common.create_compilation_context(
        headers = depset(ctx.files.hdrs),
        quote_includes = depset([ctx.label.workspace_root or "."]),
    )
    merged = cc_common.merge_cc_infos(
        direct_cc_infos = [CcInfo(compilation_context = own)],
        cc_infos = [dep[CcInfo] for dep in ctx.attr.deps + [ctx.attr._runtime]],
    )
    archs = _selected_archs(ctx)
    objects = depset([
        _compile(ctx, source, archs, toolchain, merged.compilation_context)
        for source in ctx.files.srcs
        if archs.machine or archs.ptx
    ] + ctx.files.parts)
    linking, _ = cc_common.create_linking_context_from_compilation_outputs(
        actions = ctx.actions,
        name = ctx.label.name,
        feature_configuration = cc_common.configure_features(
            ctx = ctx,
            cc_toolchain = toolchain,
            requested_features = ctx.features,
            unsupported_features = ctx.disabled_features,
        ),
        cc_toolchain = toolchain,
        compilation_outputs = cc_common.create_compilation_outputs(
            objects = objects,
            pic_objects = objects,
        ),
        linking_contexts = [merged.linking_context],
        disallow_dynamic_library = True,
        alwayslink = ctx.attr.alwayslink,
    )
    return [
        DefaultInfo(files = objects),
        CcInfo(compilation_context = merged.compilation_context, linking_context = linking),
    ]

cuda_library = rule(
    _cuda_library_impl,
    doc = "A C++ library of .cu files, for the architectures of //:cuda_archs.",
    attrs = {
        "alwayslink": attr.bool(),
        "archs": attr.string_list(
            doc = "Compiles for these alone, such as 90a, with no PTX. Each needs its number in " +
                  "//:cuda_archs; with none there, the library is empty.",
        ),
        "copts": attr.string_list(doc = "More options for nvcc."),
        "deps": attr.label_list(providers = [CcInfo]),
        "forbid_spills": attr.bool(doc = "With //:werror and CUDA 13.0, fails if a kernel spills on sm_90."),
        "hdrs": attr.label_list(allow_files = [".h", ".cuh"]),
        "hidden": attr.bool(doc = "Hides the symbols, so that no shared library can call them."),
        "parts": attr.label_list(
            doc = "Libraries whose objects join this one's archive, so that they may call each other.",
        ),
        "spill_allowances": attr.label_list(allow_files = True, doc = "At most one list of exceptions to that."),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_archs": attr.label(default = "//:cuda_archs"),
        "_report": attr.label(default = ":nvcc_report.awk", allow_single_file = True),
        "_runtime": attr.label(default = "@nibkern_cuda//:runtime"),
        "_werror": attr.label(default = "//:werror"),
        "_wrapper": attr.label(default = ":nvcc.sh", allow_single_file = True),
    },
    fragments = ["cpp"],
    provides = [CcInfo],
    toolchains = use_cc_toolchain(),
)
