"""Render each of llama.cpp's real chat templates, and compare with transformers.

python -m tests.models.check_templates LLAMA_CPP_SOURCE
"""

import json
import re
import sys
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from mountain_goat.files.errors import ContentError
from mountain_goat.text.chat_pieces import pieces_of
from mountain_goat.text.chat_styles import style_of
from mountain_goat.text.chat_templates import ChatTemplate
from mountain_goat.text.tokenizing import read_tokenizer

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Où?"}}}
TOOL = {"name": "weather", "description": "A <b>forecast</b>.", "parameters": CITY}
CALL = {"name": "weather", "arguments": {"city": "Zürich"}}
ASKED = {"role": "user", "content": " Is 1 < 2, or [not]?\n"}
TALKS = [
    ([ASKED], {}),
    ([ASKED], {"enable_thinking": False}),
    ([{"role": "system", "content": "Be brief."}, ASKED], {}),
    ([ASKED, {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes. "}, ASKED], {}),
    (
        [
            ASKED,
            {
                "role": "assistant",
                "content": "",
                "tool_calls": [{"id": "abcdefghi", "type": "function", "function": CALL}],
            },
            {"role": "tool", "tool_call_id": "abcdefghi", "name": "weather", "content": "Snow."},
        ],
        {"tools": [{"type": "function", "function": TOOL}]},
    ),
]


def tokenizers_for(source):
    """Bytes, and as special tokens whatever in the template looks like one."""
    letters = pre_tokenizers.ByteLevel.alphabet()
    made = Tokenizer(models.BPE({x: n for n, x in enumerate(letters)}, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens([*TOKENS.values(), *re.findall(r"<\|\w+\|>|\[/?[A-Z_]+\]", source)])
    theirs = PreTrainedTokenizerFast(tokenizer_object=made, chat_template=source, **TOKENS)
    return read_tokenizer(__file__, lambda _: json.loads(made.to_str())), theirs


def compared(source):
    """For each conversation that transformers renders, whether we give the same ids."""
    ours, theirs = tokenizers_for(source)
    template = ChatTemplate((("default", source),), tuple(TOKENS.items()))
    for messages, variables in TALKS:
        try:
            wanted = theirs.apply_chat_template(messages, add_generation_prompt=True, **variables)
        except Exception:
            continue
        yield ours.encode(template.parts(ours, messages, **variables)) == wanted["input_ids"]


def main(folder):
    paths, alike, chats, builds = sorted(Path(folder, "models/templates").glob("*.jinja")), 0, 0, 0
    for path in paths:
        results, note = list(compared(source := path.read_text())), ""
        assert all(results), (path.name, results)
        alike += bool(results)
        try:
            style = style_of(ChatTemplate((("default", source),), tuple(TOKENS.items())))
            chats += 1
            pieces_of(style, style.thinks)
            builds += 1
        except ContentError as error:
            note = str(error)
        print(f"{path.stem}: {len(results)} conversations. {note[:100]}")
    print(f"Of {len(paths)}, {alike} render as in transformers, {chats} chat and {builds} build.")
    assert alike >= 70


if __name__ == "__main__":
    main(sys.argv[1])
