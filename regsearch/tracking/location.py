"""Where a study's folder is, which tells it from its copies: they all have the same id."""

import json
import socket
from dataclasses import asdict, dataclass
from pathlib import Path

from regsearch.errors import InputError
from regsearch.results.folder import StudyFolder


@dataclass(frozen=True)
class Location:
    # Only the folder's name if the database lies beside it, since the two then travel together.
    path: str
    host: str = ""
    device: int = 0
    inode: int = 0

    @classmethod
    def of(cls, folder: Path, *, database: Path | None) -> "Location":
        beside = database is not None and database.parent == folder.parent
        status = folder.stat()
        path = folder.name if beside else str(folder)
        return cls(path, socket.gethostname(), status.st_dev, status.st_ino)

    @classmethod
    def parse(cls, text: str) -> "Location":
        return cls(**json.loads(text))

    def __str__(self) -> str:
        return json.dumps(asdict(self))

    @property
    def beside_database(self) -> bool:
        return not Path(self.path).is_absolute()

    def continues(self, earlier: "Location", *, study_id: str, database: Path | None) -> bool:
        """Whether this is the folder that was at `earlier`, moved or not. In doubt it is a copy."""
        same_inode, same_host = self.inode == earlier.inode, self.host == earlier.host
        if self.path == earlier.path:
            return self.beside_database or same_inode or same_host
        base = database.parent if database else Path()
        if _holds(base / earlier.path, study_id, other_than=base / self.path):
            return False
        # A move keeps the inode, unless it is to another file system.
        return same_inode or (same_host and self.device != earlier.device)


def _holds(folder: Path, study_id: str, *, other_than: Path) -> bool:
    try:
        found = StudyFolder(folder).read_identity()["id"]
        return bool(found == study_id) and not folder.samefile(other_than)
    except InputError:
        return False
    except OSError:
        # Someone else's, which we may not read.
        return True
