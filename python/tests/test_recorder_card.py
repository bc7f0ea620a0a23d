"""The pretend card against PyTorch on the null device, and its values against the CPU's."""

import csv
import functools
import os
import re
import subprocess

import pytest
from conftest import ROOT, Programs, levels_at_marks
from vramplan._program import find

OPERATORS = ROOT / "measure/steps/operators.py"
MEASURED = {row["case"]: row for row in csv.DictReader(OPERATORS.with_suffix(".csv").read_text().splitlines())}
MIB = 1 << 20
# The rules for these approximate a library's scratch space.
APPROXIMATE = ("sort-", "gru-cell", "attention-wide", "embedding", "deterministic-", "no-cudnn-grouped")
# PyTorch 2.6 has other formulas for these than the version that was measured.
DIFFERENT_IN_OLDER_VERSIONS = tuple(
    "attention-grouped deterministic- bce-logits global-pool grid-sample group-norm l1 max-pool-sliced mean rms-norm slices".split()
)


@functools.cache
def recorded_operators():
    words = [find(), "debug-trace", "--conv-workspace=none", "--steps=1000", "--", Programs.python, OPERATORS]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    names = [line.partition(",")[0] for line in done.stderr.splitlines() if line.count(",") == 3][1:]
    marks = levels_at_marks(done.stdout)
    parts = zip(marks[0::3], marks[1::3], marks[2::3])
    return {
        name: [ahead[1] - start, ahead[0] - start, back[1] - start]
        for name, ((start, _), ahead, back) in zip(names, parts)
    }


@pytest.mark.parametrize("case", MEASURED)
def test_an_operator_takes_what_it_takes_on_the_null_device(case):
    measured = [int(MEASURED[case][part]) for part in ("forward", "kept", "backward")]
    if "RECORDED_PYTHON" in os.environ and case.startswith(DIFFERENT_IN_OLDER_VERSIONS):
        assert case in recorded_operators()
    else:
        # Its backward pass reuses one more operand on CUDA.
        measured[2] += 4 * MIB * case.startswith("bce-logits")
        share = 0.05 if case.startswith(APPROXIMATE) else 0.002
        assert recorded_operators()[case] == pytest.approx(measured, rel=share, abs=MIB / 8)


def test_values_are_the_cpus(programs):
    programs.report("""
        import copy, torch, torchvision
        import torch.nn.functional as F

        def answers(device):
            torch.manual_seed(0)
            labels, boxes = torch.randint(5, (40,)).to(device), torch.rand(40, 4).cumsum(1).to(device)
            scores = torch.as_tensor(torch.rand(40).numpy(), device=device)
            table = torch.zeros(5, 4, device=device)
            table[labels[:1]] = boxes[0]
            table[:, 1] += 2
            table[[0, 3], 2] = 7
            table[table > 6] = -1
            table[labels[:5] > 2] = boxes[:5][labels[:5] > 2]
            written = torch.empty(40, device=device)
            torch.mul(scores, 2, out=written)
            total = torch.zeros((), device=device)
            for index in range(3000):
                total += scores[index % 40]
            with torch.inference_mode():
                inferred = F.one_hot(labels).float().softmax(1).argmax(1)
            with torch.autocast("cuda"):
                lowered = scores.half().softmax(0).argmax()
            return [
                labels.max().item(), bool((labels > 4).any()), labels.tolist(), labels.nonzero(), torch.where(labels == 2)[0],
                boxes[labels == 1], boxes[[3, 1]], boxes[range(2), (0, 3)], boxes[labels.cpu().numpy()], boxes[[]],
                boxes.masked_select(boxes > 1), *labels.unique(return_counts=True),
                labels.bincount(), labels.repeat_interleave(labels), scores.topk(3).indices, scores.sort().values,
                torchvision.ops.nms(boxes, scores, 0.3), torchvision.ops.box_iou(boxes, boxes).max(1).indices,
                torch.cdist(boxes, boxes[:3], p=1), boxes @ boxes[0], table, written, total, inferred, lowered,
                boxes.new_tensor([1, 2]) * 2, torch.tensor([1, 2], device=device) + labels[0], copy.deepcopy(boxes.t()),
                torch.tensor([scores[0], scores[1]]), boxes.view(torch.int32)[0], torch.equal(boxes, boxes), f"{total:.1f}",
                torch.arange(labels.max(), device=device), list(range(9))[labels[0]], boxes.new_full((2,), 3).type_as(labels),
                scores.type(torch.LongTensor), torch.ones(2).type_as(scores).cumsum(0), labels[:, None].expand(-1, 2).clone(),
            ]

        for index, (real, pretended) in enumerate(zip(answers("cpu"), answers("cuda"))):
            if torch.is_tensor(real):
                torch.testing.assert_close(pretended.cpu(), real, msg=f"answer {index}: {pretended} for {real}")
            else:
                assert pretended == real, (index, pretended, real)
        torch.nn.Linear(2, 2).cuda()(torch.zeros(2, device="cuda"))
    """)


