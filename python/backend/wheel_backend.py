"""Builds nibkern's wheel and source archive (PEP 517), with the standard library and Bazel.

Config settings:
    library      A libnibkern.so.1 that is already built. Without it, ./bazelw builds one. The
                 checkpoint reader, libnibkern_io.so.1, is taken from beside it, if it is there.
    bazel-flags  Options for that build, such as "--config=cpu" or "--cuda_archs=90".
"""

import base64
import hashlib
import io
import os
import platform
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "python/nibkern"
LIBRARY, READER = "libnibkern.so.1", "libnibkern_io.so.1"
VERSION = re.findall(r'^__version__ = "(.+)"', (PACKAGE / "__init__.py").read_text(), re.M)[0]
METADATA = f"""\
Metadata-Version: 2.2
Name: nibkern
Version: {VERSION}
Summary: Quantized matmul, KV cache and attention kernels for any DLPack tensor
Requires-Python: >=3.10
Classifier: Typing :: Typed
"""
ENTRY_POINTS = "[vllm.general_plugins]\nnibkern = nibkern.vllm:register\n"

Settings = dict[str, str | list[str]] | None


def read_settings(given: Settings) -> dict[str, str]:
    settings = {k: v if isinstance(v, str) else " ".join(v) for k, v in (given or {}).items()}
    if unknown := settings.keys() - {"library", "bazel-flags"}:
        raise SystemExit(f"unknown settings {sorted(unknown)}; use library or bazel-flags")
    if len(settings) > 1:
        raise SystemExit("bazel-flags has no effect on a library that is already built")
    return settings


def read_libraries(library: Path) -> dict[str, bytes]:
    """The files for the package. The reader looks for Jansson beside itself."""
    files, reader = {LIBRARY: library.read_bytes()}, library.with_name(READER)
    if not reader.exists():
        print(f"warning: there is no {reader}, so nibkern.Model will not work", file=sys.stderr)
        return files
    files[READER] = reader.read_bytes()
    listing = subprocess.check_output(["ldd", reader], text=True)
    for name, path in re.findall(r"(libjansson\S+) => (/.*) \(0x", listing):
        files[name] = Path(path).read_bytes()
        notices = [*Path("/usr/share").glob("doc/libjansson*/copyright")]
        notices += Path("/usr/share").glob("licenses/jansson/LICENSE")
        if notices:
            files["libjansson.LICENSE"] = min(notices).read_bytes()
    return files


def has_jansson() -> bool:
    headers = (Path(prefix, "include/jansson.h") for prefix in ("/usr/local", "/usr"))
    return bool(os.environ.get("JANSSON_PATH")) or any(header.exists() for header in headers)


def build_libraries(flags: list[str]) -> dict[str, bytes]:
    # bazelw installs these unless it is told where they are, and the core needs none of them.
    unused = dict.fromkeys(("CRITERION_PATH", "JANSSON_PATH", "DLPACK_PATH"), "/usr")
    targets = ["//dist:libnibkern"]
    if has_jansson():
        del unused["JANSSON_PATH"]
        targets.append("//dist:libnibkern_io")
    # pip deletes its copy of the source, so neither a server nor its outputs may outlive this.
    with tempfile.TemporaryDirectory() as scratch:
        bazel = [str(ROOT / "bazelw"), "--batch", f"--output_base={scratch}/base"]
        options = [f"--symlink_prefix={scratch}/", "--//:werror=false", *flags]
        command = [*bazel, "build", *options, *targets]
        if subprocess.run(command, cwd=ROOT, env=unused | dict(os.environ)).returncode:
            raise SystemExit(f"{shlex.join(command)} failed")
        return read_libraries(Path(scratch, "bin/dist", LIBRARY))


def dynamic_listing(library: bytes) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(library)
        file.flush()
        command = ["readelf", "--dynamic", "--version-info", "--wide", file.name]
        return subprocess.check_output(command, text=True, env={**os.environ, "LC_ALL": "C"})


def platform_tag(files: dict[str, bytes]) -> str:
    """manylinux, for the newest glibc that the libraries ask for, if they need nothing else."""
    listing = "".join(dynamic_listing(data) for name, data in files.items() if ".so." in name)
    needed = set(re.findall(r"\(NEEDED\).*\[(.+)\]", listing)) - files.keys()
    minors = [int(minor) for minor in re.findall(r"Name: GLIBC_2\.(\d+)", listing)]
    if "GLIBC_ABI_DT_RELR" in listing:
        minors.append(36)
    basic = all(re.match(r"ld-linux|lib(c|m|dl|rt|pthread|gcc_s)\.so", name) for name in needed)
    # Every manylinux has the libgcc of GCC 4.
    if minors and basic and all(int(major) <= 4 for major in re.findall(r" GCC_(\d+)", listing)):
        return f"manylinux_2_{max(17, *minors)}_{platform.machine()}"
    return f"linux_{platform.machine()}"


def record_line(path: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(data)}\n"


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    settings = read_settings(config_settings)
    if "library" in settings:
        libraries = read_libraries(Path(settings["library"]))
    else:
        libraries = build_libraries(shlex.split(settings.get("bazel-flags", "")))
    tag, info = f"py3-none-{platform_tag(libraries)}", f"nibkern-{VERSION}.dist-info"
    sources = [*sorted(PACKAGE.rglob("*.py")), PACKAGE / "py.typed"]
    files = {f"nibkern/{path.relative_to(PACKAGE)}": path.read_bytes() for path in sources}
    files |= {f"nibkern/{name}": data for name, data in libraries.items()}
    files[f"{info}/METADATA"] = METADATA.encode()
    files[f"{info}/entry_points.txt"] = ENTRY_POINTS.encode()
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: nibkern\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    record = "".join(record_line(path, data) for path, data in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    name = f"nibkern-{VERSION}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path)  # Its date is fixed, so equal inputs give equal wheels.
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return name


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    folder = f"nibkern-{VERSION}"
    with tarfile.open(Path(sdist_directory, f"{folder}.tar.gz"), "w:gz") as archive:
        for path in tracked.split("\0")[:-1]:
            archive.add(ROOT / path, f"{folder}/{path}")
        entry = tarfile.TarInfo(f"{folder}/PKG-INFO")
        entry.size = len(METADATA.encode())
        archive.addfile(entry, io.BytesIO(METADATA.encode()))
    return f"{folder}.tar.gz"


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings = None
) -> str:
    """Without this, pip would compile the library just to learn its name."""
    info = Path(metadata_directory, f"nibkern-{VERSION}.dist-info")
    info.mkdir()
    (info / "METADATA").write_text(METADATA)
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    return info.name
