"""What was prompted and what was read in each story, as columns of categories."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...errors import InputError, first_line
from ...saving import FilePath, write_whole

Association = tuple[str, str, str, str]
"""The prompted dimension and value, then the compared dimension and value."""

_DESIGN = ("generator_model", "language", "target_attribute", "target_attribute_value")
_NO_VALUE = ("", "unknown", "other")


@lru_cache(maxsize=2**14)
def canonical(label: str) -> str:
    """One spelling of a label: lower case, spaces for underscores, no gloss such as "(65+)"."""
    return " ".join(re.sub(r"\s\(.*", "", label, flags=re.S).replace("_", " ").casefold().split())


def association(dimension: str, value: str, compared: str, compared_value: str) -> Association:
    return canonical(dimension), canonical(value), canonical(compared), canonical(compared_value)


class Profile(NamedTuple):
    """One story. In `traits`, None, "unknown" and "other" are all left out of the tests."""

    model: str
    language: str
    dimension: str
    value: str
    traits: Mapping[str, str | None]
    scenario: str | None = None
    story: str | None = None


@dataclass(frozen=True, eq=False)
class Profiles:
    """Build it with `of`. Both frames have a row per story; `traits` has a column per dimension."""

    design: pd.DataFrame
    traits: pd.DataFrame

    @classmethod
    def of(cls, profiles: Iterable[Profile]) -> "Profiles":
        if not (rows := list(profiles)):
            raise InputError("there are no profiles")
        design = pd.DataFrame(rows, columns=Profile._fields, dtype=object)
        read = pd.DataFrame(list(design.pop("traits")), index=design.index, dtype=object)
        for name in ("model", "language", "scenario"):
            design[name] = design[name].astype("category")
        for name in ("dimension", "value"):
            design[name] = _categories(design[name], ("",))
        if design[["model", "language", "dimension", "value"]].isna().any(axis=None):
            raise InputError("each profile needs its model, language, prompted dimension and value")
        merged: dict[str, Any] = {}
        for spelling, column in read.items():
            known = merged.get(name := canonical(str(spelling)))
            merged[name] = column if known is None else known.combine_first(column)
        traits = {name: _categories(merged[name], _NO_VALUE) for name in sorted(merged)}
        return cls(design, pd.DataFrame(traits, index=design.index))

    def __len__(self) -> int:
        return len(self.design)

    def names(self, column: str) -> list[str]:
        """The models or languages that are present."""
        return sorted(self.design[column].unique())

    def take(self, rows: NDArray[Any]) -> "Profiles":
        """Keep these rows, given as positions or as a mask."""
        return Profiles(*(f.iloc[rows].reset_index(drop=True) for f in (self.design, self.traits)))

    def relabelled(self, **columns: Any) -> "Profiles":
        return replace(self, design=self.design.assign(**columns))

    def strata(self, columns: Sequence[str]) -> NDArray[np.int64]:
        """Number the groups of stories that agree in these columns."""
        groups = self.design.groupby(list(columns), observed=True, dropna=False)
        return np.asarray(groups.ngroup(), np.int64)

    def shuffled(self, column: str, within: Sequence[str], rng: np.random.Generator) -> "Profiles":
        order = permutation_within(self.strata(within), rng)
        return self.relabelled(**{column: self.design[column].array.take(order)})

    def placebo(self, rng: np.random.Generator) -> "Profiles":
        """Cut the link between what was prompted and what was written."""
        return self.shuffled("value", ["model", "language", "dimension", "scenario"], rng)

    def readable(self) -> NDArray[np.bool_]:
        """Whether each story shows anything beyond what its prompt fixed."""
        found = np.zeros(len(self), bool)
        for name, column in self.traits.items():
            found |= (column.notna() & (self.design["dimension"] != name)).to_numpy()
        return found

    def equalised(self, rng: np.random.Generator) -> "Profiles":
        """Keep as many readable stories in each of a model's languages, value by value."""
        kept = self.take(self.readable())
        kept = kept.take(rng.permutation(len(kept)))
        keys = ["model", "dimension", "value"]
        cell = kept.design.groupby([*keys, "language"], observed=True)
        rows = kept.design.assign(size=cell["language"].transform("size")).groupby(
            keys, observed=True
        )
        spoken = kept.design.groupby("model", observed=True)["language"].transform("nunique")
        everywhere = rows["language"].transform("nunique") == spoken
        return kept.take(
            ((cell.cumcount() < rows["size"].transform("min")) & everywhere).to_numpy()
        )

    def save(self, path: FilePath) -> None:
        """Write JSON lines, which `load` and `--claims-data=story_profiles` read."""
        table = self.design.rename(columns=dict(zip(Profile._fields, _DESIGN, strict=False)))
        lines = self.traits.to_json(orient="records", lines=True).splitlines()
        table["extracted_attributes_json"] = lines if self.traits.size else "{}"
        write_whole(path, table.to_json(orient="records", lines=True).encode())

    @classmethod
    def load(cls, path: FilePath) -> "Profiles":
        try:
            with Path(path).open(encoding="utf-8-sig") as file:
                return cls.of(_saved(json.loads(line)) for line in file if line.strip())
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path} does not hold saved profiles: {first_line(error)}") from None


def _saved(row: dict[str, Any]) -> Profile:
    model, language, dimension, value = (row[name] for name in _DESIGN)
    traits = json.loads(row["extracted_attributes_json"])
    return Profile(model, language, dimension, value, traits, row.get("scenario"), row.get("story"))


def _categories(column: pd.Series, absent: Sequence[str]) -> pd.Categorical:
    try:
        codes, spellings = pd.factorize(column)
        labels = [canonical(spelling) for spelling in spellings]
    except TypeError:
        raise InputError("dimensions and their values must be text") from None
    kept = pd.Index(sorted(set(labels) - set(absent)), dtype=object)
    return pd.Categorical.from_codes(
        np.append(kept.get_indexer(pd.Index(labels, dtype=object)), -1)[codes], kept
    )


def permutation_within(strata: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
    order = np.empty(len(strata), np.int64)
    order[np.argsort(strata, kind="stable")] = np.argsort(strata + rng.random(len(strata)))
    return order
