"""The Chromium on PATH, which scripts/install-browser.sh installs."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from testkit.tools import FixtureError

PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)

LAYOUT_FAULTS = """() => {
  const faults = document.documentElement.scrollWidth > innerWidth ? ["The page scrolls sideways."] : [];
  const [boxes, texts] = [[], document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT)];
  while (texts.nextNode()) {
    const [{ data, parentElement: parent }, range] = [texts.currentNode, new Range()];
    if (!data.trim() || parent.closest("svg") || !parent.checkVisibility()) continue;
    range.selectNode(texts.currentNode);
    const lines = [...range.getClientRects()];
    const edge = parent.closest(".clip, .scrolls")?.getBoundingClientRect().right ?? Infinity;
    if (lines.length > 2 && data.length / lines.length < 10) faults.push(`Squeezed: ${data}`);
    for (const line of lines) boxes.push({ ...line.toJSON(), data, right: Math.min(line.right, edge) });
  }
  const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
  const overlap = (a, b) => shared(a, b, "left", "right") > 1 && shared(a, b, "top", "bottom") > 4;
  for (const [index, a] of boxes.entries()) {
    const under = boxes.slice(0, index).filter((b) => a.data !== b.data && overlap(a, b));
    faults.push(...under.map((b) => `${a.data} over ${b.data}`));
  }
  for (const title of document.querySelectorAll(".chart .annotation-text")) {
    const [text, chart] = [title, title.closest(".chart")].map((one) => one.getBoundingClientRect());
    if (text.left < chart.left || text.right > chart.right) faults.push(`Cut off: ${title.textContent}`);
  }
  return faults;
}"""
"""A script that lists text which is squeezed into a few letters a line, printed over other text, or cut off."""


@contextmanager
def chromium():
    """Playwright keeps an event loop running until this ends, so no test may call `asyncio.run` meanwhile."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        raise FixtureError("Chromium is missing. Run scripts/install-browser.sh.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=["--disable-gpu"]) as browser,
    ):
        yield browser


@contextmanager
def tab(browser, url):
    """A laptop's window. It fails if our page throws, breaks its security policy, or asks any other host."""
    problems = []

    def check_console(message):
        if message.type == "error" and "/slackwater/static/" in message.location["url"]:
            problems.append(message.text)

    def check_request(request):
        if request.url.startswith("http") and urlsplit(request.url).netloc != urlsplit(url).netloc:
            problems.append(request.url)

    options = {"viewport": {"width": 1366, "height": 768}, "timezone_id": "UTC", "locale": "en-US"}
    options["reduced_motion"] = "reduce"
    with browser.new_context(base_url=url, **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: "/slackwater/" in (error.stack or "") and problems.append(error.stack))
        page.on("console", check_console)
        page.on("request", check_request)
        yield page
    assert problems == []
