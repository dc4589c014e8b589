"""Compiles .cu files with the local toolkit's nvcc. Consumers may load cuda_library too."""

load("@nibkern_cuda//:defs.bzl", "CUDA_FOUND", "CUDA_MAJOR", "HOST_COMPILER", "NVCC")
load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load(":flags.bzl", "CudaArchsInfo", "FlagInfo")

def _compile(ctx, source, toolchain, context):
    path = source.owner.name if source.is_source else source.basename
    output = ctx.actions.declare_file("_objs/%s/%s.pic.o" % (ctx.label.name, path))
    archs = ctx.attr._archs[CudaArchsInfo]
    args = ctx.actions.args()
    args.add_all(["-c", source, "-o", output, "-O3", "-std=c++17"])
    args.add("-ccbin", HOST_COMPILER)
    visibility = "hidden" if ctx.attr.hidden else "default"
    args.add("-Xcompiler=-fPIC,-fvisibility=%s,-Wall,-Wextra,-Wno-unknown-pragmas" % visibility)
    if ctx.attr._werror[FlagInfo].value:
        args.add("-Werror=all-warnings")

    # Every driver that runs CUDA 13 can unpack the denser mode. CUDA 12 by default packs only PTX.
    args.add("--compress-mode=size" if CUDA_MAJOR >= 13 else "-Xfatbin=-compress-all")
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
        executable = NVCC,
        arguments = [args],
        inputs = depset([source], transitive = [context.headers, toolchain.all_files]),
        outputs = [output],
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
    objects = depset([
        _compile(ctx, source, toolchain, merged.compilation_context)
        for source in ctx.files.srcs
    ])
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
        "copts": attr.string_list(doc = "More options for nvcc."),
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = [".h", ".cuh"]),
        "hidden": attr.bool(doc = "Hides the symbols, so that no shared library can call them."),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_archs": attr.label(default = "//:cuda_archs"),
        "_runtime": attr.label(default = "@nibkern_cuda//:runtime"),
        "_werror": attr.label(default = "//:werror"),
    },
    fragments = ["cpp"],
    provides = [CcInfo],
    toolchains = use_cc_toolchain(),
)
