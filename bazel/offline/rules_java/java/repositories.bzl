"""Bazel 7 calls these for every WORKSPACE; nothing here is Java."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
