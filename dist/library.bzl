"""Links a C library and all that it depends on into the two files that get installed."""

load("@rules_cc//cc:defs.bzl", "CcInfo")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load(":version.bzl", "SONAME_VERSION")

InstalledLibraryInfo = provider(
    "A library as it gets installed.",
    fields = {
        "headers": "the headers of the library and its dependencies",
        "link_flags": "what a static link needs besides, such as -lm",
        "objects": "the object files that went into it",
        "shared": "lib<name>.so.<major>",
        "static": "lib<name>.a",
    },
)

def _link_inputs(library):
    objects, archives, flags = [], [], []
    for linker_input in library.linking_context.linker_inputs.to_list():
        # The few parts of the C++ runtime that nvcc's stubs need are sealed in.
        flags += [flag for flag in linker_input.user_link_flags if flag != "-lstdc++"]
        for part in linker_input.libraries:
            if part.pic_objects:
                objects += part.pic_objects
            elif part.static_library:
                archives.append(part.static_library)
    return struct(archives = archives, flags = flags, objects = objects)

def _seal(ctx, toolchain, inputs, core):
    sealed = ctx.actions.declare_file("_objs/%s/%s.o" % (ctx.label.name, ctx.label.name))
    static = ctx.actions.declare_file(ctx.label.name + ".a")
    borrowed = core.objects if core else []
    args = ctx.actions.args()
    args.add_all([sealed, static])
    args.add_joined([o for o in inputs.objects if o not in borrowed], join_with = " ")
    args.add_joined(borrowed, join_with = " ", omit_if_empty = False)
    args.add_all(inputs.archives)
    ctx.actions.run(
        executable = ctx.file._seal,
        arguments = [args],
        inputs = depset(inputs.objects + borrowed + inputs.archives, transitive = [toolchain.all_files]),
        outputs = [sealed, static],
        env = {
            "AR": toolchain.ar_executable,
            "CC": toolchain.compiler_executable,
            "NM": toolchain.nm_executable,
            "OBJCOPY": toolchain.objcopy_executable,
            "PATH": "/usr/bin:/bin",
        },
        mnemonic = "Seal",
    )
    return sealed, static

def _link_shared(ctx, toolchain, sealed, flags, core):
    shared = ctx.actions.declare_file("%s.so.%s" % (ctx.label.name, SONAME_VERSION))
    needed = [core.shared] if core else []
    args = ctx.actions.args()
    args.add_all(["-shared", "-o", shared, "-Wl,-soname," + shared.basename, sealed])
    args.add("-Wl,--as-needed,--build-id,--gc-sections,--no-undefined,-z,relro,-z,now,-z,noexecstack")
    if core:
        args.add("-Wl,-rpath,$ORIGIN")
    args.add_all(needed + flags + ctx.fragments.cpp.linkopts)
    ctx.actions.run(
        executable = toolchain.compiler_executable,
        arguments = [args],
        inputs = depset([sealed] + needed, transitive = [toolchain.all_files]),
        outputs = [shared],
        env = {"PATH": "/usr/bin:/bin"},
        mnemonic = "LinkShared",
    )
    return shared

def _installed_library_impl(ctx):
    toolchain = find_cc_toolchain(ctx)
    library = ctx.attr.library[CcInfo]
    core = ctx.attr.core[InstalledLibraryInfo] if ctx.attr.core else None
    inputs = _link_inputs(library)
    sealed, static = _seal(ctx, toolchain, inputs, core)
    shared = _link_shared(ctx, toolchain, sealed, inputs.flags, core)
    return [
        DefaultInfo(files = depset([shared])),
        InstalledLibraryInfo(
            headers = library.compilation_context.headers,
            link_flags = inputs.flags,
            objects = inputs.objects,
            shared = shared,
            static = static,
        ),
    ]

installed_library = rule(
    _installed_library_impl,
    doc = "Builds <name>.so.<major>, which exports the NBK_API functions and nothing else.",
    attrs = {
        "core": attr.label(
            doc = "For an optional library, the core that it calls instead of containing.",
            providers = [InstalledLibraryInfo],
        ),
        "library": attr.label(mandatory = True, providers = [CcInfo]),
        "_seal": attr.label(default = ":seal.sh", allow_single_file = True),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)
