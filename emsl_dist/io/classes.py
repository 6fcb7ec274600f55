"""Classes' names: which spellings are one class, their order, and which may be mistakes."""

import logging
import re
import shlex
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping

from emsl_dist.errors import InputError
from emsl_dist.io.tables import some
from emsl_dist.limits import MAX_CLASSES

# As Excel, pandas and databases write a missing value. Nobody names a class so.
_MISSING = re.compile(r"#(n/a|div/0!|value!|ref!|name\?|num!|null!)|<na>|\\n")
_MAY_BE_MISSING = re.compile(
    r"-1|-9{2,}|[?.\-–—]+|n[/.]?a\.?|nan|-?inf|null|nil|none|missing|unknown|undefined|unlabell?ed"
    r"|unassigned|not labell?ed|no label|tbd|todo|\((blank|null|none)\)"
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+0\d|0[eE]-0\d")  # as numpy.savetxt writes whole numbers
# What a word processor puts in place of typed signs, and what cannot be seen.
_PLAIN_SIGNS = str.maketrans("–‐’‘“”", "--''\"\"", "\0\u00ad\u200b\u200e\u200f\u2060\ufeff")
_MARKUP = re.compile(r"\x1b\[[\d;]*m|</?(b|i|u|p|br|em|strong|span)\s?/?>|&\w+;|^\*\*|\*\*$")
# Shorter names differ by a letter too often for that to suggest a slip.
_SHORTEST_SLIP = 5
logger = logging.getLogger("emsl_dist")


def class_key(name: str, case_sensitive: bool = False) -> str:
    """Return what the spellings of one class have in common.

    Records of audits hold hashes of the case-sensitive keys, so those must not change.
    """
    key = unicodedata.normalize("NFKC", name).replace("−", "-")
    key = " ".join((key if case_sensitive else key.translate(_PLAIN_SIGNS)).split())
    key = re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", key)
    if _EXPONENT.fullmatch(key) and float(key).is_integer():
        key = str(int(float(key)))
    return key if case_sensitive else key.casefold()


def natural_order(key: str) -> tuple[int, float, str]:
    return (0, float(key), key) if _NUMBER.fullmatch(key) else (1, 0, key)


def number_classes(
    spellings: list[str], source: str, case_sensitive: bool, most: int = MAX_CLASSES
) -> tuple[list[str], dict[str, int]]:
    """Return the classes in order, each as first spelled, and the code of every spelling."""
    variants: dict[str, list[str]] = {}
    for spelling in spellings:
        variants.setdefault(class_key(spelling, case_sensitive), []).append(spelling)
        if len(variants) > most:
            raise InputError(
                f"{source}: more than {most:,} different labels ({some(spellings, 3)}). "
                "Is that the right column? Name another with --label-column."
            )
    groups = [variants[key] for key in sorted(variants, key=natural_order)]
    joined = [group for group in groups if len(group) > 1]
    # y and Y beside n and N are careless typing, but an alphabet in both cases is not.
    letters = [group for group in joined if all(len(spelling) == 1 for spelling in group)]
    if len(letters) > 2:
        raise InputError(
            f"{source}: {'; '.join(map(some, letters[:3]))} differ only in letter case. "
            "If they are different classes, pass --case-sensitive; if not, spell them the same."
        )
    if joined:
        logger.info("%s: read as one class: %s.", source, "; ".join(map(some, joined[:5])))
    codes = {spelling: code for code, group in enumerate(groups) for spelling in group}
    names = [unicodedata.normalize("NFC", group[0]).strip("\0") for group in groups]
    return [class_key(name) if _EXPONENT.fullmatch(name) else name for name in names], codes


def is_among(known: Iterable[str]) -> Callable[[str], bool]:
    """Return a test of whether a name is one of `known`, where "*" stands for every name."""
    keys = set(map(class_key, known))
    return lambda name: "*" in keys or class_key(name) in keys


def may_be_missing(cell: str) -> bool:
    key = class_key(cell)
    return bool(not key or _MISSING.fullmatch(key) or _MAY_BE_MISSING.fullmatch(key))


def missing_marks(cells: Collection[str], known: Collection[str]) -> list[str]:
    """Return the cells that surely mean no label. -1 does if the classes are words."""
    keys = {cell: class_key(cell) for cell in cells}
    others = {*keys.values(), *map(class_key, known)} - {"-1", "*"}
    are_words = others and not any(_NUMBER.fullmatch(key.removeprefix("+")) for key in others)
    is_known = is_among(known)
    return [
        cell
        for cell, key in keys.items()
        if (_MISSING.fullmatch(key) or (key == "-1" and are_words)) and not is_known(cell)
    ]


def check_marks(classes: Collection[str], known: Collection[str], source: str) -> None:
    """Refuse a class that may stand for no label. -1 beside 1 alone is a usual pair of classes."""
    is_known = is_among(known)
    marks = [name for name in classes if may_be_missing(name) and not is_known(name)]
    if marks and {class_key(name).removeprefix("+") for name in classes} != {"-1", "1"}:
        mark = shlex.quote(marks[0])
        raise InputError(
            f"{source}: {some(marks)} may be a class, or may mean no label. For no label, pass "
            f"--unlabelled={mark}; for a class, --keep-label={mark}."
        )


def check_lookalikes(counts: Mapping[str, int], known: Collection[str], source: str) -> None:
    """Refuse classes that may be misspellings of one another, given how often each occurs.

    They differ only in punctuation, accents or markup, or by a letter while one occurs once.
    """
    by_letters: dict[str, dict[str, str]] = {}
    for name in dict.fromkeys([*counts, *known]):
        key = class_key(name)
        if _letters(key) and not _NUMBER.fullmatch(key):
            by_letters.setdefault(_letters(key), {}).setdefault(key, name)
    alike = [[*names.values()] for names in by_letters.values() if len(names) > 1]
    for word, names in by_letters.items():
        for shorter in sorted(_without_a_letter(word) & by_letters.keys()):
            pair = [*by_letters[shorter].values(), *names.values()]
            rarer, *_, commoner = sorted(counts.get(name, 0) for name in pair)
            if rarer == 1 and commoner > 2:
                alike.append(pair)
    is_known = is_among(known)
    alike = [names for names in alike if not all(map(is_known, names))]
    if alike:
        groups = "; ".join(map(some, alike[:5])) + ("; ..." if len(alike) > 5 else "")
        keep = " ".join(f"--keep-label={shlex.quote(n)}" for n in alike[0] if not is_known(n))
        raise InputError(
            f"{source}: these labels look alike: {groups}. If they are one class, spell them the "
            f"same. If not, pass {keep}, or --keep-label='*' to keep all labels as they are."
        )


def _without_a_letter(word: str) -> set[str]:
    # The first and last letters often change the meaning: "atypical", "type ii", "hepatitis b".
    if len(word) <= _SHORTEST_SLIP or re.search("[ivx]{2}[ab]?$", word):
        return set()
    inner = {word[:at] + word[at + 1 :] for at in range(1, len(word) - 1) if word[at].isalpha()}
    return inner | ({word[:-1]} if word.endswith("s") else set())


def _letters(key: str) -> str:
    """Return a key without punctuation, accents or markup.

    Meaningful signs stay, as in A+ and 1.5.
    """
    plain = unicodedata.normalize("NFKD", _MARKUP.sub("", key))
    plain = re.sub("[\u0300-\u036f\u200c\u200d]", "", plain)
    plain = re.sub(r"(?<=\d)[\s_:\-](?=\d)", "~", plain)
    return re.sub(r"""[\s_;:!?'"`()]|[.,](?!\d)|(?<=\w)-(?=\w)""", "", plain)
