"""Late stages, surveyed data and gaps, in real PyTorch. test_schedule.py tries far more schedules on a toy card."""

import json
import re
import subprocess

from test_recorder_run import FIRST_LINE, MIB, guesses, program
from vramplan._program import find


def stage(report, name):
    [found] = [each for each in report["stages"] if each["name"] == name]
    return found


def test_each_late_stage_is_found_where_it_begins_and_the_report_says_when_the_run_fails(programs):
    source = program("""
        backbone = nn.Sequential(nn.Conv2d(3, 512, 1), nn.Tanh(), nn.Conv2d(512, 512, 1), nn.Tanh(), nn.Conv2d(512, 3, 1))
        model.insert(0, backbone.cuda().requires_grad_(False))
        critic, steps, best, waited, losses = nn.Conv2d(3, 1400, 1).cuda(), 0, float("inf"), 0, []
        for epoch in range(300):
            if epoch == 200:
                model.requires_grad_(True)
            for images in DataLoader(Data(16_000), 16):
                step(images)
                if steps >= 50_000:
                    critic(images.cuda()).mean().backward()
                steps += 1
            model.eval()
            with torch.no_grad():
                loss = sum(model(images.cuda()).mean().item() for images in DataLoader(Data(1000), 4))
            model.train()
            losses.append(loss)
            if loss < best:
                best, waited = loss, 0
            else:
                waited += 1
                if waited >= 5:
                    break
        assert (len(losses), steps) == (300, 300_000)
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, 128, 128).cuda())
        with torch.inference_mode():
            critic.half()
        critic.float()
    """)
    (programs.folder / "train.py").write_text(source)
    record = [find(), "record", "-o", "run.json", "--gpu", "t4", "--", programs.python, "train.py"]
    done = subprocess.run(record, cwd=programs.folder, capture_output=True, text=True)
    assert done.returncode == 0 and "trying again" not in done.stderr, done.stderr
    assert (programs.folder / "run.json").stat().st_size < 200_000

    def check(*options):
        words = [find(), "check", "run.json", "--gpu", "t4", "--conv-workspace=none", *options]
        return subprocess.run(words, cwd=programs.folder, capture_output=True, text=True).stdout

    report = json.loads(check("--format=json"))
    with_critic, unfrozen = stage(report, "training with critic"), stage(report, "training with more weights unfrozen")
    assert (with_critic["epoch"], with_critic["step"], with_critic["line"]) == (
        50,
        50_000,
        f"train.py:{FIRST_LINE + 9}",
    )
    assert (unfrozen["epoch"], unfrozen["step"], unfrozen["last_step"]) == (200, 200_000, 299_999)
    assert (
        unfrozen["allocated"]
        == report["peak"]["allocated"]
        > with_critic["allocated"]
        > stage(report, "training")["allocated"]
    )
    assert stage(report, "evaluation after training")["step"] == 300_000 and report["gaps"] == []
    room = "--memory=480MiB"
    said = f"It fails at epoch 200, once train.py:{FIRST_LINE + 5} has unfrozen"
    assert said in " ".join(check(room).split())
    page = check(room, "--format=html")
    assert re.search(r'<i class="oom" style="left: 66\.\d+%; width: 33\.\d+%', page)


def test_the_largest_samples_and_random_sizes_are_run(programs):
    report = programs.report(
        program("""
        import random
        class Scenes(Data):
            def __getitem__(self, index):
                size = random.choice([32, 96, 64]) if random.random() < 0.01 else 16
                return torch.zeros(3, size, size), torch.zeros(800 if index == 777 else 1 + index % 5, 4)
        class Pictures(Data):
            def __getitem__(self, index): return torch.zeros(3, 32, 640 if index == 333 else 32)
        def padded(samples):
            side = max(image.shape[-1] for image, _ in samples)
            return torch.zeros(len(samples), 3, side, side), torch.cat([boxes for _, boxes in samples])
        for epoch in range(2):
            for images, boxes in DataLoader(Scenes(1000), 4, shuffle=True, collate_fn=padded, num_workers=2):
                boxes = boxes.cuda()
                step(images)
            with torch.no_grad():
                for image in DataLoader(Pictures(500), 1):
                    model(image.cuda())
        class Sorted(Data):
            def __getitem__(self, index): return torch.zeros(3, 32, 2000 if index // 2 == 70 else 32)
        torch.optim.swa_utils.update_bn(DataLoader(Sorted(4000), 2), nn.Sequential(model, nn.BatchNorm2d(64).cuda()), "cuda")
    """)
    )
    assert re.search(r"on 4x3x96x96; \d+ validation batches of up to 2x3x32x2000", report["covers"])
    assert stage(report, "validation on 1x3x32x640")["epoch"] == 0
    assert "labels of shape 815x4" in report["covers"] and "all 1000 samples, and of all 500" in report["covers"]
    assert "fullest-batch" not in guesses(report)


