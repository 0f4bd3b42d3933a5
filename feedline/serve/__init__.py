"""A run's predictions over HTTP. It needs the extra `serve`."""

from feedline.serve._server import create_app, serve

__all__ = ["create_app", "serve"]
