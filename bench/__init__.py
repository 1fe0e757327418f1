"""Benchmarks. `python -m bench` runs fastrl beside its peers; `pytest bench` runs it alone."""
