"""The six pretrained models, downloaded by name from Hugging Face and built under the global dtype policy.

Each has a function `*_predicts`, which says whether a built model gives an answer that only its trained weights would.
"""

import json
from pathlib import Path

import keras
import keras_hub
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from skimage import data, transform

from . import layers

_MINILM, _BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
_GPT2, _WHISPER = "distilbert/distilgpt2", "openai/whisper-tiny"
_BARE = {"preprocessor": None, "compile": False}
_CATS = range(281, 286)
"""Of ImageNet's classes."""


def _array(x):
    return keras.ops.convert_to_numpy(x).astype(np.float32)


def resnet18():
    task = keras_hub.models.ImageClassifier.from_preset("hf://timm/resnet18.a1_in1k", **_BARE)
    images = keras.Input((224, 224, 3), name="images")
    return keras.Model(images, task.output_dense(task.pooler(task.backbone(images))))


def resnet18_predicts(model):
    return _sees_a_cat(model, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def vit_base():
    task = keras_hub.models.ImageClassifier.from_preset("hf://google/vit-base-patch16-224", **_BARE)
    images = keras.Input((224, 224, 3), name="images")
    return keras.Model(images, task.output_dense(task.backbone(images)[:, 0]))


def vit_base_predicts(model):
    return _sees_a_cat(model, 0.5, 0.5)


def _sees_a_cat(model, mean, deviation):
    image = (transform.resize(data.chelsea(), (224, 224)) - mean) / deviation
    return _array(model(image[None].astype(np.float32))).argmax() in _CATS


def minilm():
    return keras_hub.models.Backbone.from_preset(f"hf://{_MINILM}")


def minilm_predicts(model):
    sentences = "a man is eating food", "a guy has his dinner", "the stock market fell today"
    means = [_encoded(model, _MINILM, each).mean(0) for each in sentences]
    first, alike, other = (each / np.linalg.norm(each) for each in means)
    return first @ alike > 0.4 and first @ other < 0.2


def bert_base():
    return keras_hub.models.Backbone.from_preset(f"hf://{_BERT}")


def bert_base_predicts(model):
    """keras-hub does not load the head that fills a mask, so that is computed here."""
    weights = load_file(hf_hub_download(_BERT, "model.safetensors"))
    head = {name.removeprefix("cls.predictions."): value for name, value in weights.items()}
    x = _encoded(model, _BERT, "the capital of france is [MASK] .")[6]
    x = _array(keras.ops.gelu(head["transform.dense.weight"] @ x + head["transform.dense.bias"]))
    x = (x - x.mean()) / x.std() * head["transform.LayerNorm.gamma"] + head["transform.LayerNorm.beta"]
    return _words(_BERT)[(weights["bert.embeddings.word_embeddings.weight"] @ x + head["bias"]).argmax()] == "paris"


def _words(repository):
    return Path(hf_hub_download(repository, "vocab.txt")).read_text(encoding="utf-8").split("\n")


def _encoded(model, repository, sentence):
    ids = np.int32([list(map(_words(repository).index, ["[CLS]", *sentence.split(), "[SEP]"]))])
    inputs = {"token_ids": ids, "segment_ids": np.zeros_like(ids), "padding_mask": np.ones_like(ids)}
    return _array(model(inputs)["sequence_output"])[0]


def distilgpt2():
    decoder = keras_hub.models.GPT2CausalLM.from_preset(f"hf://{_GPT2}", **_BARE)
    return layers.generator(decoder, (6, 12, 64))


def distilgpt2_predicts(model):
    ids = json.loads(Path(hf_hub_download(_GPT2, "vocab.json")).read_text(encoding="utf-8"))
    # The vocabulary writes a space as this letter.
    counting = [ids[word] for n in range(1, 9) for word in (f"\u0120{n}", ",")]
    return _array(model(np.int32([counting[:-4]]))["tokens"])[0].tolist() == counting[-4:]


def whisper_tiny():
    """keras-hub has the architecture, and no converter for its weights."""
    backbone = keras_hub.models.WhisperBackbone(51865, num_layers=4, num_heads=6, hidden_dim=384, intermediate_dim=1536)
    weights = load_file(hf_hub_download(_WHISPER, "model.safetensors"))
    for name, layer in _whisper_layers(backbone):
        for variable, kind in zip(layer.weights, ("weight", "bias"), strict=False):
            value = weights.pop(f"model.{name}.{kind}")
            variable.assign((value if "embed" in name else value.T).reshape(variable.shape))
    assert not weights, f"not loaded: {list(weights)}"
    return backbone


def _whisper_layers(backbone):
    """Yield each layer that has weights, with its name in the checkpoint."""
    yield "encoder.conv1", backbone.encoder_conv_layer_1
    yield "encoder.conv2", backbone.encoder_conv_layer_2
    yield "encoder.embed_positions", backbone.encoder_position_embedding
    yield "decoder.embed_tokens", backbone.token_embedding
    yield "decoder.embed_positions", backbone.decoder_embeddings.position_embedding
    for side in ("encoder", "decoder"):
        yield f"{side}.layer_norm", getattr(backbone, f"{side}_layer_norm")
        for n, block in enumerate(getattr(backbone, f"{side}_transformer_layers")):
            at = f"{side}.layers.{n}"
            yield f"{at}.fc1", block._feedforward_intermediate_dense
            yield f"{at}.fc2", block._feedforward_output_dense
            yield f"{at}.final_layer_norm", block._feedforward_layer_norm
            for name, kind in [("self_attn", "self"), *[("encoder_attn", "cross")] * (side == "decoder")]:
                yield f"{at}.{name}_layer_norm", getattr(block, f"_{kind}_attention_layer_norm")
                for short, part in {"q": "query", "k": "key", "v": "value", "out": "output"}.items():
                    attention = getattr(block, f"_{kind}_attention_layer")
                    yield f"{at}.{name}.{short}_proj", getattr(attention, f"{part}_dense")


def whisper_tiny_predicts(model):
    """Given silence, it says that there is no speech."""
    start, no_speech = np.int32([[50258]]), 50362
    silence = np.full((1, 3000, 80), -1.5, np.float32)
    inputs = {"encoder_features": silence, "decoder_token_ids": start, "decoder_padding_mask": np.ones_like(start)}
    logits = model.token_embedding(model(inputs)["decoder_sequence_output"], reverse=True)
    return _array(logits).argmax() == no_speech
