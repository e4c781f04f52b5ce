"""What a row works with: a folder, a scale, and runners that are stopped when it ends."""

import shutil
from contextlib import ExitStack

from .peers import PEERS
from .runners import Floor, Sva

MIB = 1 << 20
GIB = 1 << 30


class Bench(ExitStack):
    def __init__(self, folder, quick):
        super().__init__()
        self.folder = folder
        self.raised = {}
        """The settings of sva that are not the defaults."""
        self._quick = quick
        folder.mkdir()

    def scale(self, full, *, quick):
        return quick if self._quick else full

    def start(self, kind, folder_name=None, **settings):
        folder = self.folder / (folder_name or kind.name)
        folder.mkdir()
        runner = kind(folder, **settings)
        self.callback(runner.close)
        runner.start()
        return runner

    def sva(self, folder_name=None, **settings):
        self.raised |= settings
        return self.start(Sva, folder_name, **settings)

    def peers(self):
        """Those that are installed, by name."""
        return {peer.name: self.start(peer) for peer in PEERS if shutil.which(peer.program)}

    def everyone(self, floor=Floor, **settings):
        return {"sva": self.sva(**settings), "floor": self.start(floor), **self.peers()}
