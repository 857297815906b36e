"""`scripts/demo --serve`: indexes a generated live chain, and serves the page."""
