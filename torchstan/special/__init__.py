"""Special functions that keep their digits where the plain formula subtracts nearly equal numbers.

Arguments are tensors or Python numbers, and broadcast. Each function is twice differentiable in all of them.
An element whose arguments are NaN, infinite or outside the stated domain is NaN.
"""

from .gamma_ratios import *
from .hyperbolic import *
from .incomplete import *
