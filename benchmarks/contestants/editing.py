"""An editor that changes a program and hovers, timing `mgc lsp`. Argument: FILE"""

import asyncio
import json
import sys
import time
from pathlib import Path
from statistics import median

from lsprotocol import types
from pygls.lsp.client import LanguageClient


async def main(path: Path) -> None:
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda x: published.put_nowait(x))
    await client.start_io(sys.executable, "-m", "mountain_goat", "lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    uri, text = path.as_uri(), path.read_text()
    client.text_document_did_open(
        types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "mountain-goat", 0, text))
    )
    await published.get()
    last = len(text.splitlines()) - 3
    edits, hovers = [], []
    for version in range(1, 12):
        change = types.TextDocumentContentChangeWholeDocument(f"{text}print nope{version}")
        document, start = types.VersionedTextDocumentIdentifier(version, uri), time.perf_counter()
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        assert len((await published.get()).diagnostics) == 1
        edits.append(time.perf_counter() - start)
        assert await client.text_document_hover_async(
            types.HoverParams(types.TextDocumentIdentifier(uri), types.Position(last, 19))
        )
        hovers.append(time.perf_counter() - start - edits[-1])
    print(json.dumps([median(edits), median(hovers)]))
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()


asyncio.run(main(Path(sys.argv[1])))
