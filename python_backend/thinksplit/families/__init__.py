"""Model families: the built-in ones, operators' own files, and finding the one for a model."""

from thinksplit.families.detection import choose_family
from thinksplit.families.files import BUILT_IN

__all__ = ["BUILT_IN", "choose_family"]
