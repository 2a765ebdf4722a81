"""Downloads a small Llama-shaped chat model, and writes it as the GGUF file that llama-server reads.

Usage: convert_model.py OUTPUT
"""

import hashlib
import json
import sys
from pathlib import Path

import gguf
import numpy
import safetensors
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS_SHA256 = "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"


def download(name):
    return Path(hf_hub_download(MODEL, name, token=False)).read_bytes()


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config):
    tokenizer = json.loads(download("tokenizer.json"))
    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(download("tokenizer_config.json"))["chat_template"])


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    weights = download("model.safetensors")
    assert hashlib.sha256(weights).hexdigest() == WEIGHTS_SHA256, f"the weights of {MODEL} have changed"
    for name, tensor in safetensors.deserialize(weights):
        # NumPy has no bfloat16, which is the upper half of a float32.
        assert tensor["dtype"] == "BF16", name
        halves = numpy.frombuffer(tensor["data"], numpy.uint16).reshape(tensor["shape"])
        values = (halves.astype(numpy.uint32) << 16).view(numpy.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # The rotary embedding pairs a head's two halves in these weights, and neighbouring rows in llama.cpp.
            values = values.reshape(-1, 2, head_size // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        stored = values.astype(numpy.float16) if values.ndim == 2 else values
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)


def main(output):
    config, writer = json.loads(download("config.json")), gguf.GGUFWriter(output, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config)
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
