"""The project's docker-compose.yml, run by Docker Compose on podman's API."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

from tests.e2e.container.podman import run
from tests.support.shared import ROOT
from tests.support.upstream import eventually


class Compose:
    """Call it with Compose's arguments. `variables` are what the user has exported."""

    def __init__(self, podman):
        self.podman, self.variables, self.files = podman, {}, [ROOT / "docker-compose.yml"]
        self._socket = podman.folder / "api.sock"

    def __enter__(self):
        self._socket.unlink(missing_ok=True)
        command = ["podman", "--log-level=fatal", "system", "service", "--time=0", f"unix://{self._socket}"]
        self._service = subprocess.Popen(command, env=self.podman.env)
        eventually(self._socket.exists, 60)
        return self

    def __exit__(self, *error):
        try:
            print(self("--profile=replicas", "logs", check=False))  # pytest shows it if the test has failed.
            self.podman.remove_containers()
            self.podman("volume", "prune", "--force")
            self.podman("network", "prune", "--force")
        finally:
            self._service.terminate()
            self._service.wait()

    def __call__(self, *arguments, **options):
        env = self.podman.env | self.variables | {"DOCKER_HOST": f"unix://{self._socket}"}
        files = [f"--file={each}" for each in self.files]
        return run(
            "docker-compose", f"--env-file={os.devnull}", *files, *arguments, env=env, timeout=240, **options
        )

    def up(self, *arguments):
        """Starts services, and meanwhile runs the health checks that Compose waits for."""
        with ThreadPoolExecutor() as pool:
            starting = pool.submit(self, "up", "--detach", "--no-build", "--pull=never", *arguments)
            while wait([starting], timeout=1).not_done:
                for container in self.podman("ps", "--quiet", "--filter=health=starting").split():
                    # An early check would count as a failure, of which only a few are allowed.
                    if any(
                        words in self.podman("logs", container)
                        for words in ("listening on", "Ready to accept")
                    ):
                        self.podman.is_healthy(container)
            starting.result()

    def exec(self, service, *command, **options):
        return self.podman("exec", f"loopbreak-{service}-1", *command, **options)

    def logs(self, service):
        return self.podman("logs", f"loopbreak-{service}-1")

    def exit_code(self, service):
        return int(self.podman("wait", f"loopbreak-{service}-1", timeout=180))
