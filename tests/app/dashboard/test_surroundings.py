"""Upload and download behind nginx under a path prefix, and in Firefox."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from command import SAMPLES
from marionette_driver import By, Wait
from marionette_driver.marionette import Marionette
from playwright.sync_api import expect

STRIPPED, PASSED_ON = "/user/ada/proxy/8050", "/node/login1/8050"
NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log access.log; client_max_body_size 9m;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path other; uwsgi_temp_path other; scgi_temp_path other;
  server {{
    listen 127.0.0.1:{port};
    proxy_set_header Host $http_host;
    location {stripped}/ {{ proxy_pass http://{upstream}/; }}
    location {passed_on}/ {{ proxy_pass http://{upstream}; }}
  }}
}}"""
# Firefox calls home at every start. What is not switched off goes to a port on which nothing listens.
OFFLINE = {
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "nimbus.rollouts.enabled": False,
    "toolkit.telemetry.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 1,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
}


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.fixture
def nginx(program, url, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = NGINX.format(port=port, upstream=urlsplit(url).netloc, stripped=STRIPPED, passed_on=PASSED_ON)
    (tmp_path / "nginx.conf").write_text(settings)
    with subprocess.Popen([program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as server:
        while not (tmp_path / "nginx.pid").exists() and server.poll() is None:
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
        server.terminate()


@pytest.mark.parametrize("prefix", [STRIPPED, PASSED_ON])
def test_behind_nginx_under_a_path_prefix(url, nginx, page, prefix, tmp_path):  # the tab closes before nginx
    page.goto(f"{nginx}{prefix}/?{urlsplit(url).query}")
    expect(page.locator(".drop")).to_be_visible()
    page.set_input_files("#files", sorted((SAMPLES / "lost-gpu").iterdir()))
    expect(page.locator(".title .badge")).to_contain_text("gpu-fault, ")
    page.get_by_role("navigation").get_by_text("Ranks").click()
    expect(page.locator("[id*=absences]")).to_contain_text("rank 6")
    names = {"Report": "dmesg-node02.txt-and-1-more-report.html", "Redacted report": "stallscope-report-redacted.html"}
    for link, has_host in (("Report", True), ("Redacted report", False)):
        with page.expect_download() as download:
            page.get_by_role("link", name=link, exact=True).click()
        assert download.value.suggested_filename == names[link]
        report = Path(download.value.path()).read_text()
        assert ("fallen off the bus" in report, "node02" in report) == (True, has_host)
    page.reload()
    expect(page.locator(".standings")).to_contain_text("rank 6")
    assert [cookie["path"] for cookie in page.context.cookies()] == [prefix]
    assert [line for line in (tmp_path / "access.log").read_text().splitlines() if f" {prefix}/" not in line] == []


@pytest.fixture
def firefox(program, closed_port, tmp_path):
    """By Mozilla's own driver: playwright needs a Firefox that is newer than Debian's."""
    settings = OFFLINE | {
        "network.proxy.http_port": closed_port,
        "network.proxy.ssl_port": closed_port,
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
        "marionette.port": 0,
    }
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text("".join(f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in settings.items()))
    command = [program("firefox", "firefox-esr"), "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}) as process:
        try:
            port = profile / "MarionetteActivePort"
            while process.poll() is None and not (port.exists() and port.read_text()):
                time.sleep(0.1)
            driver = Marionette("127.0.0.1", int(port.read_text()))
            driver.start_session(timeout=120)
            driver.timeout.implicit = 60
            yield driver
            driver.delete_session()
        finally:
            process.terminate()


def test_in_firefox(firefox, url, tmp_path):
    def find(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    firefox.navigate(url)
    find(".drop")
    firefox.execute_script("document.getElementById('files').hidden = false")  # the driver has no file dialog
    find("#files").send_keys("\n".join(map(str, sorted((SAMPLES / "lost-gpu").iterdir()))))
    assert find(".title .badge").text.startswith("gpu-fault, ")
    firefox.find_element(By.LINK_TEXT, "Ranks").click()
    assert "rank 6" in find("[id*=absences] .ytick text").get_property("textContent")
    firefox.find_element(By.LINK_TEXT, "Redacted report").click()
    saved = tmp_path / "stallscope-report-redacted.html"
    Wait(firefox, timeout=60).until(lambda _: saved.exists() and "</html>" in saved.read_text())
    assert ("fallen off the bus" in saved.read_text(), "node02" in saved.read_text()) == (True, False)
