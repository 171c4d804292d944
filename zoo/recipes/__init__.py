"""Every setting of a run: `Recipe`, the catalog of networks, and the built-in TOML files."""
