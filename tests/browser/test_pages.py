"""Drives the pages of `check` and `sweep` in Chromium. Run it with .ci/browser-checks."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from onnx import TensorProto, helper
from playwright.sync_api import expect, sync_playwright

OOM = ["--batch", "8", "--size", "512", "--gpu", "rtx3070"]
HOSTILE = "<script>window.hacked=1<!--<img src=x onerror='window.hacked=1'>"


def chain(path, names, width=64):
    """A 3x3 convolution and a ReLU for each name."""
    nodes, weights, x, channels = [], [], "x", 3
    for index, name in enumerate(names):
        weight = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=[width, channels, 3, 3])
        weight.data_location = TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="weights.bin")
        weights.append(weight)
        nodes.append(helper.make_node("Conv", [x, weight.name], [f"c{index}"], name=name, pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"c{index}"], [f"r{index}"], name=f"relu{index}"))
        x, channels = f"r{index}", width
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, "h", "w"])]
    outputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, "chain", inputs, outputs, weights)
    path.write_bytes(helper.make_model(graph, producer_name="pytorch").SerializeToString())
    return path


def vramplan(*args):
    done = subprocess.run([os.environ["VRAMPLAN"], *map(str, args)], capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))


@pytest.fixture
def model(tmp_path):
    return chain(tmp_path / "net.onnx", [f"conv{index}" for index in range(16)])


@pytest.fixture
def show(browser, tmp_path, request):
    """Opens a command's page. No page may log an error or ask for anything beyond itself."""
    pages, faults = [], []

    def open_page(*args, scheme="light", width=1100):
        file = tmp_path / f"page{len(pages)}.html"
        file.write_text(vramplan(*args, "--format", "html"), encoding="utf-8")
        page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800})
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda sent: sent.url == file.as_uri() or faults.append(sent.url))
        page.goto(file.as_uri())
        pages.append(page)
        return page

    yield open_page
    for index, page in enumerate(pages):
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{request.node.name}-{index}.png"), full_page=True)
        page.close()
    assert not faults


def column(page, index):
    return page.locator(f"#tensors tbody td:nth-child({index})").all_text_contents()


def test_the_page_says_what_the_json_says(show, model):
    page, report = show("check", model, *OOM), json.loads(vramplan("check", model, *OOM, "--format", "json"))
    expect(page.locator("h1 .badge")).to_have_text("oom")
    expect(page.locator("#findings li")).to_have_count(len(report["findings"]))
    assert page.locator("#remedies .badge").all_text_contents() == [r["verdict"] for r in report["remedies"]]
    expect(page.locator("#chart text.limit")).to_have_text(f"limit {report['capacity'] / 2**30:.2f} GiB")


def test_the_peak_is_drawn_to_scale_against_the_limit(show, model):
    page, report = show("check", model, *OOM), json.loads(vramplan("check", model, *OOM, "--format", "json"))
    live = report["peak"]["device"] - report["breakdown"]["context"] - report["breakdown"]["slack"]
    zero, limit = (float(page.locator(f"#chart line.{name}").first.get_attribute("y1")) for name in ("grid", "limit"))
    peak = float(page.locator("#chart circle.peak").get_attribute("cy"))
    assert (zero - peak) / (zero - limit) == pytest.approx(live / report["capacity"], rel=0.005)


def test_the_pointer_and_the_arrow_keys_name_the_layer(show, model):
    page, report = show("check", model, *OOM), json.loads(vramplan("check", model, *OOM, "--format", "json"))
    page.locator("#chart circle.peak").hover(force=True)
    expect(page.locator("#tip b")).to_have_text(report["peak_at"]["layer"])
    at_peak = page.locator("#tip").text_content()
    page.locator("#chart").press("ArrowLeft")
    expect(page.locator("#tip")).not_to_have_text(at_peak)
    page.mouse.move(0, 0)
    expect(page.locator("#tip")).to_be_hidden()


def test_the_tensor_table_sorts_and_filters(show, model):
    page = show("check", model, *OOM)
    assert column(page, 1)[0].endswith(("GiB", "MiB"))
    page.get_by_role("button", name="Size").click()
    assert column(page, 1)[0].endswith(" B")
    page.fill("#filter", "saved for the backward pass of relu")
    page.get_by_role("button", name="Layer").click()
    assert column(page, 2)[:12] == [f"conv{index}" for index in range(12)]
    page.fill("#filter", "")
    rows = len(column(page, 1))
    page.click("#more")
    assert len(column(page, 1)) > rows


def test_it_follows_the_colour_scheme(show, model):
    def brightness(scheme):
        colour = show("check", model, *OOM, scheme=scheme).evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness("dark") < 50 and brightness("light") > 200


def test_a_phone_does_not_scroll_sideways(show, model):
    assert show("check", model, *OOM, width=400).evaluate("document.documentElement.scrollWidth") <= 400


def test_a_name_like_a_script_stays_text(show, tmp_path):
    folder = tmp_path / "<" / "script><b>"
    folder.mkdir(parents=True)
    model = chain(folder / "net.onnx", [HOSTILE])
    page = show("check", model, "--size", "512", "--memory", "100MiB")
    page.locator("#chart circle.peak").hover(force=True)
    assert HOSTILE in column(page, 2)
    for shown in (page, show("sweep", model, "--size", "64", "--gpu", "t4")):
        expect(shown.locator("h1 + p")).to_contain_text("</script><b>")
        assert shown.evaluate("window.hacked") is None and shown.locator("img").count() == 0


def test_5000_layers_make_no_more_elements_than_a_few(show, tmp_path):
    model = chain(tmp_path / "deep.onnx", [f"conv{index}" for index in range(2500)], width=8)
    page = show("check", model, "--size", "64", "--memory", "1GiB")
    expect(page.locator("#chart circle.peak")).to_be_visible()
    assert int(page.locator("#count").text_content().split()[0]) > 10_000
    assert page.evaluate("document.querySelectorAll('*').length") < 500


def test_a_sweep_is_a_heat_map(show, model):
    args = ["sweep", model, "--gpu", "rtx3070", "--batch", "1..32:x2", "--size", "128..640:128"]
    page, runs = show(*args), json.loads(vramplan(*args, "--format", "json"))["runs"]
    assert page.locator("#heat td small").all_text_contents() == [run["verdict"] for run in runs]
    colours = page.locator("#heat td").evaluate_all("cells => cells.map(c => getComputedStyle(c).backgroundColor)")
    assert len(set(colours)) > 10
