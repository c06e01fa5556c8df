"""Log densities with Stan's names, argument order and parameterisations.

Arguments are tensors or Python numbers, and broadcast. An outcome outside the support gives -inf, and an
invalid parameter NaN, in that element alone. ``reduction="sum"`` gives the total, added up in double.
``propto=True`` may leave out terms in the counts alone.
"""

from .counts import *
