"""Thin circuits as tensor networks, contracted exactly.

Every index is one bit. Tensors are complex128 whatever the target's precision: hundreds of like roundings add up, and
neither TF32 nor autocast touches double precision.
"""

from qdp_plugins.routes.contraction.measuring import ContractionRoute, has_thick_patch, plan_contraction
from qdp_plugins.routes.contraction.overlaps import Overlaps, plan_overlaps

__all__ = ["ContractionRoute", "Overlaps", "has_thick_patch", "plan_contraction", "plan_overlaps"]
