"""Transformers, on tiny models made here. Importing the library is slow, so this is one file."""

import json
import shutil
import socket
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch.nn import functional

import fedhpo
from fedhpo.errors import InputError
from tests.commands import cli

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "food", "phone", "very", "a"]
LOSS = "client_summarized_weighted_avg.test_avg_loss"


def save_tokenizer(folder, words=WORDS, marks=True):
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "[UNK]")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if marks:
        inner.post_processor = tokenizers.processors.TemplateProcessing(
            "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
        )
    special = {"pad_token": "[PAD]"} if marks else {"eos_token": "[SEP]"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special)
    tokenizer.save_pretrained(folder)


def save_encoder(folder, seed=0, dropout=0.0, dtype=torch.float32):
    torch.manual_seed(seed)
    config = transformers.BertConfig(
        vocab_size=len(WORDS),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=24,
        initializer_range=0.3,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=0.0,
    )
    transformers.BertModel(config).to(dtype).save_pretrained(folder)
    save_tokenizer(folder)
    return folder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("Encoder"))


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=len(WORDS), n_embd=16, n_layer=1, n_head=2, n_positions=24, initializer_range=0.3
    )
    transformers.GPT2Model(config).save_pretrained(folder)
    save_tokenizer(folder, marks=False)
    return folder


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    asked = []

    def refuse(*arguments, **options):
        asked.append(arguments)
        raise OSError("no network in this test")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not asked


