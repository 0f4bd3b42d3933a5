"""Runs of the real command, and a reader for their pages."""

import contextlib
import io
import json

import lxml.html
import yaml

from feedline.cli._app import app


def command(*arguments):
    """The JSON that a command prints."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        app([*map(str, arguments), "--json"], standalone_mode=False)
    return json.loads(out.getvalue())


def train(folder, frame, config, epochs=2):
    frame.to_parquet(folder / "table.parquet")
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    flags = ["--config", folder / "config.yaml", "--out", folder / "run", "--epochs", epochs, "--batch-size", 256]
    return command("train", folder / "table.parquet", *flags)


def page(run):
    return lxml.html.fromstring((run / "report.html").read_text("utf-8"))


def texts(element, path):
    return [each.text_content() for each in element.xpath(path)]


def rows(element):
    return [texts(row, "th | td") for row in element.xpath(".//tr")]


def warnings(document):
    """By kind."""
    return {texts(group, "h3")[0]: texts(group, ".//li") for group in document.find_class("finding")}
