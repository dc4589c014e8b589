"""Turns a prompt into streamed text. Other options, such as --weights, go to the llama program."""

import argparse
import codecs
import importlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import huggingface_hub
import transformers

BUILT_PROGRAM = Path(__file__).resolve().parents[2] / "bazel-bin/examples/llama/llama"

# What a terminal acts on: the controls but for tab and newline, and changes of text direction.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def escape(text: str) -> str:
    return CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def find_model(name: str) -> Path:
    if Path(name).exists():
        return Path(name)
    wanted = ["*.json", "model*.safetensors", "*.jinja", "merges.txt", "tokenizer.model"]
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=wanted))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def load_tokenizer(folder: Path) -> Any:
    """transformers refuses a byte order mark, so it gets a folder of links and unmarked copies."""
    with tempfile.TemporaryDirectory() as scratch:
        for path in folder.iterdir():
            copy = Path(scratch, path.name)
            if path.suffix == ".json" and has_mark(path):
                copy.write_text(json.dumps(read_json(path)))
            else:
                copy.symlink_to(path.absolute())
        try:
            return transformers.AutoTokenizer.from_pretrained(scratch, trust_remote_code=False)
        except Exception as error:
            # Its errors are of many types, and do not say which file is malformed.
            for path in sorted(folder.glob("*.json")):
                read_json(path)
            cause = str(error).replace(scratch, str(folder))
            raise ValueError(f"cannot load the tokenizer: {cause}") from None


def read_gguf(file: Path) -> tuple[Any, set[int]]:
    """Its tokenizer, and its end tokens, which transformers does not always take from it."""
    gguf = importlib.import_module("gguf")  # Folders do not need it.
    # A split model has its keys in the first part.
    first = file.with_name(re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", r"-00001\1", file.name))
    fields = gguf.GGUFReader(first).fields
    keys = [f"tokenizer.ggml.{kind}_token_id" for kind in ("eos", "eot", "eom")]
    # transformers would prefer the tokenizer's files beside it, which may be another model's.
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "model.gguf").symlink_to(first.absolute())
        tokenizer = transformers.AutoTokenizer.from_pretrained(scratch, gguf_file="model.gguf")
    return tokenizer, {int(fields[key].contents()) for key in keys if key in fields}


def has_mark(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(3).startswith(BYTE_ORDER_MARKS)


def end_tokens(config: Any) -> list[Any]:
    listed = config.get("eos_token_id") if isinstance(config, dict) else None
    return listed if isinstance(listed, list) else [listed]


def stop_tokens(folder: Path, tokenizer: Any) -> set[int]:
    tokens = [tokenizer.eos_token_id]
    for path in (folder / "config.json", folder / "generation_config.json"):
        config = read_json(path) if path.exists() else {}
        if not isinstance(config, dict):
            raise ValueError(f"{path.name} must hold an object")
        for token in [*end_tokens(config), *end_tokens(config.get("text_config"))]:
            if token is not None and type(token) is not int:
                raise ValueError(f"{path.name}: eos_token_id has {token!r}, which is no integer")
            tokens.append(token)
    # Some configs write -1 for none.
    return {token for token in tokens if token is not None and token >= 0}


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
    def decode(tokens: list[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(tokenizer.decode(tokens, **options))

    # A token's text may depend on the one before, so the last that was printed is decoded again.
    printed: list[int] = []
    held: list[int] = []
    text = ""
    for token in ids:
        held.append(token)
        text = decode(printed + held)[len(decode(printed)) :]
        # A token may end inside a character.
        if text and not text.endswith("\N{REPLACEMENT CHARACTER}"):
            print(escape(text), end="", flush=True)
            printed, held, text = held, [], ""
    print(escape(text), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="a folder, a GGUF file, or a name on the Hugging Face hub")
    parser.add_argument("prompt", help="the text, or - to read it from standard input")
    parser.add_argument("--steps", default="256", help="the most tokens to generate")
    parser.add_argument("--raw", action="store_true", help="leave out the chat template")
    parser.add_argument("--llama", type=Path, default=BUILT_PROGRAM, help="the program")
    args, others = parser.parse_known_args()
    if not args.llama.is_file():
        parser.error(f"{args.llama} is missing; run ./bazelw build //examples/llama")
    # Its warnings quote the model's files as they are.
    transformers.logging.set_verbosity_error()
    try:
        folder = find_model(args.model)
        if folder.is_file():
            tokenizer, stops = read_gguf(folder)
        else:
            tokenizer = load_tokenizer(folder)
            stops = stop_tokens(folder, tokenizer)
        text = sys.stdin.buffer.read().decode("utf-8-sig") if args.prompt == "-" else args.prompt
        prompt = encode(tokenizer, text, args.raw)
    except Exception as error:  # A chat template may raise anything, in the model's own words.
        sys.exit(escape(f"{args.model}: {error}"))

    command = [str(args.llama.resolve()), "--model", str(folder), "--steps", args.steps]
    command += ["--tokens-file", "-", *others]
    if stops:
        command += ["--stop", ",".join(map(str, stops))]
    # The timings are held back, or they would land inside the text.
    pipe = subprocess.PIPE
    with tempfile.TemporaryFile("w+") as ids:
        json.dump(prompt, ids)
        ids.seek(0)
        with subprocess.Popen(command, stdin=ids, stdout=pipe, stderr=pipe, text=True) as process:
            assert process.stdout and process.stderr
            print_text(tokenizer, read_ids(process.stdout))
            sys.stderr.write(process.stderr.read())
    return process.returncode


if __name__ == "__main__":
    sys.exit(main())
