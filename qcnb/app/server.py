"""The dashboard's web server: Voila, configured for pages that show patients' radiographs."""

import asyncio
import logging
import os
import secrets
import signal
import sys
import threading
import webbrowser
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import traitlets
import zmq
from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager
from traitlets.config import Config
from voila.app import Voila

from qcnb.app.notebooks import get_notebook_directory, prepend_jupyter_path

DEFAULT_PORT = 8866
# Makes the browser refuse any request to another host.
CONTENT_SECURITY_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; "
    "form-action 'self'; frame-ancestors 'none'"
)


def serve_dashboard(
    session_directory: Path, *, port: int | None = None, open_browser: bool = True
) -> None:
    """Serve the dashboard on the loopback interface until interrupted, and print its URL.

    Each page gets its own kernel. Without a `port`, the first free one from `DEFAULT_PORT` is
    used. The kernels' temporary files go to `session_directory`, so a crash leaves none behind.
    """
    os.environ["TMPDIR"] = str(session_directory)
    os.environ.setdefault("MALLOC_ARENA_MAX", "2")  # Otherwise each thread retains freed memory.
    prepend_jupyter_path("JUPYTER_PATH")  # For the page template and the kernel spec.
    server = _DashboardServer(config=_create_config(port, open_browser))
    server.initialize([str(get_notebook_directory() / "dashboard.ipynb")])
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        # Closing the terminal must clean up as Ctrl+C does.
        signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGTERM))
    server.start()


def _create_config(port: int | None, open_browser: bool) -> Config:
    config = Config()
    config.Voila.update(
        ip="127.0.0.1",
        port=port or DEFAULT_PORT,
        port_retries=0 if port else 50,
        token=secrets.token_hex(24),
        open_browser=open_browser,
        log_level=logging.ERROR,
        tornado_settings={
            "allow_remote_access": False,
            "headers": {"Content-Security-Policy": CONTENT_SECURITY_POLICY},
            "ws_ping_interval": 0,  # A ping timeout would disconnect a suspended browser tab.
            "log_function": lambda handler: None,
        },
    )
    config.VoilaConfiguration.update(
        template="qcnb",
        allow_template_override="NO",
        allow_theme_override="NO",
        file_allowlist=[],
        file_denylist=[".*"],
        extension_allowlist=[
            "anywidget",
            "@jupyter-widgets/jupyterlab-manager",
            "@voila-dashboards/widgets-manager8",
        ],
        preheat_kernel=True,
        multi_kernel_manager_class=_KernelManager,
    )
    config.VoilaKernelManager.fill_delay = 4  # Seconds for a page to load before the next preheat.
    config.MappingKernelManager.update(cull_idle_timeout=600, cull_interval=60)
    if zmq.has("curve") and hasattr(_KernelManager, "transport_encryption"):
        # Otherwise another account on this computer could read the kernels' ports.
        config.MappingKernelManager.transport_encryption = "auto"
    return config


class _KernelManager(AsyncMappingKernelManager):
    _seen_kernel_ids: traitlets.Set = traitlets.Set()

    async def cull_kernel_if_idle(self, kernel_id: str) -> None:
        # Time in the preheated pool must not count as idle, or a kernel is culled as it loads.
        if kernel_id not in self._seen_kernel_ids:
            self._seen_kernel_ids.add(kernel_id)
            self.get_kernel(kernel_id).last_activity = datetime.now(UTC)  # type: ignore[attr-defined]
        await super().cull_kernel_if_idle(kernel_id)


class _DashboardServer(Voila):
    def load_config_file(self, *args: Any, **kwargs: Any) -> None:
        """Read no voila.json: one from another project could override the security settings."""

    def listen(self) -> None:
        self.kernel_manager.root_dir = str(Path.cwd())  # The base of paths typed on the page.
        self._url_task = asyncio.get_event_loop().create_task(self._publish_url())
        super().listen()

    def launch_browser(self) -> None:
        """Do nothing: `_publish_url` opens the browser."""

    async def _publish_url(self) -> None:
        # Until `notebook_data` is filled, a request would start a second kernel.
        while not self.kernel_manager.notebook_data:
            await asyncio.sleep(0.05)
        url = f"{self.connection_url}?token={self.token}"
        print("The dashboard is at this address. Press Ctrl+C to stop it.", file=sys.stderr)
        print(url, flush=True)
        if self.open_browser:
            # Other accounts can read a command line, so the token goes through a private file.
            redirect_path = Path(self.connection_dir, "open.html")
            redirect_path.write_text(f'<meta http-equiv="refresh" content="0;url={url}">')
            uri = redirect_path.as_uri()
            threading.Thread(target=webbrowser.open, args=[uri], daemon=True).start()