def reviews(count=48):
    rng = np.random.default_rng(0)
    moods = rng.choice(["good", "bad"], count)
    texts = [" ".join([*rng.choice(WORDS[6:], rng.integers(1, 9)), mood]) for mood in moods]
    sites = np.where(np.arange(count) < count // 3, "north", "south")
    splits = np.resize(["train", "train", "val", "test"], count)
    return pd.DataFrame({"client": sites, "split": splits, "review": texts, "label": moods})


def config(folder, **more):
    return {
        "data.column_types": {"review": "text"},
        "model.type": f"{folder}@transformers",
        "model.lora.rank": 2,
        "federate.total_round_num": 2,
        "train.local_update_steps": 2,
        "train.optimizer.lr": 0.2,
        "dataloader.batch_size": 64,
    } | {key.replace("__", "."): value for key, value in more.items()}


def trained(folder, rows=None, name="model.safetensors", **more):
    cfg = config(folder, federate__save_to=name, **more)
    scores = fedhpo.train(cfg, data=reviews() if rows is None else rows)
    return scores, fedhpo.load_model(name)


def test_a_course_equals_a_plain_peft_loop(encoder):
    """The plain model has no dropout, so this also shows that the default of 0.5 stays out."""
    rows = reviews()
    start = trained(encoder, name="start.safetensors", train__optimizer__lr=1e-30)[1].module
    scores, ours = trained(encoder)

    base = transformers.AutoModelForSequenceClassification.from_pretrained(encoder)
    plain = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", r=2, lora_alpha=8))
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    own = {
        name.removeprefix("base_model.model.").replace(".modules_to_save.default", ""): weight
        for name, weight in plain.named_parameters()
        if weight.requires_grad
    }

    def load(weights):
        for name, weight in own.items():
            weight.data = weights[name].clone()

    def loss_on(part):
        logits = plain(**tokenizer(list(part.review), padding=True, return_tensors="pt")).logits
        return functional.cross_entropy(
            logits, torch.tensor((part.label == "good").tolist()).long()
        )

    shared, train = start.state_dict(), rows[rows.split == "train"]
    for _ in range(2):
        average = dict.fromkeys(own, 0)
        for _, part in train.groupby("client"):
            load(shared)
            optimizer = torch.optim.SGD(own.values(), lr=0.2)
            for _ in range(2):
                optimizer.zero_grad()
                loss_on(part).backward()
                optimizer.step()
            average = {n: average[n] + w.detach() * len(part) / len(train) for n, w in own.items()}
        shared = average
    load(shared)

    assert any("lora_B" in name and weight.abs().max() > 1e-3 for name, weight in shared.items())
    for name, weight in shared.items():
        torch.testing.assert_close(ours.module.state_dict()[name], weight, atol=1e-5, rtol=1e-4)
    assert scores[LOSS] == pytest.approx(loss_on(rows[rows.split == "test"]).item(), rel=1e-4)


def test_dropout_is_the_models_own_unless_it_is_set(tmp_path):
    folder = save_encoder(tmp_path / "noisy", dropout=0.25)
    unset, same, other = (
        fedhpo.train(config(folder, **more), data=reviews())[LOSS]
        for more in ({}, {"model__dropout": 0.25}, {"model__dropout": 0.0})
    )
    assert unset == same != other


def test_a_search_from_yaml_finds_its_folder_from_anywhere(encoder, tmp_path, monkeypatch):
    home = tmp_path / "project"
    shutil.copytree(encoder, home / "Tiny")
    reviews().to_csv(home / "reviews.csv", index=False)
    hpo = {"scheduler": "grid", "working_folder": str(tmp_path / "hpo")}
    hpo["keep_checkpoints"] = "all"
    hpo["ss"] = {"model.lora.rank": [0, 2], "model.lora.alpha": [4, 16]}
    cfg = config("Tiny", data__type="csv", data__file_path="reviews.csv", hpo=hpo)
    (home / "tune.yaml").write_text(yaml.safe_dump(cfg))
    loads, kind = [], transformers.AutoModelForSequenceClassification
    load = kind.from_pretrained
    monkeypatch.setattr(kind, "from_pretrained", lambda *a, **k: loads.append(a) or load(*a, **k))

    result = cli("tune", "project/tune.yaml")
    assert len(loads) == 1
    assert not any(chatter in result.output for chatter in ("it/s", "newly", "REPORT"))
    best = fedhpo.load_config("hpo/best_config.yaml")
    assert best.model.type == f"{home / 'Tiny'}@transformers"
    results = pd.read_csv("hpo/results.csv")
    assert results["performance"].nunique() == 3  # alpha is idle at rank 0

    # Two matrices of 2 x 16 for each of query and value, and a head of 2 x 16 with its bias.
    trials = fedhpo.ExperimentAnalysis("hpo").trials
    lora = next(trial for trial in trials if trial.config["model.lora.rank"])
    saved = load_file(Path(lora.checkpoint, "state.safetensors"))
    assert sum(saved[name].numel() for name in saved if "fedhpo/" not in name) == 4 * 32 + 34

    Path("new.csv").write_text('id,review\n1,"a good, good film"\n2,\n3,NA\n')
    lines = cli("predict", "hpo", "new.csv").stdout.splitlines()
    model = fedhpo.load_model("hpo")
    assert [line.split(",")[-3] for line in lines[1:]] == list(
        model.predict(["a good, good film", "", "NA"])
    )


@pytest.mark.parametrize("kind", ["encoder", "decoder"])
def test_a_row_gets_the_same_outputs_in_any_batch(kind, request):
    _, model = trained(request.getfixturevalue(kind))
    texts = [*reviews(200).review, "", "very " * 100]
    together = model.predict_proba(texts)
    for row in (0, 1, 77, 200, 201):
        np.testing.assert_allclose(together[row], model.predict_proba([texts[row]])[0], atol=1e-5)
    assert together[:, 0].std() > 0.01
    longest = 2 + 2 * (kind == "encoder")
    assert model.encode(["good", "bad film"])["input_ids"].shape == (2, longest)


def test_two_columns_are_a_pair_and_others_are_named(encoder, caplog):
    rows = reviews().assign(reply="very bad", age=3.0, label=np.arange(48) / 10)
    types = {"review": "text", "reply": "text"}
    _, model = trained(encoder, rows, data__column_types=types, data__max_length=7)
    assert "these columns are left out: age" in caplog.text
    inputs = model.encode([["a a a a good film", "bad"]])
    assert inputs["input_ids"].tolist() == [[2, 10, 10, 10, 3, 5, 3]]
    assert inputs["token_type_ids"].tolist() == [[0, 0, 0, 0, 0, 1, 1]]
    assert model.classes_ is None
    assert model.predict(rows).shape == (48,)


def test_a_search_over_models_reads_the_text_for_each(encoder):
    names = ["lr", f"{encoder}@transformers"]
    hpo = {"scheduler": "grid", "metric": "val_avg_loss", "ss": {"model.type": names}}
    plain = {"data__text_features": 64, "model__type": "lr"}
    fedhpo.tune(config(encoder, hpo=hpo, **plain), data=reviews())
    alone = [
        fedhpo.train(config(encoder, **plain | {"model__type": name}), data=reviews())
        for name in names
    ]
    expected = sorted(scores[LOSS.replace("test", "val")] for scores in alone)
    found = pd.read_csv("hpo/results.csv")["performance"]
    assert sorted(found) == pytest.approx(expected, rel=1e-4)


def test_a_frozen_backbone_keeps_its_type_and_what_trains_has_32_bits(tmp_path):
    folder = save_encoder(tmp_path / "half", dtype=torch.bfloat16)
    scores, model = trained(folder)
    types = {(p.requires_grad, p.dtype) for p in model.module.parameters()}
    assert types == {(False, torch.bfloat16), (True, torch.float32)}
    assert np.isfinite(scores[LOSS])


def test_loaded_models_do_not_change_each_other(encoder):
    name, files = "bert.pooler.dense.weight", load_file(encoder / "model.safetensors")
    _, lora = trained(encoder)
    _, whole = trained(encoder, name="whole.safetensors", model__lora__rank=0)
    assert not torch.equal(whole.module.state_dict()[name], files["pooler.dense.weight"])
    fedhpo.load_model("model.safetensors").module.state_dict()[name].zero_()
    for model in (lora, fedhpo.load_model("model.safetensors")):
        assert torch.equal(model.module.state_dict()[name], files["pooler.dense.weight"])


def test_swapped_weights_are_refused_even_if_all_of_them_train():
    hpo = {"scheduler": "grid", "metric": "val_avg_loss", "ss": {"train.optimizer.lr": [0.1]}}
    keys = config(save_encoder("tiny"), hpo=hpo, model__lora__rank=0)
    first = fedhpo.tune(keys, data=reviews()).best_result
    assert fedhpo.tune(keys, data=reviews()).best_result == first
    save_encoder("tiny", seed=1)
    with pytest.raises(fedhpo.errors.FolderError, match="the weights to start from"):
        fedhpo.tune(keys, data=reviews())


def test_another_tokenizer_is_refused_in_predicting(encoder):
    shutil.copytree(encoder, "tiny")
    _, model = trained("tiny")
    save_tokenizer("tiny", [*WORDS[:4], *reversed(WORDS[4:])])
    with pytest.raises(InputError, match="not the one that the model was trained with"):
        model.predict(["good"])


def without(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


def configured(**changes):
    def change(folder):
        file = folder / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    return change


def pickled(folder):
    without("model.safetensors")(folder)
    torch.save({"weight": Path("no tensor")}, folder / "pytorch_model.bin")


@pytest.mark.parametrize(
    ("damage", "more", "message"),
    [
        (shutil.rmtree, {}, "is no folder"),
        (without("config.json"), {}, "has no config.json"),
        (without("model.safetensors"), {}, "its weights cannot be loaded"),
        (without("tokenizer.json", "tokenizer_config.json"), {}, "its tokenizer cannot be loaded"),
        (configured(num_hidden_layers=2), {}, "do not fit its configuration"),
        (configured(model_type="own", auto_map={"AutoConfig": "own.Own"}), {}, "code of its own"),
        (pickled, {}, "a pickle of more than tensors"),
        (str, {"data__max_length": 25}, "takes from 3 to 24 tokens"),
        (str, {"data__column_types": {}}, r"set data.column_types to \{review: text\}"),
        (str, {"model__lora__targets": ["q_proj"]}, "no layer 'q_proj'. It has .*query"),
    ],
)
def test_a_fault_is_named(encoder, damage, more, message):
    damage(Path(shutil.copytree(encoder, "tiny")))
    with pytest.raises(InputError, match=message):
        fedhpo.train(config("./tiny", **more), data=reviews())


@pytest.mark.parametrize("library", ["transformers", "peft"])
def test_a_missing_extra_gets_its_command(encoder, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=r"pip install 'fedhpo\[text\]'"):
        fedhpo.train(config(encoder), data=reviews())


@pytest.mark.parametrize("kind", ["dropout", "half", "decoder", "DistilBert", "Roberta"])
def test_a_head_alone_trains_on_features_and_scores_as_the_whole_model(
    kind, decoder, tmp_path, caplog
):
    folder = decoder if kind == "decoder" else tmp_path / kind
    if kind in ("dropout", "half"):
        save_encoder(folder, dropout=0.3, dtype=torch.bfloat16 if kind == "half" else torch.float32)
    elif kind != "decoder":
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        own = getattr(transformers, f"{kind}Config")(vocab_size=len(WORDS), pad_token_id=0, **sizes)
        transformers.AutoModel.from_config(own).save_pretrained(folder)
        save_tokenizer(folder)
    head = config(folder, model__lora__rank=0, model__freeze=["backbone"])
    whole = fedhpo.train(head | {"federate.engine": "loop"}, data=reviews())
    with caplog.at_level("INFO", "fedhpo"):
        found = fedhpo.train(head, data=reviews())
    assert "computed once" in caplog.text
    assert found[LOSS] == pytest.approx(whole[LOSS], abs=0.02 if kind == "half" else 1e-5)
