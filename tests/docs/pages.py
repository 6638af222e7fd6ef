"""The manual's pages, their examples, and the commands in them."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import yaml
from markdown_it import MarkdownIt

from testkit.tools import CHECKOUT

DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
_COMMAND = re.compile(r"(?:^|[|&;] |\bexec )(?:\$ )?(?:\w+=\S+ )*(?:\.venv/bin/)?(slackwater .*)", re.M)


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.relative_to(CHECKOUT)}:{self.line}"

    @property
    def file(self):
        """The file that a comment in its first line names."""
        found = re.match(r"# (\S+\.(?:yaml|py|csv))\n", self.text)
        return found and found[1]

    @property
    def lines(self):
        return self.text.replace("\\\n", " ").splitlines()


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def inline(page, kind):
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]


def examples(*languages, pages=PAGES):
    blocks = [(page, token) for page in pages for token in tokens(page) if token.type in ("fence", "code_block")]
    found = [Example(page, token.map[0] + 1, token.info.strip(), token.content) for page, token in blocks]
    return [one for one in found if not languages or one.language in languages]


def anchors(page):
    """As GitHub makes them from the headings."""
    found = []
    for before, token in pairwise(tokens(page)):
        if before.type == "heading_open":
            slug = re.sub(r"[^\w\- ]", "", "".join(child.content for child in token.children).lower()).replace(" ", "-")
            found.append(slug if slug not in found else f"{slug}-{found.count(slug)}")
    return found


def commands(page):
    """The words of each `slackwater ...` in a page's examples and code spans, up to any pipe or redirection."""
    texts = ["\n".join(one.lines) for one in examples("sh", "", pages=[page])]
    texts += [span.content for span in inline(page, "code_inline")]
    for line in (line for text in texts for line in _COMMAND.findall(text)):
        words = shlex.split(re.sub(r"[\[\]]", "", line), comments=True)
        yield words[1 : next((n for n, word in enumerate(words) if word in ("|", ">", ">>", "&&", "&")), None)]


def merged(base, more):
    """What a reader makes of a part of a file: keys are added, and an item of a list is found by its name."""
    if isinstance(base, dict) and isinstance(more, dict):
        return base | {key: merged(base.get(key), value) for key, value in more.items()}
    if isinstance(base, list) and isinstance(more, list) and all("name" in one for one in (*base, *more)):
        return list(merged(*({one["name"]: one for one in part} for part in (base, more))).values())
    return more


def save(example, folder):
    """Write the file that an example names. YAML with no `version` is a part, and is added to what is there."""
    path, text = folder / example.file, example.text
    if example.language == "yaml" and "version" not in (part := yaml.safe_load(text)):
        text = yaml.safe_dump(merged(yaml.safe_load(path.read_text()), part), sort_keys=False)
    path.write_text(text)
