"""Finds what a narrow page does to its text."""

_CUT = """() => [...document.querySelectorAll("main :is(td, td a, dd, h1, .notice)")].filter((each) => {
    if (!each.checkVisibility()) return false;
    const text = document.createRange();
    text.selectNodeContents(each);
    const [inner, outer] = [text, each].map((box) => box.getBoundingClientRect());
    const isNumber = /^[≥$\\s]*\\d[\\d,.]*( \\w+)?$/.test(each.textContent) && !each.matches(".muted");
    const isBroken = isNumber && inner.height > 1.6 * parseFloat(getComputedStyle(each).fontSize);
    return isBroken || inner.right > Math.min(outer.right, innerWidth) + 1;
}).map((each) => each.textContent)"""


def cut_texts(page):
    """Texts that overflow their box or the page, and numbers that take two lines."""
    return page.evaluate(_CUT)
