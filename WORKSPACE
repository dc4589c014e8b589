workspace(name = "nibkern")

load("//third_party:deps.bzl", "nibkern_dependencies")

nibkern_dependencies()
