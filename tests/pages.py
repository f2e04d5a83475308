"""Opens a report in a real browser."""

import json
from contextlib import contextmanager

MARKUP = "</script><img src=x onerror=alert(1)><b>bold</b>"
PHONE = {"width": 390, "height": 800}


@contextmanager
def opened(browser, folder, **options):
    with browser.new_context(offline=True, **options) as context:
        page, problems = context.new_page(), []
        for event in ("pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        page.goto((folder / "report.html").as_uri())
        yield page
        assert not problems


def plotted(page, section):
    """Scroll to each chart of a section, which draws it, and return their traces."""
    return page.eval_on_selector_all(
        f"#{section} [role=figure]",
        """async charts => {
            for (const chart of charts) {
                chart.scrollIntoView();
                for (let frame = 0; !chart.data && frame < 100; frame++) await new Promise(requestAnimationFrame);
            }
            return charts.map(chart => chart.data);
        }""",
    )


def is_too_wide(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def rewrite(file, change):
    file.write_text("".join(json.dumps(change(json.loads(line))) + "\n" for line in file.read_text().splitlines()))
