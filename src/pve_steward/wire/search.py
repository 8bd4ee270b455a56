"""Ranks operations against plain words, with SQLite's full-text engine."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

MAX_WORDS = 30

VERBS = {
    "GET": "list show get read view see find display check which what who when where is are how",
    "POST": "add create make new register define take upload order generate connect",
    "PUT": "change set update edit modify configure enable disable rename give grant assign put turn apply enter",
    "DELETE": "delete remove destroy revoke drop discard cancel",
}
METHOD_OF = {verb: method for method, verbs in VERBS.items() for verb in verbs.split()}
NOISE = frozenset(
    "a an the to of for on in into from with my our i me do does can be has have it its and or as at by over this that "
    "up all own other another which what who when where is are how".split()
)
WEIGHTS = {"names": 1.0, "subject": 0.6, "about": 0.7, "details": 0.35}


class Entry(NamedTuple):
    method: str
    """Empty where any verb fits."""
    names: str
    subject: str
    about: str
    details: str
    weight: float = 1


class Index:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        # A table for each field: bm25 weighs a match by the length of its whole row.
        for field in WEIGHTS:
            self._db.execute(f"CREATE VIRTUAL TABLE {field} USING fts5(text, tokenize = porter)")
            rows = ((number, getattr(entry, field)) for number, entry in enumerate(entries))
            self._db.executemany(f"INSERT INTO {field} (rowid, text) VALUES (?, ?)", rows)

    def __del__(self) -> None:
        self._db.close()

    def search(self, query: str) -> list[int]:
        """The numbers of the entries that match, the best first."""
        words = list(dict.fromkeys(re.findall(r"[a-z0-9]+", query.lower())))[:MAX_WORDS]
        method = METHOD_OF.get(words[0]) if words else None
        scores: dict[int, float] = {}
        matched: Counter[int] = Counter()
        for word in (word for word in words if word not in NOISE):
            is_verb = word == words[0] and method is not None
            for number, score in self._scores(word).items():
                scores[number] = scores.get(number, 0) + score * (0.3 if is_verb else 1)
                matched[number] += not is_verb

        def rank(number: int) -> float:
            entry = self._entries[number]
            return scores[number] * (1 + matched[number]) * entry.weight * _agreement(method, entry.method)

        return sorted((number for number in scores if matched[number] or len(words) == 1), key=rank, reverse=True)

    def _scores(self, word: str) -> dict[int, float]:
        found: dict[int, list[float]] = {}
        for field, weight in WEIGHTS.items():
            sql = f"SELECT rowid, -bm25({field}) FROM {field} WHERE {field} MATCH ?"
            for number, score in self._db.execute(sql, (f'"{word}"',)):
                found.setdefault(number, []).append(score * weight)
        return {number: _best_and_some(scores) for number, scores in found.items()}


def _best_and_some(scores: Iterable[float]) -> float:
    best, *rest = sorted(scores, reverse=True)
    return best + 0.4 * sum(rest)


def _agreement(asked: str | None, method: str) -> float:
    if not method or asked == method:
        return 1
    if asked is None:
        return 0.7 if method == "DELETE" else 1
    return 0.7 if {asked, method} == {"POST", "PUT"} else 0.45
