import json
import os
import re
import shutil
import subprocess

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]  # fmt: skip

# The report's policy lets no other script run, so a page around it does the typing.
TYPIST = """<!DOCTYPE html><body><script>
function type(frame) {
  const page = frame.contentDocument, box = page.querySelector("input"), seen = {};
  for (const words of ["s0400", "finding 1", "nobody", ""]) {
    box.value = words;
    box.dispatchEvent(new Event("input"));
    const shown = [...page.querySelectorAll("#decisions tbody tr")].filter((row) => row.offsetHeight);
    seen[words] = [shown[0]?.cells[1].textContent, page.querySelector("output").textContent];
  }
  seen.styled = getComputedStyle(page.querySelector(".verdict")).display == "flex";
  seen.fits = page.documentElement.scrollWidth <= frame.clientWidth;
  seen.visible = box.offsetHeight > 0;
  document.body.textContent = JSON.stringify(seen);
}
</script><iframe src="page.html" width="800" onload="type(this)"></iframe>"""


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
def test_the_search_works_in_chromium(example, page_of, tmp_path):
    typist = page_of(example("simulated")).path.with_name("typist.html")
    typist.write_text(TYPIST)
    options = [f"--user-data-dir={tmp_path / 'profile'}", "--allow-file-access-from-files"]
    command = [CHROMIUM, *FLAGS, *options, "--dump-dom", typist.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert json.loads(re.search("<body>(.*)</body>", shown, re.S)[1]) == {
        "s0400": ["S0400", "1 of 800 rows"],
        "finding 1": ["S0351", "150 of 800 rows"],
        "nobody": [None, "0 of 800 rows"],
        "": ["S0001", "800 of 800 rows"],
        "styled": True,
        "fits": True,
        "visible": True,
    }