def test_the_program_believes_that_it_has_the_card(programs):
    programs.report("""
        import threading, torch
        from torch import nn
        assert torch.cuda.get_device_name() == "Tesla T4" and torch.cuda.get_device_capability() == (7, 5)
        x = torch.randn(4, 8, device="cuda", generator=torch.Generator("cuda").manual_seed(1))
        assert (str(x.device), x.is_cuda, x.is_meta, x.type(), x.get_device()) == ("cuda:0", True, False, "torch.cuda.FloatTensor", 0)
        assert x.to(x.device) is x and x.cuda() is x and "cuda:0" in repr(x) and isinstance(x, torch.cuda.FloatTensor)

        model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
        weight = model[1].weight = model[0].weight
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        assert model.cuda()[1].weight is weight and weight.is_cuda and weight.data_ptr() != model[0].bias.data_ptr()

        before = torch.cuda.memory_allocated()
        with torch.device("meta"):
            planned = nn.Linear(1000, 1000)
        assert planned.weight.is_meta and x.to("meta").is_meta and torch.cuda.memory_allocated() == before
        assert planned.to_empty(device="cuda").weight.is_cuda and torch.cuda.memory_allocated() > before + 4e6
        with torch.device("cuda"):
            assert nn.Linear(2, 2).weight.is_cuda and torch.tensor([1]).is_cuda

        uploaded = []
        thread = threading.Thread(target=lambda: uploaded.append(torch.ones(2, pin_memory=True).pin_memory().cuda()))
        thread.start()
        thread.join()
        assert uploaded[0].sum().item() == 2

        class Tagged(torch.Tensor):
            pass
        tagged = torch.ones(4, 8).as_subclass(Tagged).to("cuda")
        assert type(tagged * 2) is Tagged and tagged.device.type == "cuda"
        for dtype in (torch.float16, torch.bfloat16):
            with torch.autocast("cuda", dtype):
                y = model(tagged)
                assert (y.dtype, y.sum().dtype, nn.Linear(2, 2)(torch.ones(2)).dtype) == (dtype, torch.float32, torch.float32)
            loss = y.float().square().mean()
            assert torch.isfinite(loss) and not torch.isnan(loss)
            loss.backward()
            optimizer.step()

        packed = nn.utils.rnn.pack_padded_sequence(torch.zeros(5, 2, 8).cuda(), [5, 3])
        scores = nn.utils.rnn.pad_packed_sequence(nn.LSTM(8, 4, 2, bidirectional=True).cuda()(packed)[0])[0]
        nn.CTCLoss()(scores.log_softmax(2), torch.ones(2, 2).long().cuda(), torch.tensor([5, 3]), torch.tensor([2, 1])).backward()
        optimizer.step()
    """)


def test_a_70_gib_step_takes_no_ram(programs):
    report = programs.report(
        """
        import resource, torch
        from torch import nn
        used = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        layers = [layer for _ in range(7) for layer in (nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU())]
        model = nn.Sequential(nn.Conv2d(3, 64, 1), *layers).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        before = used()
        for _ in range(3):
            labels = torch.zeros(64, 512, 512, dtype=torch.long, device="cuda")
            scores = model(torch.rand(64, 3, 512, 512, device="cuda"))
            loss = nn.functional.cross_entropy(scores, labels)
            assert torch.isfinite(scores).all() and loss.item() > 0
            print((scores.argmax(1) == labels).sum().item())
            loss.backward()
            optimizer.step()
        assert used() - before < 1 << 30, used() - before
    """,
        "--no-remedies",
    )
    assert report["peak"]["tensors"] > 70 << 30


def test_a_count_of_activations_is_computed_though_a_loss_is_not(programs):
    programs.report("""
        import torch
        scores = torch.nn.Conv2d(3, 8, 1).cuda()(torch.zeros(8, 3, 512, 512).cuda())
        assert (scores > 0).float().sum().item() == len(scores[scores > 0]) > 10**6
    """)


def test_a_size_that_rests_on_activations_is_said_to(programs):
    report = programs.report("""
        import torch
        model = torch.nn.Conv2d(3, 8, 3).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            labels = torch.arange(4).cuda()
            scores = model(torch.rand(4, 3, 16, 16).cuda())[labels > 1]
            assert len(scores) == 2
            scores[scores > 0].sum().backward()
            optimizer.step()
    """)
    [guess] = [guess["text"] for guess in report["guesses"] if guess["id"] == "made-up-sizes"]
    assert "train.py:9" in guess and "train.py:7" not in guess


