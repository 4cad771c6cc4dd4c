"""The built-in parts of training recipes. `methods/parts.toml` names them."""
