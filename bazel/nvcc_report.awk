# Passes on nvcc's messages, less ptxas's statistics, and fails if those show a kernel for sm_90 that
# stores more spilled bytes than `allowances` gives it. That file's lines are "BYTES KERNEL".
BEGIN {
  while (allowances != "" && (getline <allowances) > 0) if ($1 != "#") allowed[$2] = $1
}

/^ptxas info *: Compiling entry function/ {
  split($0, quoted, "'")
  is_checked = quoted[4] ~ /^sm_90a?$/
  kernel = quoted[2]
  gsub(/^void |\(anonymous namespace\)::|[a-z0-9_]+::| /, "", kernel)
  sub(/\([^()]*\)$/, "", kernel)
}

/bytes spill stores/ {
  if (is_checked) spilled[kernel] += $5
  next
}

# ptxas notes a loss of speed, such as wgmmas that it had to serialise, as mere information.
!/^ptxas info/ || /Potential Performance Loss/

END {
  for (kernel in spilled) {
    if (spilled[kernel] <= allowed[kernel] + 0) continue
    printf "error: %s spills %d bytes of registers, and is allowed %d; see CONTRIBUTING.md\n", kernel,
      spilled[kernel], allowed[kernel]
    failed = 1
  }
  exit failed
}
