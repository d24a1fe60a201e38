"""optim-footprint, against sizes worked out here and against what real steps take."""

import json
import re
import struct

import numpy as np
import pytest
from programs import ROOT, refusal, run
from safetensors.numpy import save_file

WIDTHS = {"f32": 4, "f16": 2, "bf16": 2}
MOMENT_WIDTHS = {"f32": 4, "bf16": 2, "8bit": 1 + 1 / 16, "4bit": 1 / 2 + 1 / 16}
MASTER_WIDTHS = {
    "none": 0,
    "stochastic": 0,
    "split8": 1,
    "split16": 2,
    "f32": 4,
    "f32_stochastic": 4,
}
F32 = ("--dtype=f32", "--moments=f32")


def footprint(*arguments):
    ended = run("optim-footprint", "--json", *arguments)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


@pytest.fixture
def listed(tmp_path):
    def write(text):
        (path := tmp_path / "model.txt").write_bytes(text.encode())
        return path

    return write


def test_every_format_has_the_bytes_that_its_widths_give(listed):
    count = 768 * 3072
    rows = footprint("--ema", listed("fc 768x3072\n"))["formats"]
    assert len({(x["dtype"], x["master"], x["moments"], x["amsgrad"]) for x in rows}) == 90
    for row in rows:
        names = row["moments"].split(",")
        moment, second = (count * MOMENT_WIDTHS[name] for name in (names[0], names[-1]))
        maximum = second
        if row["amsgrad"] and names[-1] in ("4bit", "8bit"):
            second, maximum = count * MOMENT_WIDTHS["8bit"], count
        sizes = row["bytes"]
        assert sizes["weights"] == sizes["gradients"] == count * WIDTHS[row["dtype"]]
        assert sizes["master"] == count * MASTER_WIDTHS[row["master"]]
        assert (sizes["moment1"], sizes["moment2"], sizes["ema"]) == (moment, second, 4 * count)
        assert sizes["moment2_max"] == (maximum if row["amsgrad"] else 0)
        kinds = ("master", "moment1", "moment2", "moment2_max", "ema")
        assert sizes["state"] == sum(sizes[kind] for kind in kinds)
        assert sizes["total"] == sizes["on_device"] == sizes["state"] + 2 * sizes["weights"]


@pytest.mark.parametrize(
    ("options", "sixteenths"),
    [
        ("--moments=4bit", [18, 42]),
        ("--moments=4bit,8bit", [26, 42]),
        ("--moments=8bit", [34, 50]),
        ("--moments=8bit,bf16", [49, 81]),
        ("--moments=4bit --beta1=0.95", [18, 42]),
        ("--moments=4bit --beta1=0.99", [26, 50]),
    ],
)
def test_the_state_of_a_pair_and_of_a_high_beta1(options, sixteenths, listed):
    rows = footprint("--dtype=f32", *options.split(), listed("fc 4096x16\n"))["formats"]
    assert [row["bytes"]["state"] / 4096 for row in rows] == sixteenths


@pytest.mark.parametrize(
    "option", ["--moments=4bit,", "--moments=4bit,8bit,8bit", "--moments=8bit_linear", "--beta1=1"]
)
def test_bad_moments_and_a_bad_beta1_are_refused(option, listed):
    assert option.split("=")[0] in refusal("optim-footprint", option, listed("fc 16"))


def test_offloading_and_ranks_move_and_divide_the_state_alone(listed):
    path = listed("a 1024x1024\nb 4096x64\n")
    whole, offloaded, shard = (
        footprint(*F32, *options, path)["formats"][1]["bytes"]
        for options in ([], ["--offload"], ["--ranks", 4])
    )
    assert (offloaded["pinned"], offloaded["on_device"]) == (whole["state"], 2 * whole["weights"])
    assert (shard["state"], shard["weights"]) == (whole["state"] / 4, whole["weights"])


def test_the_text_has_both_tables(listed):
    output = run("optim-footprint", *F32, listed("w 1000x2000")).stdout
    off, on = re.findall(r"AMSGrad \w+, in MB\n.*moment2_max.*\nf32 +none +f32 +(.*)", output)
    assert " ".join(off.split()) == "8.00 8.00 0.00 8.00 8.00 0.00 32.00 16.00"
    assert " ".join(on.split()) == "8.00 8.00 0.00 8.00 8.00 8.00 40.00 20.00"


