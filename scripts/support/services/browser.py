"""Debian's Chromium, headless, driven through ChromeDriver."""

import base64
import http.client
import json
import os
import shutil
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from support.daemon import Daemon
from support.process import free_port

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
FLAGS += ["--disable-background-networking", "--disable-component-update"]
ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
ENTER = "\ue007"


def find_program(name: str, package: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is missing: install Debian's package {package}")


class Browser(Daemon):
    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        driver = find_program("chromedriver", "chromium-driver")
        super().__init__(folder, [driver, f"--port={self.port}"], {})
        self._session = ""

    def is_ready(self) -> bool:
        return "started successfully" in self.output()

    def __enter__(self) -> Self:
        super().__enter__()
        flags = [*FLAGS, f"--user-data-dir={self.folder.resolve()}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        options = {"binary": find_program("chromium", "chromium"), "args": flags}
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
        try:
            session = self._call("POST", "", {"capabilities": {"alwaysMatch": wanted}})
        except BaseException:
            self.kill()
            raise
        self._session = f"/{session['sessionId']}"
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._call("DELETE", "", {})
        self.kill()

    def _call(self, method: str, path: str, body: object) -> Any:  # noqa: ANN401
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as driver:
            driver.request(method, f"/session{self._session}{path}", json.dumps(body))
            response = driver.getresponse()
            value = json.load(response)["value"]
        if response.status != 200:
            raise ChildProcessError(f"the browser says: {value['message']}")
        return value

    def _devtools(self, command: str, **params: object) -> Any:  # noqa: ANN401
        return self._call("POST", "/goog/cdp/execute", {"cmd": command, "params": params})

    def _element(self, using: str, value: str) -> str:
        found = self._call("POST", "/element", {"using": using, "value": value})
        return f"/element/{found[ELEMENT]}"

    def emulate(self, width: int, scheme: str) -> None:
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self._devtools("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self._devtools("Emulation.setEmulatedMedia", features=features)

    def open(self, url: str) -> None:
        self._call("POST", "/url", {"url": url})

    def click(self, link_text: str) -> None:
        self._call("POST", f"{self._element('link text', link_text)}/click", {})

    def submit(self, selector: str, text: str) -> None:
        field = self._element("css selector", selector)
        self._call("POST", f"{field}/value", {"text": text + ENTER})

    def evaluate(self, expression: str, *arguments: object) -> Any:  # noqa: ANN401
        script = {"script": f"return {expression}", "args": arguments}
        return self._call("POST", "/execute/sync", script)

    def texts(self, selector: str) -> list[str]:
        every = "[...document.querySelectorAll(arguments[0])].map(it => it.textContent)"
        return list(self.evaluate(every, selector))

    def console(self) -> list[str]:
        """What it has logged since this was last called, such as breaches of a page's policy."""
        return [entry["message"] for entry in self._call("POST", "/se/log", {"type": "browser"})]

    def screenshot(self, path: Path, most_height: int = 1500) -> None:
        width, height = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": min(height, most_height), "scale": 1}
        shot = self._devtools("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(shot["data"]))
