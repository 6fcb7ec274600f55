"""Tell labels that are joined by some sign, as in `A;B`, from names that hold that sign."""

import logging
import re
from collections import Counter
from collections.abc import Collection

from emsl_dist.errors import InputError
from emsl_dist.io.classes import class_key, is_among
from emsl_dist.io.findings import SEPARATOR, UNKNOWN_MARK
from emsl_dist.io.label_lists import KEEP_WHOLE
from emsl_dist.limits import MAX_CLASSES

_LIST_SIGNS = (";", ",", "\n", "\t", "；", "，", "、")
_WORD_SIGNS = (" ", "_", "-")
_SIGN = re.compile(r"[^\w\s.?'’\"()\[\]|]+|[\n\t_]| (?:and|or) | ")
_MOST_NAMES, _MOST_SIGNS = 5 * MAX_CLASSES, 20
logger = logging.getLogger("emsl_dist")


def find_separator(
    cells: Collection[str], known: Collection[str], multilabel: bool | None, source: str
) -> str | None:
    """Return the sign that joins labels in `cells`, or None. Raise `InputError` if in doubt.

    A semicolon, a comma or a line end is accepted if every part is also a label by itself.
    """
    names = dict.fromkeys(part.strip() for cell in cells for part in cell.split(SEPARATOR))
    if len(names) > _MOST_NAMES:  # free text, which is refused as too many classes
        return None
    alone = {_key(name) for name in [*names, *known]}
    is_known = is_among(known)
    open_names = [name for name in names if name and not is_known(name)]
    has_bars = any(SEPARATOR in cell for cell in cells)
    counts = Counter(sign for name in open_names for sign in _SIGN.findall(name))
    signs = [sign for sign, _ in counts.most_common(_MOST_SIGNS)]
    for sign in sorted(signs, key=lambda sign: (sign not in _LIST_SIGNS, sign == " ", sign)):
        split = {name: _parts(name, sign) for name in open_names}
        joined = {name: parts for name, parts in split.items() if len(set(parts)) > 1}
        if not joined:
            continue
        of_labels = [name for name, parts in joined.items() if alone.issuperset(parts)]
        has_digits = any(re.search(r"\d,\d", name) for name in joined)  # 1,5 may be one number
        is_sure = len(of_labels) == len(joined) and not has_digits
        if sign in _LIST_SIGNS and (is_sure or (sign == ";" and multilabel and not has_bars)):
            logger.info("%s: read %r as several labels.", source, next(iter(joined)))
            return sign
        # In names such as card_arrival, one that happens to consist of others says little.
        suspects = of_labels if sign not in _WORD_SIGNS or 2 * len(of_labels) > len(joined) else []
        if not suspects and (sign in _LIST_SIGNS or not has_bars):
            suspects = _suspects(split, joined, alone, sign, bool(multilabel) and not has_bars)
        if suspects:
            shown = sign.encode("unicode_escape").decode() if sign in "\n\t" else sign
            raise InputError(
                f"{source}: {suspects[0]!r} may be one label or several. For several, pass "
                f"--label-separator '{shown}'; for one, {KEEP_WHOLE}."
            )
    return None


def _suspects(
    split: dict[str, list[str]],
    joined: dict[str, list[str]],
    alone: set[str],
    sign: str,
    multilabel: bool,
) -> list[str]:
    """Return the names whose parts recur like the items of lists, not the words of names."""
    places: dict[str, list[int]] = {}
    for parts in split.values():
        for place, part in enumerate(parts):
            places.setdefault(part, []).append(place)
    movers = {part for part, own in places.items() if len(set(own)) > 1}
    moving = [name for name, parts in joined.items() if not movers.isdisjoint(parts)]
    if sign in (";", ",", " ") and all(part.isdecimal() for part in places):
        is_one_number = rf"\d{{1,3}}({sign}\d{{3}})+|\d+,\d+"
        lists = [name for name in joined if not re.fullmatch(is_one_number, name)]
        if lists or sign == " ":
            return lists
    if sign in _LIST_SIGNS:
        recurring = [n for n, parts in joined.items() if any(len(places[p]) > 1 for p in parts)]
        beside_a_part = [name for name, parts in joined.items() if not alone.isdisjoint(parts)]
        if multilabel:
            return list(joined)
        if sign != ",":
            return beside_a_part or recurring
        return beside_a_part or (moving if 2 * len(moving) > len(joined) else [])
    # Lists make many cells out of few parts. "very good" beside "good" has too few to tell.
    is_long = sign not in _WORD_SIGNS or max(map(len, joined.values())) > 2
    has_few_parts = len(places) <= len(split) or (multilabel and sign not in "_-")
    return moving if is_long and has_few_parts and 2 * len(moving) > len(joined) else []


def _parts(name: str, sign: str) -> list[str]:
    return [_key(part) for part in name.split(sign) if part.strip()]


def _key(name: str) -> str:
    return class_key(name).removesuffix(UNKNOWN_MARK)
