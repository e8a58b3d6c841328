"""Makes a page of each file or folder outside docs/ that a page links to, such as an example.

So one relative link works both on the site and on a git host.
"""

import json
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
UPWARD_LINK = re.compile(r"(?<=\]\()\.\./[^)#]*(?=\))")


def outside_target(link: str, page: File) -> str | None:
    """Return the path from the repository's root, if the link leads to something outside docs/."""
    target = posixpath.normpath(posixpath.join(posixpath.dirname(page.src_uri), link))
    path = target.removeprefix("../")
    return path if path != target and (ROOT / path).exists() else None


def listing(path: Path) -> str:
    if path.suffix == ".ipynb":
        cells = json.loads(path.read_bytes())["cells"]
        texts = (("".join(each["source"]), each["cell_type"] == "code") for each in cells)
        # Its headings go below the page's own.
        parts = (
            f"```python\n{x}\n```" if is_code else re.sub("^#", "###", x) for x, is_code in texts
        )
        return "\n\n".join(parts) + "\n"
    return f"````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}````\n"


def page_of(target: str) -> str:
    path = ROOT / target
    if path.is_file():
        return f"# `{target}`\n\n{listing(path)}"
    files = sorted(each for each in path.iterdir() if each.is_file())
    return f"# `{target}/`\n\n" + "\n".join(f"## `{f.name}`\n\n{listing(f)}" for f in files)


def on_files(files: Files, config: MkDocsConfig) -> None:
    targets = {
        outside_target(link, page)
        for page in files.documentation_pages()
        for link in UPWARD_LINK.findall(page.content_string)
    }
    for target in sorted(filter(None, targets)):
        content = f"---\nsearch:\n  exclude: true\n---\n{page_of(target)}"
        unlisted = InclusionLevel.NOT_IN_NAV
        files.append(
            File.generated(config, f"files/{target}.md", content=content, inclusion=unlisted)
        )


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    def on_the_site(link: re.Match[str]) -> str:
        target = outside_target(link[0], page.file)
        to_the_top = "../" * page.file.src_uri.count("/")
        return f"{to_the_top}files/{target}.md" if target else link[0]

    return UPWARD_LINK.sub(on_the_site, markdown)
