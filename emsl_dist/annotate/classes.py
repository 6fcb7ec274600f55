"""The classes that the page offers, with their keys, and the entries that change them."""

import itertools
import re
from collections.abc import Sequence
from functools import lru_cache

from emsl_dist.annotate.journal import KEYS, Journal
from emsl_dist.annotate.labels import Conflict, Json, checked_name
from emsl_dist.errors import InputError
from emsl_dist.io.classes import class_key
from emsl_dist.limits import MAX_CLASSES, MAX_FINDINGS
from emsl_dist.project.answers import CLASS
from emsl_dist.project.class_changes import FINDING, RENAME, step_of
from emsl_dist.project.log import Entry

NO_FINDING_KEY = "0"
_KEY = re.compile(r"[0-9]{1,5}|[^\W\d_]")
_MOST_DESCRIPTION = 2000
_class_key = lru_cache(2 * MAX_CLASSES)(class_key)  # the list is made anew after every answer


class ClassList:
    """The classes at one moment: the declared, the offered, the `hinted` and those in use."""

    def __init__(self, journal: Journal, hinted: Sequence[str] = ()) -> None:
        self.journal, self._multilabel = journal, journal.multilabel
        changes, offered = journal.changes, []
        keys: dict[str | None, str] = {}  # the latest that was given comes last
        for entry in journal.key_entries:
            if step_of(entry) in journal.undone:
                continue
            offered += [changes.name_now(n, entry.number) for n in entry.details.get("offers", ())]
            for name, key in entry.details.get("keys", {}).items():
                if not changes.is_merged(name, entry.number):
                    now = changes.name_now(name, entry.number)
                    keys.pop(now, None)
                    keys[now] = key
        used = [name for name, count in journal.uses.items() if count > 0]
        spellings = {self._key(name): name for name in [*journal.descriptions, *used]}
        listed = filter(None, [*journal.descriptions, *offered, *used, *hinted])
        self._by_key = {self._key(n): spellings.get(self._key(n), n) for n in listed}
        owners = {key: self.find(name or "") for name, key in keys.items()}
        self.keys = {name: key for key, name in owners.items() if name}
        self.names = sorted(self._by_key.values(), key=self._place)

    def find(self, name: str) -> str | None:
        """Return the class that a name spells, or None."""
        return self._by_key.get(self._key(name))

    def spelled(self, names: Sequence[str]) -> dict[str, str]:
        """Return the class that each name stands for, which may be a new one."""
        known, spelled = dict(self._by_key), {}
        for name in names:
            if self._key(name) not in known:
                known[self._key(name)] = checked_name(name, self._multilabel)
            spelled[name] = known[self._key(name)]
        most = MAX_FINDINGS if self._multilabel else MAX_CLASSES
        if len(known) > most:
            raise InputError(f"This job can have at most {most:,} classes.")
        return spelled

    def as_json(self) -> list[Json]:
        journal, added = self.journal, self.journal.changes.added_findings()
        return [
            {
                "name": name,
                "key": self.keys.get(name),
                "description": journal.descriptions.get(name) or "",
                "count": journal.counts[name],
                "is_unknown_earlier": name in added,
            }
            for name in self.names
        ]

    def new_keys(self) -> list[Entry]:
        """Return the entry that gives a key to each class with none: its own digits, if it can."""
        lacking = [name for name in self._by_key.values() if name not in self.keys]
        keys = {name: name for name in lacking if name.isdecimal() and self._is_key(name)}
        lacking += [name for name, key in self.keys.items() if key in keys]
        taken = {*self.keys.values(), *self.names}
        free = (key for key in map(str, itertools.count(1)) if key not in taken)
        keys |= {name: next(free) for name in lacking if name not in keys}
        return [Entry(KEYS, details={"keys": keys})] if keys else []

    def additions(self, names: Sequence[str], is_offered: bool = False) -> list[Entry]:
        """Return the entries that bring in the new ones among these classes.

        Nobody has looked for a new finding in the earlier samples, so it is unknown there.
        """
        new = [name for name in dict.fromkeys(names) if not self.find(name)]
        entries = [Entry(KEYS, details={"offers": new})] if new and is_offered else []
        if self._multilabel and self.journal.votes:
            entries += [Entry(FINDING, label=name, details={"earlier": "unknown"}) for name in new]
        return entries

    def change(self, action: str, name: str, value: str) -> list[Entry]:
        """Return the entries that add, rename, merge, remove, describe or key a class."""
        if action == "add":
            if self.find(name):
                raise InputError(f"There is a class {self.find(name)!r} already.")
            return self.additions([self.spelled([name])[name]], is_offered=True)
        name = self._existing(name)
        match action:
            case "rename":
                new = checked_name(value, self._multilabel)
                if self.find(new) not in (None, name):
                    raise InputError(f"There is a class {self.find(new)!r}. Merge the two instead.")
                details = {"to": new, "merges": False}
                return [Entry(RENAME, label=name, details=details)] * (new != name)
            case "merge":
                if self._existing(value) == name:
                    raise InputError("Choose another class to merge this one into.")
                details = {"to": self._existing(value), "merges": True}
                return [Entry(RENAME, label=name, details=details)]
            case "remove":
                return [Entry(RENAME, label=name, details={"to": None, "merges": False})]
            case "describe":
                if len(value) > _MOST_DESCRIPTION:
                    raise InputError(f"A description has at most {_MOST_DESCRIPTION:,} characters.")
                return [Entry(CLASS, label=name, details={"description": value.strip() or None})]
            case "key":
                return self._keyed(name, value.strip().lower())
            case "absent earlier":
                return [Entry(FINDING, label=name, details={"earlier": "absent"})]
        raise InputError(f"There is no change {action!r} of a class.")

    def _keyed(self, name: str, key: str) -> list[Entry]:
        """A class that has this key gets the other's in exchange."""
        if not self._is_key(key):
            taken = f" {NO_FINDING_KEY} stands for No Finding." * self._multilabel
            raise InputError(f"A key is a number or one letter.{taken}")
        if self.find(key) not in (None, name):
            raise InputError(f"{key!r} is the name of another class.")
        swapped = {other: self.keys[name] for other, own in self.keys.items() if own == key}
        return [Entry(KEYS, label=name, details={"keys": swapped | {name: key}})]

    def _existing(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise Conflict(f"There is no class {name!r}. Someone may have changed it meanwhile.")
        return found

    def _is_key(self, key: str) -> bool:
        return bool(_KEY.fullmatch(key)) and not (self._multilabel and key == NO_FINDING_KEY)

    def _key(self, name: str) -> str:
        return _class_key(name, self.journal.case_sensitive)

    def _place(self, name: str) -> tuple[bool, int, str]:
        key = self.keys.get(name, "")
        return not key.isdecimal(), len(key), key
