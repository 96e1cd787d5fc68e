"""The HTML report, in a real browser."""

import shutil

import pytest
from composer import MS, Composer, loop
from playwright.sync_api import expect, sync_playwright
from support import GIB, MIB, NOISE, ROOT, TRACES, kernalin, report_on
from whole_runs import compiling, patterned, server

HOSTILE = "</script><img src=x onerror=alert(1)><!--&amp;\u2028"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of a report. It must load nothing more, and raise no error."""
    context, trouble = browser.new_context(offline=True), []
    context.set_default_timeout(30_000)

    def open_page(*arguments):
        kernalin("report", "--html", tmp_path / "report.html", *arguments)
        page = context.new_page()
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda what: trouble.append(str(what)))
        page.on(
            "request", lambda request: request.is_navigation_request() or trouble.append(request)
        )
        page.goto((tmp_path / "report.html").as_uri())
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        assert not {"NaN", "undefined", "null", "Infinity"} & set(page.inner_text("body").split())
        return page

    yield open_page
    context.close()
    assert trouble == []


@pytest.mark.parametrize(
    "name", ["gpt2_train", "timed/graph_pools", "timed/host_starvation", "counters/cuda_divergence"]
)
def test_the_page_says_what_the_report_says(show, name):
    report, page = report_on(TRACES / f"{name}.kernalin"), show(TRACES / f"{name}.kernalin")
    assert page.inner_text("h1") == report["verdict"]
    rules = page.locator("details[data-rule]").evaluate_all("all => all.map(e => e.dataset.rule)")
    assert rules == [finding["rule"] for finding in report["findings"]]
    assert page.locator("#scorecard .card").count() == 7
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1
    for width in (1280, 420):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")


def test_the_computing_the_roofline_and_what_was_silenced(show):
    trace = TRACES / "busy/unfused_kernels.kernalin"
    compute = report_on(trace)["processes"][0]["devices"][0]["compute"]
    page = show(trace, "--ignore=unfused-kernels")
    assert f"MFU {compute['mfu']:.0%}" in page.inner_text("#computing")
    assert page.locator("#lines-roofline circle").count() == len(compute["lines"])
    assert "1 finding: unfused-kernels at unfused_kernels.py:7" in page.inner_text("#silenced")


def test_users_text_stays_text_and_their_source_is_shown(show, tmp_path):
    source = tmp_path / "<b>train.py"
    source.write_text("".join(f"line_{n}()  # {HOSTILE}\n" for n in range(1, 31)))
    job = Composer("timeline", file=str(source))
    for _ in range(60):
        job.load(20, 20 * MS)
        with job.range(HOSTILE):
            job.large_launch(10, 5 * MS, name=HOSTILE)
        job.sync()
        job.step()
    page = show(job.write(tmp_path / "x", job=HOSTILE))
    assert page.locator("img").count() == 0
    assert "<b>train.py:20" in page.inner_text("h1")
    assert "line_20()  # </script><img" in page.locator("#findings .here").inner_text()
    assert HOSTILE[:40] in page.get_by_label("Kernels", exact=True).inner_text()
    assert HOSTILE[:40] in page.get_by_label("Ranges", exact=True).inner_text()


def point_at(page, option):
    page.get_by_role("listbox").scroll_into_view_if_needed()
    box = option.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def picked_window(page):
    """The options of the command that the strip shows."""
    return page.inner_text("#phases code").split()[-4:]


def test_a_phase_picks_the_window_and_gives_its_command(show, tmp_path):
    path = compiling(50, 500 * MS, steps=120).write(tmp_path / "x")
    (process,), page = report_on(path)["processes"], show(path)
    options = page.get_by_role("listbox").get_by_role("option")
    kinds = [option.get_attribute("aria-label").split(",")[0] for option in options.all()]
    assert kinds == [phase["kind"] for phase in process["phases"]]
    assert f"{process['useful_share']:.0%} of it in useful steps" in page.inner_text("#phases h3")
    place = kinds.index("compile")
    steps = page.locator("#time .card", has_text="Step time")
    expect(steps).to_contain_text("up to 10 ms")
    page.mouse.click(*point_at(page, options.nth(place)))
    expect(steps.locator("text").last).to_have_text("0.9 s")
    start, end = (float(word[:-1]) * 1e9 for word in picked_window(page)[1::2])
    assert (start, end - start) == pytest.approx(
        (process["phases"][place]["start_ns"], 500 * MS), rel=0.001
    )
    page.get_by_role("listbox").press("ArrowRight")
    expect(options.nth(place + 1)).to_have_attribute("aria-selected", "true")
    (part,) = report_on(path, *picked_window(page))["processes"]
    assert part["steps"]["count"] == process["phases"][place + 1]["steps"]
    page.get_by_role("listbox").press("Escape")
    assert page.locator("#phases code").count() == 0


def test_a_drag_over_the_strip_zooms_the_memory_chart(show):
    page = show(TRACES / "timed/leak.kernalin")
    x, y = point_at(page, page.get_by_role("listbox"))
    page.mouse.move(x + 200, y)
    page.mouse.down()
    page.mouse.move(x, y)
    page.mouse.up()
    shown = page.locator("#memory code").first.inner_text().split()[-3::2]
    assert [float(word[:-1]) for word in shown] == pytest.approx(
        [float(word[:-1]) for word in picked_window(page)[1::2]], abs=0.01
    )
    page.get_by_role("button", name="Whole run").click()
    expect(page.locator("#memory")).not_to_contain_text("For more detail")


def test_overwritten_phases_are_drawn_but_cannot_be_picked(show, job):
    source = f"""
    import ctypes, cu, glob, sys, time
    sys.path.append("{ROOT}/test")
    from support import chunks_of
    cu.use_device()
    def has_wrapped():
        with open(glob.glob("kernalin-traces/*")[0], "rb") as file:
            return any(0 < c[3] < 4 << 20 and c[2] >= 2 * c[3] for c in chunks_of(file.read()))
    while not has_wrapped():
        ctypes.CDLL("{NOISE}").make_noise(10_000)
        time.sleep(0.005)
    """
    job.python(source, KERNALIN_RING_SIZE="4M")
    page = show(job.traces)
    strip = page.get_by_role("listbox")
    page.mouse.click(*point_at(page, strip.get_by_role("option", disabled=True).first))
    assert page.locator("#phases code").count() == 0
    for key in "Home", "ArrowLeft":
        strip.press(key)
    held = next(phase for phase in job.process()["phases"] if not phase["overwritten"])
    assert float(picked_window(page)[1][:-1]) == pytest.approx(held["start_ns"] / 1e9, abs=1e-6)


def test_a_server_has_its_ranges_and_a_thousand_phases(show, tmp_path):
    page = show(server(4 * MS, gap=20 * MS, requests=490).write(tmp_path / "x"))
    strip = page.get_by_role("listbox")
    assert strip.locator("[role=option]").count() > 950
    cells = page.get_by_label("Ranges", exact=True).locator("td").all_inner_texts()
    assert cells[:2] == ["decode", "490"]
    assert [float(cell.removesuffix(" ms")) for cell in cells[2:4]] == pytest.approx([4, 4], 0.02)
    expect(page.locator("#time .card", has_text="Step time")).to_contain_text("up to 4.0")
    strip.press("End")
    expect(strip.locator("[role=option]").last).to_have_attribute("aria-selected", "true")


def test_a_job_with_no_optimizer_has_steps(show, tmp_path):
    page = show(patterned().write(tmp_path / "x"))
    assert "An average uninterrupted step of 10 ms" in page.inner_text("#time")
    expect(page.locator("#time .card", has_text="Step time")).to_contain_text("up to 10 ms")


def test_the_keyboard_picks_a_moment_and_the_segment_map_follows(show):
    page = show(TRACES / "fragmentation.kernalin")
    chart, title = page.get_by_role("slider"), page.locator("#segments h3")
    peak, at_peak = chart.get_attribute("aria-valuenow"), title.inner_text()
    assert "fragmentation.py:" in page.get_by_label("Lines that hold the blocks").inner_text()
    assert page.locator("path.curve").count() == 1
    for key, frame in ("Home", "0"), ("ArrowRight", "1"):
        chart.press(key)
        expect(chart).to_have_attribute("aria-valuenow", frame)
    assert title.inner_text() != at_peak
    chart.press("p")
    assert (chart.get_attribute("aria-valuenow"), title.inner_text()) == (peak, at_peak)
    chart.press("+")
    expect(page.locator("#memory")).to_contain_text("For more detail")
    chart.press("0")
    expect(page.locator("#memory")).not_to_contain_text("For more detail")
    page.get_by_role("button", name="By line").press("Enter")
    assert "fragmentation.py:" in page.locator("#memory .legend").first.inner_text()


def test_a_peak_of_one_event_is_never_hidden(show, tmp_path):
    job, base = Composer(), 1 << 40
    job.allocator(3, base, 4 * GIB)
    for step in range(20_000):
        job.spend(MS)
        size = 3 * GIB if step == 12_345 else MIB
        for op in (0, 1, 2):
            job.allocator(op, base, size, line=7 if step == 12_345 else 8)
    page = show(job.write(tmp_path / "x"))
    assert int(page.get_by_role("slider").get_attribute("aria-valuemax")) < 5000
    assert page.get_by_role("slider").get_attribute("aria-valuetext").endswith(" 3 GiB live")
    assert "train.py:7" in page.get_by_label("Lines that hold the blocks").inner_text()


def test_an_oom_is_marked(show):
    page = show(TRACES / "timed/oom.kernalin")
    expect(page.get_by_role("slider")).to_contain_text("out of memory, trying to allocate")


def test_kernels_sort_flames_zoom_and_the_theme_turns(show):
    page = show(TRACES / "counters/gpt2_train.kernalin")
    table = page.get_by_label("Kernels", exact=True)
    for is_rising in (False, True):
        table.get_by_role("button", name="Launches").press("Enter")
        runs = [
            float(n.replace(",", "")) for n in table.locator("td:nth-child(4)").all_inner_texts()
        ]
        assert runs == sorted(runs, reverse=not is_rising)
        assert runs[0] != runs[-1]
    assert page.locator("#roofline circle").count() > 5
    frames = page.locator("#time .flame button")
    before = frames.count()
    frames.last.press("Enter")
    assert frames.count() < before
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)
    page.get_by_role("button", name="Light").click()
    expect(page.locator("body")).to_have_css("background-color", light)


@pytest.mark.parametrize("evidence", ["timed", "profile"])
def test_ranks_have_a_table_and_a_picker(show, tmp_path, evidence):
    for rank in range(3):
        job = loop(lambda job: (job.large_launch(10, 5 * MS), job.sync()), evidence, seconds=0.5)
        name = f"{rank}.json" if evidence == "profile" else f"{rank}.kernalin"
        job.write(tmp_path / name, rank=rank, size=3, job="j", start=MS)
    page = show(tmp_path)
    assert page.get_by_label("Processes").locator("tbody tr").count() == 3
    page.locator("select").select_option(index=1)
    assert str(tmp_path / "1.") in page.inner_text("#evidence")


def test_a_snapshot_has_a_page(show, tmp_path):
    kernalin(
        "export", "--format=snapshot", "-o", tmp_path / "s.pickle", TRACES / "timed/leak.kernalin"
    )
    assert (
        "leak.py:"
        in show(tmp_path / "s.pickle").get_by_label("Lines that hold the blocks").inner_text()
    )


@pytest.mark.parametrize(
    "name", ["endings/crash", "endings/size", "launch_overhead_killed.kernalin.gz"]
)
def test_the_page_opens_with_how_the_job_ended(show, name):
    report, page = report_on(TRACES / name), show(TRACES / name)
    assert report["ending"]["title"] in page.inner_text("h1")
    for line in report["ending"]["lines"]:
        assert f"nccl_ranks.py:{line['site']['line']}" in page.inner_text("#findings")


def test_memory_is_shown_by_role_and_as_a_tree_of_modules(show, warm_job):
    hostile = HOSTILE.replace(".", "")
    warm_job.python(f"""
        from small_models import *
        model = Model().cuda()
        model.layers[0].add_module({hostile!r}, nn.Linear(2048, 2048, device="cuda"))
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            step(model, optimizer)
    """)
    page = show(warm_job.traces)
    page.get_by_role("button", name="By role").click()
    chart = page.locator("#memory .card").first
    for role in ("parameters", "gradients", "optimizer state", "activations", "temporaries"):
        expect(chart).to_contain_text(role)
    tree = page.locator("#memory .modules")
    expect(tree.locator(".module", has_text="layers.* Block")).to_contain_text("\u00d7 4")
    assert hostile[:30] in tree.inner_text()
    assert page.locator("img").count() == 0
    inner = tree.locator(".module", has_text="layers.*.mlp Sequential")
    expect(inner).to_be_visible()
    tree.locator("summary").first.click()
    expect(inner).to_be_hidden()
