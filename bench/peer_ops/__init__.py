"""The peers of each op. A module has CASES, by name, and measure(name)."""
