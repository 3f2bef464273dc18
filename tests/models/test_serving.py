"""`mgc serve`, through OpenAI's own client. Schemas make a random model say what a test needs."""

import io
import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import openai
import pydantic
import pytest
import soundfile
from openai.types import Completion, CreateEmbeddingResponse, Model
from openai.types.audio import TranscriptionVerbose
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import mountain_goat
from tests.models.served import COMMAND, serving
from tests.models.tiny_models import QWEN, VOCABULARY
from tests.models.tiny_others import Bert, Whisper, softmax

CHAT, QUESTION = "/v1/chat/completions", "Why does the goat climb?"
PROMPT = QWEN.opening() + QWEN.question(QUESTION)
ASKED = {"model": "goat", "messages": [{"role": "user", "content": QUESTION}]}
GREEDY = ASKED | {"temperature": 0, "max_tokens": 8}
LONG = ASKED | {"n": 128, "ignore_eos": True}
TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n"
    "{% elif messages[0].role != 'system' %}<|im_start|>system\nBe a goat.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}'
    "\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
BERT, WHISPER = Bert(), Whisper()
NOISE = np.random.default_rng(15).integers(-9000, 9000, 9000) / 2**15


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("served")
    replace(QWEN, template=TEMPLATE).write_folder(made / "goat")
    BERT.write(made / "bert")
    WHISPER.write(made / "whisper")
    ranker = Bert()
    relevance(ranker, "", "")
    ranker.weights = {
        name if "classifier" in name else f"bert.{name}": x for name, x in ranker.weights.items()
    }
    ranker.write(made / "ranker", architectures=["BertForSequenceClassification"])
    (made / "ranker" / "modules.json").unlink()
    return made


def relevance(bert, query, text):
    pooled = np.tanh(bert.weights.linear(bert.features(query, text)[0], "pooler.dense"))
    return bert.weights.linear(pooled, "classifier", 1)[0]


@pytest.fixture(scope="module")
def server(folder):
    names = {"model": "goat", "embed": "bert", "rerank": "ranker", "transcribe": "whisper"}
    with serving(
        "--threads=1", "weights=f32", *(f"{x}={folder / name}" for x, name in names.items())
    ) as running:
        yield running
        assert "climb" not in "".join(running.log)
        assert "File" not in "".join(running.log)


def text_of(ids):
    return QWEN.spelled(ids).decode(errors="replace")


def whole(server, **asked):
    """The client checks no answer against its types, so this does."""
    response = server.client.chat.completions.with_raw_response.create(
        model=asked.pop("model"), messages=asked.pop("messages"), extra_body=asked
    )
    return ChatCompletion.model_validate_json(response.text, strict=True)


def streamed(server, **asked):
    chunks = server.client.chat.completions.create(stream=True, **asked)
    return [ChatCompletionChunk.model_validate(x.to_dict(), strict=True) for x in chunks]


def contents(chunks, index=0):
    deltas = (x.delta for chunk in chunks for x in chunk.choices if x.index == index)
    return [x.content for x in deltas if x.content]


def saying(text):
    """The answer is this, in quotes."""
    schema = {"name": "said", "schema": {"const": text}}
    return ASKED | {"response_format": {"type": "json_schema", "json_schema": schema}}


def check_answers(server):
    ids = QWEN.answer(PROMPT, 8)
    answer = whole(server, **GREEDY, logprobs=True, top_logprobs=3)
    [choice], usage = answer.choices, answer.usage
    assert (choice.message.content, choice.finish_reason) == (text_of(ids), "length")
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(PROMPT), 8)
    for i, token in zip(range(8), choice.logprobs.content, strict=True):
        best = np.sort(np.log(softmax(QWEN.scores(PROMPT + ids[:i]))))[::-1]
        assert bytes(token.bytes) == QWEN.spelled(ids[i : i + 1])
        found = [token.logprob, *(x.logprob for x in token.top_logprobs)]
        np.testing.assert_allclose(found, best[[0, 0, 1, 2]], atol=1e-4)
    parts = [{"type": "text", "text": x} for x in (QUESTION[:5], QUESTION[5:])]
    again = whole(server, **GREEDY | {"messages": [{"role": "user", "content": parts}]})
    assert again.choices[0].message == choice.message
    assert again.usage.prompt_tokens_details.cached_tokens == len(PROMPT) - 1
    server.logged(rf"POST {CHAT} 200 .*prompt {len(PROMPT)} tokens .*answer 8 tokens at \d+/s")


