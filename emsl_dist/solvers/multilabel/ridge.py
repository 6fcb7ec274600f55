from emsl_dist.solvers.ridge import tamed

__all__ = ["tamed"]
