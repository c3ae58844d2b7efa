"""`list` and `show`."""

from pathlib import Path

from ablations import catalogue
from ablations.specs.base import Change, Frozen, Items
from ablations.specs.variant import Variant
from harness.api.arguments import checked


class Description(Frozen):
    """A variant, and what it changes in its parent."""

    variant: Variant
    changes: Items[Change]


@checked
def list_variants(study: str | Path | None = None) -> list[Variant]:
    """The variants of one study, or of all."""
    studies = [catalogue.study(str(study))] if study else catalogue.studies().values()
    return [variant for each in studies for variant in each.variants]


@checked
def show(variant: str) -> Description:
    """One variant, by any target that names one. No code of the user's is run."""
    found = catalogue.variant(variant)
    return Description(variant=found, changes=tuple(found.changes()))
