"""Several utilities as one, which resists the bias of each toward its own output (Kovacs et al., 2024)."""

from collections.abc import Sequence

from mbr_jax.errors import MbrError
from mbr_jax.utilities.base import Utility


class Ensemble(Utility[None]):
    """With weights, their weighted sum, in which an error rate is subtracted. Without, a candidate's mean rank."""

    def __init__(self, members: Sequence[Utility], weights: Sequence[float] | None = None):
        if any(map(is_by_rank, members)):
            raise MbrError("an ensemble by mean rank cannot be part of another; list its members there.")
        self.members, self.weights = tuple(members), None if weights is None else tuple(map(float, weights))
        self.lower_is_better = weights is None
        self.needs_source = any(member.needs_source for member in members)
        self.needs_reference = any(member.needs_reference for member in members)
        self.name = f"the ensemble of {' and '.join(member.name for member in members)}"

    @property
    def signature(self) -> str:
        combine = "mean-rank" if self.weights is None else ",".join(f"{weight:g}" for weight in self.weights)
        return f"ensemble:{combine}|" + "|".join(f"({member.signature})" for member in self.members)

    def check(self, texts: Sequence[str]) -> None:
        for member in self.members:
            member.check(texts)

    def prepare(self, texts: Sequence[str]) -> None:
        """Each member has a matrix of its own."""

    def without_reference(self) -> "Ensemble":
        return Ensemble([member.without_reference() for member in self.members], self.weights)


def is_by_rank(utility: Utility) -> bool:
    return isinstance(utility, Ensemble) and utility.weights is None


def check_pairwise(utility: Utility) -> None:
    if is_by_rank(utility):
        raise MbrError("mean ranks compare candidates, and give a pair no score; give the ensemble --weights.")
