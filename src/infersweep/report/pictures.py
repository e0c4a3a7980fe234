"""The plots that the page holds. They are the files under plots/, byte for byte."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from infersweep.outputs.files import slug
from infersweep.records.results import Result

MAX_PER_TOPIC = 24


@dataclass(frozen=True, kw_only=True)
class Picture:
    path: Path
    question: str
    warning: str
    width: int
    height: int

    @classmethod
    def read(cls, path: Path) -> "Picture":
        with Image.open(path) as image:
            notes, (width, height) = image.info, image.size
        return cls(
            path=path, question=notes.get("Title", ""), warning=notes.get("Warning", ""), width=width, height=height
        )

    @property
    def name(self) -> str:
        """Under plots/."""
        return f"{self.path.parent.name}/{self.path.name}"

    @property
    def page(self) -> int:
        last = self.path.stem.rpartition("_")[2]
        return int(last) if last.isdecimal() else 1

    @property
    def data(self) -> str:
        return base64.b64encode(self.path.read_bytes()).decode()


def first_drawn(stems: Iterable[str], pictures: Sequence[Picture]) -> Picture | None:
    by_name = {picture.name: picture for picture in pictures}
    names = (name for stem in stems for name in (f"{stem}.png", f"{stem}_1.png"))
    return next((by_name[name] for name in names if name in by_name), None)


def chosen(pictures: Sequence[Picture], results: Sequence[Result]) -> list[Picture]:
    """The first page of every plot before the second page of any. They are shown in the order of the config."""
    prefixes = [f"{slug(name)}_" for name in dict.fromkeys(result.case.name for result in results)]

    def place(picture: Picture) -> tuple[int, str, int]:
        entry = max((prefix for prefix in prefixes if picture.path.name.startswith(prefix)), key=len, default=None)
        return prefixes.index(entry) if entry else -1, picture.path.stem.rstrip("0123456789"), picture.page

    return sorted(sorted(pictures, key=lambda picture: (picture.page, place(picture)))[:MAX_PER_TOPIC], key=place)
