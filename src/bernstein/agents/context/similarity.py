"""Tells whether two goals ask for the same thing, by the cosine of their term frequencies.

A cosine knows neither order nor meaning, and in a long goal one word hardly moves it. It therefore counts only where
one goal is the other with words added, and none of those words is a negation, a number or a name.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

THRESHOLD = 0.9

_TOKEN = re.compile(r"""`[^`\n]{0,500}`|"[^"\n]{0,500}"|'[^'\n]{0,500}'(?!\w)|\S+""")
_POLITENESS = re.compile(r"^(please|kindly),?\s+|[,.!?]\s{1,9}(please|thanks|thank you)[.!]?$|[.!?]$", re.IGNORECASE)
_ARTICLES = ("a", "an", "the")
_NOT_NOUNS = ("", "to", "and", "or", "with", "in", "into", "from", "for", "by", "as", "is", "of", "on")
_CHANGES_MEANING = re.compile(
    r"no|not|nor|non\w*|never|neither|nothing|nobody|nowhere|without|except\w*|only|unless|instead|rather|but|cannot"
    r"|(do|does|did|is|are|was|were|has|have|had|ai|wo|ca|could|would|should|must|need)nt|un\w+|dis\w+|hardly|minus"
    r"|(avoid|stop|skip|exclud|prevent|forbid|ignor|remov|omit|lack|deny|refus|reject)\w*"
    r"|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|(twen|thir|for|fif|six|seven|eigh|nine)ty"
    r"|(hundred|thousand|million|billion|dozen)s?|once|twice|half|double|triple|single|last|all|both|every"
    r"|first|second|third|(four|fif|six|seven|eigh|nin|ten|twelf|\w+teen)th"
)
_WELL_KNOWN_FILE = re.compile(
    r"\w*(make|docker|container|gem|rake|just|proc|pip|jenkins|vagrant)file|readme|licen[cs]e|changelog"
)


@dataclass(frozen=True)
class Similarity:
    """How close two goals are that ask for nearly the same thing."""

    cosine: float
    same: bool
    """Whether they differ only in spacing, punctuation, articles, politeness and a sentence's first capital."""


def _terms(goal: str) -> list[str]:
    """Return a goal's words without articles and politeness, spelled as written but for a sentence's first capital."""
    words = []
    starts_sentence = True
    for token in _TOKEN.findall(_POLITENESS.sub("", unicodedata.normalize("NFC", goal).strip())):
        word = token.rstrip(".,;:!") or token
        # "No, delete it" and "Don't. Delete it" say the opposite once the mark is gone.
        word = token if re.fullmatch(r"no|not|never|\w+n['\u2019]t", word.lower()) else word
        words.append(word.lower() if starts_sentence and word[1:] == word[1:].lower() else word)
        starts_sentence = token[-1] in ".!?"
    # In "rename a to b", the "a" is a name.
    pairs = pairwise([*words, ""])
    return [word for word, next_word in pairs if word not in _ARTICLES or next_word in _NOT_NOUNS]


def compare_goals(first: str, second: str, file_names: Collection[str] = ()) -> Similarity | None:
    """Compare two goals, and return None unless they are nearly identical.

    `file_names` are the names of the tree's files and folders, in lower case.
    """

    def is_file(word: str) -> bool:
        return word in file_names or bool(_WELL_KNOWN_FILE.fullmatch(word))

    def fold_case(word: str) -> str:
        """Return an ordinary word in lower case. Paths, `camelCase` and quotations keep their case."""
        is_ordinary = word.isalpha() and (word.isupper() or word[1:] == word[1:].lower())
        return word.lower() if is_ordinary and not is_file(word.lower()) else word

    spelled = sorted((_terms(first), _terms(second)), key=len)
    shorter, longer = ([fold_case(word) for word in terms] for terms in spelled)
    shorter_counts, longer_counts = Counter(shorter), Counter(longer)
    # Each `in` consumes the iterator, so this checks that the shorter goal's words appear in the same order.
    remaining = iter(longer)
    if not (shorter and all(word in remaining for word in shorter)):
        return None
    for word in longer_counts - shorter_counts:
        if not (word.isalpha() and word.islower()) or is_file(word) or _CHANGES_MEANING.fullmatch(word):
            return None
    cosine = sum(shorter_counts[word] * longer_counts[word] for word in shorter_counts) / (
        math.hypot(*shorter_counts.values()) * math.hypot(*longer_counts.values())
    )
    # "Rename user to User" is not "Rename User to user", and only a person can tell where case means nothing.
    return Similarity(cosine, spelled[0] == spelled[1]) if cosine >= THRESHOLD else None
