"""Stands in for rules_cc with the rules built into Bazel 7."""

load(":builtin.bzl", "builtin")

CcInfo = builtin.info
cc_common = builtin.common

cc_binary = builtin.rules.cc_binary
cc_import = builtin.rules.cc_import
cc_library = builtin.rules.cc_library
cc_test = builtin.rules.cc_test
cc_toolchain = builtin.rules.cc_toolchain
cc_toolchain_suite = builtin.rules.cc_toolchain_suite