def check_an_empty_answer_has_logprobs(server):
    [end] = QWEN.ids("<|im_end|>")
    [choice] = whole(server, **GREEDY, logprobs=True, logit_bias={end: 100}).choices
    assert (choice.message.content, choice.logprobs.content) == ("", [])


def check_what_cannot_change_an_answer(server):
    hints = {"prediction": {"type": "content", "content": "Up"}, "modalities": ["text"]}
    hints |= {"prompt_cache_retention": "24h", "prompt_cache_options": {"ttl": "30m"}}
    assert whole(server, **GREEDY, **hints).choices == whole(server, **GREEDY).choices


def check_streams(server):
    asked = ASKED | {"n": 3, "seed": 1, "max_tokens": 12, "temperature": 1}
    answer, chunks = whole(server, **asked), streamed(server, **asked)
    texts = [x.message.content for x in answer.choices]
    assert ["".join(contents(chunks, i)) for i in range(3)] == texts
    assert len(set(texts)) == 3
    assert [x.choices[0].delta.role for x in chunks[:4]] == [*["assistant"] * 3, None]
    assert sum(bool(x.choices[0].finish_reason) for x in chunks) == 3
    assert not any("usage" in x.model_fields_set for x in chunks)
    *others, last = streamed(server, **asked, stream_options={"include_usage": True})
    assert (last.choices, last.usage.total_tokens) == ([], answer.usage.total_tokens)
    assert not any(x.usage for x in others)


def check_completions(server):
    prompts, create = ["Why does", "Be a goat"], server.client.completions.create
    asked = {"model": "goat", "prompt": prompts, "max_tokens": 5, "temperature": 0, "logprobs": 2}
    answer = Completion.model_validate(create(**asked).to_dict(), strict=True)
    parts = [x.choices[0] for x in create(**asked, stream=True)]
    for prompt, choice in zip(prompts, answer.choices, strict=True):
        assert choice.text == text_of(QWEN.answer(QWEN.ids(prompt), 5))
        assert "".join(x.text for x in parts if x.index == choice.index) == choice.text
        assert [max(x.values()) for x in choice.logprobs.top_logprobs] == (
            choice.logprobs.token_logprobs
        )
    [goat] = QWEN.ids(" goat")
    forced = create(**asked | {"prompt": PROMPT, "logit_bias": {goat: 100}}).choices[0]
    assert (forced.text, forced.logprobs.text_offset) == (" goat" * 5, [0, 5, 10, 15, 20])


def check_stops_and_characters(server):
    for text, stop, said in (
        ("go END more", "END", '"go '),
        ("the goat", "oa", '"the g'),
        ("go EN", 'EN"D', '"go EN"'),
    ):
        chunks = streamed(server, **saying(text), stop=stop, seed=0)
        assert "".join(contents(chunks)).lstrip() == said
        assert chunks[-1].choices[0].finish_reason == "stop"
    pieces = contents(streamed(server, **saying("🐐"), seed=0))
    assert [x for x in pieces if x.strip()] == ['"', "🐐", '"']


def check_schemas(server):
    class Hoof(pydantic.BaseModel):
        cloven: bool

    class Goat(pydantic.BaseModel):
        legs: int = pydantic.Field(ge=3, le=4)
        hoof: Hoof

    answer = server.client.chat.completions.parse(**ASKED, response_format=Goat, n=4, seed=0)
    assert all(x.message.parsed.legs in (3, 4) for x in answer.choices)
    for schema in {"type": "goat"}, {"$ref": "#/$defs/absent"}:
        format = {"type": "json_schema", "json_schema": {"name": "bad", "schema": schema}}
        with pytest.raises(openai.BadRequestError, match="response_format"):
            streamed(server, **ASKED, response_format=format)


