"""Build settings, written here so that consumers need no bazel_skylib."""

FlagInfo = provider("The value of a build setting.", fields = ["value"])

CudaArchsInfo = provider(
    "The GPU code to generate.",
    fields = {
        "machine": "architectures that get machine code, such as 90 or 90a",
        "ptx": "architectures that get PTX, which the driver compiles for newer cards",
    },
)

def _bool_flag_impl(ctx):
    return [FlagInfo(value = ctx.build_setting_value)]

bool_flag = rule(_bool_flag_impl, build_setting = config.bool(flag = True))

def _number(arch):
    digits = arch.rstrip("af")
    if not digits.isdigit() or int(digits) < 80:
        fail("cuda_archs: %r is not sm_80 or later; write for example 80,90 or compute_80" % arch)
    return int(digits)

def has_code_for(archs, arch):
    """Whether a build has machine code for the cards of an architecture, such as 90a's."""
    return _number(arch) in [_number(built) for built in archs.machine]

def _cuda_archs_flag_impl(ctx):
    entries = depset([entry.strip() for entry in ctx.build_setting_value]).to_list()
    if not entries:
        fail("cuda_archs is empty; write for example 80,90, or build with --@nibkern//:cuda=false")
    ptx = [e.removeprefix("compute_") for e in entries if e.startswith("compute_")]
    machine = [e.removeprefix("sm_") for e in entries if not e.startswith("compute_")]
    newest = max([_number(arch) for arch in machine + ptx])
    ptx = ptx or [str(newest)]
    names = ["sm_" + arch for arch in machine] + ["compute_" + arch for arch in ptx]
    return [
        CudaArchsInfo(machine = machine, ptx = ptx),
        platform_common.TemplateVariableInfo({"CUDA_ARCHS": ",".join(names)}),
    ]

cuda_archs_flag = rule(_cuda_archs_flag_impl, build_setting = config.string_list(flag = True))
