"""Helpers that operate the lab in a browser, and that measure the labels of SVG images as it displays them."""

import os
import re
from pathlib import Path

from playwright.sync_api import expect

TIMEOUT_MS = 120_000  # the first use of a model compiles its kernels
MIN_FONT_SIZE_PX = 9
PHONE_WIDTH, DESKTOP_WIDTH, WINDOW_HEIGHT = 390, 1280, 900

# For each image, lay out its SVG at the displayed size, and return the smallest font, and the labels that overlap
# another or extend beyond the image. Slanted labels are parallel, so their bounding boxes do not show overlap.
MEASURE_LABELS_SCRIPT = """images => Promise.all(images.map(async image => {
    await image.decode();
    const bytes = Uint8Array.from(atob(image.src.split(",")[1]), character => character.charCodeAt(0));
    const source = new DOMParser().parseFromString(new TextDecoder().decode(bytes), "image/svg+xml");
    const host = document.body.appendChild(document.createElement("div"));
    const svg = host.attachShadow({mode: "open"}).appendChild(source.documentElement);
    svg.style.cssText = `position: absolute; width: ${image.width}px; height: ${image.height}px`;
    const frame = svg.getBoundingClientRect();
    const labels = [...svg.querySelectorAll("text")].filter(node => node.textContent.trim()).map(node => {
        const {a, b} = node.getScreenCTM(), box = node.getBoundingClientRect();
        const size = parseFloat(getComputedStyle(node.firstElementChild ?? node).fontSize) * Math.hypot(a, b);
        const isVertical = Math.abs(b) > Math.abs(a), leading = 0.2 * size;
        const [x, y] = isVertical ? [leading, 0] : [0, leading];
        return {
            text: node.textContent, size, isSlanted: Math.abs(a * b) > 1e-3,
            left: box.left + x, right: box.right - x, top: box.top + y, bottom: box.bottom - y,
        };
    });
    host.remove();
    const overlaps = (p, q) => p.left < q.right && q.left < p.right && p.top < q.bottom && q.top < p.bottom;
    const isClipped = p => Math.min(
        p.left - frame.left, frame.right - p.right, p.top - frame.top, frame.bottom - p.bottom) < -2;
    const upright = labels.filter(label => !label.isSlanted);
    return {
        description: image.alt,
        texts: labels.map(label => label.text),
        minFontSize: Math.min(...labels.map(label => label.size)),
        overlapping: upright.flatMap(
            (p, i) => upright.slice(0, i).filter(q => overlaps(p, q)).map(q => [p.text, q.text])),
        clipped: upright.filter(isClipped).map(label => label.text),
    };
}))"""


def assert_labels_are_legible(images):
    """Check the size, overlap and clipping of the labels in a locator's images, and return their texts."""
    measurements = images.evaluate_all(MEASURE_LABELS_SCRIPT)
    assert measurements
    faults = [
        (image["description"], image["minFontSize"], image["overlapping"], image["clipped"])
        for image in measurements
        if image["minFontSize"] < MIN_FONT_SIZE_PX or image["overlapping"] or image["clipped"]
    ]
    assert not faults, faults
    return [text for image in measurements for text in image["texts"]]


def resize_window(page, width):
    page.set_viewport_size({"width": width, "height": WINDOW_HEIGHT})


def save_screenshots(page, name):
    """Save the page at both widths, if SKLAR_SCREENSHOTS is set."""
    if output_directory := os.environ.get("SKLAR_SCREENSHOTS"):
        for width in (PHONE_WIDTH, DESKTOP_WIDTH):
            resize_window(page, width)
            page.screenshot(path=Path(output_directory) / f"{name}-{width}.png", full_page=True)


