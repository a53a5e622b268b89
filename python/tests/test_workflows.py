"""Libraries that drive a model, with and without its patch. test_checkpoints.py has real models."""

import posenc
import pytest
import torch
import transformers as tf
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from posenc.transformers import from_pretrained, patch
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from small_models import small_inputs, small_model
from test_patch import assert_agree
from test_patch_saving import learned_bias
from tokenizers import Tokenizer, models, pre_tokenizers

pytestmark = pytest.mark.filterwarnings("ignore")
IDS = small_inputs("llama")["input_ids"]
TEXTS = [" ".join(map(str, IDS[i % 2, : 3 + 2 * i].tolist())) for i in range(8)]
EXAMPLES = [{"input_ids": IDS[i % 2, i:].tolist()} for i in range(8)]


def numbers_tokenizer():
    words = Tokenizer(models.WordLevel({str(i): i for i in range(64)}, "2"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return tf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", model_max_length=64)


def trained(model, folder, resume=None, **options):
    arguments = tf.TrainingArguments(
        folder,
        **{
            "max_steps": 4,
            "save_steps": 2,
            "logging_steps": 1,
            "learning_rate": 0.1,
            "optim": "sgd",
        },
        **{
            "per_device_train_batch_size": 4,
            "use_cpu": True,
            "disable_tqdm": True,
            "report_to": [],
        },
        **options,
    )
    trainer = tf.Trainer(model, arguments, tf.DataCollatorWithFlattening(), EXAMPLES)
    trainer.train(resume)
    return torch.tensor([entry["loss"] for entry in trainer.state.log_history if "loss" in entry])


def with_lora(model):
    torch.manual_seed(0)
    return get_peft_model(
        model, LoraConfig(target_modules=["q_proj", "k_proj"], task_type="CAUSAL_LM")
    )


@pytest.mark.parametrize("checkpoints", [False, True])
def test_trainer_with_packing_and_lora(checkpoints, tmp_path):
    models = with_lora(small_model("llama")), patch(with_lora(small_model("llama")))
    own, got = (trained(model, tmp_path, gradient_checkpointing=checkpoints) for model in models)
    assert_agree(got, own)
    assert_agree(*(model.eval()(IDS)[0] for model in models))


def test_a_learned_swap_is_trained_saved_and_resumed(tmp_path):
    model, resumed = (patch(small_model("llama"), learned_bias()) for _ in range(2))
    before = model.model.rotary_emb.posenc_table_0.clone()
    trained(model, tmp_path)
    assert (model.model.rotary_emb.posenc_table_0 - before).abs().max() > 1e-4
    loaded = from_pretrained(tf.AutoModelForCausalLM, tmp_path / "checkpoint-4")
    trained(resumed, tmp_path / "again", str(tmp_path / "checkpoint-2"))
    for other in (loaded, resumed):
        assert_agree(other.eval()(IDS)[0], model.eval()(IDS)[0])


@pytest.mark.parametrize("is_patched_first", [False, True])
def test_an_adapter_for_a_swap_does_not_load_on_the_stock_model(is_patched_first, tmp_path):
    small_model("llama").save_pretrained(tmp_path / "base")
    base, other = (tf.AutoModelForCausalLM.from_pretrained(tmp_path / "base") for _ in range(2))
    swap = posenc.Alibi(4)
    model = with_lora(patch(base, swap)) if is_patched_first else patch(with_lora(base), swap)
    trained(model, tmp_path)
    with pytest.raises((OSError, ValueError), match="swapped encoding"):
        AutoPeftModelForCausalLM.from_pretrained(tmp_path / "checkpoint-4")
    loaded = PeftModel.from_pretrained(patch(other, swap), tmp_path / "checkpoint-4")
    assert_agree(loaded(IDS)[0], model.eval()(IDS)[0])


def test_an_adapter_for_a_swap_loses_nothing(tmp_path):
    small_model("llama").save_pretrained(tmp_path / "base")
    base = patch(tf.AutoModelForCausalLM.from_pretrained(tmp_path / "base"), posenc.Alibi(4))
    base.resize_token_embeddings(70)
    model = with_lora(base)
    model.save_pretrained(tmp_path)
    assert any("embed_tokens" in key for key in load_file(tmp_path / "adapter_model.safetensors"))
    with pytest.raises(ValueError, match="cannot hold"):
        patch(model, learned_bias()).save_pretrained(tmp_path)


@pytest.mark.parametrize("name", ["t5", "mpnet"])
@torch.no_grad()
def test_an_adapter_on_the_table_of_a_patched_model(name):
    results = []
    for model in (small_model(name), patch(small_model(name))):
        torch.manual_seed(0)
        lora = LoraConfig(target_modules=["relative_attention_bias"], init_lora_weights=False)
        results.append(get_peft_model(model, lora)(**small_inputs(name))[0])
    assert_agree(*results)


@pytest.mark.parametrize("is_patched_first", [False, True])
def test_a_patch_before_or_after_training_in_bfloat16(is_patched_first, tmp_path):
    model = patch(small_model("llama")) if is_patched_first else small_model("llama")
    trained(model, tmp_path, bf16=True)
    got = patch(model.eval())(IDS)[0]
    assert_agree(got, posenc.transformers.unpatch(model)(IDS)[0], 0.03)


def test_sentence_transformers_with_workers(tmp_path):
    small_model("mpnet", pad_token_id=1).save_pretrained(tmp_path)
    numbers_tokenizer().save_pretrained(tmp_path)
    encoder = SentenceTransformer(str(tmp_path), device="cpu")
    expected = torch.tensor(encoder.encode(TEXTS, batch_size=1))
    pool = patch(encoder).start_multi_process_pool(["cpu"])
    try:
        assert_agree(torch.tensor(encoder.encode(TEXTS, pool=pool, batch_size=1)), expected)
    finally:
        encoder.stop_multi_process_pool(pool)


def test_a_pipeline():
    tokenizer = numbers_tokenizer()
    tokenizer.padding_side = "left"
    generate = tf.pipeline("text-generation", small_model("mistral"), tokenizer=tokenizer)
    options = {"batch_size": 4, "max_new_tokens": 6, "do_sample": False}
    expected = generate(TEXTS, **options)
    patch(generate.model)
    assert generate(TEXTS, **options) == expected
