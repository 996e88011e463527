import numpy as np
import numpy.typing as npt

def mnist_data() -> tuple[npt.NDArray[np.float64], npt.NDArray[np.int64]]: ...
