"""Bazel 7 calls this for every WORKSPACE."""

def local_java_repository(**_kwargs):
    pass