def test_a_layer_gives_the_same_for_the_same_input(programs):
    report = programs.report("""
        import copy, torch
        from torch import nn
        net = nn.Sequential(nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.SiLU(), nn.Conv2d(64, 8, 3)).cuda().eval()
        image = torch.rand(1, 3, 32, 32)
        with torch.no_grad():
            full = net(image.cuda())
            assert torch.equal(full, copy.deepcopy(net)(image.cuda()))
            assert not torch.allclose(full, net(torch.rand(1, 3, 32, 32).cuda()), atol=0.01)
            with torch.autocast("cuda"):
                assert torch.allclose(full, net(image.cuda()).float(), atol=0.01)
            net.half()(torch.zeros(8, 3, 512, 512).cuda().half())
    """)
    assert report["run"]["precision"].endswith("fp16")


def test_the_rest_of_the_cuda_api_answers(programs):
    report = programs.report(
        """
        import os, torch
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "per_process_memory_fraction:0.01"
        card = torch.cuda.get_device_properties(0)
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64"
        assert (card.total_memory >> 20, card.multi_processor_count, card.major) == (14912, 40, 7)
        assert card.L2_cache_size and card.shared_memory_per_block and card.pci_bus_id
        assert torch.cuda.get_per_process_memory_fraction() == 0.01 and not torch.backends.mps.is_available()

        side, done = torch.cuda.streams.Stream(priority=-1), torch.Event("cuda", enable_timing=True)
        assert side.priority == -1 and isinstance(side, torch.Stream) and torch.Stream("cuda").device.type == "cuda"
        with torch.cuda.stream(side), torch.cuda.device(0), torch.cuda.use_mem_pool(torch.cuda.MemPool()):
            x = torch.tensor([1.0], pin_memory=True).cuda(non_blocking=True)
        x.record_stream(torch.cuda.current_stream())
        assert side.record_event(done).elapsed_time(done) == 0
        torch.cuda.profiler.start()

        torch.empty(1 << 26, device="cuda")
        assert torch.cuda.memory_allocated() < 1 << 28 <= torch.cuda.memory_reserved() < torch.cuda.device_memory_used()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_stats_as_nested_dict()["reserved_bytes"]["all"]["current"] < 1 << 20
        torch.nn.Conv2d(3, 64, 1).cuda().half()(torch.zeros(1, 3, 64, 64).cuda().half())
    """,
        "--no-remedies",
    )
    assert (report["verdict"], report["run"]["precision"]) == ("oom", "fp16")
    assert "allocator-settings" not in [guess["id"] for guess in report["guesses"]]


@pytest.mark.parametrize(("use", "status"), [("batch = memory >> 30", 2), ("", 0)])
def test_a_program_that_sizes_itself_holds_only_for_its_card(programs, use, status):
    source = f"""
        import torch
        print(f"{{torch.cuda.get_device_properties(0).total_memory / (1 << 20):.0f}} MiB")
        {use.replace("memory", "torch.cuda.get_device_properties(0).total_memory")}
        torch.nn.Linear(2, 2).cuda()(torch.zeros(2, device="cuda"))
    """
    assert programs.run(source, "--gpu", "t4", "-o", "step.json", command="record").returncode == 0
    for gpu, wanted in (("t4", 0), ("a100", status)):
        words = [find(), "check", "step.json", "--gpu", gpu]
        assert subprocess.run(words, cwd=programs.folder, capture_output=True).returncode == wanted


def test_private_names_of_pytorch_are_in_one_module():
    recorder = ROOT / "python/vramplan/_recorder/torch"
    sources = [path for folder in ("device", "compile") for path in (recorder / folder).glob("*.py")]
    users = [path.name for path in sources if re.search(r"\btorch(\.\w+)*\._[a-zA-Z]", path.read_text())]
    assert users == ["private.py"]


ATTENTION = """
    import torch
    model = torch.nn.MultiheadAttention(256, 4, batch_first=True).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        x = torch.zeros(2, 4096, 256).cuda()
        with torch.autocast("cuda", torch.bfloat16):
            model(x, x, x, need_weights=False)[0].sum().backward()
        optimizer.step()
"""


def test_attention_in_bf16_keeps_its_weights_on_a_card_without_the_kernel(programs):
    weights = 2 * 4 * 4096 * 4096 * 4
    assert programs.report(ATTENTION)["peak"]["tensors"] > 2 * weights
    assert programs.run(ATTENTION, "--gpu", "a100", "-o", "step.json", command="record").returncode == 0
    on_t4 = subprocess.run(
        [find(), "check", "step.json", "--gpu", "t4"], cwd=programs.folder, capture_output=True, text=True
    )
    assert on_t4.returncode == 2 and "fused attention" in on_t4.stdout
