"""The family that is named, or whose markers a model has. `learning` then puts it to the test."""

from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from thinksplit.errors import SetupError
from thinksplit.families.files import BUILT_IN, read_family
from thinksplit.split.family import Evidence, Family

_ADVICE = (
    "Its output is returned as content, unsplit. If it reasons or calls tools, name its family "
    "(--family NAME) or describe it in a family file (--family FILE)"
)


class FamilyChoice(NamedTuple):
    family: Family
    why: str
    is_known: bool = True
    """If not, some output may be split wrongly, and `why` is a warning."""


def choose_family(
    named: str | Path | None, template: str | None, tokens: Container[str]
) -> FamilyChoice:
    if named is None:
        return _detect(template or "", tokens)
    if isinstance(named, str) and named in BUILT_IN:
        return FamilyChoice(BUILT_IN[named], f"family {named}, as named")
    path = Path(named).expanduser()
    if not (path.exists() or path.suffix or len(path.parts) > 1):
        known = ", ".join(BUILT_IN)
        raise SetupError(f"the family {str(named)!r} is neither a file nor one of {known}")
    family = read_family(path)
    return FamilyChoice(family, f"family {family.name}, from the file {path}")


def _detect(template: str, tokens: Container[str]) -> FamilyChoice:
    """The family with the most evidence wins. A tie is no answer: a wrong guess is worse."""
    matches = [
        (family, evidence)
        for family in BUILT_IN.values()
        for evidence in family.detect
        if all(text in template for text in evidence.template)
        and all(text in tokens for text in evidence.tokens)
    ]
    most = max((_weight(evidence) for _, evidence in matches), default=None)
    best = {family.name: evidence for family, evidence in matches if _weight(evidence) == most}
    if len(best) == 1:
        [(name, evidence)] = best.items()
        return FamilyChoice(BUILT_IN[name], f"family {name}, because {_describe(evidence)}")
    if best:
        doubt = f"its chat template fits {' and '.join(best)} equally well"
    elif template:
        doubt = "its chat template and vocabulary fit no known family"
    else:
        doubt = "it has no chat template to tell its family by"
    return unknown_family(doubt)


def unknown_family(doubt: str) -> FamilyChoice:
    why = f"family plain, because {doubt}. {_ADVICE}"
    return FamilyChoice(BUILT_IN["plain"], why, is_known=False)


def _weight(evidence: Evidence) -> tuple[int, int]:
    """The template says what a model was trained to write; vocabularies are shared widely."""
    return len(evidence.template), len(evidence.tokens)


def _describe(evidence: Evidence) -> str:
    sources = {"the chat template has": evidence.template, "the vocabulary has": evidence.tokens}
    return ", and ".join(
        f"{source} {' '.join(texts)}" for source, texts in sources.items() if texts
    )
