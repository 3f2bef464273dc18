"""`mgc serve` on a loopback port of its own, and the ways to be its client."""

import http.client
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import openai

COMMAND = [sys.executable, "-m", "mountain_goat", "serve"]


class Server:
    def __init__(self, process, key):
        self.process, self.log = process, []
        self._reader = threading.Thread(target=lambda: self.log.extend(process.stderr), daemon=True)
        self._reader.start()
        self.port = int(self.logged(r"serving on http://127.0.0.1:(\d+)/v1", seconds=600)[1])
        url = f"http://127.0.0.1:{self.port}/v1"
        self.client = openai.OpenAI(base_url=url, api_key=key or "none", max_retries=0, timeout=300)

    def logged(self, pattern, since=0, seconds=60):
        """Waits for a line of the log."""
        deadline = time.monotonic() + seconds
        while True:
            is_over = not self._reader.is_alive() or time.monotonic() > deadline
            if found := re.search(pattern, "".join(self.log[since:])):
                return found
            assert not is_over, "".join(self.log[-30:])
            time.sleep(0.01)

    def send(self, path, body=None, headers=None):
        """Gives the connection, with the answer unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        data = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json", **(headers or {})}
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def ask(self, path, body=None, headers=None):
        with closing(self.send(path, body, headers)) as connection:
            response = connection.getresponse()
            return response.status, json.load(response)


@contextmanager
def serving(*words, key=""):
    command, environment = [*COMMAND, "port=0", *words], os.environ | {"MGC_API_KEY": key}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            server = Server(process, key)
            with server.client:
                yield server
        finally:
            process.kill()