def check_tools(server):
    takes = {"type": "object", "properties": {"up": {"type": "boolean"}}, "required": ["up"]}
    function = {"name": "go", "parameters": takes | {"additionalProperties": False}, "strict": True}
    asked = ASKED | {"tools": [{"type": "function", "function": function}], "seed": 0}
    asked |= {"tool_choice": "required", "parallel_tool_calls": False}
    [choice] = whole(server, **asked).choices
    with server.client.chat.completions.stream(**asked) as stream:
        [joined] = stream.get_final_completion().choices
    [call], [again] = choice.message.tool_calls, joined.message.tool_calls
    assert (choice.finish_reason, joined.finish_reason) == ("tool_calls", "tool_calls")
    assert (call.function.name, call.function.arguments) == ("go", again.function.arguments)
    assert json.loads(call.function.arguments) in ({"up": True}, {"up": False})
    assert call.id != again.id
    result = {"role": "tool", "tool_call_id": again.id, "content": "Done."}
    messages = [*ASKED["messages"], joined.message, result]
    assert whole(server, **GREEDY | {"messages": messages}).usage.prompt_tokens > len(PROMPT) + 40


def check_the_same_under_load(server):
    def answer(seed):
        messages = [{"role": "user", "content": "goat " * (seed % 5) * 9}]
        asked = {"seed": seed, "max_tokens": 5 + seed, "temperature": 1, "logprobs": True}
        return whole(server, model="goat", messages=messages, **asked).choices

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(answer, range(12))) == list(map(answer, range(12)))


def check_refusals(server):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    call = {"function": {"name": "go", "arguments": "[" * 9999}}
    for change, status, cause in (
        ({"messages": [{"role": "assistant", "tool_calls": [call]}]}, 400, "arguments"),
        ({"model": "gpt-4"}, 404, "gpt-4"),
        ({"mirostat": 2}, 400, "mirostat is not supported"),
        ({"maxTokens": 2}, 400, "maxTokens is not supported"),
        ({"modalities": ["text", "audio"]}, 400, "modalities.1"),
        ({"stop": ["up"] * 65}, 400, "stop: .* 64"),
        ({"n": 129}, 400, "n: .* 128"),
        ({"temperature": "hot"}, 400, "temperature"),
        ({"logit_bias": {VOCABULARY: 1}}, 400, "logit_bias"),
        ({"messages": [{"role": "user", "content": [image]}]}, 400, "messages.0.content"),
        ({"messages": [{"role": "user", "content": "x" * 600}]}, 400, "no room .* context of 512"),
    ):
        for stream in False, True:
            with pytest.raises(openai.APIStatusError, match=cause) as refusal:
                server.client.chat.completions.create(**ASKED, stream=stream, extra_body=change)
            assert refusal.value.status_code == status
    for path, body, headers, status, cause in (
        *((CHAT, x, {}, 400, "JSON") for x in (b"{", b"", b"[]", b"\xff", b"[" * 9999)),
        (CHAT, rb'{"model": "\ud800"}', {}, 400, "JSON"),
        (CHAT, b"", {"Content-Length": 17 << 20}, 413, "16 MiB"),
        (CHAT, iter([b" " * (1 << 20)] * 17), {}, 413, "16 MiB"),
        (CHAT, None, {}, 405, "Method"),
        ("/v1/goats", None, {}, 404, "/v1/models"),
        ("/v1/audio/transcriptions", {"file": "speech.wav"}, {}, 400, "multipart"),
        (CHAT, GREEDY, {"Content-Type": "text/plain"}, 415, "application/json"),
        (CHAT, GREEDY, {"Origin": "https://goats.example"}, 403, "Origin"),
        (CHAT, GREEDY, {"Origin": "null"}, 403, "Origin"),
        (CHAT, GREEDY, {"Host": f"127.0.0.1.goats.example:{server.port}"}, 403, "Host"),
    ):
        found, answer = server.ask(path, body, headers)
        assert (found, answer["error"].keys()) == (status, {"message", "type", "param", "code"})
        assert cause in answer["error"]["message"]
    assert server.ask(CHAT, GREEDY, {"Origin": "http://localhost:3000", "Host": "[::1]"})[0] == 200


