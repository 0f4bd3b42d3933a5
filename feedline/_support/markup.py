"""Builds markup in which every string is text unless it came from `tag`."""

import html
import re
from collections.abc import Iterable, Sequence
from typing import Any

# Control characters, lone surrogates, and the marks that would reverse the text after them.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Html(str):
    pass


def tag(name: str, /, *children: Any, **attributes: Any) -> Html:
    """A child is text, markup, None, or an iterable of those. `class_` is `class`, and `aria_label` `aria-label`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{pairs}>{joined(children)}</{name}>")


def joined(content: Any) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, Iterable) and not isinstance(content, str):
        return Html("".join(map(joined, content)))
    return Html("" if content is None else _escaped(content))


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]], class_: str | None = None) -> Html:
    """Each row's first cell is its heading."""
    head = tag("thead", tag("tr", (tag("th", title, scope="col") for title in header))) if header else None
    body = (tag("tr", tag("th", first, scope="row"), (tag("td", cell) for cell in rest)) for first, *rest in rows)
    return tag("table", head, tag("tbody", body), class_=class_)


def figure(caption: str, content: Any, remark: Any = None, *, wide: bool = False) -> Html:
    heading = tag("figcaption", tag("h3", caption), remark)
    return tag("figure", heading, content, class_="card wide" if wide else "card")


def overview(title: str, sentence: Any, *content: Any) -> Html:
    """An object as a notebook shows it. The classes keep MathJax from taking users' dollar signs for formulas."""
    return tag("div", tag("p", tag("b", title), ": ", sentence), content, class_="tex2jax_ignore mathjax_ignore")


def _escaped(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1f}".removesuffix(".0")  # a coordinate
    return html.escape(_INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], str(value)))
