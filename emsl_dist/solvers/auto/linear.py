from emsl_dist.solvers.linear import Linear, Space

__all__ = ["Linear", "Space"]
