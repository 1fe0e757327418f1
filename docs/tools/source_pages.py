"""An MkDocs hook that gives each source file which the manual links to a page of the site.

In the repository, a link such as `../examples/battery` leads out of docs/. The site holds nothing
but its own pages, so there the link leads to a page under `source/` that shows the file, or every
file of the folder. A link to a missing file is left as it is, for MkDocs to report.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parents[1]
ROOT = DOCS.parent
LINK = re.compile(r"(?<=\]\()\.\./[^)#\s]+(?=\))")
LANGUAGES = {".py": "python", ".c": "c", ".h": "cpp", ".cpp": "cpp", ".cu": "cuda", ".toml": "toml"}


def _source(page: File, link: str) -> Path | None:
    """The file or folder that a link leads to, if it is in the repository and outside docs/."""
    target = ((DOCS / page.src_uri).parent / link).resolve()
    outside = target.is_relative_to(ROOT) and not target.is_relative_to(DOCS)
    return target if outside and target.exists() else None


def _uri(source: Path) -> str:
    # Web servers, and MkDocs itself, hide a folder whose name begins with a dot.
    return f"source/{source.relative_to(ROOT).as_posix().removeprefix('.')}.md"


def _listing(file: Path) -> str:
    text = file.read_text(encoding="utf-8")
    language = "bash" if text.startswith("#!/usr/bin/env bash") else LANGUAGES.get(file.suffix, "")
    return f"`````{language}\n{text}\n`````\n"


def _markdown(source: Path) -> str:
    head = f"---\nsearch:\n  exclude: true\n---\n# {source.relative_to(ROOT).as_posix()}\n\n"
    if source.is_file():
        return head + _listing(source)
    files = sorted(file for file in source.rglob("*") if file.suffix in LANGUAGES)
    return head + "\n".join(f"## `{x.relative_to(source)}`\n\n{_listing(x)}" for x in files)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = files.documentation_pages()
    sources = {_source(page, link) for page in pages for link in LINK.findall(page.content_string)}
    for source in sorted(filter(None, sources)):
        files.append(File.generated(config, _uri(source), content=_markdown(source)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    def in_the_site(link: re.Match[str]) -> str:
        source = _source(page.file, link[0])
        return os.path.relpath(_uri(source), Path(page.file.src_uri).parent) if source else link[0]

    return LINK.sub(in_the_site, markdown) if page.file.abs_src_path else markdown
