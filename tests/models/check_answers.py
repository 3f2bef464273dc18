"""Have llama.cpp's real chat templates write reasoning and a call, and read those back.

python -m tests.models.check_answers LLAMA_CPP_SOURCE

Each is also recited, token by token, under the grammar of a strict tool. Where llama.cpp has the
family's vocabulary, that is used, and a random walk through a schema's grammar is validated.
"""

import json
import sys
from pathlib import Path

from mountain_goat.models.choices import as_message
from mountain_goat.text.dialects import dialect_of
from mountain_goat.text.tokenizing import read_tokenizer
from tests.models import test_answers as answers

# A template, its syntax, whether it writes reasoning, and a vocabulary with its end token.
TEMPLATES = [
    ("Qwen-Qwen2.5-7B-Instruct", "JSON in tags", False, "qwen2 <|im_end|>"),
    ("Qwen-Qwen3-0.6B", "JSON in tags", True, ""),
    ("ibm-granite-granite-4.0", "JSON in tags", False, ""),
    ("Qwen3-Coder", "XML", False, ""),
    ("Qwen3.5-4B", "XML", True, "qwen35 <|im_end|>"),
    ("meta-llama-Llama-3.1-8B-Instruct", "bare JSON", False, ""),
    ("meta-llama-Llama-3.2-3B-Instruct", "bare JSON", False, "llama-bpe <|eot_id|>"),
    ("LFM2.5-8B-A1B", "Python", False, ""),
    ("LFM2.5-VL", "Python", True, ""),
    ("mistralai-Mistral-Nemo-Instruct-2407", "Mistral's list", False, ""),
    ("Mistral-Small-3.2-24B-Instruct-2506", "Mistral's ids", False, ""),
    ("mistralai-Ministral-3-14B-Reasoning-2512", "Mistral", False, "llama-spm </s>"),
    ("google-gemma-4-31B-it", "Gemma 4", True, "gemma-4 <eos>"),
    ("openai-gpt-oss-120b", "Harmony", True, ""),
]
ENDS = "<|im_end|>", "<|eot_id|>", "<|end_of_text|>", "<|tool_response>", "<|call|>", "<eos>"
ARGUMENTS = {"city": "Zürich <1>, [b]: {c}", "zip": "7", "days": [1, 2], "metric": True}
TOOL = answers.tool("get_sky", answers.Sky, description="The sky.", strict=True)
# Where a template writes an earlier call otherwise than the grammar has a new one written.
RESPELLINGS = {
    ', "id": "a1b2c3d4e"': "",
    " to=functions.get_sky<|channel|>commentary ": (
        "<|channel|>commentary to=functions.get_sky <|constrain|>"
    ),
}


def written(model):
    call = {"name": "get_sky", "arguments": ARGUMENTS}
    calls = [{"id": "a1b2c3d4e", "type": "function", "function": call}]
    question = {"role": "user", "content": "Sky?"}
    answer = {"role": "assistant", "content": "", "tool_calls": calls}
    answer[model.style.reasoning.field or "reasoning_content"] = "Hm."
    template, variables = model.style.template, {"tools": [TOOL], "enable_thinking": True}
    prompt = template.render([question], **variables)
    whole = template.render([question, answer], False, **variables)
    assert whole.startswith(prompt), (prompt, whole)
    text = whole.removeprefix(prompt)
    return prompt, text[: min(text.index(x) for x in ENDS if x in text)]


def main(folder):
    for name, syntax, reasons, vocabulary in TEMPLATES:
        source = Path(folder, f"models/templates/{name}.jinja").read_text()
        model = answers.network_for(source, answers.tokenizer("bytes"))
        if vocabulary:
            file, end = vocabulary.split()
            words = read_tokenizer(f"{folder}/models/ggml-vocab-{file}.gguf")
            model = answers.network_for(source, words, end, words.library.get_vocab_size() + 100)
        assert dialect_of(model.style.template, model.tokenizer).syntax.name == syntax, name
        prompt, text = written(model)
        ids = model.tokenizer.encode(list(model.tokenizer.split(prompt)))
        wanted = "Hm." * reasons, "", [("get_sky", ARGUMENTS)]
        assert answers.read(model, list(text), [TOOL], ids) == wanted, (name, text)

        settings = {"tools": [TOOL], "chat_template_kwargs": {"enable_thinking": True}}
        for theirs, ours in RESPELLINGS.items():
            text = text.replace(theirs, ours)
        deltas = answers.spoken(model, answers.reciting(model, text), **settings)
        [call] = as_message(deltas)["tool_calls"]
        assert json.loads(call["function"]["arguments"]) == ARGUMENTS, name
        if vocabulary:
            form = answers.schema(answers.Goat.model_json_schema())
            settings = {"response_format": form, "chat_template_kwargs": {"enable_thinking": False}}
            deltas = answers.spoken(model, answers.at_random(0), **settings)
            answers.Goat.model_validate_json(as_message(deltas)["content"])
        print(f"{name}: {syntax} is read back, and allowed by its grammar", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
