"""The programs that a checkout shows to users: its examples, and the Python on each page of its manual."""

import re


def pages(root):
    return [root / "README.md", root / "CONTRIBUTING.md", *sorted((root / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def programs(root):
    """Each one's text, by the name of its file."""
    shown = {page.name: "\n".join(blocks(page, "python")) for page in pages(root)}
    examples = {file.name: file.read_text(encoding="utf-8") for file in sorted((root / "examples").glob("*.*"))}
    return {name: text for name, text in (shown | examples).items() if text}
