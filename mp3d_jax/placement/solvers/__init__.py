"""The solvers and their linear algebra. `solver.py` alone imports jaxopt."""
