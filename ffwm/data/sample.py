"""The types of one training sample and of a collated batch. Each task defines its own keys."""

import numpy as np
from torch import Tensor

Sample = dict[str, np.ndarray]
Batch = dict[str, Tensor]
