"""How users write things: TOML, names, durations, sizes and placeholders."""
