"""`list` and `show`."""

from ablations import catalogue
from ablations.specs.base import Change, Frozen, Items
from ablations.specs.variant import Variant


class Description(Frozen):
    """A variant, and what it changes in its parent."""

    variant: Variant
    changes: Items[Change]


def list_variants(study: str | None = None) -> list[Variant]:
    """The variants of one study, or of all."""
    studies = [catalogue.study(study)] if study else catalogue.studies().values()
    return [variant for each in studies for variant in each.variants]


def show(variant: str) -> Description:
    """One variant, by its name or an alias."""
    found = catalogue.variant(variant)
    parent = catalogue.parent_of(found)
    return Description(variant=found, changes=tuple(found.changes_from(parent) if parent else ()))
