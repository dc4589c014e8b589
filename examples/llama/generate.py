"""Turns a prompt into streamed text. Other options, such as --weights, go to the llama program."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import huggingface_hub
import transformers

BUILT_PROGRAM = Path(__file__).resolve().parents[2] / "bazel-bin/examples/llama/llama"


def find_model(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    wanted = ["*.json", "model*.safetensors", "*.jinja", "merges.txt", "tokenizer.model"]
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=wanted))


def stop_tokens(folder: Path, tokenizer: Any) -> set[int]:
    path = folder / "generation_config.json"
    listed = json.loads(path.read_text()).get("eos_token_id") if path.exists() else None
    tokens = [tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]
    return {token for token in tokens if token is not None}


def encode(tokenizer: Any, prompt: str, raw: bool) -> list[int]:
    if raw or not tokenizer.chat_template:
        return list(tokenizer.encode(prompt))
    chat = [{"role": "user", "content": prompt}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False))


def read_ids(stream: IO[str]) -> Iterator[int]:
    digits = ""
    while character := stream.read(1):
        if character.isdigit():
            digits += character
        elif digits:
            yield int(digits)
            digits = ""


def print_text(tokenizer: Any, ids: Iterator[int]) -> None:
    tokens = []
    text = shown = ""
    for token in ids:
        tokens.append(token)
        text = tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        # A token may end inside a character.
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):
            print(text[len(shown) :], end="", flush=True)
            shown = text
    print(text[len(shown) :], flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("prompt")
    parser.add_argument("--steps", default="256", help="the most tokens to generate")
    parser.add_argument("--raw", action="store_true", help="leave out the chat template")
    parser.add_argument("--llama", type=Path, default=BUILT_PROGRAM, help="the program")
    args, others = parser.parse_known_args()
    if not args.llama.is_file():
        parser.error(f"{args.llama} is missing; run ./bazelw build //examples/llama")
    try:
        folder = find_model(args.model)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    except (OSError, ValueError) as error:
        sys.exit(f"{args.model}: {error}")

    prompt = encode(tokenizer, args.prompt, args.raw)
    command = [str(args.llama.resolve()), "--model", str(folder), "--steps", args.steps]
    command += ["--tokens", ",".join(map(str, prompt)), *others]
    if stops := stop_tokens(folder, tokenizer):
        command += ["--stop", ",".join(map(str, stops))]
    # The timings are held back, or they would land inside the text.
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stdout and process.stderr
        print_text(tokenizer, read_ids(process.stdout))
        sys.stderr.write(process.stderr.read())
    return process.returncode


if __name__ == "__main__":
    sys.exit(main())
