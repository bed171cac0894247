"""Download SmolLM2, SmolLM3 or Granite, and write it as a quantised GGUF file: convert.py REPOSITORY FILE."""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import huggingface_hub
import ml_dtypes  # noqa: F401  Teaches numpy the bfloat16 of the weights.
import numpy as np
from safetensors.numpy import load_file

NEEDED = ["config.json", "tokenizer.json", "tokenizer_config.json"]
EIGHT_BIT, FOUR_BIT = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0
FAMILIES = {
    "llama": ("smollm", EIGHT_BIT),
    "granite": ("refact", FOUR_BIT),
    "smollm3": ("smaug-bpe", FOUR_BIT),
}
"""These are llama.cpp's name for each family's way to split words, and the precision of its layers."""


def describe_network(writer, config):
    for add, key in [
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_attention_scale, "attention_multiplier"),
        (writer.add_embedding_scale, "embedding_multiplier"),
        (writer.add_residual_scale, "residual_multiplier"),
        (writer.add_logit_scale, "logits_scaling"),
    ]:
        if key in config:
            add(config[key])


def describe_tokenizer(writer, folder, splitter):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    # The server drops control tokens from a reply, and must see where a call or a thought begins.
    marks = {number for text, number in added.items() if "tool_call" in text or "think>" in text}
    kinds = dict.fromkeys(added.values(), gguf.TokenType.CONTROL)
    kinds |= dict.fromkeys(marks, gguf.TokenType.USER_DEFINED)
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(index, gguf.TokenType.NORMAL) for index in range(len(tokens))])
    special = gguf.SpecialVocab(folder, load_merges=True)  # With the model's own chat template.
    special.add_special_token["bos"] = False
    special.add_to_gguf(writer, quiet=True)


def pair_rotary_rows(matrix, heads):
    """The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbouring rows."""
    size = len(matrix) // heads
    within_head = [row for low in range(size // 2) for row in (low, low + size // 2)]
    return matrix[[head * size + row for head in range(heads) for row in within_head]]


def add_weights(writer, config, weights, precision):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source, stored in sorted(weights.items()):
        name, values = names.get_name(source, try_suffixes=[".weight"]), stored.astype(np.float32)
        if ".attn_q." in name:
            values = pair_rotary_rows(values, config["num_attention_heads"])
        elif ".attn_k." in name:
            values = pair_rotary_rows(values, config["num_key_value_heads"])
        if values.ndim == 2:
            bits = precision if name.startswith("blk.") else EIGHT_BIT
            writer.add_tensor(name, gguf.quantize(values, bits), raw_dtype=bits)
        else:
            writer.add_tensor(name, values)


def weight_files(config, fetch):
    if config["model_type"] == "llama":
        return ["model.safetensors"]
    return sorted(set(json.loads(fetch("model.safetensors.index.json").read_bytes())["weight_map"].values()))


def convert(repository, target):
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        folder = Path(scratch)

        def fetch(name):  # One by one, since a mirror may serve a model's files without listing them.
            return Path(huggingface_hub.hf_hub_download(repository, name, local_dir=folder))

        for name in NEEDED:
            fetch(name)
        config = json.loads((folder / "config.json").read_bytes())
        splitter, precision = FAMILIES[config["model_type"]]
        writer = gguf.GGUFWriter(folder / target.name, config["model_type"])
        describe_network(writer, config)
        describe_tokenizer(writer, folder, splitter)
        for name in weight_files(config, fetch):
            add_weights(writer, config, load_file(fetch(name)), precision)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        (folder / target.name).replace(target)  # Only a whole file ever has the final name.


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
