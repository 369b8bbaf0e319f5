"""Explain a run's landmarks by its two parts. The signatures' thresholds are reconstructed."""

from dataclasses import dataclass

from ...errors import InputError
from .history import History
from .landmarks import Landmarks, landmarks

_DIP, _GAP = 0.02, 0.3


@dataclass(frozen=True)
class Diagnosis:
    """One run, described. A value is None where the landmark that it needs is absent.

    Attributes:
        dimension_drop: How far the test critical dimension fell, from start to end.
        pre_onset_share: The part of that fall which came before onset.
        probe_rise: The probe's gain in accuracy from start to onset.
        gap_shrinkage: The probe gap's fall from onset to end.
        probe_dip: How far the probe sank below its first accuracy, up to the fit.
        gap_at_fit: The probe gap when the training set was first fitted.
        bump_dimension_rise: The test critical dimension's rise from minimum error to peak.
        bump_gap_rise: The probe gap's rise over the same steps.
    """

    landmarks: Landmarks
    dimension_drop: float
    pre_onset_share: float | None
    probe_rise: float | None
    gap_shrinkage: float | None
    probe_dip: float | None
    gap_at_fit: float | None
    bump_dimension_rise: float | None
    bump_gap_rise: float | None

    @property
    def spurious_signature(self) -> bool | None:
        """Whether fitting made the features worse, and left the readout far behind them."""
        if self.probe_dip is None or self.gap_at_fit is None:
            return None
        return self.probe_dip > _DIP and self.gap_at_fit > _GAP

    @property
    def findings(self) -> list[str]:
        found = []
        if self.landmarks.grokked and self.spurious_signature:
            found.append("spurious grokking: the features degraded and the readout lagged them")
        elif self.landmarks.grokked and (self.probe_dip or 0) > _DIP:
            found.append("grokking, with degraded features but no large gap to the readout")
        elif self.landmarks.grokked:
            found.append("grokking, without the signature of a spurious one")
        if self.bump_dimension_rise is not None and self.bump_gap_rise is not None:
            rises = {"degraded features": self.bump_dimension_rise}
            rises["a misaligned readout"] = self.bump_gap_rise
            causes = " and ".join(cause for cause, rise in rises.items() if rise > 0)
            found.append(f"double descent, with {causes or 'neither signature'}")
        return found


def diagnose(history: History, *, timed_by: History | None = None) -> Diagnosis:
    """Describe a run. A control run can be read at the landmarks of another, `timed_by`."""
    if timed_by is not None and history.curve("step") != timed_by.curve("step"):
        raise InputError("the two histories must have the same steps")
    marks = landmarks(history if timed_by is None else timed_by)
    start, end = history[0], history[-1]
    drop = start.test_critical_dimension - end.test_critical_dimension
    share = rise = shrinkage = dip = gap = dimension_rise = gap_rise = None
    if marks.onset is not None:
        onset = history[marks.onset]
        early = start.test_critical_dimension - onset.test_critical_dimension
        share = early / drop if drop > 0 else None
        rise = onset.probe_accuracy - start.probe_accuracy
        shrinkage = onset.probe_gap - end.probe_gap
    if marks.fit is not None:
        dip = start.probe_accuracy - min(history[i].probe_accuracy for i in range(marks.fit + 1))
        gap = history[marks.fit].probe_gap
    if marks.bump is not None:
        low, peak = (history[index] for index in marks.bump)
        dimension_rise = peak.test_critical_dimension - low.test_critical_dimension
        gap_rise = peak.probe_gap - low.probe_gap
    return Diagnosis(marks, drop, share, rise, shrinkage, dip, gap, dimension_rise, gap_rise)