@pytest.mark.parametrize("options", [F32, ("--dtype=bf16", "--moments=4bit,8bit", "--ema")])
def test_real_steps_take_what_was_predicted(options, listed):
    off, on = footprint("--measure", "--on=cpu", *options, listed("a 4096x4096\nb 7"))["formats"]
    for row in (off, on):
        assert row["measured"]["moment2_max"] == row["bytes"]["moment2_max"]
        assert row["measured"]["reported"] == pytest.approx(row["bytes"]["state"], rel=0.01)
        assert row["measured"]["resident"] == pytest.approx(row["bytes"]["state"], rel=0.05)
    assert off["bytes"]["moment2_max"] == 0 < on["bytes"]["moment2_max"]


@pytest.mark.parametrize(
    "line",
    [
        *("wte 50257x768", "wte\t50257 X 768  ", "wte 50257×768", "wte: 50257 * 768", "50257x768"),  # noqa: RUF001
        *("wte 50_257x768", "wte 38597376", "wte = (50257, 768)", "wte [50257,768]"),
        *('wte,"50,257x768"', "wte\t50,257x768", "wte\t\t50257\t768", "wte,50257.0,768.0"),
        *("layer 2, 50257x768", "layer 2,50257x768", "layer 2\t50257\t768", '"layer 2",50257,768'),
        *('"wte","50257","768","bf16"', '"a ""b"", #c";"50257";"768"', "wte 50257x768, f16"),
        *("wte,50257x768,38597376", 'wte,"(50257, 768)","38,597,376"', "'wte': (50257, 768),"),
        *("wte, f32, 50257, 768", "dense/kernel:0 (50257, 768)", "sum_of.weight 38597376"),
        *("wte torch.Size([50257, 768]) torch.bfloat16", "0.weight 50257x768x1 f16"),
        *("wte,50257,768", "wte;50257x768;", '"the wte","50257, 768"', "wte\u00a050257x768"),
        *(",wte,50257,768,,", "total.weight 50257x768"),
        *("\ufeffwte 50257x768\r\n\r\n", "# GPT-2\n\nwte 50257x768  # tied\n"),
    ],
)
def test_a_shape_as_people_type_it(line, listed):
    found = footprint(*F32, listed(line))
    assert (found["tensors"], found["parameters"]) == (1, 50257 * 768)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("wte 50,257", "thousands"),
        ("wte 50,257x768", "thousands"),
        ("layer 2,768x768", "name could end in a number"),
        ("layer 2, 768", "name could end in a number"),
        ("wte 768x3072\t12", "name could end in a number"),
        ('wte,"50,257"', "thousands"),
        ("wte\t50,257\t768", "thousands"),
        ("wte,38,597,376", "thousands"),
        ("wte, 50,257", "thousands"),
        ("wte,50,257, 768", "thousands"),
        ("wte (50,257, 768)", "thousands"),
        ("wte torch.Size([768, 50,257])", "thousands"),
        ('wte,"50,257, 768"', "thousands"),
        ("wte;50.257;768", "each number in full"),
        ("wte;50 257;768", "two numbers"),
        ("wte,1,024", "no 0 before it"),
        ("wte (50,257 x 768)", "whole numbers"),
        ("50257,768", "could be a name or a part of the shape"),
        ('"50257","768"', "could be a name or a part of the shape"),
        ("50257\t768", "could be a name or a part of the shape"),
        ("12 768x768", "could be a name or a part of the shape"),
        ("fc,768,3072,2359296", "last number could be an extent"),
        ("fc\t768\t3072\t9437184", "last number could be an extent"),
        ("fc,2359296,768,3072", "first number could be an extent"),
        ("fc,768x3072,12", "count is not that of the shape"),
        ("fc,12,768x3072", "number beside the shape"),
        ("layer 2 768x768", "number beside the shape"),
        ("fc,768,,3072", "cell before a number is empty"),
        ("fc 768x3072 3072x768", "more than one shape"),
        ("wte vocab x 768", "a word stands where the shape should"),
        ('"wte,768', "quote is not closed"),
        ("wte,50257,#REF!", "spreadsheet's error"),
        ("wte\t50257\t#N/A", "spreadsheet's error"),
        ("sum 38597376", "count the others twice"),
        ("Grand total\t38597376", "count the others twice"),
        ("total_params = 38597376", "count the others twice"),
        ("name,shape", "header must come before"),
        ("wte 50257 768", "put x between"),
        ("wte 50.257x768", "each number in full"),
        ("wte,,768", "cell before a number is empty"),
        (",50257,768", "cell before a number is empty"),
        ("Total,52049,4608", "count the others twice"),
        ("total: 124439808", "count the others twice"),
        ("llama 7B", "each number in full"),
        ("llama 7e9", "each number in full"),
        ("wte 3x4 int8", "only f32, f64, f16 or bf16"),
        ("wte -5x768", "write a name and a shape"),
        ("wte 768x", "write a name and a shape"),
        ("wte", "write a name and a shape"),
        ("wte (3, 4", "not closed"),
        ("wte 99999999999999999999", "too large"),
        ("wte 4000000000x4000000000", "too large"),
    ],
)
def test_a_doubtful_line_is_refused_by_its_number(line, message, listed):
    assert re.search(f"line 2, .*{message}", refusal("optim-footprint", listed(f"a 3\r\n{line}\n")))


