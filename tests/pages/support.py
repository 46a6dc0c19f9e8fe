"""Reading a page as its reader sees it."""

from playwright.sync_api import expect

from tests.offline.samples import MS, batch, span

MARKUP = '</script><img src=x onerror="console.log(1)"><!--'
SOLVER = batch(
    [
        span("main", 1, 0, 100 * MS),
        span("solve", 2, 0, 60 * MS, 1),
        span("halo", 3, 0, 15 * MS, 2),
        span(MARKUP, 4, 70 * MS, 80 * MS, 1),
    ]
)

expect.set_options(timeout=60_000)

_LOWEST_CONTRAST = """() => {
  const brush = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(colours) {
    for (const colour of colours) {
      brush.fillStyle = colour;
      brush.fillRect(0, 0, 1, 1);
    }
    const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...brush.getImageData(0, 0, 1, 1).data].map((value) => linear(value / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  }
  let lowest = [21, ""];
  for (const each of document.body.querySelectorAll("*")) {
    if (!each.checkVisibility() || ![...each.childNodes].some((node) => node.data?.trim())) continue;
    const styles = [];
    for (let above = each; above; above = above.parentElement) styles.unshift(getComputedStyle(above));
    const behind = styles.map((style) => style.backgroundColor), paper = luminance(behind);
    brush.globalAlpha = styles.reduce((opacity, style) => opacity * style.opacity, 1);
    const ink = luminance([styles.at(-1)[each instanceof SVGElement ? "fill" : "color"]]);
    brush.globalAlpha = 1;
    const ratio = Math.max(ink / paper, paper / ink);
    if (ratio < lowest[0]) lowest = [ratio, each.textContent];
  }
  return lowest;
}"""


def frame(page, name):
    return page.locator("#flame").get_by_text(name, exact=True)


def width_of(page, name):
    """As a part of the graph's."""
    return frame(page, name).bounding_box()["width"] / page.locator("#flame").bounding_box()["width"]


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


def rows(page, selector):
    """Each row of a table as one string."""
    return [" ".join(text.split()) for text in page.locator(f"{selector} tbody tr").all_inner_texts()]


def wait_for_panel(page, name):
    expect(page.locator("#region h2")).to_have_text(name)


def choose(page, name):
    page.locator("#regions").get_by_text(name, exact=True).click()
    wait_for_panel(page, name)


def assert_legible(page):
    """All text has the contrast that WCAG AA asks for, in both colour schemes."""
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        ratio, text = page.evaluate(_LOWEST_CONTRAST)
        assert ratio >= 4.5, (scheme, text)
