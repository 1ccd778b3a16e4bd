"""The exceptions that mean that a model can't be fitted. Any other exception in a fit is a bug."""

import numpy as np


class FitError(ValueError):
    """A bin has no expected events, or the minimiser found no reliable minimum."""


# A singular information matrix is a property of the model too.
FIT_ERRORS = (FitError, np.linalg.LinAlgError)