@pytest.mark.parametrize(
    "text",
    [
        "name,shape\nfc.weight,768x3072\nfc.bias,3072",
        "Name Shape\nfc.weight 768x3,072\nfc.bias 3072",
        "name\t\tshape\nfc.weight\t768x3072\nb\t\t3072",
        "GPT-2, in part\n\nname,shape,,\nlayer 1,768,3072\nlayer 2,3072,",
        '"Tensor";"Rows";"Cols";"Count"\r\n"w";"768";"3072";"2359296"\r\n"b";"3072";"";"3072"',
        "name,count,dim0,dim1,Size (MB)\nw,2359296,768,3072,9.44\nb,3072,,3072,0.01",
        ',name,shape,dtype\n0,0,"(768, 3072)",torch.float32\n1,1,"(3072,)",torch.float32',
        'Layer name,Type,Params,Note\nw,Linear,"2,359,296",1 of 12\nb,Linear,"3,072",',
        "| Name | Shape |\n|---|:-:|\n| fc.weight | 768, 3072 |\n| fc.bias | 3072 |",
        "sep=,\nname,shape,status\nw,768x3072,checked\nb,3072,to do",
        "```\nw 768x3072\t# one\nb 3072\n```",
        'Layer,Output Shape,Params\nw,"(8, 3072)",2359296\nb,"(8, 3072)",3072',
        "Name;Form\nw;768x3072\nb;3072",
    ],
)
def test_a_table_with_a_header(text, listed):
    found = footprint(*F32, listed(text))
    assert (found["tensors"], found["parameters"]) == (2, 769 * 3072)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("w 3x4\nb 4\nGesamt 16", "line 3, .*count the others twice"),
        ("w 3x4\n12", "line 2, .*count the others twice"),
        ("model 16\nw 3x4\nb 4", "line 1, .*count the others twice"),
        ("name,rows,cols,count\nw,3,4,13", "line 2, .*count is not that of the shape"),
        ("name,rows,cols,repeats\nw,3,4,2", "line 2, .*title that does not say"),
        ("name,rows,cols\nw,,4", "line 2, .*cell before a number is empty"),
        ("name,size\nw,768,768", "line 2, .*title that does not say"),
        ("name,shape,trainable\nw,3x4,False", "line 2, .*may follow the shape"),
        ("name,Params (M)\nw,38", "line 2, .*write a name and a shape"),
        ("wte,vocab_size\nb,4", "line 1, .*a word stands where the shape should"),
        ("ln_weight,d\nb,4", "line 1, .*a word stands where the shape should"),
        ("weight,TBD\nb,4", "line 1, .*a word stands where the shape should"),
        ("llama 7B\nb 4", "line 1, .*each number in full"),
        ('layer,output shape\nconv,"(1, 26, 26, 32)"', "line 1, "),
        ("name,shape,frozen\nwte,10x10,yes", "line 1, .*counts as trained"),
    ],
)
def test_a_line_that_the_others_put_in_doubt_is_refused(text, message, listed):
    assert re.search(message, refusal("optim-footprint", listed(text)))


