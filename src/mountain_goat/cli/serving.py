"""`mgc serve`."""

import gc
import logging
import os
from argparse import Namespace

from mountain_goat.diagnostics import extra


def serve(arguments: Namespace) -> None:
    for package in "starlette", "uvicorn", "python_multipart", "pydantic", "llguidance":
        extra(package, "serve")
    from mountain_goat.serving import server

    settings, key = server.Settings.of(dict(arguments.settings)), os.environ.get("MGC_API_KEY", "")
    with server.listening(settings, key) as listener:
        app = server.application(settings, key, arguments.threads, arguments.device)
        # Unlike the other commands, this one lasts. What it has loaded need never be scanned again.
        gc.collect()
        gc.freeze()
        gc.enable()
        logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
        logging.getLogger("mountain_goat").setLevel(logging.INFO)
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It quotes bodies.
        server.run(app, listener)