def check_clients_that_leave(server):
    """Seventeen requests overfill the queue, and their million tokens would take many minutes."""
    since = len(server.log)
    with ExitStack() as stack:
        for i in range(17):
            stack.enter_context(closing(server.send(CHAT, LONG | {"stream": i % 2 == 0})))
        server.logged(" 429 ", since)
        assert server.ask("/health") == (200, {"status": "ok"})
    server.logged(r"(?s)( left .*?){16}", since)
    server.logged(r" left .*answer 0 tokens", since)
    assert server.client.with_options(timeout=20).chat.completions.create(**GREEDY).choices


def check_a_slow_reader(server):
    asked = LONG | {"n": 4, "stream": True, "logprobs": True, "top_logprobs": 20, "max_tokens": 200}
    with closing(server.send(CHAT, asked)) as connection:
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        assert whole(server, **GREEDY, n=8).usage.completion_tokens == 64
        events = connection.getresponse().read()
    assert (events.count(b'"content":[{'), events[-14:]) == (800, b"data: [DONE]\n\n")


def check_models(server):
    cards = [Model.model_validate(x.to_dict(), strict=True) for x in server.client.models.list()]
    assert [os.path.basename(x.id) for x in cards] == ["goat", "bert", "ranker", "whisper"]
    assert server.client.models.retrieve(cards[0].id).id == cards[0].id
    with pytest.raises(openai.NotFoundError):
        server.client.models.retrieve("gpt-4")


def check_embeddings(server):
    texts, create = ["the goats", *["up"] * 70, "up the hill"], server.client.embeddings.create
    means = np.array([BERT.features(x).mean(0) for x in texts])
    for format in {}, {"encoding_format": "float"}:
        answer = create(model="bert", input=texts, **format)
        answer = CreateEmbeddingResponse.model_validate(answer.to_dict(), strict=True)
        right = means / np.linalg.norm(means, axis=1, keepdims=True)
        np.testing.assert_allclose([x.embedding for x in answer.data], right, atol=1e-4)
        assert answer.usage.prompt_tokens == sum(len(BERT.words.encode(x)) for x in texts)
    for change, cause in (
        ({"input": ["up", "up " * 20]}, r"input\[1\] does not fit"),
        ({"input": [[1, 2]]}, "input.0"),
        ({"dimensions": 8}, "dimensions"),
    ):
        with pytest.raises(openai.BadRequestError, match=cause):
            create(**{"model": "bert", "input": "up"} | change)


def check_reranking(server):
    asked = {"query": "goats", "documents": ["up", "the hill", "the goats"], "top_n": 2}
    scores = np.array([relevance(Bert(), "goats", x) for x in asked["documents"]])
    results = server.client.post("/rerank", body=asked, cast_to=object)["results"]
    best = np.argsort(-scores)[:2]
    assert [x["index"] for x in results] == list(best)
    np.testing.assert_allclose([x["relevance_score"] for x in results], scores[best], atol=1e-4)
    with pytest.raises(openai.BadRequestError, match=r"documents\[0\] does not fit"):
        server.client.post("/rerank", body=asked | {"documents": ["up " * 20]}, cast_to=object)


