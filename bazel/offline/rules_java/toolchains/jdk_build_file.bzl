"""Bazel 7 loads this for every WORKSPACE."""

JDK_BUILD_TEMPLATE = ""
