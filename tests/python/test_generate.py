"""The example engine's generate.py, with a real tokenizer and a stand-in for the llama program."""

import codecs
import io
import json
import runpy
import sys
from pathlib import Path

import pytest
import tokenizers

SCRIPT = Path(__file__).resolve().parents[2] / "examples/llama/generate.py"
WORDS = ["a", "b", "c", "d", "e", "\x1b[2J\x9b\u202e\r", "end"]

# It generates the prompt again, up to the first stop token.
ECHO = """
import json, sys
words = sys.argv
assert words[words.index("--tokens-file") + 1] == "-"
stops = words[words.index("--stop") + 1].split(",")
for token in json.load(sys.stdin):
    print(token, end=",")
    if str(token) in stops:
        break
"""


@pytest.fixture
def folder(tmp_path):
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "a"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.CharDelimiterSplit(" ")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "end"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "llama").write_text(f"#!{sys.executable}{ECHO}")
    (tmp_path / "llama").chmod(0o755)
    return tmp_path


@pytest.fixture
def generate(folder, monkeypatch, capsys):
    def run(prompt, model=folder):
        words = ["generate.py", str(model), prompt, "--llama", str(folder / "llama")]
        monkeypatch.setattr(sys, "argv", words)
        assert runpy.run_path(str(SCRIPT))["main"]() == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
@pytest.mark.parametrize(
    ("eos", "text"), [(2, "a b c"), ([3, 1], "a b"), (0, "a"), (None, "a b c d"), (-1, "a b c d")]
)
def test_it_stops_at_the_end_token(folder, generate, name, eos, text):
    (folder / name).write_text(json.dumps({"eos_token_id": eos}))
    assert generate("a b c d end e") == text + "\n"


@pytest.mark.parametrize(("outer", "inner"), [(None, 1), (3, 1), (1, 3)])
def test_a_multimodal_config_has_end_tokens_at_both_levels(folder, generate, outer, inner):
    config = {"eos_token_id": outer, "text_config": {"eos_token_id": inner}}
    (folder / "config.json").write_text(json.dumps(config))
    assert generate("a b c d end e") == "a b\n"


def test_a_gguf_file_has_its_own_tokenizer(folder, generate) -> None:
    pytest.importorskip("torch")
    gguf = pytest.importorskip("gguf")
    writer = gguf.GGUFWriter(folder / "model-00001-of-00002.gguf", "qwen2")
    writer.add_name("tiny")
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(["x", "y", "xy", "z", "xx"])
    writer.add_token_types([1, 1, 1, 3, 1])
    writer.add_token_merges(["x y", "x x"])
    writer.add_eos_token_id(3)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    second = folder / "model-00002-of-00002.gguf"
    second.touch()
    assert generate("yxyzx", second) in (
        "yxy\n",
        "yxyz\n",
    )  # Whether z prints is up to transformers.


def test_a_prompt_too_long_for_an_argument(generate, monkeypatch):
    prompt = "b " * 70_000 + "c end"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(prompt.encode("utf-8-sig"))))
    assert generate("-") == prompt.removesuffix(" end") + "\n"


def test_files_with_a_byte_order_mark(folder, generate):
    (folder / "generation_config.json").write_text('{"eos_token_id": 1, "limit": Infinity}')
    for path in folder.glob("*.json"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    assert generate("a b c") == "a b\n"


@pytest.mark.parametrize("name", ["config", "generation_config", "tokenizer", "tokenizer_config"])
def test_a_malformed_file_is_named(folder, generate, name):
    (folder / f"{name}.json").write_text('{\n"a": 1,}')
    with pytest.raises(SystemExit, match=f": {name}.json: .*line 2"):
        generate("a")


def test_controls_stay_text(folder, generate):
    assert generate(f"a {WORDS[5]}") == "a \\x1b[2J\\x9b\\u202e\\r\n"
    (folder / "chat_template.jinja").write_text("{{ raise_exception('\x1b[2J') }}")
    with pytest.raises(SystemExit, match=r": \\x1b\[2J$"):
        generate("a")
