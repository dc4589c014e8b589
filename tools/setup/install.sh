# shellcheck shell=bash
# Helpers that install tools, for bazelw and .ci/run to source. Each says what it installs.

cache=${NIBKERN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nibkern}

say() { printf 'nibkern: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

apt_install() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  have apt-get || die "install the equivalents of these Debian packages, then run again: $*"
  if [[ $(id -u) != 0 ]]; then
    have sudo || die "run this as root, then run again: apt-get install $*"
    as_root=(sudo "${as_root[@]}")
  fi
  say "installing with apt-get: $*"
  # One broken source fails the update, though the packages may come from another.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" apt-get install -qq -y --no-install-recommends "$@" >&2 ||
    die "apt-get could not install: $*"
}

# Runs a command under a lock, so that two shells do not install into one folder.
locked() {
  mkdir -p "$cache" || die "cannot create $cache; set NIBKERN_CACHE to a writable folder"
  (flock 9 && "$@") 9>"$cache/lock"
}

# conda_install PREFIX PACKAGE...: fails if there is no conda client or none succeeds.
conda_install() {
  local prefix=$1 client
  shift
  [[ -f $prefix/.complete && $(<"$prefix/.complete") == "$*" ]] && return
  for client in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    have "$client" || continue
    say "installing $* from conda-forge into $prefix with $client"
    rm -rf "$prefix"
    if "$client" create --quiet --yes --prefix "$prefix" --override-channels \
      --channel conda-forge "$@" >&2; then
      echo "$*" >"$prefix/.complete"
      return
    fi
  done
  return 1
}

fetch() {
  have curl || apt_install curl ca-certificates
  curl --fail --location --silent --show-error --connect-timeout 20 --retry 2 "$@"
}

# download URL FILE SHA256: FILE appears only when it is whole and has that checksum.
download() {
  local url=$1 file=$2 checksum=$3
  say "downloading $url to $file"
  mkdir -p "$(dirname "$file")"
  fetch --output "$file.part" "$url" || die "cannot download $url"
  if [[ $(sha256sum <"$file.part") != "$checksum  -" ]]; then
    rm -f "$file.part"
    die "$url does not have the checksum $checksum"
  fi
  mv "$file.part" "$file"
}