@pytest.mark.parametrize(
    ("text", "parameters"),
    [
        ("weight 10x1\nbias 10", 20),
        ("a.weight 4\na.bias 4\nb.weight 8", 16),
        ("patch,768,3,16,16\nqkv,2304,768\nconv,64,64,1,1", 768 * 768 + 2304 * 768 + 4096),
    ],
)
def test_a_tensor_that_only_looks_like_a_total_counts(text, parameters, listed):
    assert footprint(*F32, listed(text))["parameters"] == parameters


def save_shards(folder):
    save_file({"a": np.ones((3, 5), np.float16), "ids": np.arange(9)}, folder / "one.safetensors")
    save_file(
        {"b": np.ones(7, np.float16), "c": np.ones(2, np.float32)}, folder / "two.safetensors"
    )
    files = {"a": "one.safetensors", "b": "two.safetensors", "c": "two.safetensors"}
    index = {"metadata": {"total_size": 1, "more": [{}, None]}, "weight_map": files}
    (path := folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    return path


def test_a_sharded_model_by_its_index_or_its_folder(tmp_path):
    for path in (save_shards(tmp_path), tmp_path):
        found = footprint(path)
        assert (found["tensors"], found["parameters"], found["left_out"]) == (3, 24, 1)
    assert "The largest of them has 9 elements of I64." in run("optim-footprint", tmp_path).stdout
    assert footprint("--measure", "--on=cpu", tmp_path)["formats"][0]["dtype"] == "f16"
    (tmp_path / "two.safetensors").unlink()
    assert "two.safetensors" in refusal("optim-footprint", tmp_path)


def test_a_name_counts_once_and_in_the_shard_that_the_index_gives(tmp_path):
    index = save_shards(tmp_path)
    stale = {"a": np.ones(15, np.float16), "b": np.ones(100, np.float16), "ids": np.arange(9)}
    save_file(stale | {"unlisted": np.ones(6, np.float16)}, tmp_path / "one.safetensors")
    fresh = {"a": np.ones(200, np.float16), "b": np.ones(7, np.float16), "c": np.ones(2)}
    save_file(fresh | {"unlisted": np.ones(6, np.float16)}, tmp_path / "two.safetensors")
    assert (footprint(index)["tensors"], footprint(index)["parameters"]) == (4, 15 + 7 + 2 + 6)
    index.write_text('{"weight_map": {"a": "one.safetensors", "c": "one.safetensors"}}')
    assert '"c" in one.safetensors, which does not have it' in refusal("optim-footprint", index)
    index.write_text('{"weight_map": {"a": "one.safetensors", "a": "two.safetensors"}}')
    assert "in two shards" in refusal("optim-footprint", index)


def test_the_extension_tells_what_a_file_is(tmp_path):
    save_file({"w": np.ones(5, np.float32)}, path := tmp_path / "MODEL.SAFETENSORS")
    assert footprint(path)["parameters"] == 5
    assert "must end in .safetensors" in refusal("optim-footprint", path.rename(tmp_path / "m.bin"))
    for name, text, message in [
        ("list.safetensors", "fc.weight 768x3072", "not a safetensors file"),
        ("list.json", "fc.weight 768x3072", "not the JSON of an index"),
        ("config.json", '{"hidden_size": 768}', "weight_map"),
    ]:
        (path := tmp_path / name).write_text(text)
        assert message in refusal("optim-footprint", path)
    (path := tmp_path / "list").write_text("version 3x4")
    assert footprint(path)["parameters"] == 12


def test_control_characters_are_printed_as_text(listed, tmp_path):
    name, shown = "\x1b[2J\x9b", r"\u001b[2J\u009b"
    assert shown in refusal("optim-footprint", listed(f"{name} many"))
    assert shown in refusal("optim-footprint", tmp_path / name)
    assert shown in refusal("optim-footprint", f"--dtype={name}", listed("w 3"))
    (index := tmp_path / "index.json").write_text(json.dumps({"weight_map": {"w": name}}))
    assert shown in refusal("optim-footprint", index)
    entries = {
        "w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
        "odd": {"dtype": name, "shape": [4], "data_offsets": [4, 8]},
    }
    header = json.dumps(entries).encode()
    (path := tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    assert f"4 elements of {shown}." in run("optim-footprint", path).stdout


def test_the_header_of_a_file_is_enough(tmp_path):
    entry = {"dtype": "BF16", "shape": [70000, 1000000], "data_offsets": [0, 140 * 10**9]}
    header = json.dumps({"w": entry}).encode()
    (path := tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    assert footprint(*F32, path)["formats"][1]["bytes"]["moment2_max"] == 280 * 10**9


def test_of_a_checkpoint_only_the_weights_count():
    for path in (ROOT / "tests/data/checkpoints").glob("v1_*amsgrad*"):
        assert footprint(path)["parameters"] == 32
    assert path


def test_bad_files_and_arguments_are_refused(listed, tmp_path):
    for options, message in [
        (["--ranks=0"], "--ranks is '0', but needs a whole number"),
        (["--dtype=int8"], "--dtype cannot be 'int8'"),
        (["--dtype=f16", "--master=split16"], "no format.*any other needs bf16"),
        (["--measure", "--ranks=2"], "one process"),
        (["--measure", "--on=cpu", "--offload"], "needs a GPU"),
        (["--on=cpu"], "is for --measure"),
    ]:
        assert re.search(message, refusal("optim-footprint", *options, listed("w 3")))
    assert "no weights" in refusal("optim-footprint", listed("# nothing\n"))
    assert "2^50" in refusal("optim-footprint", listed("w 2000000000x2000000000"))
    assert "No such file" in refusal("optim-footprint", tmp_path / "none")
    assert "this folder has no" in refusal("optim-footprint", tmp_path)
    assert "liboptim.torch.footprint" in refusal("optim-footprint", tmp_path / "pytorch_model.bin")
    (path := tmp_path / "notepad.txt").write_text("w 3x4", "utf-16")
    assert "UTF-8" in refusal("optim-footprint", path)
    assert run("optim-footprint", "--help").stdout.startswith("usage")


def save(path, dtype=np.float32, **shapes):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: np.zeros(shape, dtype) for name, shape in shapes.items()}, path)
    return path


def counts(*arguments):
    found = footprint(*arguments)
    return found["parameters"], found["trained_parameters"]


def test_buffers_are_no_parameters(tmp_path):
    buffers = {"h.0.attn.bias": (1, 1, 8, 8), "h.0.attn.masked_bias": (), "bn.running_var": 5}
    weights = {"h.0.attn.c_attn.bias": 7, "h.1.attn.bias": 64, "norm.bias": (1, 3, 1, 1)}
    found = footprint(save(tmp_path / "m.safetensors", **buffers, **weights))
    assert (found["parameters"], found["buffers"]) == (74, 3)


@pytest.mark.parametrize(
    ("options", "trained"),
    [
        ("--include=*.bias", 110),
        ("--exclude=*.bias", 1001),
        ("--include=a.* --include=head", 1011),
        ("--include=?.* --exclude=b*s", 11),
        ("--include=*a*a*", 10),
    ],
)
def test_frozen_weights_count_as_weights_only(options, trained, listed, tmp_path):
    shapes = {"a.weight": 1, "a.bias": 10, "b.bias": 100, "head": 1000}
    text = "".join(f"{name} {count}x1\n" for name, count in shapes.items())
    for path in (listed(text), save(tmp_path / "m.safetensors", **shapes)):
        sizes = footprint(*F32, *options.split(), path)["formats"][1]["bytes"]
        assert (sizes["weights"], sizes["gradients"]) == (4 * 1111, 4 * trained)
        assert sizes["state"] == 12 * trained


def test_only_trained_weights_are_measured(listed):
    path = listed("a 512x512\nb 100x100\nc 256x512")
    row = footprint("--measure", "--on=cpu", "--exclude=a", path)["formats"][1]
    assert row["measured"]["moment2_max"] == row["bytes"]["moment2_max"] == 4 * (10000 + 2**17)


def test_an_adapter_freezes_its_base_which_keeps_its_dtype(tmp_path):
    base = save(tmp_path / "base/model.safetensors", np.float16, w=1000, head=100).parent
    packed = save(tmp_path / "packed.safetensors", np.uint8, codes=500)
    adapter = save(tmp_path / "lora/adapter_model.safetensors", lora_A=10)
    assert counts(base, adapter.parent) == counts(adapter, base) == (1110, 10)
    assert counts("--include=head", base, adapter) == (1110, 110)
    assert footprint(base, packed, adapter)["formats"][0]["bytes"]["weights"] == 2200 + 500 + 40
    assert footprint(*F32, base, packed, adapter)["formats"][0]["bytes"]["weights"] == 4940
    assert "name its base model too" in run("optim-footprint", adapter.parent).stdout
    assert "base model too" in refusal("optim-footprint", "--fit=1GB", adapter.parent)


def test_a_pipeline_of_diffusers_counts_each_model_once(tmp_path):
    parts = {name: ["library", "Class"] for name in ("scheduler", "text_encoder", "unet", "vae")}
    index = {"_class_name": "Pipeline", "checker": [None, None], "needs_checker": False, **parts}
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    save(tmp_path / "checker/model.safetensors", w=5000)
    save(tmp_path / "text_encoder/model.safetensors", w=1)
    save(tmp_path / "text_encoder/model.fp16.safetensors", w=1)
    save(tmp_path / "unet/part.safetensors", w=10)
    shards = tmp_path / "unet/diffusion_pytorch_model.safetensors.index.json"
    shards.write_text('{"weight_map": {"w": "part.safetensors"}}')
    vae = save(tmp_path / "vae/diffusion_pytorch_model.fp16.safetensors", w=100)
    lora = save(tmp_path / "lora/pytorch_lora_weights.safetensors", w=1000)
    assert counts("--include=unet.*", tmp_path) == (111, 10)
    assert counts(tmp_path / "unet") == (10, 10)
    assert counts(tmp_path, lora.parent) == (1111, 1000)
    vae.rename(vae.with_name("config.json"))
    assert "vae: this folder has no" in refusal("optim-footprint", tmp_path)


def test_held_gradients_and_stepping_in_backward_keep_few_gradients(listed):
    path, count = listed("a 1024x1024\nb 4096x2048\nc 2048x2048\n" + "d 1024x1024\n" * 51), 2**26

    def sizes(*options):
        return footprint(*F32, *options, path)["formats"][0]["bytes"]

    for name in ("f32", "bf16", "8bit"):
        held = sizes(f"--gradients={name}")
        assert (held["grad_sum"], held["gradients"]) == (count * MOMENT_WIDTHS[name], 2**25)
        assert held["total"] == 12 * count + held["grad_sum"] + 2**25
    assert sizes("--gradients=8bit", "--offload")["on_device"] == 4 * count + 2**25
    assert sizes("--in-backward")["gradients"] == (16 + 16 + 32 + 16) * 2**20
    assert footprint(*F32, "--in-backward", listed("w 3"))["formats"][0]["bytes"]["gradients"] == 12


def test_a_fit_is_exact_to_the_byte_and_keeps_what_was_asked_for(listed):
    path = listed("a 1024x1024 bf16\n")

    def fit(size, *options):
        rows = footprint(f"--fit={size}", *options, path)["formats"]
        return [row["fits"] and row["keywords"].partition(", ")[2] for row in rows]

    assert fit("14MiB") == ["moments='f32'", "moments='bf16'"]
    assert fit(f"{14 * 2**20 - 1}B")[0] == "moments='bf16'"
    assert fit("0.0095 gb") == [
        "moments='bf16', master='split8'",
        "moments='8bit', master='split8'",
    ]
    assert fit("14M") == fit("14MB") != fit("14Mi") == fit("14MiB")
    assert fit("14MiB", "--dtype=float32") == fit("14MiB", "--dtype=f32") != fit("14MiB")
    assert "and leave 23.99 GB" in run("optim-footprint", "--fit=24G", path).stdout
    assert fit("12MiB", "--moments=f32") == ["moments='f32', master='stochastic'", False]
    assert fit("4MiB", "--offload") == ["moments='f32', offload=True"] * 2
    output = run("optim-footprint", "--fit=1MB", path).stdout
    assert output.count("nothing fits") == 2 and "gradients" not in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *((f"--fit={size}", "needs a size") for size in ("24", "GB", "-1GB", "0GB", "1.2.3GB")),
        ("--fit=1GB --dtype=f16 --master=split8", "no format"),
        ("--fit=1GB --measure", "does not go with"),
        ("--gradients=4bit", "cannot be '4bit'"),
        ("--gradients=8bit --in-backward", "no gradient to hold"),
        ("--gradients=8bit --ranks=2", "does not go with"),
        ("--include=w --include=lora", "'lora' matches no tensor"),
        ("--exclude=*", "no weights are left"),
    ],
)
def test_bad_sizes_patterns_and_combinations_are_refused(options, message, listed):
    assert message in refusal("optim-footprint", *options.split(), listed("w 3"))
