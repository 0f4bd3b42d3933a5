"""Feedline beside its peers. `make bench` runs them; docs/performance.md has the method and the figures."""