def test_a_sample_of_the_data_fills_the_batch_unless_it_is_all_there_is(programs):
    source = program("""
        for epoch in range(3):
            data, batch_size = Data(5), 100
            for images in DataLoader(data, min(batch_size, len(data)) if epoch else batch_size, shuffle=True):
                assert len(images) == 100 or "--whole" in sys.argv
                step(images)
    """)
    filled, short = programs.report(source), programs.report(source, "--whole-data", arguments=["--whole"])
    assert "sample-of-data" in guesses(filled) - guesses(short)
    assert "on 100x3x64x64" in filled["covers"] and "on 5x3x64x64" in short["covers"]


def test_a_threshold_that_a_trained_network_may_pass_makes_the_run_tight(programs):
    report = programs.report(
        program("""
        for _ in range(1000):
            images = torch.rand(64, 3, 8, 8).cuda()
            with torch.no_grad():
                is_sure = model(images).mean((2, 3)).softmax(1).amax(1) > 0.95
            step(nn.functional.interpolate(torch.cat([images[:1], images[is_sure]]), 1024))
    """),
        "--no-remedies",
    )
    supposed = stage(report, "training if every threshold is passed")
    assert report["verdict"] == "tight" and supposed["allocated"] > 60 * report["peak"]["allocated"]


def test_a_stop_in_another_file_is_held_and_a_stage_that_waits_for_accuracy_is_run(programs):
    (programs.folder / "helper.py").write_text(
        "class W:\n    a, n, x = 1e9, 0, False\n    def see(self, v):\n"
        "        self.a, self.n = (v, 0) if v < self.a else (self.a, self.n + 1)\n        self.x = self.n > 4"
    )
    report = programs.report(
        program("""
        import helper
        w, side = helper.W(), 8
        for e in range(100):
            for _ in range(500):
                step(torch.zeros(4 if 60 <= e < 62 else 1, 3, side, side))
            with torch.no_grad():
                y = model(torch.zeros(8, 3, 8, 8).cuda()).flatten(1)
            w.see(y.square().mean().item())
            if w.x:
                break
            if (y.argmax(1) == 0).float().mean() > 0.9:
                side = 64
        with torch.no_grad():
            model(torch.zeros(1, 3, side, side * e).cuda())
    """)
    )
    assert "of 50000 steps" in report["covers"] and "on 4x3x" in report["covers"] and "1x3x64x6336" in report["covers"]
    waited = stage(report, "training on 1x3x64x64")["cause"]
    assert f"train.py:{FIRST_LINE + 10} waits for a metric" in waited


def test_a_short_loop_with_a_threshold_still_counts_the_optimizers_state(programs):
    source = """
        import torch
        model = torch.nn.Linear(1024, 1024).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            scores = model(torch.zeros(65536, 1024, device="cuda"))
            (scores.sum() + (scores[:4, 0] > 0.5).sum()).backward()
            optimizer.step()
            del scores
    """
    assert programs.report(source, "--no-remedies")["breakdown"]["optimizer"] >= 8 * MIB


def unknown(programs, source, *options):
    done = programs.run(source, "--gpu", "t4", "--format", "json", *options)
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"]) == (2, "unknown"), done.stderr
    return report["gaps"]


def test_an_error_that_the_program_swallows_is_a_gap(programs):
    source = program("""
        try:
            for count in range(10**6):
                step(torch.zeros(1, 3, 8, 8))
                if count == 5000:
                    None[0]
        except Exception as error:
            print(error)
    """)
    [gap] = unknown(programs, source)
    assert gap["line"] == f"train.py:{FIRST_LINE + 4}" and "TypeError" in gap["text"]


def test_the_time_limit_gives_what_was_seen(programs):
    source = program("""
        import time
        for count in range(10**6):
            step(torch.zeros(1, 3, 8, 8))
        time.sleep(600)
    """)
    [gap] = unknown(programs, source, "--time-limit", "25")
    assert gap["line"] == f"train.py:{FIRST_LINE + 3}" and "time limit came at step 1,000,000" in gap["text"]


def test_every_program_of_a_script_counts(programs):
    (programs.folder / "train.py").write_text(
        program("""
        for _ in range(int(sys.argv[1])):
            step(torch.zeros(int(sys.argv[2]), 3, 64, 64))
    """)
    )
    script = f"{programs.python} train.py 100000 1 && {programs.python} - 3 100 <train.py"
    words = [find(), "check", "--gpu=t4", "--format=json", "--", "sh", "-c", script]
    done = subprocess.run(words, cwd=programs.folder, capture_output=True, text=True)
    first, second = (each for each in json.loads(done.stdout)["stages"] if each["name"] == "training")
    assert (first["program"], second["program"]) == (0, 1) and second["allocated"] > 200 * MIB > first["allocated"]
