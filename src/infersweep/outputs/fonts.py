"""Fonts for the letters that matplotlib's own lacks, such as Chinese ones."""

import logging
from contextlib import suppress
from functools import cache

from matplotlib import font_manager, rcParams
from matplotlib.figure import Figure
from matplotlib.text import Text

# It would say of each text that a fallback font has no bold.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


def cover_text_of(figure: Figure) -> set[str]:
    """Adds installed fonts to the figure's texts, as they need them. Gives the letters that no font has."""
    texts = figure.findobj(Text)
    letters = {letter for text in texts for letter in text.get_text() if not (letter.isascii() or letter.isspace())}
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    families = {letter: _family_with(letter) for letter in sorted(letters) if not usual.get_char_index(ord(letter))}
    if fallbacks := list(dict.fromkeys(filter(None, families.values()))):
        for text in texts:
            text.set_fontfamily([*rcParams["font.family"], *fallbacks])
    return {letter for letter, family in families.items() if not family}


@cache
def _family_with(letter: str) -> str | None:
    for path, letters in _installed().items():
        if ord(letter) in letters:
            return _registered(path)
    return None


@cache
def _installed() -> dict[str, set[int]]:
    """Read afresh, since matplotlib's own list lacks a font that was installed after its first run."""
    found = {}
    for path in sorted(
        font_manager.findSystemFonts(), key=lambda path: ("Sans" not in path, "Regular" not in path, path)
    ):
        with suppress(OSError, RuntimeError):
            if (font := font_manager.get_font(path)).scalable:
                found[path] = set(font.get_charmap())
    return found


@cache
def _registered(path: str) -> str:
    font_manager.fontManager.addfont(path)
    return font_manager.get_font(path).family_name
