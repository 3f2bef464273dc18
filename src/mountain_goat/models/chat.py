"""A language model that answers, for any number of threads at once."""

from __future__ import annotations

import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from mountain_goat.diagnostics import UsageError
from mountain_goat.models.choices import Choice, Delta, Emit, as_message
from mountain_goat.models.draws import Sampling
from mountain_goat.models.engine import Engine, Generation
from mountain_goat.models.guides import Guides
from mountain_goat.models.loading import Model
from mountain_goat.models.network import Network
from mountain_goat.models.prompts import chat_prompt, completion_prompts
from mountain_goat.models.requests import MOST_CHOICES, ChatRequest, CompletionRequest
from mountain_goat.text.answers import AnswerReader
from mountain_goat.text.messages import RequestError, parsed
from mountain_goat.text.stops import Stops
from mountain_goat.text.tokenizing import Json

Messages = str | Sequence[Json]
_MOST_PARALLEL = 256
_OUR_LENGTH = 1024
"""What `_sampling.defaults` gives if the model's files set none."""
_SETTINGS = {"temperature", "top_k", "top_p", "min_p", "repeat_penalty"}
_SETTINGS |= {"presence_penalty", "frequency_penalty"}


@dataclass(frozen=True)
class Job:
    """A request that is under way: a generation for each choice, `n` for each prompt."""

    generations: list[Generation]
    n: int

    def cancel(self) -> None:
        for generation in self.generations:
            generation.is_cancelled = True

    def usage(self) -> Json:
        firsts, made = self.generations[:: self.n], sum(x.made for x in self.generations)
        prompt = sum(x.prompt for x in firsts)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": made,
            "total_tokens": prompt + made,
            "prompt_tokens_details": {"cached_tokens": sum(x.cached or 0 for x in firsts)},
        }


class Chat:
    """A chat model, by its name on the hub, its folder or its .gguf. Up to `parallel` answers are
    made together, each of at most `context` tokens with its prompt. An `adapter` is PEFT's
    folder of LoRA, or its name on the hub."""

    def __init__(
        self,
        model: Model = "HuggingFaceTB/SmolLM2-135M-Instruct",
        weights: str = "stored",
        threads: int | None = None,
        device: str = "cpu",
        parallel: int = 8,
        context: int | None = None,
        speculate: bool = True,
        adapter: Model | None = None,
    ) -> None:
        if not 1 <= parallel <= _MOST_PARALLEL:
            raise UsageError(f"parallel must be from 1 to {_MOST_PARALLEL}, not {parallel}")
        self._network = Network(model, weights, threads, device, parallel, context, adapter)
        self._engine, self._guides = (
            Engine(self._network, parallel, speculate),
            Guides(self._network),
        )
        self.context = self._network.context

    def answer(self, messages: Messages, **settings: Any) -> Json:
        """The answer as a message, with `logprobs` if they are asked for. A string stands for one
        message of the user's, and the settings are those of the server's chat completions."""
        deltas = list(self._deltas(self._request(messages, settings)))
        logprobs = [x for delta in deltas for x in delta.logprobs]
        return as_message(deltas) | ({"logprobs": logprobs} if settings.get("logprobs") else {})

    def stream(self, messages: Messages, **settings: Any) -> Iterator[str]:
        """The answer's content, as it is made. The work stops if the iterator is dropped."""
        return (x.content for x in self._deltas(self._request(messages, settings)) if x.content)

    def _request(self, messages: Messages, settings: Json) -> ChatRequest:
        given = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        request = parsed(ChatRequest, {**settings, "messages": list(given)})
        if request.n != 1:
            raise RequestError("n must be 1 here; for more answers, call from more threads", "n")
        return request

    def _deltas(self, request: ChatRequest) -> Iterator[Delta]:
        queue: SimpleQueue[Delta | Exception] = SimpleQueue()
        job = self.prepare(request, queue.put)

        def deltas() -> Iterator[Delta]:
            try:
                self.start(job)
                while isinstance(delta := queue.get(), Delta):
                    yield delta
                    if delta.finish_reason:
                        return
                raise delta
            finally:
                job.cancel()

        return deltas()

    def prepare(self, request: ChatRequest | CompletionRequest, emit: Emit) -> Job:
        """All that can refuse a request, with `RequestError`, happens here."""
        network, most, tools = self._network, request.max_tokens, []
        if isinstance(request, ChatRequest):
            prompts, most = [chat_prompt(network, request)], request.max_completion_tokens or most
            if request.top_logprobs and not request.logprobs:
                raise RequestError("top_logprobs needs logprobs to be true", "top_logprobs")
            alternatives = request.top_logprobs if request.logprobs else None
            tools = request.shown_tools()
        else:
            prompts, alternatives = completion_prompts(network, request), request.logprobs
        if len(prompts) * request.n > MOST_CHOICES:
            raise RequestError(
                f"a request may have at most {MOST_CHOICES} choices in all", "prompt"
            )
        own_length = network.defaults["length"]
        most = most or (self.context if own_length == _OUR_LENGTH else own_length)
        seed = secrets.randbits(64) if request.seed is None else request.seed
        generations: list[Generation] = []
        for prompt in prompts:
            for number, guide in enumerate(self._guides.for_request(request, prompt)):
                is_chat = isinstance(request, ChatRequest)
                choice = Choice(
                    len(generations),
                    emit,
                    network.tokenizer,
                    frozenset() if request.ignore_eos else network.ends,
                    Stops([request.stop] if isinstance(request.stop, str) else request.stop),
                    guide,
                    AnswerReader(network.style, network.tokenizer, prompt, tools)
                    if is_chat
                    else None,
                    continues=not is_chat or network.style.continues,
                    has_logprobs=alternatives is not None,
                    most_calls=math.inf if getattr(request, "parallel_tool_calls", True) else 1,
                )
                sampling = self._sampling(request, (seed, number), alternatives)
                limit = min(most, self.context - len(prompt))
                generations.append(Generation(list(prompt), sampling, limit, choice))
        return Job(generations, request.n)

    def start(self, job: Job) -> None:
        """Each of its choices will end in a delta with a `finish_reason`, or in an exception."""
        self._engine.submit(job.generations)

    def _sampling(
        self, request: ChatRequest | CompletionRequest, seed: tuple[int, int], top: int | None
    ) -> Sampling:
        biases, vocabulary = {}, self._network.vocabulary
        for token, bias in request.logit_bias.items():
            if not (str(token).isdecimal() and len(str(token)) < 10 and int(token) < vocabulary):
                complaint = f"logit_bias needs tokens' ids, from 0 to {vocabulary - 1}, as its keys"
                raise RequestError(complaint, "logit_bias")
            biases[int(token)] = bias
        settings = request.model_dump(include=_SETTINGS)
        return self._network.sampling(**settings, logit_bias=biases, seed=seed, top_logprobs=top)
