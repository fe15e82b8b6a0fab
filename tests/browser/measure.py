"""Times the viewer on a graph of 10,000 steps: `python -m tests.browser.measure`."""

import statistics
import tempfile
from collections import defaultdict

import httpx

from support.local_server import TRACE
from support.program import Program
from tests.browser.chromium import launched
from tests.browser.graphs import ten_thousand_steps

RUNS = 9
# A timer set in a frame's callback fires once that frame is drawn.
PROBES = """
window.drawn = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
window.opened = (async () => {
  while (!document.querySelector("[role=treeitem]")) await new Promise(requestAnimationFrame);
  await drawn();
  return performance.now();
})();
window.timed = async (act) => {
  const start = performance.now();
  act(document.querySelector("[role=tree]"), document.querySelector("[type=search]"));
  await drawn();
  return performance.now() - start;
};
window.press = (tree, key) => tree.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
"""
ACTIONS = {
    "jump to an error in the last row": "press(tree, 'e')",
    "scroll to the middle": "tree.scrollTop /= 2",
    "collapse all": "press(tree, '-')",
    "expand all": "press(tree, '+')",
    "find": "field.value = 'item 77'; field.dispatchEvent(new Event('input'))",
}


def main():
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as data_dir, launched() as browser:
        server = Program("serve", "--listen", "127.0.0.1:0", "--data-dir", data_dir)
        try:
            with httpx.Client(base_url=server.server_url, trust_env=False, timeout=60) as http:
                http.post("/v1/records", json=ten_thousand_steps()).raise_for_status()
            for _ in range(RUNS):
                page = browser.new_page(viewport={"width": 1280, "height": 800})
                page.add_init_script(PROBES)
                page.goto(f"{server.server_url}/?graph={TRACE}")
                times["open"].append(page.evaluate("opened"))
                for name, script in ACTIONS.items():
                    page.wait_for_timeout(300)
                    times[name].append(page.evaluate(f"timed((tree, field) => {{ {script} }})"))
                page.close()
        finally:
            server.stop()
    for name, each in times.items():
        print(f"{name}: median {statistics.median(each):.0f} ms, worst {max(each):.0f} ms")


if __name__ == "__main__":
    main()
