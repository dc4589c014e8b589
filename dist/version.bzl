"""The release. //tests/dist:package_test checks that MODULE.bazel and the header agree."""

VERSION = "1.1.0"

# It changes only when the ABI breaks.
SONAME_VERSION = VERSION.partition(".")[0]
