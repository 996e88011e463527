"""The named tuples of results. Each field has a type of its own, so that it can have a shape of its own."""

from typing import Generic, NamedTuple, TypeVar

First = TypeVar("First", covariant=True)
Second = TypeVar("Second", covariant=True)
Third = TypeVar("Third", covariant=True)
Fourth = TypeVar("Fourth", covariant=True)


class SlogdetResult(NamedTuple, Generic[First, Second]):
    """What `slogdet` gives: `sign` and `logabsdet`."""

    sign: First
    logabsdet: Second


class QRResult(NamedTuple, Generic[First, Second]):
    """What `qr` gives: `Q` and `R`."""

    Q: First
    R: Second


class EighResult(NamedTuple, Generic[First, Second]):
    """What `eigh` gives: `eigenvalues` and `eigenvectors`."""

    eigenvalues: First
    eigenvectors: Second


class SVDResult(NamedTuple, Generic[First, Second, Third]):
    """What `svd` gives: `U`, `S` and `Vh`."""

    U: First
    S: Second
    Vh: Third


class LstsqResult(NamedTuple, Generic[First, Second, Third, Fourth]):
    """What `lstsq` gives: `solution`, `residuals`, `rank` and `singular_values`."""

    solution: First
    residuals: Second
    rank: Third
    singular_values: Fourth
