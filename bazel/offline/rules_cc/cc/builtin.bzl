"""Bazel 7's own symbols, which defs.bzl cannot name while it redefines them."""

# buildifier: disable=native-cc-common
# buildifier: disable=native-cc-info
builtin = struct(common = cc_common, info = CcInfo, rules = native)