class LabPage:
    """The lab's page, which records its requests, console errors and dialogs."""

    def __init__(self, page, url):
        self.page, self.requests, self.console_errors = page, [], []
        page.set_default_timeout(TIMEOUT_MS)
        expect.set_options(timeout=TIMEOUT_MS)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda socket: self.requests.append(socket.url.replace("ws:", "http:", 1)))
        page.on("pageerror", lambda error: self.console_errors.append(error))
        page.on("dialog", lambda dialog: (self.console_errors.append(dialog.message), dialog.dismiss()))
        page.on(
            "console", lambda message: message.type == "error" and self.console_errors.append(message.text)
        )
        page.goto(url)
        page.wait_for_selector("#copulas-view-status .busy, #copulas-view-result pre")

    def open_tab(self, tab):
        self.page.get_by_role("tab", name=tab).click()

    def drag_slider(self, slider):
        """Drag a slider a little to the right, and return its new value."""
        slider_input = self.page.locator(f"#{slider}")
        previous_value = slider_input.input_value()
        handle = self.page.locator(f".form-group:has(#{slider}) .irs-handle")
        # The handle gets its position once the slider has been laid out.
        expect(handle).to_have_attribute("style", re.compile("left"))
        handle.hover()
        bounds = handle.bounding_box()
        self.page.mouse.down()
        self.page.mouse.move(bounds["x"] + bounds["width"] / 2 + 9, bounds["y"])
        self.page.mouse.up()
        expect(slider_input).not_to_have_value(previous_value)
        return float(slider_input.input_value())

    def set_sliders(self, values):
        """Set sliders by their identifiers, in one message to the server."""
        self.page.evaluate(
            """values => Object.entries(values).forEach(([id, from]) => {
                $("#" + id).data("immediate", true).data("ionRangeSlider").update({from});
                Shiny.setInputValue(id, from);
            })""",
            values,
        )

    def set_hidden_controls(self, values):
        """Set drop-down lists and check boxes of a closed tab, which then computes its view only once."""
        self.page.evaluate(
            """values => Object.entries(values).forEach(([selector, value]) => {
                $(selector).prop(typeof value == "boolean" ? "checked" : "value", value).trigger("change");
            })""",
            values,
        )

    def wait_for_text(self, view, text):
        """Wait until a view is idle and contains `text`, and return its locator."""
        self.page.wait_for_function(
            """([view, text]) => document.getElementById(view + "-result").textContent.includes(text)
                && !document.querySelector(`#${view}-status .busy`)""",
            arg=[view, text],
            polling=30,
        )
        return self.page.locator(f"#{view}-result")

    def wait_for_figure(self, view, text):
        """Wait for `text`, and return the labels of the view's figure, which must be legible."""
        result = self.wait_for_text(view, text)
        save_screenshots(self.page, view)
        assert result.locator(".plot").evaluate("plot => plot.scrollWidth <= plot.clientWidth")
        return assert_labels_are_legible(result.locator("img"))

    def upload_file(self, name, content):
        self.page.set_input_files("#table-file", {"name": name, "mimeType": "text/csv", "buffer": content})

    def set_reader_option(self, name, text):
        """Expand the reader's options, enter one, and collapse them."""
        self.page.get_by_text("How to read it").click()
        self.page.fill(f"#table-{name}", text)
        self.page.get_by_text("How to read it").click()

    def select_columns(self, control, names):
        for name in names:
            self.page.click(f"#table-{control}-selectized")
            self.page.locator(".selectize-dropdown .option:visible").get_by_text(name, exact=True).click()
        self.page.keyboard.press("Escape")

    def set_clause(self, clause, column, value, relation=None):
        self.page.select_option(f"#table-{clause}-column", column)
        if relation:
            self.page.select_option(f"#table-{clause}-relation", relation)
            self.page.fill(f"#table-{clause}-value", value)
        else:
            self.page.select_option(f"#table-{clause}-value", value)

    def download_file(self, name):
        with self.page.expect_download() as download:
            self.page.click(f"#table-{name}")
        return download.value.path().read_bytes()
