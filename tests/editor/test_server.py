"""`mgc lsp`, through a real client. In each text, a `|` marks the cursor."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import pytest_lsp
from lsprotocol import types
from pytest_lsp import ClientServerConfig, LanguageClient, client_capabilities
from safetensors.numpy import save_file

pytestmark = pytest.mark.asyncio(loop_scope="module")
SERVER = ClientServerConfig([sys.executable, "-m", "mountain_goat", "lsp"])
TRAIN = Path(__file__).parents[2] / "examples/gpt/train.mg"


@pytest_lsp.fixture(config=SERVER, scope="module")
async def client(lsp_client: LanguageClient):
    capabilities = client_capabilities("visual-studio-code")
    await lsp_client.initialize_session(types.InitializeParams(capabilities))
    yield
    await lsp_client.shutdown_session()


@pytest.fixture
def edit(client, tmp_path):
    """Opens a text. Gives its diagnostics, and the arguments for a request at the cursor."""

    async def call(text, path=tmp_path / "main.mg"):
        uri, lines = path.as_uri(), text.partition("|")[0].split("\n")
        item = types.TextDocumentItem(uri, "mountain-goat", 1, text.replace("|", ""))
        client.diagnostics.pop(uri, None)
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        while uri not in client.diagnostics:
            await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        position = types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)
        return client.diagnostics[uri], (types.TextDocumentIdentifier(uri), position)

    return call


async def test_errors_have_notes_and_count_in_utf_16(edit):
    found, _ = await edit('let a = ones(2)\r\nprint ("🐐", a + ones(3))\r\nprint (1 +\r\nlet b = c')
    assert [(x.range.start.line, x.range.start.character) for x in found] == [
        (2, 6),
        (1, 13),
        (3, 8),
    ]
    assert found[1].related_information[0].location.range.start.line == 0


async def test_a_gradients_error_follows(client, edit):
    text = "def f(x) {\nvar y = x\nwhile y < 9 { y *= 2 }\nreturn y\n}\nprint grad(f)(1.0)"
    found, (document, _) = await edit(text)
    while not found:
        await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        found = client.diagnostics[document.uri]
    assert "through a while loop" in found[0].message


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("def f(x: tensor[n, d]) = x |@ transpose(x)\nprint f(ones(2, 3))", ["tensor[n, n]"]),
        (
            "def f(x) = |x\nprint f(ones(2))\nprint f(1 > 2)",
            ["tensor[2]  # called on line 2", "bool  # called on line 3"],
        ),
        ("# Idle.\ndef f(x: int) = x\nprint |f(1)", ["def f(x: int) -> int", "", "Idle."]),
        ('print nope\nlet é = ones(4)\nprint ("🐐", |é)', ["tensor[4]"]),
    ],
)  # fmt: skip
async def test_hover(client, edit, text, lines):
    hover = await client.text_document_hover_async(types.HoverParams(*(await edit(text))[1]))
    assert [line.strip() for line in hover.contents.value.splitlines()] == lines


async def test_hints(client, edit):
    _, (document, end) = await edit("let a, b = ones(2, 3), 1\nvar c: int = 0\nvar d = (e = a[0])|")
    hints = await client.text_document_inlay_hint_async(
        types.InlayHintParams(document, types.Range(types.Position(0, 0), end))
    )
    assert [(x.position.character, x.label) for x in hints] == [
        (5, ": tensor[2, 3]"), (8, ": int"), (5, ": (e: tensor[3])"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "name", "line"),
    [
        ("let x = 1\ndef f(x) {\n  return |x\n}", "main.mg", "def f(x) {"),
        ("def f(x) = x\nlet f = 2\nprint |f(f)", "main.mg", "def f(x) = x"),
        ("import nn\ndef f(x) = nn.si|lu(x)", "nn.mg", "def silu(x)"),
        ("import other\nprint other.|one", "other.mg", "let one"),
        ("print |eye(2)", "prelude.mg", "def eye(n)"),
    ],
)
async def test_definition(client, edit, tmp_path, text, name, line):
    (tmp_path / "main.mg").write_text(text.replace("|", ""))
    (tmp_path / "other.mg").write_text("\nlet one = 1")
    at = await client.text_document_definition_async(types.DefinitionParams(*(await edit(text))[1]))
    path = Path(at.uri.removeprefix("file://"))
    assert path.name == name
    assert path.read_text().splitlines()[at.range.start.line].startswith(line)


@pytest.mark.parametrize(
    ("text", "offered", "withheld"),
    [
        ('let w = load("w.safetensors")\nprint sum(w.layers[0].|\nlet z = 1', "gain", "layers"),
        ("def f(r) {\n  r.|\n}\nf((low = 1))", "low", "r"),
        ("import nn\nprint nn.so|", "softmax", "_shifted"),
        ("def f(inner) = 1\nlet outer = 1\nprint ou|\nlet later = 2", "outer", "later"),
    ],
)
async def test_completion(client, edit, tmp_path, text, offered, withheld):
    save_file({"layers.0.gain": np.ones(3)}, tmp_path / "w.safetensors")
    items = await client.text_document_completion_async(
        types.CompletionParams(*(await edit(text))[1])
    )
    assert {offered, withheld} & {item.label for item in items} == {offered}


async def test_signature_help(client, edit):
    _, where = await edit("import nn\nprint nn.rms_norm(ones(2, 3), (1), |")
    found = await client.text_document_signature_help_async(types.SignatureHelpParams(*where))
    [signature] = found.signatures
    assert signature.label[slice(*signature.parameters[found.active_parameter].label)] == "eps"


async def test_formatting(client, edit):
    _, (document, _) = await edit("print  1+2")
    [change] = await client.text_document_formatting_async(
        types.DocumentFormattingParams(document, types.FormattingOptions(8, False))
    )
    assert (change.new_text, change.range.end.character) == ("print 1 + 2\n", 10)


async def test_imports_are_read_unsaved_and_nothing_is_written_or_fetched(edit, tmp_path):
    (tmp_path / "other.mg").write_text("let old = 1")
    await edit("let new = 1", tmp_path / "other.mg")
    found, _ = await edit(
        'import other\nimport absent\nsave("x.npy", other.new)\nprint load("hf://no/such/x.npy")'
    )
    assert [x.range.start.line for x in found] == [1, 3]
    assert "not downloaded yet" in found[1].message
    assert [path.name for path in tmp_path.iterdir()] == ["other.mg"]


@pytest.mark.thinned(16)
@pytest.mark.parametrize("first", range(0, 320, 13))
async def test_prefixes_of_a_program_get_answers(client, edit, first):
    text = TRAIN.read_text()
    for end in range(first, len(text), 320):
        found, where = await edit(text[:end] + "|", TRAIN)
        assert not [x for x in found if "internal error" in x.message], text[:end]
        await client.text_document_completion_async(types.CompletionParams(*where))
        await client.text_document_signature_help_async(types.SignatureHelpParams(*where))


async def test_a_path_may_have_spaces_and_accents(edit, tmp_path):
    found, _ = await edit("print ones(2) + ones(3)", tmp_path / "my caf\u00e9 100%25.mg")
    assert len(found) == 1


async def test_a_proper_shutdown_is_a_success():
    said = [
        {"id": 1, "method": "initialize", "params": {"capabilities": {}}},
        {"id": 2, "method": "shutdown"},
        {"method": "exit"},
    ]
    texts = [json.dumps({"jsonrpc": "2.0", **each}) for each in said]
    given = "".join(f"Content-Length: {len(text)}\r\n\r\n{text}" for text in texts)
    done = subprocess.run(SERVER.server_command, input=given, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
