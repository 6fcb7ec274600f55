"""Classes' names: which spellings are one class, their order, and which look like mistakes."""

import re
import unicodedata
import warnings
from collections.abc import Sequence

from emsl_dist.errors import InputError
from emsl_dist.io.tables import some
from emsl_dist.limits import MAX_CLASSES

_NO_LABEL = re.compile(
    r"-1|-9{2,}|[?.\-–]+|#?n/?a|#[a-z/0]+[!?]|<na>|nan|null|none|missing|unknown|unlabell?ed"
    r"|unassigned|tbd|todo"
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+0\d|0[eE]-0\d")  # as numpy.savetxt writes whole numbers
# Shorter names differ by a letter too often for that to suggest a slip.
_SHORTEST_SLIP = 5


def class_key(name: str, case_sensitive: bool = False) -> str:
    """What the spellings of one class have in common."""
    key = " ".join(unicodedata.normalize("NFKC", name).replace("−", "-").split())
    key = re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", key)
    if _EXPONENT.fullmatch(key) and float(key).is_integer():
        key = str(int(float(key)))
    return key if case_sensitive else key.casefold()


def natural_order(key: str) -> tuple[int, float, str]:
    return (0, float(key), key) if _NUMBER.fullmatch(key) else (1, 0, key)


def number_classes(
    spellings: list[str], source: str, case_sensitive: bool, most: int = MAX_CLASSES
) -> tuple[list[str], dict[str, int]]:
    """The classes in order, each as first spelled, and the code of every spelling."""
    variants: dict[str, list[str]] = {}
    for spelling in spellings:
        variants.setdefault(class_key(spelling, case_sensitive), []).append(spelling)
        if len(variants) > most:
            raise InputError(
                f"{source}: more than {most:,} different labels ({some(spellings, 3)}). "
                "Is that the right column? Name another with --label-column."
            )
    groups = [variants[key] for key in sorted(variants, key=natural_order)]
    for group in groups:
        if len(group) > 1:
            only_case = len({class_key(spelling, True) for spelling in group}) > 1
            hint = " Pass --case-sensitive to keep them apart." if only_case else ""
            warnings.warn(f"{source}: {some(group)} are read as one class.{hint}", stacklevel=4)
    codes = {spelling: code for code, group in enumerate(groups) for spelling in group}
    names = [group[0] for group in groups]
    return [class_key(name) if _EXPONENT.fullmatch(name) else name for name in names], codes


def warn_of_markers(classes: Sequence[str], source: str) -> None:
    """Classes that may stand for no label. -1 beside 1 alone is a usual pair of classes."""
    markers = [name for name in classes if _NO_LABEL.fullmatch(class_key(name))]
    if markers and {class_key(name) for name in classes} != {"-1", "1"}:
        warnings.warn(
            f"{source}: {some(markers)} is read as a class. If it means no label, pass "
            f"--unlabelled={markers[0]!r}; if not, --unlabelled='' ends this warning.",
            stacklevel=3,
        )


def warn_of_lookalikes(classes: Sequence[str], source: str) -> None:
    """Classes that differ only in punctuation, in accents, or by one letter more."""
    by_letters: dict[str, dict[str, str]] = {}
    for name in classes:
        if not _NUMBER.fullmatch(key := class_key(name)):
            by_letters.setdefault(_letters(key), {}).setdefault(key, name)
    alike = [[*names.values()] for names in by_letters.values() if len(names) > 1]
    for word, names in by_letters.items():
        # A first letter makes "atypical", and a last one "type ii" or "hepatitis b".
        slips = {word[:at] + word[at + 1 :] for at in range(1, len(word) - 1) if word[at].isalpha()}
        slips = {slip for slip in slips if not re.search("[ivx]{2}[ab]?$", word)}
        for shorter in sorted(slips | ({word[:-1]} if word.endswith("s") else set())):
            if len(shorter) >= _SHORTEST_SLIP and shorter in by_letters:
                alike.append([*by_letters[shorter].values(), *names.values()])
    if alike:
        groups = "; ".join(map(some, alike[:5])) + ("; ..." if len(alike) > 5 else "")
        warnings.warn(
            f"{source}: these look alike, but are read as different classes: {groups}. "
            "If they are one, spell them the same.",
            stacklevel=3,
        )


def _letters(key: str) -> str:
    """Signs that carry meaning stay, as in A+, A- and 1.5."""
    plain = re.sub("[\u0300-\u036f\u200b-\u200d\ufeff]", "", unicodedata.normalize("NFKD", key))
    return re.sub(r"""[\s_;:!?*'"’`()]|[.,](?!\d)|(?<=\w)-(?=\w)""", "", plain)
