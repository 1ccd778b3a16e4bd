"""The constants that the dilepton reconstruction fits on simulation, and their file format.

Every command computes their digest, so this module must not import numba.
"""

import hashlib
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np

from reco.arrays import Floats
from reco.dilepton.response import PULL_QUANTILES, DetectorResponse

FORMAT_VERSION = 1
BUNDLED_PATH = Path(__file__).with_name("dilepton_calibration.npz")
# The sizes of the assignment network.
INPUT_COUNT = 54
HIDDEN_WIDTHS = (64, 32)
DENSITY_SHAPE = (4, 3, 40)  # (partner, variable, bin) of the `likelihood` method
_READ_ERRORS = (OSError, EOFError, zlib.error, KeyError, IndexError, ValueError, zipfile.BadZipFile)


@dataclass(frozen=True)
class NetworkParameters:
    """The parameters of the assignment network. Calibration files store these fields by name.

    The 54 inputs are one top's features, then the shared ones.

    Attributes:
        mean: The mean of each input, with shape (54,).
        spread: The standard deviation of each input, with shape (54,).
        first: The first layer's weights, with shape (54, 64).
        first_bias: Its biases, with shape (64,).
        second: The second layer's weights, with shape (64, 32).
        second_bias: Its biases, with shape (32,).
        last: The output layer's weights, with shape (32,).
    """

    mean: Floats
    spread: Floats
    first: Floats
    first_bias: Floats
    second: Floats
    second_bias: Floats
    last: Floats


@dataclass(frozen=True)
class CalibrationFold:
    """The constants that are fitted without the events that `identity.fold_of` assigns to a fold, and applied to those.

    Attributes:
        response: The jet and MET response.
        densities: The log probabilities of the `likelihood` method, with the axes (partner, variable, bin).
        network: The assignment network of the `posterior` method.
    """

    response: DetectorResponse
    densities: Floats
    network: NetworkParameters


@dataclass(frozen=True)
class Calibration:
    """The constants of the dilepton reconstruction, as `tthcp calibrate` fits them with k-fold cross-validation.

    Attributes:
        folds: The constants of each fold. An event's number selects the fold that was fitted without it.
    """

    folds: tuple[CalibrationFold, ...]

    def _to_arrays(self) -> dict[str, Floats]:
        """Return the arrays of the file format, whose first axis is the fold."""
        folds = [asdict(fold.response) | asdict(fold.network) | {"densities": fold.densities} for fold in self.folds]
        return {name: np.stack([fold[name] for fold in folds]) for name in folds[0]}

    def digest(self) -> str:
        """Return the SHA-256 digest of all constants, in hexadecimal."""
        return hashlib.sha256(b"".join(array.tobytes() for array in self._to_arrays().values())).hexdigest()

    def save(self, file: str | Path | IO[bytes]) -> None:
        """Write the calibration as a compressed `.npz` archive.

        Args:
            file: A binary file object, or a path, to which numpy appends `.npz` if it lacks that suffix.

        Raises:
            OSError: If `file` can't be written.
        """
        np.savez_compressed(file, allow_pickle=False, format_version=FORMAT_VERSION, **self._to_arrays())

    @classmethod
    def load(cls, path: str | Path) -> Calibration:
        """Read a calibration. Pickled objects are rejected, so nothing in the file is executed.

        Args:
            path: A file that `save` or `tthcp calibrate` wrote.

        Returns:
            The calibration.

        Raises:
            ValueError: If the file is unreadable, has another format version, or has a missing or malformed array.
        """
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            if arrays["format_version"] != FORMAT_VERSION:
                raise ValueError(
                    f"its format is version {arrays['format_version']}, but only version {FORMAT_VERSION} is supported"
                )
            _check_shapes(arrays)
            return cls(tuple(_extract_fold(arrays, index) for index in range(len(arrays["densities"]))))
        except _READ_ERRORS as error:
            raise ValueError(f"{path} is not a calibration that `tthcp calibrate` wrote: {error}") from error


def _extract_fold(arrays: Mapping[str, Floats], index: int) -> CalibrationFold:
    return CalibrationFold(
        response=DetectorResponse(*(arrays[field.name][index] for field in fields(DetectorResponse))),
        densities=arrays["densities"][index],
        network=NetworkParameters(*(arrays[field.name][index] for field in fields(NetworkParameters))),
    )


def _check_shapes(arrays: Mapping[str, Floats]) -> None:
    """Raise ValueError unless all arrays are floats of the expected shapes. The kernels don't check their indices."""
    first_width, second_width = HIDDEN_WIDTHS
    fold_shapes = {
        "mean": (INPUT_COUNT,),
        "spread": (INPUT_COUNT,),
        "first": (INPUT_COUNT, first_width),
        "first_bias": (first_width,),
        "second": (first_width, second_width),
        "second_bias": (second_width,),
        "last": (second_width,),
        "pulls": PULL_QUANTILES.shape,
        "centre_terms": (2,),
        "variance_terms": (2,),
        "met_scale": (),
        "densities": DENSITY_SHAPE,
    }
    fold_count = max(len(arrays["densities"]), 1)
    for name, fold_shape in fold_shapes.items():
        array = arrays[name]
        expected_shape = (fold_count, *fold_shape)
        if array.shape != expected_shape or array.dtype.kind != "f":
            raise ValueError(
                f"its array {name!r} has the shape {array.shape} and the dtype {array.dtype}, "
                f"but must be floating-point with the shape {expected_shape}"
            )


@cache
def load_bundled_calibration() -> Calibration:
    """Load the calibration that ships with the package, once."""
    return Calibration.load(BUNDLED_PATH)