def check_transcriptions(server):
    soundfile.write(sound := io.BytesIO(), NOISE, 16000, format="FLAC")
    draws = mountain_goat.compile(
        "precision f32\ndef f() {\n seed(0)\n return uniform(5000)\n}"
    ).f()
    text = WHISPER.transcript(NOISE, draws, WHISPER.languages[1])

    def heard(**change):
        asked = {"model": "whisper", "file": sound.getvalue(), "language": "de"} | change
        return server.client.audio.transcriptions.create(**asked)

    assert (heard().text, heard(response_format="text")) == (text, text + "\n")
    timed = heard(response_format="verbose_json", timestamp_granularities=["segment"])
    assert [(x.start, x.end, x.text) for x in timed.segments] == WHISPER.segments
    for x in TranscriptionVerbose.model_validate(timed.to_dict(), strict=True).segments:
        assert WHISPER.words.decode(x.tokens) == x.text
        assert (x.temperature, x.avg_logprob) == pytest.approx(WHISPER.windows[x.seek], abs=1e-4)
    assert (timed.language, timed.duration) == ("de", len(NOISE) / 16000)
    start, end, words = WHISPER.segments[0]
    cue = f"00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{words.strip()}\n\n"
    assert heard(response_format="vtt").startswith(f"WEBVTT\n\n{cue}")
    assert heard(response_format="srt").startswith(f"1\n{cue.replace('.', ',')}")
    soundfile.write(days := io.BytesIO(), np.zeros(20000), 1, format="WAV")
    for change, cause in (
        ({"file": b"no sound"}, "cannot read the file"),
        ({"file": days.getvalue()}, "over 14,400 s"),
        ({"language": "xx"}, "no language 'xx'"),
        ({"prompt": "Goats"}, "prompt is not supported"),
        ({"chunking_strategy": {"type": "server_vad"}}, r"chunking_strategy\[type\] is not"),
        ({"timestamp_granularities": ["word", "segment"]}, "timestamp_granularities"),
    ):
        with pytest.raises(openai.BadRequestError, match=cause):
            heard(**change)


def check_the_end(server):
    asked = ASKED | {"max_tokens": 300, "n": 2, "extra_body": {"ignore_eos": True}}
    stream = server.client.chat.completions.create(
        **asked, stream=True, stream_options={"include_usage": True}
    )
    server.process.terminate()
    assert list(stream)[-1].usage.completion_tokens == 600
    assert server.process.wait(30) == 0


@pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of /v1/completions.
def test_the_server(server, subtests):
    """One test, so that one worker compiles the models. The checks run in the order above."""
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            with subtests.test(name):
                check(server)


def test_a_key_guards_all_but_health(folder):
    with serving(f"embed={folder / 'bert'}", key="secret") as server:
        assert server.ask("/health")[0] == 200
        for path in "/v1/models", "/v1/goats":
            assert server.ask(path)[0] == 401
        with pytest.raises(openai.AuthenticationError):
            server.client.with_options(api_key="secre").models.list()
        assert server.client.with_options(default_headers={"Host": "goats.example"}).models.list()
        with pytest.raises(openai.NotFoundError, match="without model="):
            whole(server, **GREEDY)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("model=absent host=0.0.0.0", "MGC_API_KEY"),
        ("", "name something to serve"),
        ("model=absent prot=1", "no setting 'prot'"),
        ("model=absent port=70000", "port=70000"),
        ("model=absent port={port}", "already in use"),
        ("model=absent port=0 parallel=0", "parallel must be"),
        ("embed=absent context=9", "needs model="),
    ],
)
@pytest.mark.thinned(4)
def test_bad_settings_are_refused_before_loading(words, cause, monkeypatch):
    monkeypatch.delenv("MGC_API_KEY", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*COMMAND, *words.format(port=taken.getsockname()[1]).split()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.thinned
def test_an_adapter(folder, tmp_path):
    from transformers import AutoModelForCausalLM

    from tests.models.families import logits
    from tests.models.test_adapters import tune

    model = AutoModelForCausalLM.from_pretrained(folder / "goat", dtype="float32")
    adapter, ids = tune(model.requires_grad_(False), tmp_path / "tuned"), list(PROMPT)
    for _ in range(8):
        ids.append(int(logits(model, ids)[-1].argmax()))
    assert ids[len(PROMPT) :] != QWEN.answer(PROMPT, 8)
    with serving(f"model={folder / 'goat'}", "weights=f32", f"adapter={adapter}") as server:
        answer = server.ask(CHAT, GREEDY | {"ignore_eos": True})[1]["choices"][0]["message"]
    assert answer["content"] == QWEN.spelled(ids[len(PROMPT) :]).decode(errors="replace")
