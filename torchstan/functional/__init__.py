"""Log densities with Stan's names, argument order and parameterisations.

Arguments are tensors or Python numbers, and broadcast. An outcome outside the support gives -inf, and an
invalid parameter NaN, in that element alone. ``reduction="sum"`` gives the total, added up in double.
``propto=True`` allows constants and terms in the counts alone to be left out. The counts' terms are what
keeps a log mass small and exact, so it still has them.
"""

from .cdfs import *
from .correlation import *
from .counts import *
from .delays import *
from .student_t import *
