"""Says what needs attention: each step's state, cause and remedy, the digest, and `on_failure`."""
